"""Writes an export's directory: the graph, and its labels and threshold."""

from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path

import msgspec
import onnx
from google.protobuf.message import DecodeError

from strokewise.common.errors import InputError
from strokewise.common.files import write_atomically
from strokewise.inference.portable.graph import build_portable_graph
from strokewise.models.model_file import read_model

# It covers the graph's input and output, normalisation and `ExportCard`. javascript/ checks it.
EXPORT_FORMAT_VERSION = 1
GRAPH_FILE_NAME, CARD_FILE_NAME = "model.onnx", "labels.json"
CARD_METADATA_KEY = "strokewise"


class ExportCard(msgspec.Struct, frozen=True):
    """What a program needs besides the graph. The fields are those of `ModelCard`."""

    format: int
    version: str
    threshold: float
    labels: tuple[str, ...]


def export_onnx(directory: Path, model_path: str | PathLike[str] | None = None) -> list[Path]:
    """Exports a stroke model to `directory`, and returns the paths of the graph and the card.

    The card is also in the graph's metadata, so that the graph alone is a complete export.

    Raises:
        InputError: `directory` is a file, or a file that is not an export would be overwritten.
        ModelError: The model is invalid, or is a picture model.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError("this is a file: the output must be a directory", source=str(directory))
    graph_path, card_path = directory / GRAPH_FILE_NAME, directory / CARD_FILE_NAME
    _check_output(graph_path, _extract_card)
    _check_output(card_path, bytes)
    model = read_model(model_path)
    card = msgspec.json.encode(
        ExportCard(
            EXPORT_FORMAT_VERSION, model.card.version, model.card.threshold, model.card.labels
        )
    )
    graph = build_portable_graph(model)
    graph.doc_string = str(model.card.get_credit())
    onnx.helper.set_model_props(graph, {CARD_METADATA_KEY: card.decode()})
    with write_atomically(graph_path) as graph_file, write_atomically(card_path) as card_file:
        graph_file.write(graph.SerializeToString())
        card_file.write(msgspec.json.format(card) + b"\n")
    return [graph_path, card_path]


def _extract_card(serialized_graph: bytes) -> bytes:
    entries = onnx.load_from_string(serialized_graph).metadata_props
    return b"".join(entry.value.encode() for entry in entries if entry.key == CARD_METADATA_KEY)


def _check_output(path: Path, extract_card: Callable[[bytes], bytes]) -> None:
    """Raises `InputError` if `path` has content in which `extract_card` finds no `ExportCard`."""
    if not path.exists() or not (content := path.read_bytes()):
        return
    with suppress(DecodeError, msgspec.DecodeError, UnicodeError):
        msgspec.json.decode(extract_card(content), type=ExportCard)
        return
    raise InputError(
        "this file is not a strokewise export, and would be overwritten: choose another directory",
        source=str(path),
    )
