"""Trains the grouping model's networks in turn, each on the output of those before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import tqdm

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.inference.boards.objects import ComputeScores, GroupScorer
from strokewise.inference.engine import Engine
from strokewise.inference.grouping.bands import find_bands
from strokewise.inference.grouping.features import (
    Groups,
    Strokes,
    compute_gap_features,
    compute_pair_features,
)
from strokewise.inference.grouping.model import GroupingModel
from strokewise.inference.grouping.partition import (
    MIN_CERTAIN_LOGIT,
    compute_gap_logits,
    cut_sequence,
    find_candidate_pairs,
    merge_groups,
    score_unions,
)
from strokewise.inference.grouping.scenes import LABEL_PRIORS, SceneDetector, append_answer_features
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.raw_batch import RawBatch
from strokewise.sketches.sketch import Sketch
from strokewise.training.boards.composition import Board, BoardComposer

CHUNK_BOARDS = 250
BATCH_ROWS = 512
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.05
MERGE_ROUNDS = 2
PRIOR_COUNT = 40  # bands at the overall odds, which are added to those of each class
NEGATIVE_REPEAT_COUNT = 4


@dataclass(frozen=True)
class GroupingRecipe:
    """The settings that trained the shipped model. The pair networks get half as many boards."""

    gap_boards: int = 24_000
    per_class: int = 120  # drawings for the gap and pair networks; the band network gets all
    rescored_pairs: int = 16_000
    epochs: int = 8
    false_scene_rate: float = 0.0025  # validation drawings that only the scene check rejects
    seed: int = 0


def train_grouping_model(
    drawings: Sequence[Sketch],
    validation_drawings: Sequence[Sketch],
    engine: Engine,
    recipe: GroupingRecipe,
) -> GroupingModel:
    """Trains on boards of `drawings`, and sets the scene threshold on `validation_drawings`.

    `engine` is the classifier whose scores the rescoring and band networks learn to read.
    """
    torch.manual_seed(recipe.seed)
    composer = BoardComposer(list(_limit_per_class(drawings, recipe.per_class)), recipe.seed)
    model = train_gap_network(GroupingModel({}), composer, recipe)
    model = train_pair_networks(model, composer, engine.compute_scores, recipe)
    model = train_band_network(model, drawings, engine, recipe)
    return calibrate_scene_threshold(model, validation_drawings, engine, recipe)


def train_gap_network(
    model: GroupingModel, composer: BoardComposer, recipe: GroupingRecipe
) -> GroupingModel:
    """Returns `model` with a network that scores each gap in the stroke sequence."""
    chunks = []
    for strokes, objects in _compose_chunks(composer, recipe.gap_boards):
        is_inner = np.diff(strokes.boards, append=-1) == 0
        chunks.append((compute_gap_features(strokes), np.diff(objects, append=-1) != 0, is_inner))
    return _fit_network(model, "gaps", (96, 48), recipe.epochs, chunks)


def train_pair_networks(
    model: GroupingModel,
    composer: BoardComposer,
    compute_scores: ComputeScores,
    recipe: GroupingRecipe,
) -> GroupingModel:
    """Returns `model` with the networks that score pairs of the groups that its cuts leave."""
    rounds = [
        (strokes, *merge_round)
        for strokes, objects in _compose_chunks(composer, recipe.gap_boards // 2)
        for merge_round in _simulate_merges(model, strokes, objects)
    ]
    chunks = [(features, targets, np.zeros(len(targets))) for *_, features, targets in rounds]
    model = _fit_network(model, "pairs", (96, 48), recipe.epochs, chunks)

    chunks, pair_count = [], 0
    for strokes, groups, pairs, features, targets in rounds:
        logits = model.score_rows("pairs", features)
        rows = np.flatnonzero(np.abs(logits) < MIN_CERTAIN_LOGIT)
        if len(rows) and pair_count < recipe.rescored_pairs:
            added = score_unions(groups, pairs[:, rows], GroupScorer(strokes.raw, compute_scores))
            chunks.append((np.hstack([features[rows], added]), targets[rows], logits[rows]))
            pair_count += len(rows)
    return _fit_network(model, "rescoring", (32, 16), 2 * recipe.epochs, chunks)


def train_band_network(
    model: GroupingModel,
    drawings: Sequence[Sketch],
    engine: Engine,
    recipe: GroupingRecipe,
) -> GroupingModel:
    """Returns `model` with a network that tells the bands of boards from those of `drawings`."""
    torch.manual_seed(recipe.seed)
    composer = BoardComposer(drawings, recipe.seed)
    boards = [
        board.sketch
        for index in range(recipe.gap_boards // 3)
        for board in (
            composer.compose_doodles(2 + index % 3),
            composer.compose_row(2 + index % 3),
            composer.compose_scene(2 + index % 8),
        )
    ]
    batch = pack_sketches([*drawings, *boards])
    rows, geometry = find_bands(batch)
    targets = rows >= len(drawings)
    banded_rows, inverse = np.unique(rows, return_inverse=True)
    top_scores, top_classes = engine.select_top_k(batch.take(banded_rows), 1)
    scores, classes = top_scores[inverse, 0], top_classes[inverse, 0]
    labels = engine.ranker.labels
    negative_counts, positive_counts = (
        np.bincount(classes[mask], minlength=len(labels)) + PRIOR_COUNT * max(mask.mean(), 0.01)
        for mask in (~targets, targets)
    )
    priors = np.log(positive_counts / negative_counts).astype(np.float32)
    features = append_answer_features(geometry, scores, priors[classes])
    # Single drawings are repeated, because a threshold that spares them is far in their tail.
    order = np.arange(len(rows)).repeat(np.where(targets, 1, NEGATIVE_REPEAT_COUNT))
    order = order[torch.randperm(len(order)).numpy()]
    model = replace(model, weights={**model.weights, LABEL_PRIORS: priors}, labels=labels)
    chunk = features[order], targets[order], np.zeros(len(order))
    return _fit_network(model, "bands", (48, 24), 2 * recipe.epochs, [chunk])


def calibrate_scene_threshold(
    model: GroupingModel, drawings: Sequence[Sketch], engine: Engine, recipe: GroupingRecipe
) -> GroupingModel:
    """Returns `model` with the threshold that rejects `false_scene_rate` of `drawings`."""
    batch = pack_sketches(drawings)
    top_scores, top_classes = engine.select_top_k(batch, 1)
    scores, classes = top_scores[:, 0], top_classes[:, 0]
    logits = SceneDetector(model, engine.ranker.labels).compute_logits(batch, scores, classes)
    accepted_logits = np.maximum(logits, 0) * (scores >= engine.ranker.threshold)
    threshold = np.quantile(accepted_logits, 1 - recipe.false_scene_rate)
    return replace(model, scene_threshold=float(threshold))


def _limit_per_class(drawings: Sequence[Sketch], max_count: int) -> Iterator[Sketch]:
    counts: Counter[str | None] = Counter()
    for drawing in drawings:
        counts[drawing.label] += 1
        if counts[drawing.label] <= max_count:
            yield drawing


def _compose_chunks(composer: BoardComposer, count: int) -> Iterator[tuple[Strokes, IndexArray]]:
    """Yields the strokes of `count` boards in chunks, with each stroke's object in its board."""
    for chunk in batched(tqdm(range(count), "composing", disable=None), CHUNK_BOARDS):
        boards: list[Board] = [composer.compose_training_board() for _ in chunk]
        raw = RawBatch.from_sketches([board.sketch for board in boards])
        yield Strokes.from_raw_batch(raw), np.concatenate([board.objects for board in boards])


def _simulate_merges(
    model: GroupingModel, strokes: Strokes, objects: IndexArray
) -> Iterator[tuple[Groups, IndexArray, FloatArray, AnyArray]]:
    """Yields each round's groups, pairs, features and targets, with only correct merges made."""
    gap_logits = compute_gap_logits(model, strokes)
    groups = cut_sequence(strokes, gap_logits)
    pairs = find_candidate_pairs(strokes, groups)
    for _ in range(MERGE_ROUNDS):
        ink = np.zeros((len(groups), objects.max() + 1))
        np.add.at(ink, (groups.indices, objects), strokes.lengths + 1e-9)
        earlier_objects, later_objects = ink.argmax(axis=1)[pairs]
        targets = earlier_objects == later_objects
        yield groups, pairs, compute_pair_features(strokes, groups, gap_logits, pairs), targets
        groups, pairs = merge_groups(groups, pairs, 2.0 * targets - 1)


def _fit_network(
    model: GroupingModel,
    network: str,
    widths: tuple[int, int],
    epochs: int,
    chunks: Sequence[tuple[AnyArray, AnyArray, AnyArray]],
) -> GroupingModel:
    """Returns `model` with the weights of `network`.

    A chunk has features, targets and a third column. For `gaps`, that is whether a row has a gap.
    For the others, it is a logit to which the network's output is added.
    """
    features, targets, extras = (
        torch.from_numpy(np.concatenate(column, dtype=np.float32)).contiguous()
        for column in zip(*chunks, strict=True)
    )
    mean, deviation = features.mean(0), features.std(0) + 1e-3
    features.sub_(mean).div_(deviation)
    hidden_layers = ("hidden", "previous", "next") if network == "gaps" else ("hidden",)
    shapes = {"input": (len(mean), widths[0]), "output": (widths[1], 1)}
    weights = {}
    for layer, shape in (shapes | dict.fromkeys(hidden_layers, widths)).items():
        weights[f"{network}.{layer}.weight"] = torch.randn(shape) * (0.5 / shape[0]) ** 0.5
        weights[f"{network}.{layer}.bias"] = torch.zeros(shape[1])
    parameters = [weight.requires_grad_() for weight in weights.values()]
    trained = GroupingModel(weights, matmul=torch.matmul)
    optimizer = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)
    # Batches are consecutive rows, which the gaps' convolution needs. Boards are in random order.
    starts = torch.arange(0, len(features), BATCH_ROWS)
    starts = torch.cat([starts[torch.randperm(len(starts))] for _ in range(epochs)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, len(starts))
    for start in tqdm(starts.tolist(), network, disable=None):
        rows = slice(start, start + BATCH_ROWS)
        if network == "gaps":
            logits = trained.score_gaps(features[rows], extras[rows][:-1, None])
            loss = binary_cross_entropy_with_logits(logits, targets[rows], extras[rows])
        else:
            logits = extras[rows] + trained.score_rows(network, features[rows])
            loss = binary_cross_entropy_with_logits(logits, targets[rows])
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        weights[f"{network}.input.weight"] /= deviation[:, None]
        weights[f"{network}.input.bias"] -= mean @ weights[f"{network}.input.weight"]
    arrays = {name: weight.detach().numpy() for name, weight in weights.items()}
    return replace(model, weights={**model.weights, **arrays})
