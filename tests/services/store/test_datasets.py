from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise import InputError, Sketch
from strokewise.services.errors import NotFoundError
from strokewise.services.store import datasets
from strokewise.services.store.encoding import decode_strokes, encode_row, encode_strokes


def make_line(number, label="cat", **attributes):
    return Sketch([[(0, 0), (number, 1)]], label, **attributes)


def add_sketches(database, *sketches, name="pets"):
    return datasets.add_drawings(database, name, [encode_row(sketch) for sketch in sketches])


def read_drawings(database, name="pets", **selection):
    return list(
        datasets.iterate_drawings(partial(datasets.list_drawings, database, name, selection))
    )


coordinates = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.lists(st.tuples(coordinates, coordinates), min_size=1), min_size=1))
def test_strokes_round_trip_exactly(strokes):
    decoded = decode_strokes(encode_strokes(Sketch(strokes)))
    assert [list(map(tuple, stroke.tolist())) for stroke in decoded.strokes] == strokes


def test_a_duplicate_has_the_same_strokes_and_label_whatever_its_id(database):
    assert (
        add_sketches(
            database,
            make_line(1, id="a"),
            make_line(1, id="b"),
            make_line(2, id="a"),
            make_line(1, "dog"),
        )
        == 3
    )
    assert (
        add_sketches(database, make_line(1, writer="ann"), Sketch([[(-0.0, 0), (2, 1)], []], "cat"))
        == 0
    )
    assert add_sketches(database, Sketch([[(0, 0)], [(1, 1)]], "cat")) == 1
    assert add_sketches(database, make_line(1), name="others") == 1
    assert datasets.count_by_label(database, "pets") == {"cat": 3, "dog": 1}


def test_concurrent_senders_add_each_drawing_once(database):
    def add_shuffled(seed):
        return add_sketches(database, *map(make_line, np.random.default_rng(seed).permutation(500)))

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(add_shuffled, range(6))) == 500


def test_the_held_out_flag_depends_on_the_writer_or_else_the_strokes(database):
    add_sketches(database, *(make_line(n) for n in range(1000)))
    add_sketches(database, *(make_line(n, "dog") for n in range(1000)), name="others")
    add_sketches(database, *(make_line(n, writer=f"w{n % 50}") for n in range(1000)), name="signed")
    pets, others = (
        [drawing.held_out for drawing in read_drawings(database, n)] for n in ("pets", "others")
    )
    assert pets == others
    assert 120 < sum(pets) < 200
    by_writer = {
        (drawing.sketch.writer, drawing.held_out) for drawing in read_drawings(database, "signed")
    }
    assert len(by_writer) == 50
    assert {held_out for _, held_out in by_writer} == {True, False}
    datasets.relabel_drawings(database, "pets", {"label": "cat"}, "bird")
    assert [drawing.held_out for drawing in read_drawings(database)] == pets


def test_a_page_ends_at_its_byte_limit(database):
    add_sketches(database, *(Sketch([np.full((50_000, 2), n)], "cat") for n in range(7)))
    assert len(datasets.list_drawings(database, "pets", {}, 0)) == 3
    assert [drawing.sketch.points[0, 0] for drawing in read_drawings(database)] == list(range(7))


def test_relabelling_drops_what_becomes_a_duplicate(database):
    ann = {"writer": "ann"}
    add_sketches(
        database,
        make_line(1, "dog"),
        make_line(1, **ann),
        make_line(2, **ann),
        make_line(2, "cow", **ann),
        make_line(3),
    )
    assert datasets.relabel_drawings(database, "pets", ann, "dog") == (1, 2)
    remaining = [
        (drawing.sketch.points[1, 0], drawing.sketch.label) for drawing in read_drawings(database)
    ]
    assert remaining == [(1, "dog"), (2, "dog"), (3, "cat")]
    assert datasets.relabel_drawings(database, "pets", ann, "dog") == (0, 0)


def test_delete_removes_only_the_selected_drawings(database):
    sketches = [make_line(n, id=f"d{n}", writer="ann" if n < 3 else "bob") for n in range(6)]
    add_sketches(database, *sketches)
    add_sketches(database, *sketches, name="others")
    assert datasets.delete_drawings(database, "pets", {"writer": "ann"}) == 3
    assert datasets.delete_drawings(database, "pets", {"id": "d3", "label": "dog"}) == 0
    assert datasets.delete_drawings(database, "pets", {"id": "d3"}) == 1
    foreign, selected = read_drawings(database, "others")[0], read_drawings(database)[0]
    assert (
        datasets.delete_drawings(database, "pets", {"numbers": [selected.number, foreign.number]})
        == 1
    )
    with pytest.raises(InputError, match="the selection is empty"):
        datasets.delete_drawings(database, "pets", {})
    assert [drawing.sketch.id for drawing in read_drawings(database)] == ["d5"]

    assert datasets.delete_dataset(database, "pets") == 1
    with pytest.raises(NotFoundError):
        read_drawings(database)
    assert datasets.list_dataset_names(database, "", 10) == ["others"]
    assert len(read_drawings(database, "others")) == 6


def test_a_deleted_drawings_number_is_not_used_again(database):
    add_sketches(database, make_line(1))
    (first,) = read_drawings(database)
    datasets.delete_dataset(database, "pets")
    add_sketches(database, make_line(2))
    assert read_drawings(database)[0].number > first.number


def test_sql_metacharacters_are_stored_literally(database):
    hostile = "'); DROP TABLE drawings; -- %s :x ../../猫"
    add_sketches(database, make_line(1, hostile, id=hostile, writer=hostile), make_line(2))
    assert [drawing.sketch.label for drawing in read_drawings(database, writer=hostile)] == [
        hostile
    ]
    assert read_drawings(database, label="%") == []


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a b", "a\n", "x" * 65, "a';--"])
def test_an_invalid_dataset_name_is_rejected(database, name):
    with pytest.raises(InputError, match="cannot name a data set"):
        add_sketches(database, make_line(1), name=name)
