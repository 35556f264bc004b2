import json

import pytest

from tests.commands import run_cli


@pytest.fixture
def ladder(examples):
    return (examples / "ladder.ndjson").read_text().strip()


def test_invalid_rows_are_reported_in_order_and_do_not_affect_others(ladder, tmp_path):
    invalid_rows = [
        '{"drawing": []}',
        '{"drawing": [[[1, 2], [3]]]}',
        "{oops",
        '{"drawing": [[[NaN], [1]]]}',
    ]
    (tmp_path / "a.ndjson").write_text("\n".join([ladder, *invalid_rows, ladder]))
    result = run_cli(
        "classify", tmp_path / "a.ndjson", tmp_path / "gone.svg", "--json", exit_code=1
    )
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert ["error" in row for row in rows] == [False, True, True, True, True, False, True]
    assert [row["source"][-2:] for row in rows[:6]] == [f":{n}" for n in range(1, 7)]
    assert rows[0]["predictions"] == rows[5]["predictions"]
    assert rows[0]["predictions"][0]["label"] == "ladder"


def test_rows_after_the_first_group_keep_their_order(ladder):
    lines = run_cli("classify", "-", input=f"{ladder}\n" * 70).stdout.splitlines()
    assert [line.split(": ")[0] for line in lines] == [f"<stdin>:{n}" for n in range(1, 71)]


def test_text_gives_answers_on_stdout_and_errors_on_stderr(ladder):
    result = run_cli("classify", "-", "--top-k", 1, input=f"{ladder}\n{{}}\n", exit_code=1)
    assert result.stdout.startswith("<stdin>:1: ladder ")
    assert result.stderr.startswith("error: <stdin>:2: ")
    assert len(result.output.splitlines()) == 2


def test_labels_exclude_and_target_reach_the_answer(ladder):
    options = "--labels", "cat, hot dog,ladder", "--exclude", "ladder", "--target", "ladder"
    result = run_cli("classify", "-", "--json", *options, input=ladder)
    row = json.loads(result.stdout)
    assert {prediction["label"] for prediction in row["predictions"]} == {"cat", "hot dog"}
    assert row["accepted"]
    assert row["target_score"] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--labels", "catt"], "did you mean 'cat'"), (["--model", "gone"], "no such model file")],
)
def test_invalid_option_is_a_one_line_error(examples, options, message):
    result = run_cli("classify", examples, *options, exit_code=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr


def test_labels_lists_the_classes():
    labels = run_cli("labels").stdout.splitlines()
    assert len(labels) == 345
    assert "The Mona Lisa" in labels
