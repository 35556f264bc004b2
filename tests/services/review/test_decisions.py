"""Decisions are applied all or none, and only to the drawings that were reviewed."""

from dataclasses import replace

import pytest
from alembic import command
from alembic.config import Config

from strokewise import InputError, Sketch
from strokewise.services.errors import PreconditionError
from strokewise.services.review.decisions import apply_decisions
from strokewise.services.review.keys import FindingKey
from strokewise.services.review.records import Decision, DecisionCounts
from strokewise.services.store import datasets
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.migrate import MIGRATIONS_DIRECTORY, get_revision, migrate_database

# Drawings 1 and 4 have the same strokes.
ROWS = [(1, "cat"), (2, "cat"), (3, "dog"), (1, "dog")]


def add_rows(database, name="pets"):
    sketches = (Sketch([[(0, 0), (x, 5)]], label, f"id{x}", writer="w2") for x, label in ROWS)
    return datasets.add_drawings(database, name, [encode_row(sketch) for sketch in sketches])


def make_decision(number, action, label="", duplicate_of=0, dataset="pets", x=None):
    default_x, old_label = ROWS[number - 1]
    digest = encode_row(Sketch([[(0, 0), (x or default_x, 5)]], old_label))["digest"]
    key = FindingKey.from_drawing(dataset, number, digest, old_label, False, False)
    return Decision(number, str(key), action, label, duplicate_of)


def read_labels(database):
    return {row.number: row.sketch.label for row in datasets.list_drawings(database, "pets", {}, 0)}


def test_decisions_apply_once(database):
    add_rows(database)
    decisions = [
        make_decision(1, "keep", duplicate_of=4),
        make_decision(2, "relabel", " dog "),
        make_decision(3, "delete"),
        make_decision(4, "relabel", "cat"),
    ]
    assert apply_decisions(database, "pets", decisions) == DecisionCounts(1, 1, 1, 1, 0)
    assert apply_decisions(database, "pets", decisions) == DecisionCounts(kept=1, unchanged=3)
    assert read_labels(database) == {1: "cat", 2: "dog"}
    assert datasets.find_kept_numbers(database, "pets") == ({1, 2}, {1})

    with pytest.raises(PreconditionError, match="drawing 1 has been kept since"):
        apply_decisions(database, "pets", [make_decision(1, "delete")])
    with pytest.raises(PreconditionError, match="drawing 2 has been relabelled 'dog' since"):
        apply_decisions(database, "pets", [make_decision(2, "delete")])
    datasets.relabel_drawings(database, "pets", {"numbers": [1]}, "fox")
    assert datasets.find_kept_numbers(database, "pets") == ({2}, {1})


def test_a_relabelled_copy_is_deleted_only_if_it_has_its_originals_label(database):
    add_rows(database)
    apply_decisions(database, "pets", [make_decision(2, "relabel", "dog")])
    with pytest.raises(PreconditionError, match="drawing 2 has been relabelled 'dog' since"):
        apply_decisions(database, "pets", [make_decision(2, "delete", duplicate_of=1)])
    apply_decisions(database, "pets", [make_decision(2, "delete", duplicate_of=3)])
    assert read_labels(database) == {1: "cat", 3: "dog", 4: "dog"}


def test_one_bad_decision_changes_nothing(database):
    add_rows(database)
    labels = read_labels(database)
    valid_decisions = [make_decision(1, "delete"), make_decision(2, "relabel", "dog")]
    for decision, message in [
        (make_decision(3, "delete", dataset="zoo"), "another data set"),
        (replace(make_decision(3, "delete"), number=4), "another row"),
        (make_decision(3, "delete", x=9), "another database"),
        (make_decision(3, "relabel", "catt"), r"no label 'catt' \(did you mean 'cat'"),
        (make_decision(3, "relabel", " "), "label is empty"),
        (make_decision(3, "delete", "cat"), "only relabel takes a label"),
        (make_decision(1, "keep"), "two different decisions"),
        (make_decision(4, "delete", duplicate_of=1), "neither it nor its duplicate 1"),
    ]:
        with pytest.raises((InputError, PreconditionError), match=message):
            apply_decisions(database, "pets", [*valid_decisions, decision])
        assert read_labels(database) == labels
        assert datasets.find_kept_numbers(database, "pets") == (set(), set())

    # Drawing 4 must not be merged into drawing 1, which is deleted.
    relabels = [make_decision(3, "relabel", "fox"), make_decision(4, "relabel", "cat")]
    apply_decisions(database, "pets", relabels + valid_decisions, allow_new_labels=True)
    assert read_labels(database) == {2: "dog", 3: "fox", 4: "cat"}


def test_a_database_of_revision_0001_keeps_its_drawings(empty_database):
    database = empty_database
    with database.begin_transaction() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
        command.upgrade(config, "0001")
    add_rows(database)
    assert get_revision(database) == "0001"

    migrate_database(database)
    assert [
        (row.number, row.held_out, row.sketch.id, row.sketch.points[1, 0], row.sketch.label)
        for row in datasets.list_drawings(database, "pets", {}, 0)
    ] == [(number, True, f"id{x}", x, label) for number, (x, label) in enumerate(ROWS, 1)]
    assert add_rows(database) == 0
    assert datasets.find_kept_numbers(database, "pets") == (set(), set())
    assert apply_decisions(database, "pets", [make_decision(2, "keep")]).kept == 1
