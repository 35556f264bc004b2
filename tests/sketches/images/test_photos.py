import numpy as np
from PIL import Image

from strokewise.sketches.images.photos import apply_anisotropic_diffusion, make_variant


def test_diffusion_removes_noise_and_variants_preserve_the_edge():
    step = np.zeros((60, 60, 3), np.float32) + 0.2
    step[:, 30:] = 0.8
    noisy = step + np.random.default_rng(0).normal(0, 0.02, step.shape).astype(np.float32)
    smooth = apply_anisotropic_diffusion(noisy)
    assert smooth[:, :20].std() < noisy[:, :20].std() / 3
    assert (smooth[:, 30] - smooth[:, 29]).mean() > 0.45
    photo = Image.fromarray((255 * noisy).astype(np.uint8))
    sharp = np.asarray(make_variant(photo, "enhanced")) / 255
    assert (sharp[:, 30] - sharp[:, 29]).mean() > (smooth[:, 30] - smooth[:, 29]).mean() + 0.05
    assert set(np.nonzero(~np.asarray(make_variant(photo, "edges")))[1]) in (
        {29, 30},
        {30, 31},
        {29, 30, 31},
    )
