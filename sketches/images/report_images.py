"""Tags the contact sheets and heat maps that commands write, to distinguish them from inputs."""

import io
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

SOFTWARE = "strokewise report"
SVG_COMMENT = f"<!-- {SOFTWARE} -->"


def encode_report_png(image: Image.Image) -> bytes:
    """Encodes `image` as a PNG whose `Software` text chunk marks it as a report."""
    metadata, buffer = PngInfo(), io.BytesIO()
    metadata.add_text("Software", SOFTWARE)
    image.save(buffer, "PNG", pnginfo=metadata)
    return buffer.getvalue()


def is_report_image(path: Path) -> bool:
    """Returns whether `path` is a PNG or an SVG that is tagged as a report."""
    with path.open("rb") as file:
        return file.readline(100).strip() == SVG_COMMENT.encode() or read_software(path) == SOFTWARE


def read_software(path: Path) -> str:
    """Returns a PNG's `Software` text chunk, or an empty string for any other file."""
    try:
        with PngImageFile(path) as image:  # reads only the chunks before the pixels
            return str(image.info.get("Software", ""))
    except (OSError, SyntaxError, ValueError):
        return ""
