"""The grouping model's recipe."""

import numpy as np
from click.testing import CliRunner

from strokewise.inference.grouping.features import Strokes
from strokewise.inference.grouping.model import read_grouping_model
from strokewise.inference.grouping.partition import group_strokes
from strokewise.sketches.raw_batch import RawBatch
from strokewise.training.boards.__main__ import main
from strokewise.training.boards.composition import BoardComposer
from tests.synthetic_data import LABELS, draw_sketches, write_classes


def test_composed_doodles_are_disjoint_and_some_get_late_strokes(drawings):
    sketch, objects = BoardComposer(drawings, seed=0).compose_doodles(60)
    point_objects = objects.repeat(np.diff(sketch.offsets))
    figures = [sketch.points[point_objects == index] for index in range(60)]
    lows, highs = np.array(
        [(points.min(axis=0), points.max(axis=0)) for points in figures]
    ).swapaxes(0, 1)
    assert ((lows[:, None] <= highs) & (lows <= highs[:, None])).all(axis=2).sum() == 60
    late_count = sum(np.diff(np.flatnonzero(objects == i)).max(initial=1) > 1 for i in range(60))
    assert 4 <= late_count <= 20


def test_recipe_writes_a_model_that_separates_objects(tmp_path):
    for seed, split in enumerate(["train", "validation"]):
        write_classes(tmp_path / split, per_class=20, seed=seed)
    path = tmp_path / "grouping.safetensors"
    result = CliRunner().invoke(main, [str(tmp_path), "--out", str(path), "--boards", "700"])
    assert result.exit_code == 0, result.output
    model = read_grouping_model(path)
    assert model.labels == read_grouping_model().labels
    assert model.weights.keys() == read_grouping_model().weights.keys()
    sketch, objects = BoardComposer(draw_sketches(LABELS, 5, seed=2), 0).compose_doodles(40, 0)
    groups = group_strokes(model, Strokes.from_raw_batch(RawBatch.from_sketches([sketch])), None)
    expected = [np.flatnonzero(objects == index).tolist() for index in range(40)]
    assert sum(members in expected for members in groups.list_members()) >= 28
