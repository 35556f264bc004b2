import base64
import gzip
import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageOps
from scipy.ndimage import maximum_filter

from benchmarks.picture_variants import (
    VARIANTS,
    encode_image,
    encode_transparent,
    simulate_paper_photo,
)
from benchmarks.ruled_paper import photograph_drawing
from strokewise import InputError, Picture, Sketch, read_sketches, read_strokes
from strokewise.sketches.images.render import convert_to_picture, render_sketch
from strokewise.sketches.images.ruling import remove_ruling


@pytest.fixture(scope="module")
def reference_image(examples):
    return render_sketch(next(read_sketches(examples / "bicycle.svg")))


def trace_ink_mask(content):
    return ~np.asarray(Image.open(io.BytesIO(Picture(content).get_traced_png())))


def compute_overlap(first, second, window_size=7):
    """Returns the smaller of the fractions of each mask that lie near the other mask."""
    pairs = (first, second), (second, first)
    return min((a & maximum_filter(b, window_size)).sum() / a.sum() for a, b in pairs)


def encode_white_ink(reference_image):
    image = Image.new("RGBA", reference_image.size, "white")
    image.putalpha(ImageOps.invert(reference_image))
    return encode_image(image)


def simulate_desk_photo(reference_image):
    """Adds a dark desk along one side, a sharp shadow across the sheet, and a speck of dust."""
    page = np.array(ImageOps.expand(reference_image, 110, 255), float) * 0.85
    page[:, :70], page[-190:] = 40, page[-190:] * 0.8
    page[20:22, -22:-20] = 0
    return encode_image(Image.fromarray(page.astype(np.uint8)), "JPEG", quality=85)


def simulate_small_sheet(reference_image):
    sheet = Image.open(
        io.BytesIO(simulate_paper_photo(ImageOps.expand(reference_image, 50, 255)))
    ).convert("L")
    desk = Image.new("L", (720, 600), 25)
    corners = Image.new("1", sheet.size, 1).rotate(1, expand=True)
    desk.paste(
        sheet.point(lambda v: 60 + v * 0.8).rotate(1, Image.Resampling.BICUBIC, True),
        (250, 90),
        corners,
    )
    return desk


def recolor_halves(reference_image, left_color, right_color):
    """Colours the ink of each half differently, on a transparent canvas."""
    image = Image.new("RGBA", reference_image.size, left_color)
    image.paste(right_color, (reference_image.width // 2, 0, *reference_image.size))
    image.putalpha(ImageOps.invert(reference_image))
    return image


def embed_in_large_scan(reference_image):
    page = Image.new("L", (5000, 3000), 255)
    page.paste(reference_image, (4000, 300))
    return page


def encode_heic(reference_image):
    file = io.BytesIO()
    pillow_heif.from_pillow(reference_image).save(file, enc_params={"preset": "ultrafast"})
    return file.getvalue()


def write_to_buffer(reference_image):
    file = io.BytesIO()
    reference_image.save(file, "PNG")
    return file


def paint_out_frame(reference_image, pen_color, page_color):
    """Returns a transparent canvas, on which a frame was drawn and painted over before the rest."""
    canvas = Image.new("RGBA", reference_image.size)
    ImageDraw.Draw(canvas).rectangle((5, 5, 250, 250), outline=page_color, width=12)
    return Image.alpha_composite(canvas, recolor_halves(reference_image, pen_color, pen_color))


def erase_frame(reference_image):
    """Returns an opaque canvas, in which an eraser left a transparent frame."""
    canvas = ImageOps.colorize(reference_image, "black", "tan").convert("RGBA")
    ImageDraw.Draw(canvas).rectangle((2, 2, 253, 253), outline=(0, 0, 0, 0), width=6)
    return canvas


IMAGE_VARIANTS = VARIANTS | {
    "white ink on a transparent canvas": encode_white_ink,
    "a palette with transparency": lambda image: encode_image(
        Image.open(io.BytesIO(encode_transparent(image))).quantize()
    ),
    "a faint pencil": lambda image: encode_image(image.point(lambda v: 200 + v // 5)),
    "16 bits": lambda image: encode_image(Image.fromarray(np.asarray(image, np.uint16) * 257)),
    "CMYK": lambda image: encode_image(image.convert("CMYK"), "JPEG", quality=90),
    "WebP": lambda image: encode_image(image, "WEBP"),
    "BMP": lambda image: encode_image(image, "BMP"),
    "GIF": lambda image: encode_image(image, "GIF"),
    "TIFF": lambda image: encode_image(image, "TIFF", compression="tiff_lzw"),
    "AVIF": lambda image: encode_image(image, "AVIF", speed=10),
    "HEIC": encode_heic,
    "an open file": lambda image: io.BufferedReader(io.BytesIO(encode_image(image))),
    "a BytesIO that was just written": write_to_buffer,
    "a bytearray": lambda image: bytearray(encode_image(image)),
    "a data URL": lambda image: (
        "data:image/png;base64," + base64.b64encode(encode_image(image)).decode()
    ),
    "channels first": lambda image: np.asarray(image)[None] / 255,
    "a sketchpad's dict": lambda image: {
        "layers": [],
        "composite": np.asarray(image.convert("RGBA")),
    },
    "painted out in white": lambda image: paint_out_frame(image, "black", "white"),
    "painted out in black": lambda image: paint_out_frame(image, "white", "black"),
    "erased on a painted page": erase_frame,
    "floats": lambda image: np.asarray(image) / 255,
    "booleans": lambda image: np.asarray(image) < 128,
    "on a desk": simulate_desk_photo,
    "on a small sheet": simulate_small_sheet,
    "ones and zeros": lambda image: (np.asarray(image) < 128).astype(np.uint8),
    "white and red": lambda image: recolor_halves(image, "white", "red"),
    "black and pink": lambda image: Image.alpha_composite(
        Image.new("RGBA", image.size, "white"), recolor_halves(image, "black", "pink")
    ).convert("RGB"),
    "tiny in a scan": embed_in_large_scan,
}


@pytest.mark.parametrize("variant_name", IMAGE_VARIANTS)
def test_tracing_is_invariant_to_encoding_and_background(reference_image, variant_name):
    assert (
        compute_overlap(
            trace_ink_mask(IMAGE_VARIANTS[variant_name](reference_image)),
            trace_ink_mask(reference_image),
        )
        > 0.95
    )
    assert (
        compute_overlap(
            trace_ink_mask(ImageOps.mirror(reference_image)), trace_ink_mask(reference_image)
        )
        < 0.8
    )


def test_tensor_that_needs_gradients_is_traced(reference_image):
    import torch

    tensor = torch.tensor(np.asarray(reference_image)[None] / 255, requires_grad=True)
    assert compute_overlap(trace_ink_mask(tensor), trace_ink_mask(reference_image)) > 0.95


@pytest.mark.parametrize("paper", ["lined", "squared", "dotted"])
def test_ruling_is_removed_from_a_photo(examples, paper):
    strokes = next(read_sketches(examples / "bicycle.svg")).strokes
    plain, ruled = (
        trace_ink_mask(photograph_drawing(strokes, p, seed=1)) for p in ("plain", paper)
    )
    assert compute_overlap(ruled, plain) > 0.95


@pytest.mark.parametrize(("name", "seed"), [("ladder", 2), ("fence", 3), ("spreadsheet", 4)])
def test_drawing_of_parallel_lines_survives_on_any_paper(line_drawings, name, seed):
    expected = trace_ink_mask(render_sketch(Sketch(line_drawings[name]), 448))
    plain, *ruled_masks = (
        trace_ink_mask(photograph_drawing(line_drawings[name], paper, seed))
        for paper in ("plain", "lined", "squared")
    )
    assert compute_overlap(plain, expected, 31) > 0.95
    assert min(compute_overlap(ruled, plain) for ruled in ruled_masks) > 0.95


@pytest.mark.parametrize("margin", [0, 30])
def test_table_made_with_a_line_tool_is_not_ruling(margin):
    table = np.full((401, 401), 255, np.uint8)
    table[::40] = table[:, ::40] = 0
    assert remove_ruling(np.pad(table, margin, constant_values=255)[..., None]) is None


def draw_staves(size, line_gap, stave_count):
    page = np.full(size[::-1], 255, np.uint8)
    for top in np.linspace(0, size[1], stave_count + 2)[1:-1].astype(int):
        page[top : top + 5 * line_gap : line_gap, 40:-40] = 0
    return Image.fromarray(page)


@pytest.mark.parametrize(("size", "line_gap"), [((595, 842), 5), ((760, 700), 12)])
def test_staves_are_removed_only_from_under_a_drawing(examples, size, line_gap):
    staves, drawing = draw_staves(size, line_gap, 6), Image.new("L", size, 255)
    drawing.paste(render_sketch(next(read_sketches(examples / "bicycle.svg")), 448), (70, 150))
    page = ImageChops.darker(staves, drawing)
    assert compute_overlap(trace_ink_mask(page), trace_ink_mask(drawing)) > 0.95
    assert trace_ink_mask(staves).any(axis=0).mean() > 0.6


@pytest.mark.parametrize("paper", ["lined", "plain"])
def test_wooden_desk_is_removed_from_a_photo(examples, paper):
    strokes = next(read_sketches(examples / "bicycle.svg")).strokes
    photo, plain_photo = (photograph_drawing(strokes, p, seed=2) for p in (paper, "plain"))
    sheet = Image.open(io.BytesIO(photo)).convert("RGBA").rotate(6, Image.Resampling.BILINEAR, True)
    grain = np.random.default_rng(0).normal(1, 0.08, (200, 8, 1))
    desk = Image.fromarray((grain * (160, 120, 75)).astype(np.uint8)).resize((1400, 1530))
    desk.paste(sheet, (90, 100), sheet)
    expected = Image.open(io.BytesIO(plain_photo)).rotate(6, Image.Resampling.BILINEAR)
    expected = trace_ink_mask(expected.crop((80, 200, 820, 1000)))
    assert compute_overlap(trace_ink_mask(desk), expected) > 0.95


def test_light_ruling_is_removed_from_a_dark_board(reference_image):
    board = np.pad(255 - np.asarray(reference_image), 60).clip(min=30)
    board[::20] = board[::20].clip(min=80)
    assert compute_overlap(trace_ink_mask(board), trace_ink_mask(reference_image)) > 0.95


def test_filled_shape_stays_filled_and_dot_or_line_is_not_blank():
    for margin, paper, ink in (60, 255, 0), (8, 255, 0), (8, 0, 255), (50, 0, 255):
        image = Image.new("L", (200, 200), paper)
        ImageDraw.Draw(image).ellipse((margin, margin, 200 - margin, 200 - margin), ink)
        assert trace_ink_mask(image)[200:248, 200:248].all()
    for strokes in [[(0, 0)]], [[(0, 0), (9, 0)]]:
        assert convert_to_picture(Sketch(strokes)).get_traced_png()


BLANK_IMAGE = Image.new("L", (300, 200), 255)


def make_png_header(width, height):
    def make_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + make_chunk(b"IHDR" + size) + make_chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (BLANK_IMAGE, "blank"),
        (Image.new("RGBA", (50, 50)), "blank"),
        (Image.new("RGB", (1, 1)), "blank"),
        (simulate_paper_photo(BLANK_IMAGE), "blank"),
        (simulate_small_sheet(BLANK_IMAGE), "blank"),
        (b"", "not a PNG"),
        (encode_image(BLANK_IMAGE, "PPM"), "not a PNG"),
        ({"background": None, "layers": [], "composite": None}, "blank"),
        ("data:text/plain,hello", "holds 'text/plain'"),
        ("data:image/png;base64,AAAAA", "cut off or damaged"),
        (io.StringIO(), "open as text"),
        (photograph_drawing([np.zeros((1, 2))], "squared", seed=0), "blank"),
        (simulate_paper_photo(BLANK_IMAGE)[:900], "cut off or damaged"),
        (make_png_header(8001, 8000), "64 megapixels"),
        (make_png_header(60_000, 60_000), "64 megapixels"),
        (np.zeros((0, 4)), "no pixels"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.zeros((2, 9, 9)), "shaped"),
        ("absent.png", "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_picture_raises_error_with_source(content, reason):
    with pytest.raises(InputError, match=f"^input: .*{reason}"):
        Picture(content, source="input").get_traced_png()


def test_largest_picture_is_traced_within_one_gigabyte(tmp_path):
    image = Image.new("RGBA", (8000, 8000))
    ImageDraw.Draw(image).ellipse((900, 900, 7000, 7000), outline="black", width=12)
    image.save(tmp_path / "a.png", compress_level=1)
    script = (
        "import strokewise, sys; strokewise.Picture(sys.argv[1]).get_traced_png();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert (
        int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.png"])) < 900_000
    )


def test_directory_yields_labelled_pictures_and_sketches(reference_image, examples, tmp_path):
    (tmp_path / "bike").mkdir()
    reference_image.save(tmp_path / "bike" / "1.PNG")
    reference_image.save(tmp_path / "bike" / "2.png", "JPEG")
    BLANK_IMAGE.save(tmp_path / "bike" / "3.png")
    (tmp_path / "bike" / "4.svg").write_bytes((examples / "bicycle.svg").read_bytes())
    errors = []
    types_and_labels = [
        (type(drawing), drawing.label) for drawing in read_sketches(tmp_path, errors.append)
    ]
    assert types_and_labels == [(Picture, "bike"), (Picture, "bike"), (Sketch, "bike")]
    assert [error.source for error in errors] == [str(tmp_path / "bike" / "3.png")]
    assert len(list(read_strokes(tmp_path))) == 1
    with pytest.raises(InputError, match="is a picture"):
        next(read_strokes(tmp_path / "bike" / "1.PNG"))


@pytest.mark.parametrize(("shape", "dtype"), [((784,), np.uint8), ((28, 28), ">f4")])
def test_truncated_bitmap_file_yields_its_complete_rows(examples, tmp_path, shape, dtype):
    full_size_image = render_sketch(next(read_sketches(examples / "envelope.ndjson")))
    bitmap = np.asarray(ImageOps.invert(full_size_image).resize((28, 28))).reshape(shape)
    file = io.BytesIO()
    np.save(file, np.stack([bitmap, bitmap * 0, bitmap, bitmap]).astype(dtype))
    (tmp_path / "envelope.npy.gz").write_bytes(gzip.compress(file.getvalue()[:-5]))
    errors = []
    first, third = read_sketches(tmp_path, errors.append)
    assert (first.label, third.source[-2:]) == ("envelope", ":3")
    assert [error.reason[:12] for error in errors] == ["the picture ", "the file is "]
    assert (
        compute_overlap(
            ~np.asarray(Image.open(io.BytesIO(first.get_traced_png()))),
            trace_ink_mask(full_size_image),
            31,
        )
        > 0.9
    )
