"""Padded batching for the baselines, and the ONNX Runtime baseline, which needs no torch."""

import numpy as np
import onnxruntime

from strokewise.models.layout import make_packed_layout


def pad_batch(batch):
    """Return points [sketches, length, 3] and a mask. Padding repeats the last point, pen up."""
    points = make_packed_layout(batch).points.T
    last_positions = batch.lengths[:, None] - 1
    positions = np.arange(last_positions.max() + 1)
    padded = points[batch.offsets[:-1, None] + np.minimum(positions, last_positions)]
    mask = (positions <= last_positions).astype(np.float32)
    padded[..., 2] *= mask
    return padded, mask


class PaddedBaseline:
    """Base class of the baselines. A subclass defines `run(points, mask)`."""

    def compute_scores(self, batch, sort=True, batch_size=16, pool=None):
        """Score a packed `batch` in padded groups of `batch_size`, on the thread `pool` if given.

        With `sort`, sketches are grouped by length. The scores are in input order either way.
        """
        if len(batch) == 1:
            return self.run(*pad_batch(batch))
        order = np.argsort(batch.lengths, kind="stable") if sort else np.arange(len(batch))
        index_groups = np.split(order, range(batch_size, len(batch), batch_size))
        scores = (pool.map if pool else map)(
            lambda indices: self.run(*pad_batch(batch.take(indices))), index_groups
        )
        return np.concatenate(list(scores))[np.argsort(order)]


class OnnxBaseline(PaddedBaseline):
    """Runs the exported stock network in ONNX Runtime."""

    def __init__(self, path, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Its threads spin within a call, which is fastest, but must not slow the next candidate.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])

    def run(self, points, mask):
        return self.session.run(None, {"points": points, "mask": mask})[0]
