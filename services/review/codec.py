"""Converts between a review's records and their protobuf messages, which share field names."""

from dataclasses import asdict, fields
from typing import get_args

from google.protobuf.message import Message

from strokewise.common.errors import InputError
from strokewise.services.review.records import Action, Decision, DecisionCounts, Finding, Review
from strokewise.v1 import ingestion_pb2 as pb

_ACTION_CODES: dict[Action, pb.Action.ValueType] = {
    action: pb.Action.Value(f"ACTION_{action.upper()}") for action in get_args(Action)
}
_ACTIONS_BY_CODE = {code: action for action, code in _ACTION_CODES.items()}


def encode_review(review: Review) -> pb.ReviewDatasetResponse:
    """Encodes the findings and the drawing count."""
    return pb.ReviewDatasetResponse(**asdict(review))


def decode_review(message: pb.ReviewDatasetResponse) -> Review:
    """Reverses `encode_review`."""
    return Review(
        message.drawing_count,
        [_decode_record(Finding, finding) for finding in message.wrong_labels],
        [_decode_record(Finding, finding) for finding in message.duplicates],
    )


def encode_decision(decision: Decision) -> pb.Decision:
    """Raises `InputError` if the action is unknown."""
    if decision.action not in _ACTION_CODES:
        raise _make_action_error(decision.number)
    values = asdict(decision)
    values["action"] = _ACTION_CODES[decision.action]
    return pb.Decision(**values)


def decode_decision(message: pb.Decision) -> Decision:
    """Reverses `encode_decision`. Raises `InputError` if the action is unset or unknown."""
    if message.action not in _ACTIONS_BY_CODE:
        raise _make_action_error(message.number)
    action = _ACTIONS_BY_CODE[message.action]
    return Decision(message.number, message.key, action, message.label, message.duplicate_of)


def decode_counts(message: pb.ApplyDecisionsResponse) -> DecisionCounts:
    """Returns the count of each outcome."""
    return _decode_record(DecisionCounts, message)


def _decode_record[Record: (Finding, DecisionCounts)](
    record_type: type[Record], message: Message
) -> Record:
    return record_type(*(getattr(message, field.name) for field in fields(record_type)))


def _make_action_error(number: int) -> InputError:
    return InputError(f"drawing {number}: the action must be keep, relabel or delete")
