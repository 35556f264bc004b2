from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from strokewise.models.model_file import Model, ModelCard
from strokewise.training import loop, objectives, step
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.recipe import build_recipe
from strokewise.training.trainer import build_network, train_network


def train_weights(run):
    network = build_network(run.recipe, run.dataset)
    train_network(run, network)
    return network.state_dict()


def are_weights_equal(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_weights_depend_only_on_the_seed(make_run):
    first = train_weights(make_run("a"))
    assert are_weights_equal(first, train_weights(make_run("b")))
    assert not are_weights_equal(first, train_weights(make_run("c", seed=1)))


def test_resumed_run_matches_uninterrupted_run(make_run, monkeypatch):
    uninterrupted = train_weights(make_run("uninterrupted"))
    original_step, calls = step.train_on_batch, []

    def interrupt_step(*arguments):
        calls.append(None)
        if len(calls) == 17:
            raise KeyboardInterrupt
        return original_step(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(step, "train_on_batch", interrupt_step)
    with pytest.raises(KeyboardInterrupt):
        train_weights(make_run("interrupted"))
    assert are_weights_equal(uninterrupted, train_weights(make_run("interrupted")))
    assert len(calls) == 2 * 12 + 1


def test_time_budget_ends_schedule_with_decayed_learning_rate(make_run):
    run = make_run(least_steps=10**9)
    objective = objectives.build_objective(
        build_network(run.recipe, run.dataset), "tcn", run.recipe
    )
    assert loop.train_stage(run, "tcn", objective, max_seconds=3).finished
    events = EventAccumulator(str(run.directory / "tcn")).Reload()
    rates = [event.value for event in events.Scalars("train/rate")]
    assert rates[-1] < max(rates)
    assert len(events.Scalars("validation/top1")) == 1


def test_early_stopping_waits_ten_epochs_and_restores_best_weights(make_run, monkeypatch):
    run = make_run(preset="paper", epochs=100)
    objective = objectives.build_objective(
        build_network(run.recipe, run.dataset), "tcn", run.recipe
    )
    losses, heads = iter([3.0, 2.0, *[2.0 - 5e-6] * 50]), []

    def report_next_loss(*_):
        heads.append(objective.head.weight.clone())
        return {"loss": next(losses)}

    monkeypatch.setattr(loop, "compute_validation_metrics", report_next_loss)
    loop.train_stage(run, "tcn", objective)
    assert len(heads) == 12
    assert torch.equal(objective.head.weight, heads[1])


def test_autoencoder_is_frozen_during_transformer_stage(make_run):
    run = make_run(preset="paper")
    weights = train_weights(run)
    autoencoder_weights = torch.load(run.directory / "augmenter.checkpoint")["weights"]
    initial_weight = build_network(run.recipe, run.dataset).state_dict()[
        "augmenter.encoder.0.weight"
    ]
    assert torch.equal(
        weights["augmenter.encoder.0.weight"], autoencoder_weights["autoencoder.encoder.0.weight"]
    )
    assert not torch.equal(weights["augmenter.encoder.0.weight"], initial_weight)


def test_init_copies_head_rows_by_label(make_run, arrow_directory):
    run = make_run()
    old = build_network(run.recipe, run.dataset)
    card = ModelCard(old.config, ("up", "x", "y", "down", "z"), "frank", 0.5)
    dataset = load_dataset(DataSource(arrow_directory, classes=["down", "left", "up"]))
    new = build_network(
        build_recipe("default", card), dataset, Model(Path(), card, old.export_weights())
    )
    heads = (network.fusion.heads["tcn"].weight.half() for network in (new, old))
    assert torch.equal(next(heads)[[0, 2]], next(heads)[[3, 0]])
    assert torch.equal(new.tcn.blocks[0].up.weight.half(), old.tcn.blocks[0].up.weight.half())
