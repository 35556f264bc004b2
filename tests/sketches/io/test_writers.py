import io
import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from strokewise import Sketch, read_sketches
from strokewise.sketches.io.writers import encode_ndjson_row, serialize_sketch
from strokewise.sketches.normalise import pack_sketches

COORDINATES = st.integers(-9, 9) | st.floats(-1e9, 1e9, width=32)
STROKES = st.lists(
    st.lists(st.tuples(COORDINATES, COORDINATES), min_size=1, max_size=8), min_size=1, max_size=5
)
NAMES = st.text(min_size=1).filter(lambda text: text == text.strip())


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("written")

    def round_trip(sketch, format_name):
        (directory / f"a.{format_name}").write_bytes(serialize_sketch(sketch, format_name))
        (restored,) = read_sketches(directory / f"a.{format_name}")
        return restored

    return round_trip


@given(STROKES, NAMES, st.none() | NAMES, st.none() | st.booleans())
def test_ndjson_round_trip_preserves_points_and_metadata(
    round_trip, strokes, label, id, recognized
):
    sketch = Sketch(strokes, label, id, recognized=recognized)
    restored = round_trip(sketch, "ndjson")
    assert (restored.label, restored.id, restored.recognized) == (label, id, recognized)
    assert np.array_equal(restored.points, sketch.points)
    assert np.array_equal(restored.offsets, sketch.offsets)


@given(STROKES)
@example([[(0, 1e308), (5e307, -1e308)]])
def test_svg_round_trip_preserves_the_model_input(round_trip, strokes):
    sketch = Sketch(strokes)
    assert np.array_equal(
        pack_sketches([round_trip(sketch, "svg")]).points, pack_sketches([sketch]).points
    )


def test_ndjson_row_includes_extra_fields_and_integer_coordinates():
    row = encode_ndjson_row(Sketch([[(1, 2)]], "cat"), reviewed=True)
    assert row.endswith(b'"drawing":[[[1],[2]]]}\n')
    assert json.loads(row)["reviewed"] is True


def test_png_has_ink_only_along_the_stroke():
    ink = (
        np.asarray(
            Image.open(io.BytesIO(serialize_sketch(Sketch([[(0, 0), (9, 0), (9, 9)]]), "png")))
        )
        < 128
    )
    assert (ink[13, 128], ink[128, 243]) == (True, True)
    assert not ink[20:, :236].any()
