"""The smallest int8 weight scales at which an x86 CPU without VNNI cannot overflow.

Engines that share these scales round each weight alike, and so agree on nearly every drawing.
"""

import numpy as np

from strokewise.common.arrays import FloatArray
from strokewise.kernels.feature_constants import PEN_FEATURE_COUNT
from strokewise.kernels.x86.target import GROUP_BYTES

MAX_INT8_LEVEL = 127
PEN_FEATURE_LAYERS = ("augmenter.mix", "tcn.geometry.mix")
# The x86 kernel sums a group's products in two int16 lanes. With inputs up to 255, a lane's
# positive weights may total 128, and so may its negative ones. Rounding adds up to a half to each
# weight. ONNX Runtime sums only adjacent pairs in int16, and such a pair is in one lane.
LANE_WEIGHT_COUNT = GROUP_BYTES // 2
MAX_LANE_TOTAL = 128 - LANE_WEIGHT_COUNT / 2


def compute_min_scales(layer: str, weights: FloatArray) -> FloatArray:
    """Returns a lower bound [outputs] on the scales of `weights` [outputs, taps * inputs]."""
    output_width = len(weights)
    # The kernel pads each tap to whole groups. Only the pen features are not whole groups already.
    tap_width = PEN_FEATURE_COUNT if layer in PEN_FEATURE_LAYERS else weights.shape[1]
    filters = weights.reshape(output_width, -1, tap_width)
    filters = np.pad(filters, ((0, 0), (0, 0), (0, -tap_width % GROUP_BYTES)))
    # [outputs, groups, lanes, a lane's weights]: a lane gets two of every four channels
    lanes = filters.reshape(output_width, -1, GROUP_BYTES // 4, 2, 2).swapaxes(2, 3)
    lanes = lanes.reshape(output_width, -1, LANE_WEIGHT_COUNT)
    ones = np.ones(LANE_WEIGHT_COUNT, np.float32)
    largest_totals = ((np.abs(lanes) @ ones + np.abs(lanes @ ones)) / 2).max(axis=1)
    return np.asarray(largest_totals / MAX_LANE_TOTAL, np.float32)
