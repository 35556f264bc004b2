"""The weights that map sketches and photos into a shared search space."""

import numpy as np
from scipy.linalg import eigh

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.training.pictures.head import compute_class_moments

STYLE_DIRECTION_COUNT = 96


def compute_search_weights(
    embeddings: FloatArray, classes: IndexArray, photo_embeddings: FloatArray | None
) -> dict[str, AnyArray]:
    """Return the `search.*` tensors of a picture model.

    A style is a direction of high within-class variance, which says little about the class. Its
    norm is such that `v - v @ styles.T @ styles` whitens it.

    Args:
        embeddings: The sketches' embeddings [sketches, width].
        classes: Each sketch's class index.
        photo_embeddings: Give the photos' mean. If None, the sketches' mean is used.
    """
    means, covariance = compute_class_moments(embeddings, classes, int(classes.max()) + 1)
    center, width = embeddings.mean(0), embeddings.shape[1]
    variances, directions = eigh(
        covariance, subset_by_index=(max(width - STYLE_DIRECTION_COUNT, 0), width - 1)
    )
    whitening_scales = 1 / np.sqrt(variances.clip(0) / (covariance.diagonal().mean() + 1e-12) + 1)
    styles = (directions * np.sqrt(1 - whitening_scales / whitening_scales.max())).T
    return {
        "search.sketches": center,
        "search.photos": center if photo_embeddings is None else photo_embeddings.mean(0),
        "search.styles": np.ascontiguousarray(styles, np.float16),
        "search.classes": (means - center).astype(np.float16),
    }
