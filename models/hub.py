"""Locates a backbone's files: in a local directory, in the hub's cache, or by downloading them.

`python -m strokewise.models.hub MODEL` downloads a picture model's backbones in advance.
"""

import hashlib
import sys
from pathlib import Path

from msgspec.structs import replace

from strokewise.common.errors import ModelError
from strokewise.common.extras import check_extra
from strokewise.models.download import WEIGHTS_FILE_NAME, download_hub_file
from strokewise.models.model_file import Backbone, read_picture_model

_DIRECTORY_REVISION_PREFIX = "sha256:"  # marks the revision of a backbone in a local directory


def pin_revision(backbone: Backbone) -> Backbone:
    """Return `backbone` with an immutable revision, so that a model always loads the same weights.

    The revision is a hub commit or, for a local directory, the SHA-256 of its weights.

    Raises:
        ModelError: If the backbone cannot be read or downloaded.
        MissingExtraError: If the libraries that run a backbone are not installed.
    """
    check_extra("pictures", "a picture model")
    if Path(backbone.name).is_dir():
        directory = Path(backbone.name).resolve()
        return replace(
            backbone, name=str(directory), revision=_compute_directory_revision(directory)
        )
    return replace(backbone, revision=_download_file(backbone, "config.json").parent.name)


def fetch_backbone(backbone: Backbone) -> Path:
    """Return the directory of a pinned backbone, and download any files that are missing.

    Raises:
        ModelError: If the download fails, or a local backbone's weights have changed.
        MissingExtraError: If the libraries that run a backbone are not installed.
    """
    check_extra("pictures", "a picture model")
    if backbone.revision.startswith(_DIRECTORY_REVISION_PREFIX):
        if _compute_directory_revision(Path(backbone.name)) != backbone.revision:
            raise ModelError(
                f"the backbone in {backbone.name} has changed since it was trained on: "
                f"restore its {WEIGHTS_FILE_NAME}, or train the model again"
            )
        return Path(backbone.name)
    config = _download_file(backbone, "config.json")
    if b'"pretrained_cfg"' not in config.read_bytes():  # timm keeps these settings in the config
        _download_file(backbone, "preprocessor_config.json")
    return _download_file(backbone, WEIGHTS_FILE_NAME).parent


def is_available_locally(backbone: Backbone) -> bool:
    """Return whether the backbone's weights are on disk, without using the network."""
    from huggingface_hub import try_to_load_from_cache

    if backbone.revision.startswith(_DIRECTORY_REVISION_PREFIX):
        return Path(backbone.name, WEIGHTS_FILE_NAME).is_file()
    return isinstance(
        try_to_load_from_cache(backbone.name, WEIGHTS_FILE_NAME, revision=backbone.revision), str
    )


def _compute_directory_revision(directory: Path) -> str:
    try:
        with (directory / WEIGHTS_FILE_NAME).open("rb") as file:
            return _DIRECTORY_REVISION_PREFIX + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ModelError(
            f"cannot read the backbone {directory / WEIGHTS_FILE_NAME}: {error.strerror}"
        ) from None


def _download_file(backbone: Backbone, file_name: str) -> Path:
    if file_name == WEIGHTS_FILE_NAME and not is_available_locally(backbone):
        print(f"Downloading the backbone {backbone.name}. This happens once.", file=sys.stderr)
    description = f"the backbone {backbone.name}"
    return download_hub_file(backbone.name, file_name, backbone.revision, description)


if __name__ == "__main__":
    for backbone in read_picture_model(sys.argv[1]).card.backbones:
        print(fetch_backbone(backbone))
