"""The model file of either kind: one safetensors file whose metadata holds a JSON card.

Reading and writing use neither pickle nor torch.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import InputError, ModelError
from strokewise.common.files import check_is_not_directory, write_atomically
from strokewise.models.config import Config, Fraction
from strokewise.models.download import download_hub_model, format_hub_name, is_hub_name
from strokewise.models.shapes import compute_shapes
from strokewise.models.validation import (
    check_labels_are_distinct,
    check_picture_tensors,
    check_stroke_tensors,
)
from strokewise.sketches.labels import escape_label, escape_labels

FORMAT_VERSION = 3  # 2 added `outline`, and 3 the config's `surroundings` and `tcn_mixer`
PICTURE_FORMAT_VERSION = 1
SHIPPED_MODEL_PATH = Path(__file__).with_name("weights") / "quickdraw.safetensors"
SHIPPED_PICTURE_MODEL_PATH = SHIPPED_MODEL_PATH.with_name("tu-berlin.safetensors")
BUNDLED_MODELS = {
    "shipped": SHIPPED_MODEL_PATH,
    "small": SHIPPED_MODEL_PATH.with_name("quickdraw-small.safetensors"),
    "symbols": SHIPPED_MODEL_PATH.with_name("symbols.safetensors"),
}
_CARD_METADATA_KEY = "strokewise"


class ModelCard(msgspec.Struct, frozen=True):
    """The metadata of a stroke model."""

    config: Config
    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    rule: str  # the T-norm; its calibration is the tensor `fusion.calibration`
    threshold: Fraction  # an answer whose best score is lower is "none of these"
    int8: bool = False  # whether the CPU engine may use int8, which validation decides
    training: dict[str, Any] = {}  # the recipe, the data's size and the validation metrics
    kind: Literal["strokes"] = "strokes"
    outline: bool = False  # whether the TCN's head also reads the outline, as in taught models
    format: int = FORMAT_VERSION
    version: str = ""  # a hash of the file, set when it is read

    def get_credit(self) -> str:
        """Return the training data's attribution, or "" if the recipe records none."""
        recipe = self.training.get("recipe")
        credit: str = recipe.get("credit", "") if isinstance(recipe, dict) else ""
        return credit


class Model(NamedTuple):
    """A stroke model as read from `path`, with its tensors by name."""

    path: Path
    card: ModelCard
    weights: dict[str, AnyArray]

    def get_head(self, branch: str) -> tuple[FloatArray, FloatArray]:
        """Return the float32 weight [classes, embedding width] and bias of the head of `branch`."""
        prefix = f"fusion.heads.{branch}"
        weights, bias = self.weights[f"{prefix}.weight"], self.weights[f"{prefix}.bias"]
        return weights.astype("f"), bias.astype("f")

    def compute_logits(self, branch: str, embeddings: FloatArray) -> FloatArray:
        """Apply the head of `branch` to `embeddings`, and return the logits [sketches, classes]."""
        weights, bias = self.get_head(branch)
        logits: FloatArray = embeddings @ weights.T + bias
        return logits


class Backbone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A reference to a pretrained image network. Its pretrained weights are not in the file."""

    name: Annotated[
        str, msgspec.Meta(min_length=1)
    ]  # on the Hugging Face hub, or a local directory
    size: Annotated[int, msgspec.Meta(ge=32, le=1024)] = 224  # the side of its input, in pixels
    tune: bool = False  # whether it is fine-tuned
    revision: str = "main"


class PictureCard(msgspec.Struct, frozen=True):
    """The metadata of a picture model. Fields shared with `ModelCard` have the same meaning."""

    backbones: Annotated[tuple[Backbone, ...], msgspec.Meta(min_length=1)]
    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    threshold: Fraction
    training: dict[str, Any] = {}
    kind: Literal["pictures"] = "pictures"
    format: int = PICTURE_FORMAT_VERSION
    version: str = ""


class PictureModel(NamedTuple):
    """A picture model as read from `path`, with its tensors by name.

    `head.weight` and `head.bias` classify the concatenated embedding, `search.*` map it into the
    search space, and `backbones.*` hold any fine-tuned weights.
    """

    path: Path
    card: PictureCard
    weights: dict[str, AnyArray]

    def get_tuned_weights(self, index: int) -> dict[str, AnyArray]:
        """Return the fine-tuned tensors of backbone `index`, or an empty dict if it is frozen."""
        prefix = get_tuned_prefix(index)
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.weights.items()
            if name.startswith(prefix)
        }


def get_tuned_prefix(index: int) -> str:
    """Return the name prefix of the fine-tuned tensors of backbone `index`."""
    return f"backbones.{index}."


class _CardHeader(msgspec.Struct):
    format: int
    kind: str


def read_model(path: str | PathLike[str] | None = None) -> Model:
    """Read a stroke model.

    Args:
        path: A name that `locate_model` accepts. The default is `shipped`.

    Raises:
        ModelError: If the file is missing, invalid or a picture model.
    """
    model = read_any_model(path)
    if not isinstance(model, Model):
        raise ModelError(f"{model.path}: this model takes pictures, and one for strokes is needed")
    return model


def read_picture_model(path: str | PathLike[str] | None = None) -> PictureModel:
    """Read a picture model.

    Args:
        path: A model file or a hub name. None, `shipped` or `small` selects the shipped picture
            model.

    Raises:
        ModelError: If the file is missing, invalid or a stroke model.
    """
    model = read_any_model(SHIPPED_PICTURE_MODEL_PATH if uses_shipped_picture_model(path) else path)
    if not isinstance(model, PictureModel):
        raise ModelError(f"{model.path}: this model takes strokes, and one for pictures is needed")
    return model


def find_bundled_model(name: str | PathLike[str] | None) -> Path | None:
    """Return the file of the bundled model `name`, or None if `name` is a path.

    A file in the working directory takes precedence over every name but `shipped`.
    """
    name = "shipped" if name is None else str(name)
    if name not in BUNDLED_MODELS or (name != "shipped" and Path(name).is_file()):
        return None
    return BUNDLED_MODELS[name]


def uses_shipped_picture_model(name: str | PathLike[str] | None) -> bool:
    """Return whether `name` is a bundled model that passes pictures to the shipped picture model.

    `symbols` does not: that model would label a picture of a character as an object.
    """
    return find_bundled_model(name) not in (None, BUNDLED_MODELS["symbols"])


def locate_model(name: str | PathLike[str] | None) -> Path:
    """Return the file of a model: a path, a bundled model's name, or `hf://USER/REPO[@REVISION]`.

    It may download, so a server must never pass it a name that a caller supplied.

    Raises:
        ModelError: If there is no such file, or the download fails.
    """
    if is_hub_name(str(name)):
        return download_hub_model(str(name))
    file = find_bundled_model(name) or Path(name or "")
    if not file.is_file():
        raise ModelError(f"{file}: no such model file")
    return file


def read_any_model(path: str | PathLike[str] | None) -> Model | PictureModel:
    """Read and validate a model of either kind, and escape control characters in its labels.

    Args:
        path: A name that `locate_model` accepts. None selects `shipped`.

    Raises:
        ModelError: If the file is missing or invalid, or has a newer format.
    """
    file = locate_model(path)
    name = format_hub_name(str(path)) if is_hub_name(str(path)) else file
    try:
        with safe_open(file, "np") as tensors:
            card = _decode_card((tensors.metadata() or {})[_CARD_METADATA_KEY])
            weights = {key: tensors.get_tensor(key) for key in tensors.keys()}  # noqa: SIM118
        check_labels_are_distinct(card.labels)
        version = compute_model_version(file.read_bytes())
        card = msgspec.structs.replace(card, labels=escape_labels(card.labels), version=version)
        if isinstance(card, PictureCard):
            prefixes = tuple(map(get_tuned_prefix, range(len(card.backbones))))
            check_picture_tensors(weights, prefixes, len(card.labels))
            return PictureModel(file, card, weights)
        shapes = compute_shapes(card.config, len(card.labels), card.outline)
        check_stroke_tensors(weights, shapes, len(card.labels))
        return Model(file, card, weights)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        reason = escape_label(str(error))  # it may quote the file
        raise ModelError(f"{name}: not a strokewise model, or a damaged one ({reason})") from None


def _decode_card(text: str) -> ModelCard | PictureCard:
    header = msgspec.json.decode(text, type=_CardHeader)
    is_pictures = header.kind == "pictures"
    max_format = PICTURE_FORMAT_VERSION if is_pictures else FORMAT_VERSION
    if not 1 <= header.format <= max_format:
        raise ModelError(
            f"a model of format {header.format} needs a newer strokewise: "
            f"this release reads formats 1 to {max_format}"
        )
    if is_pictures:
        return msgspec.json.decode(text, type=PictureCard)
    card = msgspec.json.decode(text, type=ModelCard)
    calibrations = card.training.get("calibration_by_rule", {})  # `evaluate` computes with these
    msgspec.convert(calibrations, dict[str, tuple[float, float, float]])
    return card


def compute_model_version(content: bytes) -> str:
    """Return a model file's version: the first 12 hex digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:12]


def read_card(path: str | PathLike[str] | None = None) -> ModelCard:
    """Return the card of the stroke model that `read_model(path)` reads."""
    return read_model(path).card


def write_model(path: Path, card: ModelCard | PictureCard, weights: Mapping[str, AnyArray]) -> None:
    """Serialize a model, and write it to `path` as `write_model_content` does."""
    write_model_content(path, serialize_model(card, weights))


def write_model_content(path: Path, content: bytes) -> None:
    """Write the serialized model `content` to `path` atomically.

    Raises:
        InputError: If `path` is a directory, or a non-empty file that is not a model.
    """
    check_model_output(path)
    with write_atomically(path) as file:
        file.write(content)


def move_model(source: Path, destination: Path) -> None:
    """Copy `source` to `destination` as `write_model_content` does, then delete `source`."""
    write_model_content(destination, source.read_bytes())
    source.unlink()


def check_model_output(path: Path) -> None:
    """Raise `InputError` if a model written to `path` would replace anything but a model."""
    check_is_not_directory(path)
    if is_hub_name(str(path)):
        raise InputError("the output must be a local file: upload it to the hub with `hf upload`")
    if not path.is_file() or path.stat().st_size == 0:
        return
    with suppress(SafetensorError), safe_open(path, "np") as tensors:
        if _CARD_METADATA_KEY in (tensors.metadata() or {}):
            return
    raise InputError(
        "this file is not a strokewise model, and would be overwritten: choose another output",
        source=str(path),
    )


def serialize_model(card: ModelCard | PictureCard, weights: Mapping[str, AnyArray]) -> bytes:
    """Return the bytes of a model file. `card.version` is omitted, since it is their hash."""
    fields = msgspec.to_builtins(card)
    del fields["version"]
    if isinstance(card, ModelCard):  # a card of an older format is written in the current one
        fields["format"] = max(card.format, FORMAT_VERSION)
    return save(dict(weights), {_CARD_METADATA_KEY: msgspec.json.encode(fields).decode()})
