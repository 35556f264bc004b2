import numpy as np
import pytest
import svgelements
from scipy.spatial import KDTree

from strokewise import read_sketches
from strokewise.sketches.io.paint.geometry import resample_path

LINE = '<path d="M10 10 L90 10"/>'
EXPECTED_STROKES = [[[10, 10], [90, 10]]]
OTHER_PATH = 'd="M0 50 L50 99"'


def make_svg(body, root_attributes='fill="none" stroke="black"'):
    namespaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f'<svg {namespaces} viewBox="0 0 100 100" {root_attributes}>{body}</svg>'


@pytest.mark.parametrize(
    "body",
    [
        '<path d="m10,10h80"/>',
        '<path d="M5 5M1e1,10 90,10"/>',
        '<line x1="10%" y1="10" x2="90px" y2="10"/>',
        '<polyline points="10,10 90,10"/>',
        '<g transform="translate(10)"><g transform="scale(2)"><path d="M0 5H40"/></g></g>',
        '<path transform="rotate(-90 10 10)" d="M10 10v80"/>',
        '<use xlink:href="#a" x="10" y="4"/><defs><path id="a" d="M0 6h80"/></defs>',
        '<symbol id="a" viewBox="0 0 10 10"><path d="M1 1H9"/></symbol><use href="#a"/>',
        '<svg x="10" width="80" height="80" viewBox="0 0 8 8"><path d="M0 1H8"/></svg>',
    ],
)
def test_equivalent_elements_yield_the_same_points(read_stroke_lists, body):
    np.testing.assert_allclose(read_stroke_lists("a.svg", make_svg(body)), EXPECTED_STROKES)


@pytest.mark.parametrize(
    "ignored_element",
    [
        f'<path {OTHER_PATH} display="none"/>',
        f'<g style="opacity: 0.0"><path {OTHER_PATH} opacity="1"/></g>',
        f'<g visibility="hidden"><path {OTHER_PATH}/></g>',
        f'<path {OTHER_PATH} stroke="none"/>',
        f'<path {OTHER_PATH} stroke="rgba(0,0,0,0)"/>',
        f'<path {OTHER_PATH} stroke-width="0"/>',
        f'<g class="a"><path {OTHER_PATH}/></g>'
        "<style>.a > path { display: none !important }</style>",
        *(
            f"<{tag}><path {OTHER_PATH}/></{tag}>"
            for tag in ("mask", "marker", "clipPath", "symbol")
        ),
        '<rect width="100%" height="100%" fill="#fec"/>',
        '<path d="M0 0h100v100H0z" fill="white" stroke="none"/>',
        '<path d="M0 0h100v100H0z" stroke="none"/>',
        '<text>cat</text><image href="cat.png"/>',
    ],
)
def test_hidden_and_background_shapes_are_ignored(read_stroke_lists, ignored_element):
    assert read_stroke_lists("a.svg", make_svg(ignored_element + LINE)) == EXPECTED_STROKES


@pytest.mark.parametrize(
    "document",
    [
        make_svg(
            f"<style>path {{ stroke: currentColor; fill: none }}</style>{LINE}", root_attributes=""
        ),
        make_svg(LINE, root_attributes='style="stroke:white"'),
        make_svg(LINE, root_attributes=""),
        make_svg(LINE).encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-16"?>\r\n' + make_svg(LINE)).encode("utf-16"),
        '\n<?xml version="1.0"?><!DOCTYPE svg SYSTEM "svg11.dtd">' + make_svg(LINE),
        '<!DOCTYPE svg [<!ENTITY ns "urn:editor"><!ENTITY st0 "fill:none;stroke:#000">]>'
        + make_svg(LINE, root_attributes='xmlns:i="&ns;" i:view="1" style="&st0;"'),
    ],
    ids=["style sheet", "white pen", "no style", "BOM", "UTF-16", "doctype", "entities"],
)
def test_line_is_parsed_with_any_style_and_encoding(read_stroke_lists, document):
    assert read_stroke_lists("a.svg", document) == EXPECTED_STROKES


@pytest.mark.parametrize(
    "body",
    [
        '<circle r="40"/>',
        '<path d="M40 0A40 40 0 1 1 0-40a40 40 0 0140 40"/>',
        '<path d="M40 0C40 22.1 22.1 40 0 40S-40 22.1-40 0"/>',
    ],
)
def test_curves_are_sampled_accurately_under_a_transform(read_stroke_lists, body):
    (stroke,) = np.array(
        read_stroke_lists("a.svg", make_svg(f'<g transform="skewX(45)">{body}</g>'))
    )
    x, y = ((stroke[1:] + stroke[:-1]) / 2).T
    np.testing.assert_allclose(np.hypot(x - y, y), 40, atol=0.15)


@pytest.mark.parametrize(
    "data",
    [
        "m1-2.5.5.5 3e1,4h5 6v-7H3V9z",
        "M0 0q10 20 30 0t30 0 20 5T90 40Q5 5 9 0",
        "M0 0c5 30 20 30 25 0s20-30 25 0 9 9 20 0S80 80 9 70L5 5s9 9 20 0",
        "M9 9a30 20 25 1020 20 9 9 0 0 1 18 0A9 5 0 0 0 70 70zl5 5",
    ],
)
def test_path_data_matches_svgelements(read_stroke_lists, data):
    (stroke,) = read_stroke_lists("a.svg", make_svg(f'<path d="{data}"/>'))
    segments = svgelements.Path(data).segments()[1:]
    expected = np.concatenate([segment.npoint(np.linspace(0, 1, 400)) for segment in segments])
    actual = resample_path(np.array(stroke), 0.1)
    assert KDTree(expected).query(actual)[0].max() < 0.3
    assert KDTree(actual).query(expected)[0].max() < 0.3


def test_adjacent_paths_are_joined_and_a_move_starts_a_new_stroke(read_stroke_lists):
    body = '<path d="M0 0H5"/><path d="M5 0V5"/><path d="M9 9H7M7 9V7"/>'
    expected = [[[0, 0], [5, 0], [5, 5]], [[9, 9], [7, 9]], [[7, 9], [7, 7]]]
    assert read_stroke_lists("a.svg", make_svg(body)) == expected


def test_dots_are_kept(read_stroke_lists):
    dots = '<path d="M32 46z"/><circle cx="7" cy="8" r="1.5" fill="black" stroke="none"/>'
    _, closed, circle = read_stroke_lists("a.svg", make_svg(LINE + dots))
    assert closed == [[32, 46], [32, 46]]
    np.testing.assert_allclose(circle, [(7, 8)])


def test_background_colored_line_erases(read_stroke_lists):
    strokes = read_stroke_lists(
        "a.svg", make_svg(LINE + '<path d="M50 0V30" stroke="#FFF" stroke-width="20"/>')
    )
    np.testing.assert_allclose(strokes, [[(10, 10), (40, 10)], [(60, 10), (90, 10)]], atol=0.3)


def test_fill_inside_an_outline_is_ignored(read_stroke_lists):
    box = 'd="M10 10h50v50z"'
    strokes = read_stroke_lists(
        "a.svg", make_svg(f'<path {box} fill="red" stroke="none"/><path {box}/>')
    )
    assert strokes == [[[10, 10], [60, 10], [60, 60], [10, 10]]]


def make_doubling_uses(level_count):
    uses = (
        f'<g id="n{n + 1}"><use href="#n{n}"/><use href="#n{n}"/></g>' for n in range(level_count)
    )
    return f'<path id="n0" d="M0 0H1"/>{"".join(uses)}'


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (make_svg(""), "no points"),
        (make_svg(LINE)[:-9], "cut off"),
        ("<html/>", "root element is <html>"),
        (make_svg('<path d="M0 0L5 5 LNaN 7"/>'), "not a number"),
        (make_svg('<path d="M0 0L5 5 7"/>'), "missing"),
        (make_svg('<path d="M0 0L1e999 5"/>'), "infinite"),
        (make_svg(LINE + '<use href="other.svg#a"/>'), "another file"),
        ('<!DOCTYPE svg [<!ENTITY a SYSTEM "other.txt">]><svg>&a;</svg>', "entities"),
        ('<!DOCTYPE svg [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><svg>&b;</svg>', "entities"),
        ('<!DOCTYPE svg [<!ENTITY a "&#60;g/>">]><svg>&a;</svg>', "entities"),
        (f'<!DOCTYPE svg [<!ENTITY a "{"a" * 1025}">]><svg/>', "1,024 characters"),
        (f'<!DOCTYPE svg [<!ENTITY a "{"a" * 1000}">]><svg>{"&a;" * 20_000}</svg>', "16 MB"),
        (make_svg('<mask id="a"><path mask="url(#a)"/></mask><g mask="url(#a)"/>'), "100 levels"),
        (make_svg("<g>" * 100 + "</g>" * 100), "100 levels"),
        (make_svg('<g id="a"><use href="#a"/></g>'), "100 levels"),
        (make_svg(make_doubling_uses(30)), "100,000 elements"),
        (make_svg(f'<path d="M0 0{"h1" * 100_001}"/>'), "100,000 points"),
        (make_svg(f'<path d="{"M0 0h1" * 5001}"/>'), "5,000 strokes"),
        (make_svg(" " * 2**24), "16 MB"),
        (make_svg(f'<path id="a" d="M0 0{" " * 20_000}z"/>' + '<use href="#a"/>' * 1000), "16 MB"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_invalid_document_reports_one_error(read_error_message, document, reason):
    error = read_error_message("a.svg", document)
    assert error.startswith("a.svg: ")
    assert reason in error


def test_tu_berlin_files_yield_about_one_stroke_per_path(real_data_directory):
    sketches = list(read_sketches(real_data_directory / "tu-berlin/svg"))
    assert [sketch.label for sketch in sketches[::3]] == ["airplane", "alarm clock", "angel"]
    for sketch, path in zip(
        sketches, sorted(real_data_directory.glob("tu-berlin/svg/*/*")), strict=True
    ):
        assert len(sketch.strokes) == pytest.approx(path.read_text().count("<path"), abs=2)
        assert ((sketch.points > 0) & (sketch.points < 800)).all()
