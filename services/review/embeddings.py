"""The compact form in which a review holds a whole data set's embeddings, scores and points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.inference.cpu_model import CpuModel
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.sketches.batch import MAX_GROUP_POINTS, group_drawings
from strokewise.sketches.limits import MAX_POINTS
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch

BLOCK_ROWS = 1_024  # of every temporary float32 array
MIN_SCORE = 1e-12
# Every drawing is sampled at the same point indices: each one at first, and later 6% apart.
SAMPLE_INDICES = np.unique(np.geomspace(1, MAX_POINTS, 200).astype(np.int64)) - 1


@dataclass(frozen=True)
class EmbeddedDataset:
    """About 3 kB per drawing.

    Attributes:
        labels: Each drawing's label.
        embeddings: [drawings, width]. Each row has its own scale, so only its direction is kept.
        model_labels: The model's classes.
        log_scores: The model's log scores [drawings, model_labels].
        point_samples: [drawings, SAMPLE_INDICES, 2]. Each drawing has its own origin and scale.
        sample_counts: How many of `SAMPLE_INDICES` each drawing has points for.
    """

    labels: Sequence[str]
    embeddings: NDArray[np.int8]
    model_labels: Sequence[str]
    log_scores: NDArray[np.float16]
    point_samples: NDArray[np.float16]
    sample_counts: IndexArray

    def __len__(self) -> int:
        return len(self.labels)

    def get_unit_vectors(self, rows: IndexArray) -> FloatArray:
        """Returns the embeddings of `rows`, in float32 and of unit length."""
        return normalize_rows(self.embeddings[rows].astype(np.float32))

    def get_point_vectors(self, rows: IndexArray, sample_count: int) -> FloatArray:
        """Returns the first `sample_count` samples of `rows`, centred, flat and of unit length."""
        points = self.point_samples[rows, :sample_count].astype(np.float32)
        return normalize_rows((points - points.mean(1, keepdims=True)).reshape(len(rows), -1))

    def iterate_blocks(self) -> Iterator[IndexArray]:
        """Yields all row indices, `BLOCK_ROWS` at a time."""
        for start in range(0, len(self), BLOCK_ROWS):
            yield np.arange(start, min(start + BLOCK_ROWS, len(self)))


def embed_dataset(model: CpuModel, sketches: Iterable[Sketch], max_count: int) -> EmbeddedDataset:
    """Runs `model` on labelled `sketches`, of which there are at most `max_count`."""
    width = sum(branch.shape[1] for branch in model.runner.compute_embeddings(make_probe_batch()))
    embeddings = np.empty((max_count, width), np.int8)
    log_scores = np.empty((max_count, len(model.ranker.labels)), np.float16)
    point_samples = np.empty((max_count, len(SAMPLE_INDICES), 2), np.float16)
    sample_counts: list[int] = []
    labels: list[str] = []
    for group in group_drawings(sketches, BLOCK_ROWS, MAX_GROUP_POINTS):
        rows = slice(len(labels), len(labels) + len(group))
        branches = model.runner.compute_embeddings(pack_sketches(group))
        joined = np.hstack(branches)
        embeddings[rows] = np.rint(joined * (127 / abs(joined).max(1, keepdims=True)))
        log_scores[rows] = np.log(np.maximum(model.runner.run_fusion(*branches), MIN_SCORE))
        for row, sketch in enumerate(group, rows.start):
            sample_counts.append(int(SAMPLE_INDICES.searchsorted(len(sketch.points))))
            points = sketch.points[SAMPLE_INDICES[: sample_counts[row]]] / 2  # against overflow
            points -= points[0]
            point_samples[row, : len(points)] = points / (abs(points).max() or 1)
            labels.append(str(sketch.label))
    count = len(labels)
    return EmbeddedDataset(
        labels,
        embeddings[:count],
        model.ranker.labels,
        log_scores[:count],
        point_samples[:count],
        np.array(sample_counts, np.int64),
    )


def normalize_rows(vectors: FloatArray) -> FloatArray:
    """Scales each row to unit length. A row of zeros is unchanged."""
    normalized: FloatArray = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    return normalized
