"""Changing the live model, on the embedded engine and on the Triton ensemble."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from strokewise import InputError, Sketch, teach
from strokewise.cli.main import main
from strokewise.models.model_file import read_card, read_model, write_model
from strokewise.services.codec import encode_sketch
from strokewise.services.errors import NotFoundError, PreconditionError
from strokewise.v1 import recognition_pb2 as pb
from tests.servers import generate_load, wait_until
from tests.synthetic_data import (
    ARROW_ANGLES,
    draw_circle,
    draw_sketches,
    make_shifted_copies,
    select_comparison_sketches,
)

SHIPPED_VERSION = read_card().version


@pytest.fixture(
    scope="module",
    params=[[], pytest.param(["--triton=local"], marks=pytest.mark.triton_server)],
    ids=["embedded", "ensemble"],
)
def server(request, start_gateway, drawings):
    with start_gateway(*request.param) as gateway:
        shifted = (
            Sketch.from_arrays(sketch.points + shift, sketch.offsets, label)
            for sketch in drawings
            for label in [gateway.client.classify(sketch)[0].label]
            for shift in range(20)
        )
        gateway.client.ingest("doodles", shifted)
        yield gateway


@pytest.fixture
def client(server):
    yield server.client
    while server.client.live_version() != SHIPPED_VERSION:
        server.client.roll_back()


def test_under_load_no_call_fails_or_mixes_two_versions(
    server, client, make_model_variant, drawings
):
    request = pb.BatchClassifyRequest(sketches=map(encode_sketch, drawings))
    expected = [answer[0].label for answer in client.classify_many(drawings)]
    new_version = client.import_model(make_model_variant("reordered")).version
    with generate_load(
        lambda: server.stub.BatchClassify(request), interval_seconds=0.05
    ) as responses:
        for _ in range(3):
            for switch, version in (
                (lambda: client.promote(new_version, dataset="doodles"), new_version),
                (client.roll_back, SHIPPED_VERSION),
            ):
                assert switch() == client.classify(drawings[0]).model == version
                wait_until(lambda v=version: responses[-1].results[0].answer.model_version == v)
    for response in responses:
        assert [result.answer.predictions[0].label for result in response.results] == expected
        assert len({result.answer.model_version for result in response.results}) == 1


def test_a_worse_model_needs_force(client, make_model_variant):
    wrong = client.import_model(make_model_variant("wrong")).version
    with pytest.raises(PreconditionError, match="name a data set"):
        client.promote(wrong)
    with pytest.raises(PreconditionError, match=r"worse .* 0\.0% against 100\.0%"):
        client.promote(wrong, dataset="doodles")
    assert client.live_version() == SHIPPED_VERSION
    assert client.promote(wrong, force=True) == client.live_version() == wrong
    assert client.promote("shipped", dataset="doodles") == SHIPPED_VERSION
    assert [client.roll_back(), client.roll_back()] == [wrong, SHIPPED_VERSION]


def test_promotion_refuses_a_serious_class_loss(client, tmp_path):
    """The candidate is right on more drawings than the live model, which has no arrows."""
    examples = [
        *draw_sketches(ARROW_ANGLES, 3, 0),
        *(draw_circle(start, "0") for start in range(5)),
    ]
    teach(examples, tmp_path / "m", add=True)
    version = client.import_model(tmp_path / "m").version
    name = "marks"
    client.ingest(name, select_comparison_sketches(draw_sketches(ARROW_ANGLES, 150, 1)))
    client.ingest(
        name, select_comparison_sketches(make_shifted_copies(draw_circle(0.5, None), "circle"))[:6]
    )
    with pytest.raises(
        PreconditionError, match="'circle' loses 6 of 6 correct drawings, most to '0'"
    ):
        client.promote(version, dataset=name)
    assert client.live_version() == SHIPPED_VERSION

    client.delete_drawings(name, label="circle")
    with pytest.raises(PreconditionError, match="'0' probably takes drawings from 'circle'"):
        client.promote(version, dataset=name)
    assert client.promote(version, force=True) == version


def test_promotion_lists_a_loss_that_is_not_serious(server, client, make_model_variant, drawings):
    """The candidate swaps every label for another, and gains more drawings than it loses."""
    version = client.import_model(make_model_variant("wrong")).version
    labels = read_card().labels
    lost, gained = (client.classify(sketch)[0].label for sketch in drawings[:2])
    client.ingest("swapped", select_comparison_sketches(make_shifted_copies(drawings[0], lost))[:1])
    swapped = dict(zip(labels, reversed(labels), strict=True))
    client.ingest(
        "swapped", select_comparison_sketches(make_shifted_copies(drawings[1], swapped[gained]))[:2]
    )
    arguments = ["models", "promote", version, "--dataset=swapped", f"--server={server.address}"]
    result = CliRunner().invoke(main, arguments)
    assert result.stdout == f"{version}\n"
    assert result.stderr == f"{lost!r} loses 1 of 1 correct drawings, most to {swapped[lost]!r}\n"


def test_compare_reports_accuracies_and_class_changes(server, client, drawings, tmp_path):
    """The second model has another name for one class."""
    _, card, weights = read_model()
    lost, kept = (client.classify(sketch)[0].label for sketch in drawings[:2])
    labels = tuple("renamed" if label == lost else label for label in card.labels)
    write_model(tmp_path / "m", replace(card, labels=labels), weights)
    copies = select_comparison_sketches(make_shifted_copies(drawings[0], lost))
    client.ingest("renamed", copies[:1])
    client.ingest("renamed", (Sketch(sketch.strokes, "renamed") for sketch in copies[1:4]))
    client.ingest("renamed", select_comparison_sketches(make_shifted_copies(drawings[1], kept))[:4])
    client.ingest(
        "renamed",
        [
            sketch
            for sketch in make_shifted_copies(drawings[1], kept, 60)
            if not select_comparison_sketches([sketch])
        ][:2],
    )
    version = client.import_model(tmp_path / "m").version

    def run_command(*arguments):
        return CliRunner().invoke(main, ["models", *arguments, f"--server={server.address}"])

    def get_stored_accuracy(version):
        (model,) = (model for model in client.models() if model.version == version)
        return model.dataset, model.held_out, model.top1

    result = run_command("compare", "live", version, "--dataset=renamed", "--all", "--json")
    assert (json.loads(result.stdout)["drawing_count"], "--all includes" in result.stderr) == (
        10,
        True,
    )
    assert get_stored_accuracy(version) == ("", 0, None)

    report = json.loads(
        run_command("compare", "live", version, "--dataset=renamed", "--json").stdout
    )
    assert (report["drawing_count"], report["shared_drawing_count"]) == (8, 4)
    assert [report[name]["top1"]["value"] for name in ("first", "second")] == [5 / 8, 7 / 8]
    assert report["first"]["shared_top1"]["value"] == 1
    assert [list(change.values()) for change in report["gains"] + report["losses"]] == [
        ["renamed", 3, 0, 3],
        [lost, 1, 1, 0],
    ]
    assert get_stored_accuracy(version) == ("renamed", 8, 7 / 8)
    assert get_stored_accuracy(SHIPPED_VERSION) == ("", 0, None)

    result = run_command("compare", "live", version, "--dataset=renamed")
    assert "62.5% (30.6% to 86.3%)" in result.stdout
    assert "B - A in top-1: +25.0% (-26.4% to +66.4%)" in result.stdout
    assert f"{version} was trained outside this server" in result.stderr

    run_command("import", str(tmp_path / "m"), "--dataset=doodles")
    dataset, count, top1 = get_stored_accuracy(version)
    assert (dataset, count > 8, top1 > 0.5) == ("doodles", True, True)


def test_compare_names_what_is_missing(client, drawings):
    with pytest.raises(NotFoundError, match="no model 'nothing'"):
        client.compare_models("live", "nothing", "doodles")
    with pytest.raises(NotFoundError, match="no data set 'nothing'"):
        client.compare_models("live", "live", "nothing")
    copies = make_shifted_copies(drawings[0], "a", 9)
    client.ingest("training", [s for s in copies if not select_comparison_sketches([s])])
    with pytest.raises(PreconditionError, match=r"no held-out drawing.*--all"):
        client.compare_models("live", "live", "training")


def test_dropping_labels_is_refused(client, make_model_variant):
    with pytest.raises(PreconditionError, match="drops 45 of the live model's labels"):
        client.promote(client.import_model(make_model_variant("fewer")).version, dataset="doodles")


def test_a_model_that_does_not_load_is_refused_even_when_forced(
    client, make_model_variant, drawings
):
    with pytest.raises(PreconditionError, match=r"does not load.*unknown fusion rule"):
        client.promote(client.import_model(make_model_variant("broken")).version, force=True)
    assert client.classify(drawings[0]).model == SHIPPED_VERSION


def test_promotion_and_rollback_are_idempotent(client, make_model_variant):
    first, second = (
        client.import_model(make_model_variant(name)).version for name in ("reordered", "wrong")
    )
    client.promote(first, force=True, request_id="first")
    client.promote(second, force=True)
    assert client.promote(first, force=True, request_id="first") == first
    assert client.live_version() == second
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(client.roll_back, ["undo"] * 3)) == {first}
    assert client.live_version() == first
    with pytest.raises(InputError, match="a different request"):
        client.roll_back("first")


def test_invalid_requests_report_their_cause(client, tmp_path):
    assert client.promote("live") == SHIPPED_VERSION
    with pytest.raises(PreconditionError, match="no promotion to roll back"):
        client.roll_back()
    for version in ("0123456789ab", "../../etc/passwd", ""):
        with pytest.raises(NotFoundError, match="there is no model"):
            client.promote(version, force=True)
    (tmp_path / "notes").write_text("not a model")
    with pytest.raises(InputError, match=r"^not a strokewise model"):
        client.import_model(tmp_path / "notes")


def test_a_stored_model_round_trips(client, make_model_variant, tmp_path):
    stored = client.import_model(make_model_variant("fewer"))
    assert client.import_model(make_model_variant("fewer")) == stored
    assert stored in client.models()
    assert (stored.label_count, stored.top1) == (300, None)
    client.export_model(stored.version, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == make_model_variant("fewer").read_bytes()


def test_export_does_not_replace_a_file_that_is_not_a_model(client, tmp_path):
    (tmp_path / "notes").write_text("not a model")
    with pytest.raises(InputError, match="not a strokewise model"):
        client.export_model("live", tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "not a model"


@pytest.mark.parametrize(
    ("bias", "first_label", "reason"),
    [(np.nan, "a", "NaN"), (0, "a" * 300, "limit of 200"), (0, "zebra", "zebra")],
    ids=["nan", "long-label", "repeated-label"],
)
def test_an_invalid_model_is_not_stored(client, tmp_path, bias, first_label, reason):
    _, card, weights = read_model()
    weights["fusion.heads.tcn.bias"] = np.full(len(card.labels), bias, np.float32)
    write_model(tmp_path / "m", replace(card, labels=(first_label, *card.labels[1:])), weights)
    stored = list(client.models())
    with pytest.raises(InputError, match=reason):
        client.import_model(tmp_path / "m")
    assert list(client.models()) == stored


def test_a_promotion_reaches_other_replicas_and_survives_a_restart(
    start_gateway, create_database, make_model_variant, drawings
):
    def get_served_version(gateway):
        return gateway.client.classify(drawings[0]).model

    database_option = f"--database={create_database('sqlite')}"
    other = make_model_variant("wrong")
    with start_gateway(database_option) as first, start_gateway(database_option) as second:
        new_version = first.client.promote(
            first.client.import_model(make_model_variant("reordered")).version, True
        )
        wait_until(lambda: get_served_version(second) == new_version)
    with (
        start_gateway(database_option) as restarted,
        start_gateway(database_option, f"--model={other}") as on_another_model,
    ):
        assert get_served_version(restarted) == new_version
        assert get_served_version(on_another_model) == read_card(other).version
        assert restarted.client.roll_back() == get_served_version(restarted) == SHIPPED_VERSION
