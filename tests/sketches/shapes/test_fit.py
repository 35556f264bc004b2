import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise import InputError, Sketch, read_sketches
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES
from strokewise.sketches.shapes.fit import fit_shape


def make_regular_polygon(corner_count, x_radius=100, y_radius=100):
    phases = np.linspace(0, math.tau, corner_count + 1)
    return np.column_stack([x_radius * np.cos(phases), y_radius * np.sin(phases)])


def close_polygon(*corners):
    return np.array([*corners, corners[0]], float)


def rotate_strokes(strokes, degrees):
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [np.array(stroke) @ [[cosine, sine], [-sine, cosine]] for stroke in strokes]


def subdivide_stroke(stroke, counts):
    """Return the same polyline, with segment `i` divided into `counts[i]` parts."""
    stroke = np.array(stroke, float)
    counts = np.broadcast_to(counts, len(stroke) - 1)
    parts = [np.linspace(stroke[i], stroke[i + 1], n, endpoint=False) for i, n in enumerate(counts)]
    return np.concatenate([*parts, stroke[-1:]])


def roughen_strokes(strokes, seed=0):
    """Return `strokes` with a smooth displacement of about 2 units, and jitter."""
    rng = np.random.default_rng(seed)
    dense = [subdivide_stroke(stroke, max(1, 40 // len(stroke))) for stroke in strokes]
    return [
        points
        + 2 * np.sin(points[:, ::-1] / 40 + rng.uniform(0, math.tau, 2))
        + rng.normal(0, 0.3, points.shape)
        for points in dense
    ]


def assert_same_points(actual, expected, tolerance):
    """Assert that the two sets of points match, in any order."""
    distances = np.linalg.norm(np.array(actual)[:, None] - np.array(expected), axis=2)
    assert len(actual) == len(expected)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= tolerance


RECTANGLE = close_polygon((0, 0), (300, 0), (300, 100), (0, 100))
SHAFT = [(0, 0), (300, 0)]
HEAD = [(260, -22), (300, 0), (260, 22)]
# name: the kind, the strokes, and the expected `points`
DRAWINGS = {
    "line": ("line", [SHAFT], SHAFT),
    "line drawn twice": ("line", [[(0, 0), (300, 0), (0, 0)]], SHAFT),
    "arrow": ("arrow", [SHAFT, HEAD], SHAFT),
    "arrow of one stroke": ("arrow", [[*SHAFT, *HEAD]], SHAFT),
    "arrow of three strokes": ("arrow", [SHAFT, HEAD[:2], HEAD[1:]], SHAFT),
    "arrow with a closed head": ("arrow", [[(0, 0), (260, 0)], [*HEAD, HEAD[0]]], SHAFT),
    "bent arrow": ("arrow", [[(0, 150), *SHAFT], HEAD], [(0, 150), *SHAFT]),
    "arrow with two bends": (
        "arrow",
        [[(280, 200), (0, 200)], [(0, 200), *SHAFT], HEAD],
        [(280, 200), (0, 200), *SHAFT],
    ),
    "rectangle": ("rectangle", [RECTANGLE], RECTANGLE[:4]),
    "rectangle of four strokes": (
        "rectangle",
        [RECTANGLE[index : index + 2] for index in range(4)],
        RECTANGLE[:4],
    ),
    "ellipse": (
        "ellipse",
        [make_regular_polygon(40, 200, 70)],
        make_regular_polygon(4, 200, 70)[:4],
    ),
    "triangle": (
        "triangle",
        [close_polygon((0, 0), (300, 0), (90, -170))],
        [(0, 0), (300, 0), (90, -170)],
    ),
    "diamond": (
        "diamond",
        [make_regular_polygon(4, 200, 90)],
        make_regular_polygon(4, 200, 90)[:4],
    ),
    "parallelogram": (
        "parallelogram",
        [close_polygon((70, 0), (370, 0), (300, 100), (0, 100))],
        [(70, 0), (370, 0), (300, 100), (0, 100)],
    ),
}


@pytest.mark.parametrize("name", DRAWINGS)
# No rotation leaves a side nearly level, which would move the expected points.
@pytest.mark.parametrize("degrees", [0, 36, 90, 125, 180, 305])
def test_rough_strokes_give_the_kind_and_geometry(name, degrees):
    kind, strokes, points = DRAWINGS[name]
    shape = fit_shape(Sketch(roughen_strokes(rotate_strokes(strokes, degrees), degrees)))
    (expected_points,) = rotate_strokes([points], degrees)
    assert shape.kind == kind
    assert_same_points(shape.points, expected_points, 9)
    if kind == "arrow":
        assert math.dist(shape.points[-1], expected_points[-1]) < 9


@pytest.mark.parametrize("name", DRAWINGS)
@pytest.mark.parametrize("degrees", [-4, 3])
def test_near_level_sides_become_level(name, degrees):
    shape = fit_shape(Sketch(roughen_strokes(rotate_strokes(DRAWINGS[name][1], degrees))))
    assert shape.angle == 0
    if shape.kind in ("line", "arrow", "rectangle"):
        assert (np.diff(shape.strokes[0], axis=0) == 0).any(axis=1).all()
    elif shape.kind in ("triangle", "parallelogram"):
        assert len({y for _, y in shape.points}) == 2


@pytest.mark.parametrize("name", DRAWINGS)
@pytest.mark.parametrize("seed", range(4))
def test_result_is_invariant(name, seed):
    rng = np.random.default_rng(seed)
    strokes = roughen_strokes(rotate_strokes(DRAWINGS[name][1], 25 * seed), seed)
    scale, offset = 10.0 ** (-200, -3, 2, 200)[seed], rng.uniform(-1e4, 1e4, 2)
    variant = [
        (subdivide_stroke(stroke, rng.integers(1, 9, len(stroke) - 1))[::-1] + offset) * scale
        for stroke in reversed(strokes)
    ]
    expected, actual = fit_shape(Sketch(strokes)), fit_shape(Sketch(variant))
    assert actual.kind == expected.kind
    np.testing.assert_allclose(np.array(actual.points) / scale - offset, expected.points, atol=1e-5)


@pytest.mark.parametrize("name", DRAWINGS)
def test_clean_strokes_fit_the_same_shape(name):
    shape = fit_shape(Sketch(roughen_strokes(rotate_strokes(DRAWINGS[name][1], 36))))
    refitted = fit_shape(Sketch(shape.strokes))
    assert refitted.kind == shape.kind
    assert_same_points(refitted.points, shape.points, 1)


@pytest.mark.parametrize("name", ["rectangle", "ellipse", "triangle", "diamond"])
@pytest.mark.parametrize("scale", [(20, 1), (1, 40)])
def test_extreme_aspect_ratios_keep_the_kind(name, scale):
    assert fit_shape(Sketch([DRAWINGS[name][1][0] * scale])).kind == name


def test_box_describes_a_rotated_rectangle():
    shape = fit_shape(Sketch(rotate_strokes([RECTANGLE - (150, 50)], 30)))
    box = *shape.center, shape.width, shape.height, shape.angle
    assert box == pytest.approx((0, 0, 300, 100, 30), abs=0.01)


def test_near_circle_becomes_a_circle():
    shape = fit_shape(Sketch(rotate_strokes([make_regular_polygon(40, 104, 96)], 30)))
    assert (shape.width, shape.angle) == (pytest.approx(shape.height), 0)


def test_square_on_its_corner_is_a_diamond():
    assert fit_shape(Sketch([make_regular_polygon(4)])).kind == "diamond"


def test_overshoots_and_gaps_are_tolerated():
    strokes = [[(-15, 0), (315, 0)], [(300, -8), (300, 100), (20, 100)], [(0, 90), (0, 8)]]
    assert_same_points(fit_shape(Sketch(strokes)).points, RECTANGLE[:4], 1)


@pytest.mark.parametrize("dot", [(-200, 50), (150, 2), (500, 300)])
def test_one_dot_outside_an_outline_is_ignored(dot):
    assert_same_points(fit_shape(Sketch([[dot], RECTANGLE])).points, RECTANGLE[:4], 0.1)


def test_two_short_marks_outside_an_outline_are_ignored():
    strokes = [RECTANGLE, [(400, 0), (412, 5)], [(-90, 140)]]
    assert_same_points(fit_shape(Sketch(strokes)).points, RECTANGLE[:4], 0.1)


def test_long_overshoot_of_a_side_is_trimmed():
    stroke = [*RECTANGLE[:4], (0, -70)]
    assert_same_points(fit_shape(Sketch([stroke])).points, RECTANGLE[:4], 3)


def test_rhombus_whose_shorter_side_is_level_is_a_parallelogram():
    corners = (40, 0), (140, 0), (100, 100), (0, 100)
    assert fit_shape(Sketch([close_polygon(*corners)])).kind == "parallelogram"


PHASES = np.linspace(0, math.tau, 200)
UNIT_CIRCLE = np.column_stack([np.cos(PHASES), np.sin(PHASES)])
NON_SHAPES = {
    "dot": [[(3, 4)]],
    "two dots": [[(0, 0)], [(10, 10)]],
    "dotted i": [[(0, 0)], [(0, 30), (0, 100)]],
    "corner": [[(0, 0), (0, 100), (100, 100)]],
    "three sides": [[(0, 0), (0, 100), (100, 100), (100, 0)]],
    "cross": [[(0, 0), (100, 100)], [(100, 0), (0, 100)]],
    "letter T": [[(0, 0), (100, 0)], [(50, 0), (50, 150)]],
    "letter Y": [[(0, 0), (30, 50), (60, 0)], [(30, 50), (30, 150)]],
    "tick": [[(0, 60), (30, 100), (100, 0)]],
    "double arrow": [SHAFT, HEAD, [(40, -22), (0, 0), (40, 22)]],
    "arc": [UNIT_CIRCLE[:100]],
    "wave": [np.column_stack([PHASES, 0.12 * np.sin(8 * PHASES)])],
    "cloud": [UNIT_CIRCLE * (1 + 0.2 * abs(np.sin(5 * PHASES)))[:, None]],
    "trapezoid": [close_polygon((0, 100), (300, 100), (220, 0), (80, 0))],
    "house outline": [close_polygon((0, 0), (100, 0), (100, -80), (50, -130), (0, -80))],
    "pentagon": [make_regular_polygon(5)],
    "hexagon": [make_regular_polygon(6)],
    "face": [UNIT_CIRCLE, [(-0.4, -0.3)], [(0.4, -0.3)]],
    "circle with a centre": [UNIT_CIRCLE, [(0, 0)]],
    "apple": [UNIT_CIRCLE, [(0, -1), (0.1, -1.38)]],
    "flag": [[*RECTANGLE[:4], (0, -300)]],
    "door": [RECTANGLE, [(150, 20), (155, 25)]],
    "two rectangles": [RECTANGLE, RECTANGLE + np.array([400, 0])],
}


@pytest.mark.parametrize("name", NON_SHAPES)
def test_other_drawings_give_no_shape(name):
    assert fit_shape(Sketch(NON_SHAPES[name])) is None


def test_example_doodles_give_no_shape(examples):
    assert {fit_shape(sketch) for sketch in read_sketches(examples)} == {None}


def test_sketch_at_the_limits_is_fitted():
    points = make_regular_polygon(MAX_POINTS - 1, 200, 100)
    shape = fit_shape(Sketch(np.split(points, MAX_STROKES)))
    assert shape.kind == "ellipse"
    assert (shape.width, shape.height) == pytest.approx((400, 200), abs=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "coordinates", [st.integers(0, 3), st.floats(allow_nan=False, allow_infinity=False)]
)
@given(data=st.data())
def test_degenerate_sketches_give_finite_geometry(coordinates, data):
    stroke = st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=6)
    shape = fit_shape(Sketch(data.draw(st.lists(stroke, min_size=1, max_size=4))))
    if shape:
        assert json.loads(json.dumps(shape.to_dict(), allow_nan=False)) == shape.to_dict()
        assert np.isfinite(np.concatenate(shape.strokes)).all()


def test_other_types_are_rejected():
    with pytest.raises(InputError, match="must be a Sketch"):
        fit_shape([RECTANGLE])


def test_accuracy_on_real_drawings(real_data_directory):
    sketches = list(read_sketches(real_data_directory / "quickdraw/validation"))
    kinds = {"square": "rectangle", "circle": "ellipse", "triangle": "triangle"}
    is_correct = [
        getattr(fit_shape(sketch), "kind", None) == kinds[sketch.label]
        for sketch in sketches
        if sketch.label in kinds
    ]
    doodles = [sketch for sketch in sketches if len(sketch.strokes) >= 3][::4]
    assert np.mean(is_correct) > 0.87
    assert np.mean([fit_shape(doodle) is not None for doodle in doodles]) < 0.02
