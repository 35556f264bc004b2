"""The default design's input features: 40 that describe the pen, and 200 that describe the ink.

The reference is `Geometry.compute_reference_features` in `models/augmenter.py`. It holds its
constant matrices as buffers, so it is a module and not a function of this package.
"""

import torch
from torch import Tensor


def compute_features(
    points: Tensor,  # float32 [3, points]: x and y in ±1, then the pen bit
    offsets: Tensor,  # [sketches + 1]
    with_ink: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the pen and ink features, [points, features] each. Needs `uses_kernels(points)`.

    They have autocast's dtype if it is enabled, and are float32 otherwise. They have no gradient.
    """
    from strokewise.kernels.features_triton import features_op

    device_type = points.device.type
    is_autocast = torch.is_autocast_enabled(device_type)
    dtype = torch.get_autocast_dtype(device_type) if is_autocast else torch.float32
    pen_features, ink_features = features_op(points, offsets, with_ink, dtype)
    return pen_features, ink_features if with_ink else None
