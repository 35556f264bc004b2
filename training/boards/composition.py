"""Composes boards from single drawings, so that each stroke's object is known."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from strokewise.common.arrays import AnyArray, IndexArray
from strokewise.sketches.sketch import Points, Sketch

LATE_STROKE_FRACTION = 0.2
PLACEMENT_ATTEMPTS = 24
PERSON_LABEL = "yoga"  # the class of stick figures
NODE_LABELS = ("square", "square", "circle", "triangle")

Figure = list[Points]  # an object's strokes


class Board(NamedTuple):
    """A sketch, and the index of each stroke's object."""

    sketch: Sketch
    objects: IndexArray


class BoardComposer:
    """Composes random boards of the labelled `drawings`. `seed` determines them."""

    def __init__(self, drawings: Sequence[Sketch], seed: int) -> None:
        self._drawings, self._random = drawings, np.random.default_rng(seed)
        self._by_label: defaultdict[str | None, list[Sketch]] = defaultdict(list)
        for drawing in drawings:
            self._by_label[drawing.label].append(drawing)
        # Scenes have more than the data's share of simple objects, people and detailed objects.
        self._scene_pools = (
            drawings,
            [drawing for drawing in drawings if len(drawing.offsets) <= 3],
            self._by_label[PERSON_LABEL],
            [drawing for drawing in drawings if len(drawing.offsets) > 12],
        )

    def compose_training_board(self) -> Board:
        """Returns a single drawing, separate doodles, a scene or a diagram."""
        kind, count = self._random.random(), int(self._random.integers(2, 11))
        if kind < 0.38:
            drawing = self._choose_drawing(self._drawings)
            return Board(drawing, np.zeros(len(drawing.offsets) - 1, np.int64))
        if kind < 0.52:
            return self.compose_doodles(count, float(self._random.choice([0, 0.2, 0.4])))
        if kind < 0.95 or not all(self._by_label[label] for label in NODE_LABELS):
            return self.compose_scene(count)
        return self._compose_diagram(2 + count // 3)

    def compose_doodles(self, count: int, late_fraction: float = LATE_STROKE_FRACTION) -> Board:
        """Scatters `count` drawings of up to three times each other's size, with disjoint boxes.

        A share `late_fraction` of them has one stroke drawn after a later object.
        """
        figures: list[Figure] = []
        boxes = np.empty((0, 2, 2))
        side = 1.0 * count**0.5
        while len(figures) < count:
            drawing = self._choose_drawing(self._drawings)
            extent = np.ptp(drawing.points, axis=0)
            extent *= 3 ** self._random.uniform(-1, 0) / max(extent.max(), 1e-9)
            corners = self._random.uniform(0, side - extent, (PLACEMENT_ATTEMPTS, 2))
            candidates = np.stack([corners, corners + extent], axis=1)
            if (is_free := _measure_overlaps(candidates, boxes, margin=0.02) == 0).any():
                boxes = np.concatenate([boxes, candidates[[is_free.argmax()]]])
                figures.append(_fit_to_box(drawing, boxes[-1]))
            else:
                side *= 1.05
        return self._join_figures(figures, late_fraction)

    def compose_row(self, count: int) -> Board:
        """Places `count` drawings of similar size side by side, or less often in a column."""
        random, figures, position = self._random, [], 0.0
        axis, size_spread = int(random.random() < 0.2), random.uniform(0, 0.5)
        alignment, mean_gap = random.choice([0, 0.5, 1]), 10 ** random.uniform(-1.2, 0.2)
        shift_spread = random.choice([0, 0.05, 0.2])
        for _ in range(count):
            drawing = self._choose_drawing(self._drawings)
            extent = np.ptp(drawing.points, axis=0)
            extent *= np.exp(random.normal(0, size_spread)) / max(extent.max(), 1e-9)
            corner = random.normal(0, shift_spread) - alignment * extent
            corner[axis] = position
            figures.append(_fit_to_box(drawing, np.array([corner, corner + extent])))
            position += extent[axis] + mean_gap * random.uniform(0.6, 1.4)
        return self._join_figures(figures, 0)

    def compose_scene(self, count: int) -> Board:
        """Objects of any size, which may repeat, stand on each other or overlap."""
        random, figures, boxes = self._random, [], np.empty((0, 2, 2))
        drawing, size, is_repeat = self._drawings[0], 0.0, False
        for index in range(count):
            repeat_rate = 0.5 if is_repeat else 0.4 if len(drawing.offsets) <= 3 else 0.15
            is_repeat = index > 0 and size < 0.4 and random.random() < repeat_rate
            if is_repeat:
                if random.random() < 0.4:  # one person's repeats are more alike than two people's
                    drawing = self._choose_drawing(self._by_label[drawing.label])
                size *= np.exp(random.normal(0, 0.15))
            else:
                pool = self._scene_pools[random.choice(4, p=[0.56, 0.26, 0.1, 0.08])]
                drawing = self._choose_drawing(pool or self._drawings)
                size = np.exp(random.normal(-1.75 + 0.25 * np.log(len(drawing.offsets) - 1), 0.7))
            extent = np.ptp(drawing.points, axis=0) * np.exp(random.normal(0, 0.2, 2))
            extent *= min(size, 1) / max(extent.max(), 1e-9)
            if not is_repeat and random.random() < 0.08:  # the ground, a table or a skyline
                extent = random.uniform([0.6, 0.05], [1, 0.35])
            corners = random.uniform(0, (1 - extent) * [1, 0.65], (PLACEMENT_ATTEMPTS, 2))
            max_overlap = random.choice([0, 0.25, 1], p=[0.62, 0.2, 0.18])
            if index and random.random() < (0.8 if is_repeat else 0.4):
                corners = self._place_beside(boxes[-1], extent, is_repeat)
            elif index and random.random() < 0.2:  # on or in a larger object
                box = boxes[np.ptp(boxes, axis=1).max(axis=1).argmax()]
                size = min(size, np.ptp(box, axis=0).max() * random.uniform(0.15, 0.6))
                extent *= size / max(extent.max(), 1e-9)
                corners = random.uniform(box[0], box[1], (1, 2)) - extent * [0.5, 0.75]
            candidates = np.stack([corners, corners + extent], axis=1)
            overlaps = np.maximum(_measure_overlaps(candidates, boxes), max_overlap)
            boxes = np.concatenate([boxes, candidates[[overlaps.argmin()]]])
            figures.append(_fit_to_box(drawing, boxes[-1]))
        return self._join_figures(figures, LATE_STROKE_FRACTION * int(random.choice(6) == 5))

    def _place_beside(self, box: AnyArray, extent: AnyArray, is_repeat: bool) -> AnyArray:
        """Returns candidate top-left corners for a box of `extent`, around `box`."""
        random, shape = self._random, (PLACEMENT_ATTEMPTS, 2)
        reach = (box[1] - box[0] + extent) / 2
        shifts = random.uniform(-0.7, 0.7, shape) * reach
        axis = int(random.random() < 0.3)
        gaps = random.uniform(-0.2, 1.2 if is_repeat else 0.5, shape[0]) * extent.max()
        if is_repeat:  # often in a row, with little space between
            tightness = random.uniform(0.1, 1)
            shifts, gaps = shifts * tightness, np.abs(gaps) * tightness
        shifts[:, axis] = random.choice([-1, 1], shape[0]) * (reach[axis] + gaps)
        corners: AnyArray = box.mean(axis=0) + shifts - extent / 2
        return corners

    def _compose_diagram(self, count: int) -> Board:
        """A chain of stretched shapes, joined by generated arrows."""
        random, nodes, boxes = self._random, [], []
        center = np.zeros(2)
        for _ in range(count):
            half_extent = random.uniform([0.5, 0.3], [1, 0.6])
            boxes.append(np.array([center - half_extent, center + half_extent]))
            drawing = self._choose_drawing(self._by_label[random.choice(NODE_LABELS)])
            nodes.append(_fit_to_box(drawing, boxes[-1]))
            step = random.choice([[3.2, 0], [0, 2.2]]) * random.uniform(0.85, 1.3)
            center = center + step + random.normal(0, 0.1, 2)
        arrows = [self._draw_arrow(*pair) for pair in pairwise(boxes)]
        if random.random() < 0.4:
            return self._join_figures(nodes + arrows, 0)
        figures = nodes[:1]
        for arrow, node in zip(arrows, nodes[1:], strict=True):
            figures += [arrow, node] if random.random() < 0.6 else [node, arrow]
        return self._join_figures(figures, 0)

    def _draw_arrow(self, source: AnyArray, target: AnyArray) -> Figure:
        random = self._random
        axis = np.abs(target.mean(axis=0) - source.mean(axis=0)).argmax()
        tail, tip = source.mean(axis=0), target.mean(axis=0)
        tail[axis] = source[1, axis] + random.uniform(-0.02, 0.12)
        tip[axis] = target[0, axis] - random.uniform(-0.02, 0.12)
        back = (tail - tip) / np.linalg.norm(tail - tip) * random.uniform(0.1, 0.3)
        side = back[::-1] * [1, -1] * random.uniform(0.4, 1) * random.choice([-1, 1])
        points = np.array([tail, (tail + tip) / 2, tip, tip + back + side, tip, tip + back - side])
        points += random.normal(0, 0.015, points.shape)
        figures = [points], [points[:3], points[3:]], [points[:3], points[2:4], points[4:]]
        return figures[random.choice(3, p=[0.2, 0.6, 0.2])]

    def _choose_drawing(self, drawings: Sequence[Sketch]) -> Sketch:
        return drawings[int(self._random.integers(len(drawings)))]

    def _join_figures(self, figures: list[Figure], late_fraction: float) -> Board:
        rows = []  # a sort key, the object and the stroke
        for index, figure in enumerate(figures):
            times = [float(index)] * len(figure)
            if len(figure) > 1 and self._random.random() < late_fraction:
                delay = self._random.integers(min(index + 1, len(figures) - 1), len(figures))
                times[self._random.integers(1, len(figure))] = delay + 0.5
            rows += [(time, index, stroke) for time, stroke in zip(times, figure, strict=True)]
        _, objects, strokes = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
        return Board(Sketch(strokes), np.array(objects))


def _fit_to_box(drawing: Sketch, box: AnyArray) -> Figure:
    points = drawing.points - drawing.points.min(axis=0)
    points = box[0] + points * (box[1] - box[0]) / np.maximum(points.max(axis=0), 1e-9)
    return [points[start:end] for start, end in pairwise(drawing.offsets.tolist())]


def _measure_overlaps(candidates: AnyArray, boxes: AnyArray, margin: float = 0.002) -> AnyArray:
    """Returns each candidate's largest overlap with `boxes`, as a share of the smaller box."""
    first, second = candidates[:, None], boxes[None]
    sides = np.minimum(first[..., 1, :], second[..., 1, :]) + margin
    sides -= np.maximum(first[..., 0, :], second[..., 0, :])
    areas = [(box[..., 1, :] - box[..., 0, :] + margin).prod(axis=-1) for box in (first, second)]
    shares = np.maximum(sides, 0).prod(axis=-1) / np.minimum(*areas)
    overlaps: AnyArray = shares.max(axis=1, initial=0)
    return overlaps
