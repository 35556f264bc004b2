"""Promotion and rollback of the live model, and the checks that a candidate must pass."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from strokewise.models.model_file import ModelCard, read_card
from strokewise.services.errors import NotFoundError, PreconditionError
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.comparison import (
    Comparison,
    compare_models,
    describe_missing_drawings,
    load_or_refuse,
)
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.store import models
from strokewise.services.store.idempotency import (
    IdempotencyKey,
    execute_once,
    find_recorded_outcome,
)
from strokewise.training.class_losses import ClassLoss, format_losses

_FORCE_HINT = "use --force to promote it anyway"


@dataclass(frozen=True)
class PromotionRequest:
    """The parameters of a promotion.

    Attributes:
        version: The candidate's version, `live`, or the name of a bundled model.
        force: Skips the label and accuracy checks.
        dataset: The data set to compare on. If empty, the candidate's, or else the live model's.
    """

    version: str
    force: bool
    dataset: str


def promote_model(
    manager: ModelManager, request: PromotionRequest, idempotency_key: IdempotencyKey
) -> tuple[str, list[ClassLoss]]:
    """Makes a model live, once per `idempotency_key`.

    Returns:
        The version made live, and its class losses if it was compared with the previous one.

    Raises:
        NotFoundError: The model or the data set does not exist.
        PreconditionError: The model does not load or fails a check, or another promotion or
            rollback committed first.
    """
    losses: list[ClassLoss] = []

    def prepare_switch(
        promoted_versions: list[str],
    ) -> tuple[LiveModel, Callable[[Connection], None]]:
        version = manager.registry.resolve_stored_version(request.version)
        live_version = manager.registry.resolve_active_version(promoted_versions)
        candidate = load_or_refuse(manager, version)
        if version == live_version:
            return candidate, lambda _: None
        if not request.force:
            card, live_card = (
                read_card(manager.registry.get_file(version)),
                read_card(manager.registry.get_file(live_version)),
            )
            _check_labels(card, live_card)
            dataset = request.dataset or _find_training_dataset(manager, version, live_version)
            comparison = compare_models(
                manager.registry.database,
                dataset,
                candidate,
                card,
                load_or_refuse(manager, live_version),
                live_card,
            )
            _check_comparison(comparison, version, dataset)
            losses.extend(comparison.losses)
        return candidate, partial(
            models.push_promotion, line=manager.registry.line, version=version
        )

    return _switch_model(manager, idempotency_key, prepare_switch), losses


def roll_back_model(manager: ModelManager, idempotency_key: IdempotencyKey) -> str:
    """Undoes the last promotion, once per `idempotency_key`, and returns the version made live.

    Raises:
        PreconditionError: There is no promotion, or the previous model does not load.
    """

    def prepare_switch(
        promoted_versions: list[str],
    ) -> tuple[LiveModel, Callable[[Connection], None]]:
        if not promoted_versions:
            raise PreconditionError("there is no promotion to roll back")
        previous_version = manager.registry.resolve_active_version(promoted_versions[1:])
        return load_or_refuse(manager, previous_version), partial(
            models.pop_promotion, line=manager.registry.line
        )

    return _switch_model(manager, idempotency_key, prepare_switch)


def _switch_model(
    manager: ModelManager,
    idempotency_key: IdempotencyKey,
    prepare_switch: Callable[[list[str]], tuple[LiveModel, Callable[[Connection], None]]],
) -> str:
    """Runs the slow `prepare_switch` without a lock, then commits if the stack is unchanged."""
    with manager.registry.database.open_connection() as connection:
        # In this order, so that a retry of the request that commits in between is detected.
        promoted_versions = models.get_promoted_versions(connection, manager.registry.line)
        version = find_recorded_outcome(connection, idempotency_key)
    if version is None:
        model, update_stack = prepare_switch(promoted_versions)

        def commit_switch(connection: Connection) -> str:
            if models.get_promoted_versions(connection, manager.registry.line) != promoted_versions:
                raise PreconditionError("another call has just changed the live model: try again")
            update_stack(connection)
            return model.version

        version = execute_once(manager.registry.database, idempotency_key, commit_switch)
    manager.sync_active_model()
    manager.wait_for_other_workers()
    return version


def _check_labels(candidate: ModelCard, live: ModelCard) -> None:
    if dropped_labels := sorted(set(live.labels) - set(candidate.labels)):
        raise PreconditionError(
            f"model {candidate.version} drops {len(dropped_labels)} of the live model's labels, "
            f"such as {', '.join(map(repr, dropped_labels[:3]))}: {_FORCE_HINT}"
        )


def _find_training_dataset(manager: ModelManager, *versions: str) -> str:
    for version in versions:
        with suppress(NotFoundError):  # a base need not be stored
            if dataset := models.get_model(manager.registry.database, version).dataset:
                return dataset
    raise PreconditionError(
        f"name a data set to compare the two models on with --dataset, or {_FORCE_HINT}"
    )


def _check_comparison(comparison: Comparison, version: str, dataset: str) -> None:
    count = comparison.drawing_count
    if not count:
        raise PreconditionError(f"{describe_missing_drawings(dataset)}, or {_FORCE_HINT}")
    if comparison.candidate_correct_count < comparison.live_correct_count:
        raise PreconditionError(
            f"model {version} is worse than the live one on {count:,} held-out drawings of "
            f"{dataset!r}, {comparison.candidate_correct_count / count:.1%} against "
            f"{comparison.live_correct_count / count:.1%} "
            f"({'; '.join(format_losses(comparison.losses))}): {_FORCE_HINT}"
        )
    if serious_losses := [loss for loss in comparison.losses if loss.is_serious]:
        is_estimated = any(not loss.correct_count for loss in serious_losses)
        advice = f"ingest drawings of the estimated classes into {dataset!r} to measure them, or "
        raise PreconditionError(
            f"model {version} harms classes of the live one "
            f"({'; '.join(format_losses(serious_losses))}): "
            f"{advice if is_estimated else ''}{_FORCE_HINT}"
        )
