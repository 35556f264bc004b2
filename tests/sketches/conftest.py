import json

import numpy as np
import pytest

from strokewise import read_sketches


@pytest.fixture
def write_and_read(tmp_path):
    """Writes and reads a file. Returns the sketches, and error messages with relative paths."""

    def write_and_read(name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        errors = []
        sketches = list(read_sketches(path, errors.append))
        return sketches, [str(error).replace(f"{tmp_path}/", "") for error in errors]

    return write_and_read


@pytest.fixture
def read_stroke_lists(write_and_read):
    """Writes and reads a file with one valid drawing. Returns its strokes as lists."""

    def read_stroke_lists(name, content):
        (sketch,), errors = write_and_read(name, content)
        assert errors == []
        return [stroke.tolist() for stroke in sketch.strokes]

    return read_stroke_lists


@pytest.fixture
def read_error_message(write_and_read):
    """Writes and reads a file with no valid drawing. Returns its single-line error message."""

    def read_error_message(name, content):
        sketches, (error,) = write_and_read(name, content)
        assert sketches == []
        assert "\n" not in error
        return error

    return read_error_message


@pytest.fixture(scope="session")
def line_drawings():
    """The strokes of drawings that resemble ruling, by label. Each line wavers, as by hand."""
    rng = np.random.default_rng(0)

    def make_lines(xs, ys):
        vertical = [((x, 0), (x, 300)) for x in xs]
        horizontal = [((xs[0], y), (xs[-1], y)) for y in ys]
        return [
            np.linspace(*ends, 6) + rng.normal(0, 1.5, (6, 2)) for ends in vertical + horizontal
        ]

    return {
        "ladder": make_lines([0, 90], range(20, 300, 35)),
        "fence": make_lines(range(0, 400, 45), [80, 220]),
        "spreadsheet": make_lines(range(0, 401, 50), range(0, 301, 37)),
    }
