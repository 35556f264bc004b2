"""The shared step, through SVG, which can express every kind of ruling, eraser and fill."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import KDTree

from strokewise.sketches.io.paint.geometry import resample_path
from strokewise.sketches.io.paint.raster import fill_polygons

LINE = '<path d="M10 50H90" stroke="black"/>'
SPLIT_LINE = [[(10, 50), (40, 50)], [(60, 50), (90, 50)]]
ERASER = '<path d="M50 0V99" stroke-width="20" stroke="{}"/>'
WHITE_PAGE = '<rect width="100%" height="100%" fill="white"/>'
STEPS = range(0, 501, 25)


def make_svg(body, size=100):
    return f'<svg viewBox="0 0 {size} {size}" fill="none">{body}</svg>'


def make_path(paths, attributes, end=""):
    data = "".join(f"M{' '.join(map(str, np.ravel(path)))}{end}" for path in paths)
    return f'<path d="{data}" {attributes}/>'


def make_ruling(lines, color="#9bd"):
    return make_path(lines, f'stroke="{color}" stroke-width="0.5"')


def measure_distance(first, second):
    """Returns the Hausdorff distance between two lists of strokes."""
    a, b = (
        np.concatenate([resample_path(np.array(s, float), 0.2) for s in x]) for x in (first, second)
    )
    return max(KDTree(a).query(b)[0].max(), KDTree(b).query(a)[0].max())


ROWS, COLUMNS = [(0, y, 500, y) for y in STEPS], [(x, 0, x, 500) for x in STEPS]
RULINGS = {
    "none": "",
    "lined, with a margin": make_ruling(ROWS[3:]) + make_ruling([(60, 0, 60, 500)], "red"),
    "squared": make_ruling(ROWS + COLUMNS),
    "squared, with bold lines": make_ruling(ROWS + COLUMNS) + make_ruling(ROWS[::5], "#47a"),
    "an element per line": "".join(make_ruling([line], "black") for line in ROWS),
    "staves": make_ruling(
        [(30, y + 6 * n, 470, y + 6 * n) for y in STEPS[1:-1:3] for n in range(5)]
    ),
    "isometric": make_ruling([(0, y - 250, 500, y + 39) for y in STEPS] + COLUMNS),
    "dots": make_ruling([(x, y, x, y) for x in STEPS for y in STEPS]),
    "thin rectangles": "".join(
        f'<rect y="{y}" width="500" height="1" fill="#ccc"/>' for y in STEPS
    ),
    "pattern": '<rect width="500" height="500" fill="url(#grid)"/>',
}


@pytest.mark.parametrize("ruling", RULINGS)
def test_ruling_is_removed_and_parallel_strokes_are_kept(read_stroke_lists, line_drawings, ruling):
    for strokes in line_drawings.values():
        expected = [(stroke + 50).tolist() for stroke in strokes]
        body = WHITE_PAGE + RULINGS[ruling] + make_path(expected, 'stroke="navy"')
        assert read_stroke_lists("a.svg", make_svg(body, 500)) == expected


def test_table_made_with_a_line_tool_is_not_ruling(read_stroke_lists):
    frame = make_path([(0, 0, 500, 0, 500, 500, 0, 500, 0, 0)], 'stroke="black" stroke-width="3"')
    assert len(read_stroke_lists("a.svg", make_svg(make_ruling(ROWS + COLUMNS) + frame, 500))) == 43
    assert (
        len(read_stroke_lists("a.svg", make_svg(make_ruling(ROWS + COLUMNS, "black"), 500))) == 42
    )


def test_ruled_page_without_ink_has_no_points(read_error_message):
    assert "no points" in read_error_message("a.svg", make_svg(RULINGS["squared"], 500))


@pytest.mark.parametrize(
    "body",
    [
        f'<mask id="m">{WHITE_PAGE}{ERASER.format("black")}</mask><g mask="url(#m)">{LINE}</g>',
        '<mask id="m"><path d="M0 0H40V99H0zM60 0H99V99H60z" fill="white"/></mask>'
        f"<g style=\"mask: url('#m')\">{LINE}</g>",
        '<clipPath id="c"><path d="M0 0H20V99H0zM30 0H99V99H30z"/></clipPath>'
        '<path d="M5 25H45" stroke="black" transform="scale(2)" '
        'clip-path="url(#c)" stroke-width=".5"/>',
        LINE + '<rect x="40" y="30" width="20" height="40" fill="white"/>',
        '<rect width="100" height="100" fill="#234"/>'
        + LINE.replace("black", "yellow")
        + ERASER.format("#234"),
        LINE.replace("black", "#1e1e1e") + ERASER.format("white"),
    ],
    ids=["black in a mask", "gap in a mask", "clip path", "white patch", "dark page", "grey pen"],
)
def test_hidden_part_of_a_line_is_removed(read_stroke_lists, body):
    np.testing.assert_allclose(read_stroke_lists("a.svg", make_svg(body)), SPLIT_LINE, atol=1)


def test_mask_applies_only_to_its_element(read_stroke_lists):
    mask = f'<mask id="m">{WHITE_PAGE}{ERASER.format("black")}</mask>'
    strokes = read_stroke_lists("a.svg", make_svg(f'{LINE}{mask}<g mask="url(#m)">{LINE}</g>'))
    np.testing.assert_allclose(strokes, [[(10, 50), (90, 50)], *SPLIT_LINE], atol=0.3)


@pytest.mark.parametrize(("opacity", "expected"), [(1, SPLIT_LINE), (0.4, [[(10, 50), (90, 50)]])])
def test_only_an_opaque_fill_hides_earlier_lines(read_stroke_lists, opacity, expected):
    box = f'<path d="M40 30h20v40H40z" stroke="black" fill="red" fill-opacity="{opacity}"/>'
    *pieces, outline = read_stroke_lists("a.svg", make_svg(LINE + box))
    np.testing.assert_allclose(pieces, expected, atol=1)
    assert len(outline) == 5


def test_solid_shape_without_a_line_gives_its_outline(read_stroke_lists):
    strokes = read_stroke_lists(
        "a.svg", make_svg('<path d="M10 50 50 5 90 50z" fill="red"/>' + LINE)
    )
    assert strokes[0] == [[10, 50], [50, 5], [90, 50], [10, 50]]


def make_brush_outline(stroke, radius=2):
    tangents = np.gradient(stroke, axis=0)
    normals = tangents[:, ::-1] * (radius, -radius) / np.hypot(*tangents.T)[:, None]
    return np.concatenate([stroke + normals, (stroke - normals)[::-1]])


@pytest.mark.parametrize("other_shape", ["", LINE])
def test_brush_outline_gives_its_stroke_in_order(read_stroke_lists, other_shape):
    t = np.linspace(-1.3, 1.3, 80)
    loop = np.stack([50 + 30 * t * (t * t - 1), 10 + 40 * t * t], axis=1)  # crosses itself
    body = make_path([make_brush_outline(loop)], 'fill="#222"', "z") + other_shape
    stroke, *others = read_stroke_lists("a.svg", make_svg(body))
    assert len(others) == bool(other_shape)
    assert measure_distance([stroke], [loop]) < 2.5
    np.testing.assert_allclose([stroke[0], stroke[-1]], loop[[0, -1]], atol=3)


def test_traced_outline_gives_strokes_that_continue_through_junctions(read_stroke_lists):
    ring = '<path fill="black" fill-rule="evenodd" d="M5 5H95V95H5zM9 9H91V91H9z"/>'
    cross = '<path fill="black" d="M48 20h4v28h28v4H52v28h-4V52H20v-4h28z"/>'
    square, *bars = read_stroke_lists("a.svg", make_svg(ring + cross))
    assert square[0] == square[-1]
    assert measure_distance([square], [[(7, 7), (93, 7), (93, 93), (7, 93), (7, 7)]]) < 1.5
    assert len(bars) == 2
    assert measure_distance(bars, [[(50, 22), (50, 78)], [(22, 50), (78, 50)]]) < 1.5


def make_rough_path(edges, attributes):
    rng = np.random.default_rng(0)
    curves = [np.linspace(a, b, 4) + rng.uniform(-0.5, 0.5, (4, 2)) for a, b in edges for _ in "12"]
    data = "".join("M{} {}C{} {} {} {} {} {}".format(*curve.ravel()) for curve in curves)
    return f'<path d="{data}" {attributes}/>'


@pytest.mark.parametrize("outline_color", ["black", "transparent"])
@pytest.mark.parametrize("is_crossed", [False, True])
def test_rough_hatching_and_doubled_edges_are_removed(read_stroke_lists, is_crossed, outline_color):
    corners = [(0, 0), (90, 0), (90, 90), (0, 90), (0, 0)]
    hatching = [((0, n), (n, 0)) for n in range(9, 91, 9)] + [
        ((n, 90), (90, n)) for n in range(9, 90, 9)
    ]
    hatching += [((90 - a, b), (90 - c, d)) for (a, b), (c, d) in hatching if is_crossed]
    body = make_rough_path(hatching, 'stroke="#e55" stroke-width=".5"')
    body += make_rough_path(pairwise(corners), f'stroke="{outline_color}"')
    (outline,) = read_stroke_lists("a.svg", make_svg(body, 200))
    assert measure_distance([outline], [corners]) < 1.5


def test_fill_rule_decides_whether_an_overlap_is_interior():
    square = np.array([(0, 0), (10, 0), (10, 10), (0, 10)], float)
    areas = [fill_polygons([square, square + 5], rule, 20)[0].sum() for rule in (False, True)]
    assert areas == [175, 150]


def test_too_much_erasing_is_rejected(read_error_message):
    eraser = f'<path d="M0 0{"H99H0" * 15_000}" stroke="white"/>'
    assert "over the limit" in read_error_message("a.svg", make_svg(LINE + eraser))
