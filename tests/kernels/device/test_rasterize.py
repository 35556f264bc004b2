import numpy as np
import pytest
import torch

from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.rasterize import rasterize, rasterize_reference
from strokewise.models.device_layout import make_device_layout


@pytest.mark.parametrize("image_size", [16, 23])
def test_the_kernel_matches_its_reference(device, image_size):
    layout = make_device_layout(make_sample_batch().take(np.array([2, 6, 1])), device)
    arguments = layout.points, layout.offsets, image_size, 7.0, 1.5
    images = rasterize(*arguments)
    torch.testing.assert_close(images, rasterize_reference(*arguments), atol=1e-4, rtol=0)
    assert (images.amax((1, 2)) > 0.5).all()
