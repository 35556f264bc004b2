"""`Picture`, a drawing that exists only as pixels, and the `Drawing` union."""

import io
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import InputError
from strokewise.sketches.io.discovery import format_path, make_read_error
from strokewise.sketches.sketch import Sketch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from PIL.Image import Image

    PictureContent = (
        str | PathLike[str] | bytes | bytearray | IO[bytes] | Image | ArrayLike | Mapping[str, Any]
    )


class Picture:
    """A raster image of a drawing. It is decoded and traced on first use.

    The ink and the background may have any colours, and the pen any width.

    Args:
        content: A file's path or bytes, an open binary file, a data URL, a Pillow image, an array
            or tensor of grey, RGB or RGBA pixels, or the dict of Gradio's sketchpad.
        label: The drawing's true class, if known.
        id: An identifier, which results and errors repeat.
        source: Where the picture was read, for messages. The default is the path, if one is given.

    Raises:
        InputError: `content` is a file, a data URL or a dict, and has no picture to read.
    """

    __slots__ = ("_content", "_traced_png", "id", "label", "source")

    recognized = split = None  # for the same interface as `Sketch`

    def __init__(
        self,
        content: "PictureContent",
        label: str | None = None,
        id: str | None = None,
        source: str | None = None,
    ) -> None:
        try:
            self._content = _load_content(content)
        except InputError as error:
            error.source, error.id = source, id
            raise
        if isinstance(content, str | PathLike) and isinstance(self._content, Path):
            source = source or format_path(fspath(content))
        self._traced_png = b""
        self.label, self.id, self.source = label, id, source

    @classmethod
    def from_traced_png(cls, traced_png: bytes, label: str | None = None) -> Self:
        """Creates a picture from a result of `get_traced_png`, which is not traced again."""
        picture = cls(b"", label)
        picture._traced_png = traced_png
        return picture

    def get_traced_png(self) -> bytes:
        """Returns the model's input as a small PNG, which the first call traces and caches.

        Raises:
            InputError: The picture is blank, corrupt, unreadable or over a limit.
        """
        content = self._content
        if not self._traced_png:
            from strokewise.sketches.images.decode import decode_image
            from strokewise.sketches.images.trace import trace_image

            try:
                buffer = io.BytesIO()
                trace_image(decode_image(content)).save(buffer, "PNG", compress_level=3)
            except InputError as error:
                error.source, error.id = self.source, self.id
                raise
            except OSError as error:
                raise make_read_error(error, self.source or "the picture") from None
            self._traced_png, self._content = buffer.getvalue(), b""
        return self._traced_png

    def __repr__(self) -> str:
        return f"<Picture, label={self.label!r}, source={self.source!r}>"


def _load_content(content: Any) -> "Path | bytes | Image | AnyArray":
    """Reads an open file now, as the caller may close it before the picture is traced."""
    if isinstance(content, Mapping):
        if content.get("composite") is None:
            raise InputError('the picture is blank: a sketchpad\'s dict needs a "composite" image')
        content = content["composite"]
    if isinstance(content, str) and content[:5].lower() == "data:" and "," in content:
        from strokewise.sketches.data_url import decode_data_url

        media_type, content = decode_data_url(content)
        if media_type == "image/svg+xml":
            raise InputError("the data URL holds an SVG: save it, and give it to read_sketches")
    if isinstance(content, str | PathLike):
        return Path(content)
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, io.TextIOBase):
        raise InputError('the file is open as text: open it with mode "rb"')
    if hasattr(content, "read"):
        from strokewise.sketches.images.decode import read_image_bytes

        if isinstance(content, io.BytesIO):  # often just written to, and so at its end
            content = io.BytesIO(content.getvalue())
        return read_image_bytes(content)
    if hasattr(content, "detach"):  # a PyTorch tensor, which may be on a GPU or need gradients
        content = content.detach().cpu().float()
    pixels: Image | AnyArray = content
    return pixels


Drawing = Sketch | Picture


def check_is_drawing(value: object) -> None:
    """Raises `InputError` unless `value` is a `Sketch` or a `Picture`."""
    if not isinstance(value, Drawing):
        type_name = "array" if isinstance(value, np.ndarray) else type(value).__name__
        raise InputError(
            f"a drawing must be a Sketch(strokes) or a Picture(file), not a {type_name}"
        )


def require_sketch(drawing: Drawing) -> Sketch:
    """Returns `drawing` if it is a `Sketch`, and raises `InputError` otherwise."""
    check_is_drawing(drawing)
    if isinstance(drawing, Picture):
        raise InputError("this is a picture, and pen strokes are needed", source=drawing.source)
    return drawing
