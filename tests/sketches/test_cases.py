"""Files of each kind that canvases and editors write, which are kept beside the real drawings."""

import json

import pytest

from strokewise import Picture, Recognizer, read_sketches


def test_stroke_files_get_their_expected_labels(real_data_directory):
    directory = real_data_directory.parent / "cases"
    if not directory.is_dir():
        pytest.skip("there is no directory of cases beside STROKEWISE_DATA")
    expected = json.loads((directory / "expected.json").read_text())
    recognizer, labels = Recognizer.load(), {}
    for name in list(expected):
        (drawing,) = read_sketches(directory / name)
        if isinstance(drawing, Picture):  # its model's backbone is a large download
            del expected[name]
        else:
            labels[name] = recognizer.classify(drawing)[0].label
    assert len(labels) > 20
    assert labels == expected
