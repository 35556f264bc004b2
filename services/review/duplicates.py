"""Finds near-duplicates in O(n log n), by exact search inside the leaves of partition trees.

Two drawings match by their embeddings, or point by point. Noise on every raw point, or a missing
end, changes an embedding greatly, but leaves each point at its index.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.services.review.embeddings import BLOCK_ROWS, EmbeddedDataset

MIN_SIMILARITY = 0.95
MIN_POINT_CORRELATION = 0.9993  # allows noise of about 0.8% of a drawing's size
MIN_SHARED_SAMPLES = 12  # fewer points may correlate by chance
MAX_MISSING_SAMPLES = 4  # about a fifth of the points
TREE_COUNT = 3  # a pair is missed only if every tree separates it
SPLIT_SAMPLE_ROWS = 128

_GetVectors = Callable[[IndexArray], FloatArray]  # from rows to unit vectors


def find_duplicates(dataset: EmbeddedDataset, order: IndexArray) -> dict[int, tuple[int, float]]:
    """Returns each copy's original and the cosine similarity of their embeddings, by row.

    An original precedes its copies in `order`, a permutation of the rows, and is never a copy
    itself. Deleting every copy therefore leaves one drawing of each group.
    """
    # These matches are positions in `order`.
    embedding_matches = _find_first_matches(dataset.get_unit_vectors, order, MIN_SIMILARITY)
    point_matches, counts = np.arange(len(order)), dataset.sample_counts[order]
    for count in np.unique(counts[counts >= MIN_SHARED_SAMPLES]):
        group = np.flatnonzero((counts >= count) & (counts <= count + MAX_MISSING_SAMPLES))
        get_vectors = partial(dataset.get_point_vectors, sample_count=count)
        matches = _find_first_matches(get_vectors, order[group], MIN_POINT_CORRELATION)
        point_matches[group] = np.minimum(point_matches[group], group[matches])

    originals: dict[int, tuple[int, float]] = {}
    for row, *candidates in zip(order, order[embedding_matches], order[point_matches], strict=True):
        for match in candidates:
            if match == row:
                continue
            original = originals[match][0] if match in originals else int(match)
            pair = np.array([row, original])
            similarity = float(np.dot(*dataset.get_unit_vectors(pair)).clip(0, 1))
            if similarity >= MIN_SIMILARITY or _has_matching_points(dataset, pair):
                originals[int(row)] = original, similarity
                break
    return originals


def _has_matching_points(dataset: EmbeddedDataset, pair: IndexArray) -> bool:
    shorter, longer = sorted(dataset.sample_counts[pair])
    return bool(
        shorter >= max(MIN_SHARED_SAMPLES, longer - MAX_MISSING_SAMPLES)
        and np.dot(*dataset.get_point_vectors(pair, shorter)) >= MIN_POINT_CORRELATION
    )


def _find_first_matches(get_vectors: _GetVectors, rows: IndexArray, threshold: float) -> IndexArray:
    """Returns the position in `rows` of each one's first match, which is at the latest itself."""
    rng, first_matches = np.random.default_rng(0), np.arange(len(rows))
    for _ in range(TREE_COUNT if len(rows) > BLOCK_ROWS else 1):
        for leaf in _split_into_leaves(get_vectors, rows, np.arange(len(rows)), rng):
            vectors = get_vectors(rows[leaf])
            is_match = vectors @ vectors.T >= threshold
            np.fill_diagonal(is_match, True)  # also for a vector of zeros
            first_matches[leaf] = np.minimum(first_matches[leaf], leaf[is_match.argmax(1)])
    return first_matches


def _split_into_leaves(
    get_vectors: _GetVectors, rows: IndexArray, positions: IndexArray, rng: np.random.Generator
) -> Iterator[IndexArray]:
    """Halves `positions` along directions of high variance, and yields each leaf sorted."""
    if len(positions) <= BLOCK_ROWS:
        yield np.sort(positions)
        return
    sample = get_vectors(rng.choice(rows[positions], SPLIT_SAMPLE_ROWS))
    sample -= sample.mean(0)
    direction = sample.T @ (sample @ sample[0])  # one power iteration, so that the trees differ
    blocks = np.array_split(rows[positions], -(-len(positions) // BLOCK_ROWS))
    projections = np.concatenate([get_vectors(block) @ direction for block in blocks])
    for half in np.array_split(positions[np.argsort(projections)], 2):
        yield from _split_into_leaves(get_vectors, rows, half, rng)
