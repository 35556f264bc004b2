from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from strokewise import InputError, Sketch, read_sketches
from strokewise.sketches.images.report_images import is_report_image
from strokewise.sketches.shapes.fit import fit_shape
from strokewise.sketches.shapes.render import LabeledBox, Scene, write_scenes
from strokewise.sketches.shapes.shape import Shape

RECTANGLE = Shape.from_vertices("rectangle", [0, 200, 200 + 100j, 100j], 0)
AXIS = np.exp(0.5j)
ELLIPSE = Shape.from_vertices("ellipse", [z * AXIS for z in (-40j, 100, 40j, -100)], 0.5)
ARROW = Shape.from_vertices("arrow", [0, 100j, 200 + 100j], 0, 30)


@pytest.mark.parametrize("shape", [RECTANGLE, ELLIPSE, ARROW], ids=lambda shape: shape.kind)
def test_svg_reads_back_as_the_same_shape(shape, tmp_path):
    write_scenes([Scene([shape])], tmp_path / "a.svg")
    (sketch,) = read_sketches(tmp_path / "a.svg")
    refitted = fit_shape(sketch)
    assert refitted.kind == shape.kind
    assert refitted.angle == pytest.approx(shape.angle, abs=0.5)
    assert refitted.width / refitted.height == pytest.approx(shape.width / shape.height, rel=0.02)


def test_png_shows_shapes_strokes_and_boxes(tmp_path):
    dot, box = np.array([[50.0, 50.0]]), LabeledBox(100, 25, 150, 75, "cat")
    write_scenes([Scene([RECTANGLE], [dot], [box])], tmp_path / "a.png")
    image = Image.open(tmp_path / "a.png")

    def get_pixel(x, y):
        return image.getpixel((round(24 + x * 5.76), round(24 + y * 5.76)))

    assert image.size == (1200, 624)
    assert get_pixel(100, 0) == get_pixel(50, 50) == (0, 0, 0)
    assert get_pixel(25, 50) == (255, 255, 255)
    red, _, blue = get_pixel(125, 75)
    assert blue > red + 50
    assert is_report_image(tmp_path / "a.png")


def test_label_stays_text(tmp_path):
    box = LabeledBox(0, 0, 1, 1, "</text><script>&\0")
    write_scenes([Scene(boxes=[box])], tmp_path / "a.svg")
    (text,) = ElementTree.parse(tmp_path / "a.svg").findall("{*}text")
    assert text.text == "</text><script>& "


def test_scenes_do_not_overlap(tmp_path):
    write_scenes([Scene([RECTANGLE])] * 3, tmp_path / "a.svg")
    (sketch,) = read_sketches(tmp_path / "a.svg")
    corners = [tuple(stroke.min(axis=0)) for stroke in sketch.strokes]
    assert corners == [(24, 24), (624, 24), (24, 624)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stroke", [[(5, 5)], [(-1e308, 0), (1e308, 1)], [(0, 0), (5e-324, 0)]])
def test_extreme_coordinates_are_drawn(stroke, tmp_path):
    write_scenes([Scene(strokes=Sketch([stroke]).strokes)], tmp_path / "a.png")
    assert np.asarray(Image.open(tmp_path / "a.png")).min() < 100


def test_other_suffixes_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.svg or \.png"):
        write_scenes([Scene([RECTANGLE])], tmp_path / "a.pdf")
