"""The review file, as editors and spreadsheets save it."""

import csv
import io

import pytest

from strokewise import InputError
from strokewise.services.review.keys import FindingKey
from strokewise.services.review.records import Decision, Finding, Review
from strokewise.services.review.review_file import (
    is_unedited_review_file,
    read_decisions,
    write_review_file,
)


def make_finding(number, label, *fields):
    key = FindingKey.from_drawing("pets", number, b"abcd", label, False, False)
    return Finding(number, str(key), label, *fields)


WRONG_LABELS = [make_finding(1234, "cat", "dog", 0.97), make_finding(2, "café", "cat", 0.899)]
DUPLICATES = [make_finding(3, "dog", "", 0, 2, 0.9999999), make_finding(4, "dog", "", 0, 2, 0.96)]


@pytest.fixture
def path(tmp_path):
    write_review_file(tmp_path / "review.csv", Review(100, WRONG_LABELS, DUPLICATES))
    return tmp_path / "review.csv"


def edit_text(path, *replacements):
    text = path.read_text("utf-8-sig")
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text, "utf-8-sig")
    return text


def summarize_decisions(path, **thresholds):
    decisions = read_decisions(path, **thresholds)
    return [(item.number, item.action, item.label, item.duplicate_of) for item in decisions]


def test_only_edits_and_thresholds_decide_rows(path):
    assert (read_decisions(path), is_unedited_review_file(path)) == ([], True)
    assert summarize_decisions(path, min_confidence=90) == [(1234, "relabel", "dog", 0)]
    assert summarize_decisions(path, min_similarity=100) == [(3, "delete", "", 2)]
    edit_text(path, ("\n1234,,", "\n1234, Keep ,"), ("\n3,,,", "\n3,,fox,"))
    assert not is_unedited_review_file(path)
    assert summarize_decisions(path, min_confidence=90, min_similarity=100) == [
        (1234, "keep", "", 0),
        (3, "relabel", "fox", 2),
    ]


def test_a_file_with_notes_is_not_replaceable(path):
    edit_text(path, (",key", ",key,notes"))
    assert (read_decisions(path), is_unedited_review_file(path)) == ([], False)


def test_deleting_an_original_requires_a_remaining_copy(path):
    edit_text(path, ("\n2,,", "\n2,delete,"), ("\n3,,", "\n3,delete,"))
    assert summarize_decisions(path)[0] == (2, "delete", "", 4)


def test_labels_stay_text(tmp_path):
    labels = ["=1+1", "+a", "-a", "@a", "007", "1/2", "1e5", "Mar 1", "TRUE", "'", "'a", '"a,b"']
    findings = [make_finding(n, label, label, 1) for n, label in enumerate([*labels, "猫"], 1)]
    write_review_file(path := tmp_path / "review.csv", Review(100, findings, []))
    rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))
    for column in "label", "suggested_label":
        assert [row[column] for row in rows] == [*(f"'{label}" for label in labels), "猫"]
    assert [item.label for item in read_decisions(path, min_confidence=1)] == [*labels, "猫"]


@pytest.mark.parametrize(
    ("delimiter", "encoding", "number"),
    [(";", "cp1252", "1.234"), ("\t", "utf-16", "1234.0"), (",", "utf-8", '"1,234"')],
)
def test_spreadsheet_formats_give_the_same_decisions(path, delimiter, encoding, number):
    header, *rows = edit_text(path, ("\n1234,,", "\n1234,relabel,")).splitlines()
    text = "\r\n".join(["My review", "", header.title(), *rows[::-1], ",,,", "Total,,,4"])
    text = text.replace(",", delimiter).replace("\n1234", f"\n{number}")
    path.write_bytes(text.encode(encoding))
    assert read_decisions(path) == [Decision(1234, WRONG_LABELS[0].key, "relabel", "dog")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n3,,", "\n3,remove,", "csv:4: the action 'remove' must be"),
        ("\n3,,,", "\n3,delete,cat,", "the action is delete, but new_label is 'cat'"),
        ("\n3,,", "\n3,relabel,", "new_label and suggested_label are empty"),
        ("\n3,,,dog", "\n3,,,cat", "the label column was changed to 'cat'"),
        ("\n3,,", "\n,keep,", "number must be a whole number, not ''"),
        ("\n3,,", "\nthree,keep,", "number must be a whole number"),
        ("\n3,,,", "\n3,,a,b,", "more cells than the header"),
        ("\n3,,,", '\n3,,"a,', "csv:4: not valid CSV"),
        ("\n3,,", "\n5,delete\n3,,", "the key '' is not"),
        ("duplicate_of", "other", "must have one column 'duplicate_of'"),
        (",key", "", "not a review file"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line(path, old, new, message):
    edit_text(path, (old, new))
    with pytest.raises(InputError, match=message):
        read_decisions(path)
