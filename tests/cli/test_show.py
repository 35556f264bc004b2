import numpy as np
from click.testing import CliRunner
from PIL import Image

from strokewise import Recognizer, read_sketches
from strokewise.cli.main import main
from strokewise.sketches.images.render import (
    format_caption,
    render_contact_sheet,
    render_model_input,
)


def test_sheet_has_each_drawing_with_its_label_and_predictions(examples, tmp_path):
    out = tmp_path / "sheet.png"
    arguments = [examples, "--out", out, "--limit", 4, "--columns", 3]
    result = CliRunner().invoke(main, ["show", *map(str, arguments)])
    assert result.exit_code == 0
    assert "first 4 drawings" in result.stderr

    sketches = list(read_sketches(examples))[:4]
    answers = Recognizer.load().classify_many(sketches, top_k=3)
    cells = [
        (render_model_input(sketch), format_caption(sketch, answer))
        for sketch, answer in zip(sketches, answers, strict=True)
    ]
    assert cells[1][1][:2] == ["envelope.ndjson:1", "label: envelope"]
    assert cells[1][1][2].endswith("% envelope")
    assert np.array_equal(Image.open(out), render_contact_sheet(cells, 3))
