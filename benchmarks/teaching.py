"""Compares `teach`, on classes that the base model never saw, with the $P point-cloud recogniser.

    python -m benchmarks.teaching QUICKDRAW DIRECTORY

The first run trains that base model in DIRECTORY, which takes about an hour on one core.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.baselines.point_cloud import find_nearest_template, make_point_cloud
from benchmarks.harness import ResultRow, format_spread, print_results, time_call
from strokewise import Sketch, read_sketches, teach
from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import read_model
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.data.splits import DataSource
from strokewise.training.few_shot import fit_few_shot_model
from strokewise.training.recipe import PRESETS, apply_overrides

HELD_OUT_CLASS_COUNT = 40
EPISODE_CLASS_COUNT = 20
EPOCHS = 5


def list_files_by_class(directory):
    return {file.name.partition(".")[0]: file for file in sorted(directory.glob("*.ndjson*"))}


def load_or_train_base_model(data, directory):
    """Return the base model and its held-out classes, which it never sees, even as negatives."""
    held_out = sorted(
        random.Random(0).sample(sorted(list_files_by_class(data / "train")), HELD_OUT_CLASS_COUNT)
    )
    if not (directory / "base.safetensors").exists():
        from strokewise.training.trainer import train_stroke_model

        for split in "train", "validation":
            (directory / split).mkdir(parents=True, exist_ok=True)
            for name, file in list_files_by_class(data / split).items():
                if name not in held_out and not (directory / split / file.name).exists():
                    (directory / split / file.name).symlink_to(file.resolve())
        recipe = apply_overrides(PRESETS["default"], {"schedule": {"epochs": EPOCHS}})
        train_stroke_model(
            DataSource(directory / "train", directory / "validation"),
            directory / "base.safetensors",
            recipe,
        )
    return CpuModel.from_model(read_model(directory / "base.safetensors")), held_out


def score_sketches(model, sketches):
    """Return two boolean arrays: whether each sketch is labelled correctly, and is accepted."""
    answers = model.ranker.rank_scores(
        model.runner.compute_scores(pack_sketches(sketches)), model.ranker.build_query(1)
    )
    pairs = zip(answers, sketches, strict=True)
    return np.array(
        [(answer[0].label == sketch.label, answer.accepted) for answer, sketch in pairs]
    ).T


def run_episodes(base, held_out, data, split, episode_count):
    files = list_files_by_class(data / "train")
    pool = {name: list(read_sketches(files[name])) for name in held_out}
    all_sketches = list(read_sketches(data / split))
    built_in = [sketch for sketch in all_sketches if sketch.label not in held_out]
    base_accuracy, metrics = score_sketches(base, built_in)[0].mean(), defaultdict(list)
    for episode in range(episode_count):
        rng = random.Random(episode)
        names = rng.sample(held_out, EPISODE_CLASS_COUNT)
        queries = [sketch for sketch in all_sketches if sketch.label in names]
        others = [sketch for sketch in all_sketches if sketch.label in set(held_out) - set(names)]
        recognized = np.array([sketch.recognized is not False for sketch in queries])
        for shots in 1, 10, 5:
            examples = [sketch for name in names for sketch in rng.sample(pool[name], shots)]
            model = fit_few_shot_model(base, examples, add=False)
            is_correct, accepted = score_sketches(model, queries)
            metrics[shots].append(is_correct.mean())
        metrics["recognized"].append(is_correct[recognized].mean())
        metrics["accepted"].append(accepted.mean())
        metrics["rejected"].append(1 - score_sketches(model, others)[1].mean())
        templates = np.stack([make_point_cloud(sketch) for sketch in examples])
        predictions = (
            examples[find_nearest_template(make_point_cloud(sketch), templates)].label
            for sketch in queries
        )
        metrics["$P"].append(
            np.mean(
                [label == query.label for label, query in zip(predictions, queries, strict=True)]
            )
        )
        if episode < 4:
            added = fit_few_shot_model(base, examples, add=True)
            metrics["cost"].append(base_accuracy - score_sketches(added, built_in)[0].mean())
            metrics["added"].append(score_sketches(added, queries)[0].mean())
    return {name: 100 * np.mean(values) for name, values in metrics.items()}, examples


def measure_teaching_time(examples):
    """Time teaching on the shipped model, whose engine is already cached."""
    examples = [Sketch(sketch.strokes, sketch.label) for sketch in examples]
    with tempfile.TemporaryDirectory() as name:
        data, out = Path(name, "examples.ndjson"), Path(name, "model")
        for copies in 1, 2:
            data.write_bytes(b"".join(map(encode_ndjson_row, examples * copies)))
            command = [sys.executable, "-m", "strokewise.cli", "teach", data, "--out", out, "--add"]
            for interface, function in {
                "Python": lambda: teach(read_sketches(data), out, add=True),
                "the command": lambda c=command: subprocess.run(c, check=True, capture_output=True),
            }.items():
                times = [time_call(function) for _ in range(6)][1:]
                title = f"{len(examples) * copies} examples, {interface}"
                yield ResultRow(
                    title, format_spread(times, 2, "s"), "", "", "under 2 s", np.median(times) < 2
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", default="test", help="of the queries; tune on validation")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    base, held_out = load_or_train_base_model(arguments.data, arguments.directory)
    metrics, examples = run_episodes(
        base, held_out, arguments.data, arguments.split, arguments.episodes
    )
    error_ratio = (100 - metrics[5]) / (100 - metrics["$P"])

    def make_percent_row(title, name, *target):
        return ResultRow(title, f"{metrics[name]:.1f}%", "", "", *target)

    print_results(
        [
            make_percent_row("1 example", 1),
            make_percent_row("5 examples", 5, "85%", metrics[5] >= 85),
            make_percent_row("5 examples, recognized rows", "recognized"),
            make_percent_row("10 examples", 10),
            ResultRow(
                "Errors against $P",
                "",
                f"{metrics['$P']:.1f}%",
                f"{error_ratio:.2f}",
                "0.5",
                error_ratio <= 0.5,
            ),
            make_percent_row("Own classes accepted", "accepted"),
            make_percent_row("Other classes rejected", "rejected"),
            make_percent_row("Added: the new classes among all", "added"),
            make_percent_row(
                "Added: what the built-in ones lose", "cost", "under 1", metrics["cost"] < 1
            ),
            *measure_teaching_time(examples),
        ]
    )


if __name__ == "__main__":
    main()
