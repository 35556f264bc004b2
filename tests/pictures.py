"""Model-made pictures and photos, and a picture model on a tiny backbone that needs no download."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from strokewise import PhotoIndex
from strokewise.common.errors import ModelError
from strokewise.models.hub import fetch_backbone, pin_revision
from strokewise.sketches.images.render import render_sketch
from tests.commands import run_cli
from tests.synthetic_data import LABELS, draw_sketch


def require_backbone(backbone):
    """Download `backbone` if necessary, and skip the test if that fails."""
    try:
        fetch_backbone(pin_revision(backbone))
    except ModelError as error:
        pytest.skip(f"a pretrained backbone is absent: {error}")


def write_pictures(directory, per_class, seed=0):
    """Write `per_class` PNG drawings into a subdirectory for each label."""
    rng = np.random.default_rng(seed)
    for label in LABELS:
        (directory / label).mkdir(parents=True)
        for index in range(per_class):
            render_sketch(draw_sketch(label, rng), 128).save(directory / label / f"{index}.png")
    return directory


def write_photos(directory, per_class, seed=0):
    """Write `per_class` JPEGs of each label's shape, in random dark-on-light colours."""
    rng = np.random.default_rng(seed)
    for label in LABELS:
        (directory / label).mkdir(parents=True)
        for index in range(per_class):
            colours = (tuple(rng.integers(low, low + 25, 3).tolist()) for low in (0, 230))
            photo = ImageOps.colorize(render_sketch(draw_sketch(label, rng), 200), *colours)
            photo.save(directory / label / f"{index}.jpg")
    return directory


def write_backbone_config(path, backbone, extra_toml=""):
    path.write_text(f"[[backbones]]\nname = '{backbone}'\nsize = 32\n{extra_toml}")
    return path


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    import torch

    from strokewise.models.backbone import transformers

    directory = tmp_path_factory.mktemp("backbone")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "image_size": 48, "patch_size": 8}
    torch.manual_seed(0)
    network = transformers.SiglipVisionModel(
        transformers.SiglipVisionConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    )
    with torch.no_grad():  # so that the untrained embedding depends on the ink's position
        next(
            weight for name, weight in network.named_parameters() if "position_embedding" in name
        ).normal_()
    network.save_pretrained(directory)
    settings = '{"image_mean": [1, 1, 1], "image_std": [0.1, 0.1, 0.1]}'
    (directory / "preprocessor_config.json").write_text(settings)
    return directory


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), 25)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 4)


@pytest.fixture(scope="session")
def picture_model(tiny_backbone, pictures, photos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("picture-model")
    config = write_backbone_config(directory / "config.toml", tiny_backbone)
    run_cli("train", pictures, "--photos", photos, "--config", config, "--out", directory / "model")
    return directory / "model"


@pytest.fixture(scope="session")
def photo_index(picture_model, photos, tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "photos.index"
    PhotoIndex.update(photos, path, picture_model)
    return path


@pytest.fixture(scope="session")
def blank_picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("blank") / "blank.png"
    Image.new("RGB", (90, 60), "white").save(path)
    return path
