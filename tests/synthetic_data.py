"""Model-made drawings and tiny networks for the tests that train."""

import numpy as np

from strokewise import Sketch
from strokewise.services.store.encoding import encode_row
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.training.data.splits import is_for_calibration

ARROW_ANGLES = {"right": 0, "down": 90, "left": 180, "up": 270}
LABELS = sorted([*ARROW_ANGLES, "ring"])
TINY_NETWORK = {
    "width": 32,
    "blocks": 1,
    "heads": 2,
    "head_width": 16,
    "feed_forward": 32,
    "dilations": [1, 2],
    "tcn_hidden": 32,
    "read_out": 32,
    "surroundings": 16,
    "tcn_mixer": 16,
}


def draw_sketch(label, rng):
    """Return a noisy arrow or ring, with random stroke order and directions."""
    if label == "ring":
        angles = np.linspace(0, 2 * np.pi, 24) + rng.uniform(0, 6)
        strokes = [np.stack([np.cos(angles), np.sin(angles) * rng.uniform(0.7, 1.3)], 1)]
    else:
        head_length, head_width = rng.uniform(0.3, 0.7, 2)
        strokes = [
            [(-1, 0), (0, 0), (1, 0)],
            [(1 - head_length, -head_width), (1, 0), (1 - head_length, head_width)],
        ]
    angle = np.radians(ARROW_ANGLES.get(label, 0) + rng.normal(0, 8))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    strokes = [
        np.array(stroke) @ rotation + rng.normal(0, 0.04, np.shape(stroke)) for stroke in strokes
    ]
    order = rng.permutation(len(strokes))
    return Sketch([strokes[index][:: rng.choice([1, -1])] * 100 for index in order], label)


def draw_circle(start_angle, label):
    angles = np.linspace(0, 2 * np.pi, 30) + start_angle
    return Sketch([100 * np.stack([np.cos(angles), np.sin(angles)], 1)], label)


def draw_sketches(labels, per_class, seed):
    rng = np.random.default_rng(seed)
    return [draw_sketch(label, rng) for label in labels for _ in range(per_class)]


def make_shifted_copies(sketch, label, count=200):
    """Return copies that are distinct to the store, but identical after normalisation."""
    return [
        Sketch.from_arrays(sketch.points + shift, sketch.offsets, label) for shift in range(count)
    ]


def select_comparison_sketches(sketches):
    """Return the sketches on which promotion compares two models."""
    return [
        sketch
        for sketch in sketches
        if encode_row(sketch)["held_out"] and not is_for_calibration(sketch)
    ]


def write_classes(directory, per_class, seed=0, labels=LABELS):
    """Write an ndjson file of `per_class` sketches for each label, and return `directory`."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)
    for label in labels:
        rows = (encode_ndjson_row(draw_sketch(label, rng)) for _ in range(per_class))
        (directory / f"{label}.ndjson").write_bytes(b"".join(rows))
    return directory


def write_config(path, **sections):
    """Write a TOML file with a table for each keyword argument, and return `path`."""
    tables = (
        f"[{name}]\n" + "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        for name, settings in sections.items()
    )
    path.write_text("".join(tables))
    return path
