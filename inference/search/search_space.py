"""Maps embeddings to the `default` search method's vectors, for both indexing and searching.

The `paper` method uses the embeddings unchanged.
"""

import numpy as np

from strokewise.common.arrays import FloatArray, matmul_without_blas
from strokewise.inference.picture_engine import PictureEngine

# Query expansion moves the query toward its nearest photos, which resemble other photos of their
# class more than a sketch does.
EXPANSION_NEIGHBOR_COUNT = 3
EXPANSION_WEIGHT = 0.7


def compute_photo_vectors(engine: PictureEngine, embeddings: FloatArray) -> FloatArray:
    """Returns unit vectors of the photos' `embeddings`, minus the mean that all photos share."""
    return _normalize_vectors(embeddings - engine.model.weights["search.photos"])


def compute_query_vector(engine: PictureEngine, embedding: FloatArray) -> FloatArray:
    """Returns a sketch's unit vector, with the mean sketch and the style directions removed.

    The expected class mean is added, weighted by the model's highest score.
    """
    weights, scores = engine.model.weights, engine.compute_scores(embedding)
    styles = weights["search.styles"].astype(np.float32)
    expected_class_mean = matmul_without_blas(scores, weights["search.classes"])
    vectors = np.stack([embedding - weights["search.sketches"], expected_class_mean])
    sketch_vector, class_vector = _normalize_vectors(vectors - vectors @ styles.T @ styles)
    return _normalize_vectors(sketch_vector + scores.max() * class_vector)


def expand_query(query: FloatArray, ranked_vectors: FloatArray) -> FloatArray:
    """Returns `query` moved toward the first of `ranked_vectors`, which are nearest first."""
    neighbors = ranked_vectors[:EXPANSION_NEIGHBOR_COUNT]
    weights = (neighbors @ query).clip(1e-3) ** 3
    return _normalize_vectors(query + EXPANSION_WEIGHT * (weights / weights.sum()) @ neighbors)


def _normalize_vectors(vectors: FloatArray) -> FloatArray:
    normalized: FloatArray = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
    return normalized
