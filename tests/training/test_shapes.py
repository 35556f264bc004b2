import numpy as np
from click.testing import CliRunner

from strokewise.sketches.shapes.candidates import fit_candidates
from strokewise.sketches.shapes.classifier import choose_fit, read_weights
from strokewise.sketches.shapes.fit import normalize_ink
from strokewise.training.shapes.__main__ import main
from strokewise.training.shapes.synthesis import NO_SHAPE, generate_drawing


def predict_class(sketch, weights):
    candidates = fit_candidates(normalize_ink(sketch)[0])
    fit = candidates and choose_fit(candidates, weights)
    return [fit is other for other in candidates.fits].index(True) if fit else NO_SHAPE


def test_recipe_trains_a_classifier_of_the_shipped_format(tmp_path):
    path, directory = tmp_path / "classifier.safetensors", tmp_path / "drawings"
    directory.mkdir()
    arguments = [str(directory), str(directory), "--out", str(path), "--generated", "500"]
    assert "has no file of squares" in CliRunner().invoke(main, arguments).output

    (directory / "square.ndjson").write_text('{"drawing": [[[0, 9, 9, 0, 0], [0, 0, 9, 9, 0]]]}')
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    rng = np.random.default_rng(1)
    examples = [generate_drawing(rng) for _ in range(150)]
    for weights in read_weights(path), read_weights():
        assert np.mean([predict_class(s, weights) == target for s, target in examples]) > 0.9
