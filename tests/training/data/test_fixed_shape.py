import dataclasses

import numpy as np
import pytest
import torch

from strokewise.models.device_layout import make_device_layout
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.limits import MAX_NETWORK_POINTS
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch
from strokewise.training import loop
from strokewise.training.data.fixed_shape import resize_batch
from strokewise.training.distillation.sketch_embedder import draw_images
from strokewise.training.trainer import build_network, train_network
from tests.synthetic_data import LABELS, draw_sketches


@pytest.fixture
def batch():
    return pack_sketches([Sketch([[(3, 4)]]), *draw_sketches(LABELS, 1, seed=0)])


@pytest.mark.parametrize("extra_count", [0, 1, 7, 500])
def test_inserted_points_preserve_rasterized_image(batch, extra_count):
    resized = resize_batch(batch, len(batch.points) + extra_count)
    assert len(resized.points) == resized.offsets[-1] == len(batch.points) + extra_count
    assert (resized.points[:, 2] == 0).sum() == (batch.points[:, 2] == 0).sum()
    images = (draw_images(make_device_layout(variant), 48) for variant in (resized, batch))
    torch.testing.assert_close(*images, atol=0.1, rtol=0)


def test_resize_respects_max_network_points(batch):
    resized = resize_batch(batch, len(batch) * MAX_NETWORK_POINTS)
    assert resized.lengths.tolist() == [MAX_NETWORK_POINTS] * len(batch)


def test_resize_truncates_longest_sketches():
    points = np.arange(45, dtype=np.float32).reshape(15, 3)
    resized = resize_batch(PackedBatch(points, np.array([0, 2, 10, 15])), 10)
    assert resized.lengths.tolist() == [2, 4, 4]
    np.testing.assert_array_equal(resized.points, points[[0, 1, 2, 3, 4, 5, 10, 11, 12, 13]])


def test_joint_run_has_one_shape_and_resumes_exactly(make_run, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    shapes = []

    def record_batch(progress, layout, targets):
        shapes.append((layout.shape, targets.shape))
        if len(shapes) == 12 + 7:
            raise KeyboardInterrupt

    def train_weights(name):
        run = make_run(name, joint=True, fixed_shapes=True, balance_classes=True)
        network = build_network(run.recipe, run.dataset)
        train_network(dataclasses.replace(run, record_batch=record_batch), network)
        return network.state_dict()

    expected = train_weights("uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_weights("interrupted")
    torch.testing.assert_close(train_weights("interrupted"), expected, rtol=0, atol=0)
    assert len(shapes) == 2 * 12 + 1
    assert len(set(shapes)) == 1
