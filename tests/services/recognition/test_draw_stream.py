"""The Draw stream, and explaining and teaching over gRPC."""

import math
import queue
import signal
import time
from contextlib import ExitStack
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise import InputError, Recognizer, ServiceError, Sketch
from strokewise.services.codec import decode_answer, encode_lesson, encode_sketch
from strokewise.services.recognition.draw_stream import Canvas
from strokewise.v1 import recognition_pb2 as pb
from tests.synthetic_data import ARROW_ANGLES, draw_sketch


def send_strokes(live, sketch, step=7):
    for stroke in sketch.strokes:
        for start in range(0, len(stroke), step):
            live.add(stroke[start : start + step], new_stroke=start == 0)


def test_last_answer_matches_classify_after_undo_and_clear(gateway, drawings):
    with gateway.client.live() as live:
        assert live.guess() is None
        for sketch in drawings:
            live.clear()
            send_strokes(live, sketch)
            live.add([(0, 0), (900, 900)], new_stroke=True)
            live.undo()
            assert live.guess() == gateway.client.classify(sketch)
        live.clear()
        assert live.guess() is None


def test_choices_change_mid_stream_and_errors_keep_it_open(gateway, drawings):
    with gateway.client.live() as live:
        send_strokes(live, drawings[0])
        choices = {"labels": ["cat", "dog", "car"], "exclude": ["dog"], "target": "bicycle"}
        live.choose(**choices)
        guess, expected = live.guess(), gateway.client.classify(drawings[0], **choices)
        assert (guess, guess.target_score) == (expected, expected.target_score)
        live.choose(labels=["bycicle"])
        with pytest.raises(InputError, match=r"did you mean .*'bicycle'"):
            live.guess()
        live.choose(top_k=1)
        live.add(np.zeros((100_000, 2)))
        with pytest.raises(InputError, match="100,000 points"):
            live.guess()
        assert live.guess() == gateway.client.classify(drawings[0], top_k=1)


def test_rejected_choices_keep_the_previous_ones(gateway, drawings):
    with gateway.client.live() as live:
        live.choose(labels=["cat", "dog", "cat"])
        live.choose(labels=["trianlge"])
        with pytest.raises(InputError, match="did you mean 'triangle'"):
            live.guess()
        send_strokes(live, drawings[0])
        assert live.guess() == gateway.client.classify(drawings[0], labels=["cat", "dog"])


def test_choices_that_a_lesson_invalidates_are_reported_once(gateway):
    rng = np.random.default_rng(0)
    with gateway.client.live() as live:
        live.teach([draw_sketch(label, rng) for label in [*ARROW_ANGLES] * 3])
        live.choose(labels=["left"])
        live.add([(0, 0), (1, 1)])
        assert [label for label, _ in live.guess()] == ["left"]
        live.teach([])
        with pytest.raises(InputError, match="no label 'left'"):
            live.guess()
        live.add([(2, 0)])
        assert live.guess() is None
        live.choose()
        assert live.guess()


def test_requests_are_coalesced_for_a_late_reader(gateway):
    points = [(math.cos(n / 300), math.sin(n / 300)) for n in range(2000)]
    responses = list(gateway.stub.Draw(pb.DrawRequest(xy=point) for point in points))
    assert len(responses) < 500
    assert responses[-1].sequence == 2000
    assert decode_answer(responses[-1].answer) == gateway.client.classify(Sketch([points]))


def test_acknowledgement_yields_the_latest_answer(gateway):
    requests = queue.SimpleQueue()
    responses = gateway.stub.Draw(iter(requests.get, None))
    requests.put(pb.DrawRequest(xy=[0, 0], seen=0))
    assert next(responses).sequence == 1
    for number in range(1, 11):
        requests.put(pb.DrawRequest(xy=[number, number % 2]))
        time.sleep(0.05)  # long enough for each to have had its own response
    requests.put(pb.DrawRequest(seen=1))
    assert next(responses).sequence == 11
    requests.put(None)
    assert not list(responses)


STROKE = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=3)
COMPLETE_STROKES = st.lists(STROKE.filter(bool), max_size=2)
RARE_FLAG = st.sampled_from([False, False, False, True])


@given(
    st.lists(
        st.tuples(RARE_FLAG, st.integers(0, 2), COMPLETE_STROKES, st.booleans(), STROKE, RARE_FLAG)
    )
)
def test_canvas_matches_a_reference_implementation(changes):
    canvas, strokes, is_pen_up = Canvas(), [], True
    for clear, undo, complete_strokes, new_stroke, points, is_invalid in changes:
        xy = [n for point in points for n in point] + [math.nan, 0] * is_invalid
        added = encode_sketch(Sketch(complete_strokes)) if complete_strokes else None
        request = pb.DrawRequest(
            clear=clear, undo=undo, strokes=added, new_stroke=new_stroke, xy=xy
        )
        if is_invalid:
            with pytest.raises(InputError):
                canvas.apply_request(request)
        else:
            canvas.apply_request(request)
            strokes = ([] if clear else strokes[: max(len(strokes) - undo, 0)]) + complete_strokes
            is_pen_up |= bool(clear or undo or complete_strokes or new_stroke)
            if points:
                strokes, is_pen_up = (
                    [*strokes, points] if is_pen_up else [*strokes[:-1], strokes[-1] + points],
                    False,
                )
        sketch = canvas.to_sketch()
        assert [
            list(map(tuple, stroke)) for stroke in (sketch.strokes if sketch else [])
        ] == strokes


def test_lesson_affects_only_its_stream_and_can_be_saved(gateway, tmp_path):
    rng = np.random.default_rng(0)
    examples, arrow = (
        [draw_sketch(label, rng) for label in [*ARROW_ANGLES] * 3],
        draw_sketch("left", rng),
    )
    with gateway.client.live() as taught_stream, gateway.client.live() as other_stream:
        taught_stream.teach(examples)
        for live in taught_stream, other_stream:
            send_strokes(live, arrow)
        taught = taught_stream.guess()
        assert (taught[0].label, other_stream.guess()) == ("left", gateway.client.classify(arrow))
        taught_stream.teach([])
        assert taught_stream.guess() == other_stream.guess()
    request = pb.TeachRequest(lesson=encode_lesson(examples, False))
    (tmp_path / "m").write_bytes(gateway.stub.Teach(request).model)
    saved = Recognizer.load(tmp_path / "m").classify(arrow)
    assert (saved, saved.model) == (taught, taught.model)


def test_explain_over_grpc_matches_local(gateway, recognizer, drawings):
    remote, local = (
        classifier.explain(drawings[2], "barn") for classifier in (gateway.client, recognizer)
    )
    assert (remote.label, remote.answer, remote.branches) == ("barn", local.answer, local.branches)
    np.testing.assert_array_equal(remote.attention, local.attention)
    np.testing.assert_array_equal(remote.strokes, local.strokes)
    png, svg = (
        gateway.stub.Explain(
            pb.ExplainRequest(sketch=encode_sketch(drawings[2]), format=image_format)
        ).image
        for image_format in ("IMAGE_FORMAT_PNG", "IMAGE_FORMAT_SVG")
    )
    assert png.startswith(b"\x89PNG")
    assert ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"


def test_many_streams_follow_a_promotion_and_end_when_the_server_stops(
    start_gateway, make_model_variant, drawings
):
    with start_gateway() as gateway, ExitStack() as stack:
        live_streams = [stack.enter_context(gateway.client.live()) for _ in range(140)]
        version = gateway.client.import_model(make_model_variant("reordered")).version
        gateway.client.promote(version, force=True)
        for live in live_streams:
            send_strokes(live, drawings[4], step=999)
        assert {
            (answer.model, answer[0].label) for answer in (live.guess() for live in live_streams)
        } == {(version, "star")}
        gateway.process.send_signal(signal.SIGTERM)
        assert gateway.process.wait(15) == 0
        with pytest.raises(ServiceError, match="stopping"):
            live_streams[0].guess()
