"""Measures small models' accuracy on their classes, and their rejection of other classes.

python -m benchmarks.rejection DATA [--classes N] [--per-class N] [--minutes N] [--alone]

DATA holds train/, validation/ and test/, with a file for each class. A seeded draw picks the
model's classes. Half of the rest are negatives in training, unless --alone is given. Rejection
is measured on the other half, which the model never sees.
"""

import argparse
import random
import tempfile
from pathlib import Path

from strokewise import read_sketches
from strokewise.models.model_file import read_model
from strokewise.training.data.splits import DataSource
from strokewise.training.evaluation.evaluator import evaluate_model
from strokewise.training.recipe import Recipe
from strokewise.training.trainer import train_stroke_model


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", type=int, default=15)
    parser.add_argument("--per-class", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    files = sorted((arguments.data / "train").iterdir())
    random.Random(0).shuffle(files)
    seen_class_count = arguments.classes + (len(files) - arguments.classes) // 2
    labels = [next(read_sketches(file)).label for file in files]
    model_labels = labels[: arguments.classes]
    negative_labels = set(labels[arguments.classes : seen_class_count])

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "drawings")
        model_path = Path(temporary_directory, "model.safetensors")
        directory.mkdir()
        for file in files[: arguments.classes if arguments.alone else seen_class_count]:
            (directory / file.name).symlink_to(file.resolve())
        train_stroke_model(
            DataSource(directory, None, model_labels, arguments.per_class),
            model_path,
            Recipe(),
            minutes=arguments.minutes,
        )
        for split in ("validation", "test"):
            drawings = (
                sketch
                for sketch in read_sketches(arguments.data / split)
                if sketch.label not in negative_labels
            )
            report = evaluate_model(read_model(model_path), drawings).report
            others = report["other_classes"]
            print(
                f"{split}: of {report['count']:,} of its own, {report['top1']:.1%} right and "
                f"{report['accepted']:.1%} accepted; of {others['count']:,} others, "
                f"{others['rejected']:.1%} rejected"
            )


if __name__ == "__main__":
    main()
