import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise import Sketch, read_sketches
from strokewise.sketches import normalise
from strokewise.sketches.limits import MAX_NETWORK_POINTS, MAX_POINTS, MAX_STROKES
from strokewise.sketches.normalise import normalize_sketch, pack_sketches


def make_sketch_strategy(coordinate):
    stroke = st.lists(st.tuples(coordinate, coordinate), min_size=1, max_size=25)
    return st.lists(stroke, min_size=1, max_size=5).map(Sketch)


ANGLES = np.linspace(0, 2 * np.pi, 400)
CIRCLE = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
GRID_SKETCHES = make_sketch_strategy(st.integers(0, 40))  # a small grid produces many ties
FLOAT_SKETCHES = make_sketch_strategy(st.floats(allow_nan=False, allow_infinity=False))


def normalize_strokes(strokes):
    return pack_sketches([Sketch(strokes)]).points.tolist()


def upsample_stroke(stroke, factor):
    steps = np.arange((len(stroke) - 1) * factor + 1) / factor
    return np.stack([np.interp(steps, range(len(stroke)), axis) for axis in stroke.T], axis=1)


def test_sketch_is_translated_and_scaled_with_stroke_starts_flagged():
    assert normalize_strokes([[(10, 10), (20, 10), (30, 10)], [(30, 14), (10, 14)]]) == [
        [0, 0, 0],
        [255, 0, 1],
        [255, 51, 0],
        [0, 51, 1],
    ]


def test_simplification_removes_noise_and_keeps_corners():
    noisy_stroke = [(x, 1.5 * (x % 2)) for x in range(255)] + [(255, 0), (255, 100)]
    points = np.array(normalize_strokes([noisy_stroke]))
    np.testing.assert_allclose(points[:, :2], [(0, 0), (255, 0), (255, 100)], atol=2)


@pytest.mark.parametrize(
    "distort",
    [lambda xy: (xy * 20).round(), lambda xy: np.random.default_rng(0).normal(xy, 0.012)],
    ids=["pixel steps", "shaky pen"],
)
def test_noisy_circle_gets_no_false_corners(distort):
    points = np.array(normalize_strokes([distort(CIRCLE)]))
    assert 9 <= len(points) <= 20
    np.testing.assert_allclose(np.hypot(*(points[:, :2] - 127.5).T), 127.5, atol=10)


def test_zigzag_that_is_larger_than_noise_keeps_every_corner():
    assert len(normalize_strokes([[(5 * x, 20 * (x % 2)) for x in range(52)]])) == 52


def test_retraced_line_keeps_its_turning_point():
    assert [x for x, _, _ in normalize_strokes([[(0, 0), (10, 0), (2, 0)]])] == [0, 255, 51]


def test_dot_is_invariant_to_repeated_points():
    assert (
        normalize_strokes([[(7, 7)]])
        == normalize_strokes([[(-3, 9)] * 5])
        == [[0, 0, 0], [0, 0, 1]]
    )


@given(GRID_SKETCHES, st.floats(1e-3, 1e4), st.floats(-500, 500))
def test_normalization_is_invariant_to_translation_and_scale(sketch, scale, shift):
    assert normalize_strokes(
        [stroke * scale + shift for stroke in sketch.strokes]
    ) == normalize_strokes(sketch.strokes)


@given(GRID_SKETCHES, st.integers(2, 10))
def test_normalization_is_invariant_to_sampling_density_and_repeats(sketch, factor):
    expected = normalize_strokes(sketch.strokes)
    assert (
        normalize_strokes([upsample_stroke(stroke, factor) for stroke in sketch.strokes])
        == expected
    )
    assert (
        normalize_strokes([stroke.repeat(factor, axis=0) for stroke in sketch.strokes]) == expected
    )


@given(st.lists(FLOAT_SKETCHES, max_size=4))
def test_batched_packing_matches_individual_packing(sketches):
    original_points = [sketch.points.copy() for sketch in sketches]
    batch = pack_sketches(sketches)
    assert len(batch) == len(sketches)
    assert ((batch.points >= 0) & (batch.points <= 255)).all()
    for index, sketch in enumerate(sketches):
        assert np.array_equal(batch.take(np.array([index])).points, pack_sketches([sketch]).points)
        assert np.array_equal(sketch.points, original_points[index])


@given(st.lists(GRID_SKETCHES | FLOAT_SKETCHES, min_size=1, max_size=4))
def test_compiled_and_interpreted_results_are_bit_identical(sketches):
    normalise.warm_up()
    compiled = pack_sketches(sketches)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(normalise, "_compiled_simplify", None)
        patch.setattr(normalise, "_processed_point_count", 0)
        interpreted = pack_sketches(sketches)
        assert normalise._compiled_simplify is None
    assert interpreted.points.tobytes() == compiled.points.tobytes()
    assert np.array_equal(interpreted.offsets, compiled.offsets)


def test_numba_loads_lazily_and_needs_no_cache_directory(tmp_path):
    script = """
import sys, numpy as np
from strokewise import Sketch
from strokewise.sketches.normalise import pack_sketches
line = Sketch([np.arange(400).reshape(200, 2)])
first = pack_sketches([line]).points
assert "numba" not in sys.modules
import numba.core.caching
numba.core.caching._CacheLocator.ensure_cache_path = lambda self: open("/", "w")
assert np.array_equal(pack_sketches([line] * 1000).points[:2], first)
from strokewise.sketches import normalise
assert normalise._compiled_simplify.stats.cache_path is None
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("compute_y", [lambda x: x % 2 * len(x), lambda x: x * 7919 % len(x)])
def test_long_zigzag_keeps_its_full_extent(compute_y):
    x = np.arange(MAX_POINTS)
    x_coordinates = pack_sketches([Sketch([np.stack([x, compute_y(x)], axis=1)])]).points[:, 0]
    assert len(x_coordinates) <= MAX_NETWORK_POINTS
    assert np.diff([0, *x_coordinates, 255]).max() <= 255 / 8


def test_oversized_stroke_is_subsampled_without_affecting_its_batch():
    scribble = np.random.default_rng(0).random((5000, 2))
    scribble[-1] = 2
    short = Sketch([[(0, 0), (1, 1)]])
    batch = pack_sketches([short, Sketch([scribble]), short])
    assert batch.lengths.tolist() == [2, MAX_NETWORK_POINTS, 2]
    assert batch.points[-3:].tolist() == [[255, 255, 1], [0, 0, 0], [255, 255, 1]]


def test_tolerance_increases_before_strokes_are_dropped():
    assert len(normalize_strokes([CIRCLE])) == 33
    assert list(map(len, normalize_sketch(Sketch([CIRCLE] * 40)).strokes)) == [17] * 40


def test_shortest_strokes_are_dropped_first():
    dots = [[(n % 250, n // 250)] for n in range(MAX_STROKES - 1)]
    result = normalize_sketch(Sketch([*dots, [(0, 255), (255, 255)]]))
    assert len(result.points) == MAX_NETWORK_POINTS
    assert result.strokes[-1].tolist() == [[0, 255], [255, 255]]


@pytest.fixture(scope="module")
def raw_and_simplified_pairs(real_data_directory):
    """Validation drawings are published only simplified, so their raw form is simulated."""
    rng = np.random.default_rng(0)

    def simulate_recording(stroke):
        """Samples densely on a larger canvas, with jitter, and rounds to whole pixels."""
        points = upsample_stroke(stroke, 8) * 3.7 + 100
        return (points + rng.uniform(-0.5, 0.5, points.shape)).round()

    return [
        (Sketch(map(simulate_recording, sketch.strokes)), sketch)
        for sketch in read_sketches(real_data_directory / "quickdraw/validation")
    ]


def test_resampled_drawings_simplify_to_the_published_points(raw_and_simplified_pairs):
    point_count = expected_count = matched_count = 0
    for raw, simplified in raw_and_simplified_pairs:
        points = pack_sketches([raw]).points[:, :2]
        point_count += len(points)
        expected_count += len(simplified.points)
        matched_count += (
            np.linalg.norm(simplified.points[:, None] - points, axis=2).min(1) <= 2
        ).sum()
    assert matched_count / expected_count >= 0.88
    assert point_count / expected_count == pytest.approx(1, abs=0.03)


def test_simplified_drawings_keep_their_points(raw_and_simplified_pairs):
    simplified = [sketch for _, sketch in raw_and_simplified_pairs]
    assert len(pack_sketches(simplified).points) >= 0.99 * sum(len(s.points) for s in simplified)
