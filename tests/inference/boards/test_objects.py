"""`Recognizer.classify_board`."""

import numpy as np
import pytest

from benchmarks.whiteboard import measure_object_f1, read_friss_pages
from strokewise import InputError, Picture, Sketch, read_strokes
from strokewise.inference.boards.objects import classify_board
from strokewise.inference.engine import Engine
from strokewise.training.boards.composition import BoardComposer
from tests.boards import DOODLE_LABELS, draw_figures, join_figures


@pytest.fixture(scope="module")
def figures(examples):
    return draw_figures(examples)


def list_strokes(objects):
    return [item.strokes for item in objects]


def test_objects_have_strokes_boxes_predictions_and_shapes(recognizer, figures):
    board, expected_strokes = join_figures(figures)
    objects = recognizer.classify_board(board, top_k=3)
    assert list_strokes(objects) == expected_strokes
    assert [item.predictions[0].label for item in objects[:3]] == DOODLE_LABELS
    assert [item.shape and item.shape.kind for item in objects] == [None, None, None, "rectangle"]
    assert objects[3].shape.center == pytest.approx((202, 216), abs=5)
    for item, figure in zip(objects, figures, strict=True):
        sketch = Sketch(figure)
        assert item.box == (*sketch.points.min(axis=0), *sketch.points.max(axis=0))
        expected = recognizer.classify(sketch, top_k=3)
        assert (item.answer, item.accepted) == (expected, expected.accepted)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, -1e9), (4e305, 0)])
def test_grouping_does_not_depend_on_scale_or_offset(recognizer, figures, scale, offset):
    board, expected_strokes = join_figures(figures)
    moved = Sketch.from_arrays(board.points * scale + offset, board.offsets)
    assert list_strokes(recognizer.classify_board(moved)) == expected_strokes


def test_late_stroke_returns_to_its_object(recognizer, figures):
    house, *others = figures
    board, (house_strokes, *other_strokes, late) = join_figures([house[:-1], *others, house[-1:]])
    assert list_strokes(recognizer.classify_board(board)) == [house_strokes + late, *other_strokes]


def test_single_drawings_stay_one_object(recognizer, drawings):
    assert [len(recognizer.classify_board(drawing)) for drawing in drawings] == [1] * len(drawings)


def test_stated_groups_are_kept_and_other_strokes_are_grouped(recognizer, figures):
    board, (house, star, umbrella, rectangle) = join_figures(figures)
    groups = np.full(len(board.strokes), -1)
    groups[house[:1]], groups[house[1:] + rectangle] = 7, 0
    board.groups = groups
    expected = [house[:1], house[1:] + rectangle, star, umbrella]
    assert list_strokes(recognizer.classify_board(board)) == expected


def test_indices_count_empty_strokes(recognizer, figures):
    board, (_, star, _, umbrella) = join_figures([[[]], figures[1], [[], []], figures[2]])
    assert list_strokes(recognizer.classify_board(board)) == [star, umbrella]


@pytest.mark.parametrize(
    "strokes",
    [[[[5, 5]]], [[[5, 5]]] * 40, [[[0, 0], [0, 9]]] * 3, [[[-1e308, 0]], [[1e308, 0]], [[0, 0]]]],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_boards_keep_every_stroke(recognizer, strokes):
    objects = recognizer.classify_board(Sketch(strokes))
    assert sorted(index for item in objects for index in item.strokes) == [*range(len(strokes))]


def test_classifier_work_is_linear_at_the_stroke_limit():
    ranker, point_counts = Engine.load("small", device="cpu").ranker, []

    def compute_scores(batch):
        point_counts.append(len(batch.points))
        return np.full((len(batch), len(ranker.labels)), 1 / len(ranker.labels), np.float32)

    random = np.random.default_rng(0)
    strokes = random.uniform(0, 1000, (5_000, 1, 2)) + random.normal(0, 5, (5_000, 2, 2))
    strokes[:] = strokes[np.argsort(strokes[:, 0, 0] // 200 * 1e4 + strokes[:, 0, 1])]
    objects = classify_board(Sketch(strokes), compute_scores, ranker, ranker.build_query())
    assert sorted(index for item in objects for index in item.strokes) == [*range(5_000)]
    assert sum(point_counts) < 8 * 10_000


def test_ranking_options_apply_to_each_object(recognizer, figures):
    board, expected_strokes = join_figures(figures)
    objects = recognizer.classify_board(board, labels=["star", "cat", "house"], exclude="house")
    assert list_strokes(objects) == expected_strokes
    assert all(dict(item.predictions).keys() == {"star", "cat"} for item in objects)


def test_groups_of_the_constructor_count_empty_strokes():
    strokes = [[[0, 0]], [], [[1, 1]], [[2, 2]], [[3, 3]]]
    assert Sketch(strokes, groups=["b", "c", None, "a", "b"]).groups == [0, -1, 1, 0]
    assert Sketch(strokes, groups=[None] * 5).groups is None
    with pytest.raises(InputError, match="groups has 4 items"):
        Sketch(strokes, groups=[0] * 4)


def test_invalid_arguments_are_rejected(recognizer, drawings):
    with pytest.raises(InputError, match="top_k must be at least 1"):
        recognizer.classify_board(drawings[0], top_k=0)
    with pytest.raises(InputError, match="no label 'housee'"):
        recognizer.classify_board(drawings[0], labels=["housee"])
    with pytest.raises(InputError, match="picture"):
        recognizer.classify_board(Picture(np.zeros((9, 9), np.uint8)))


def test_accuracy_on_real_boards(recognizer, real_data_directory):
    drawings = list(read_strokes(real_data_directory / "quickdraw" / "validation"))[::10]
    composer = BoardComposer(drawings, seed=0)
    assert measure_object_f1(recognizer, [composer.compose_doodles(5) for _ in range(30)]) > 92
    assert measure_object_f1(recognizer, read_friss_pages(real_data_directory, ["val"])[::2]) > 55
