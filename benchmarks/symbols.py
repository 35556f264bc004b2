"""Measures the `symbols` model on handwriting that it was not trained on.

    python -m benchmarks.symbols INK_DIRECTORY [--model MODEL] [--split validation]

`--split validation` uses the writers held out from the training writers, for choosing between
models. It omits HWRT, and teaches Omniglot's Cyrillic alphabet, which training excludes.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from string import ascii_letters, digits

import numpy as np

from benchmarks.harness import ResultRow, print_results
from strokewise import Sketch
from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import read_model
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.few_shot import fit_few_shot_model
from strokewise.training.symbols.classes import find_label
from strokewise.training.symbols.dataset import read_splits

ALPHANUMERICS = digits + ascii_letters
EPISODE_CLASS_COUNT = 20
EXAMPLES_PER_CLASS = 5


def read_split(ink_directory, name, split=None):
    """Return the sketches of one split of a data set, or of all, with the authors' labels."""
    return [
        Sketch([np.transpose(stroke) for stroke in row.drawing], row.word)
        for row, row_split in read_splits(ink_directory, name)
        if split in (None, row_split)
    ]


def merge_case(label):
    """Return the class of `label` in UJI's 35-class task, which has no case, and where o is 0."""
    return label.lower().replace("o", "0") if label in set(ALPHANUMERICS) else label


def compute_scores(model, sketches):
    return model.runner.compute_scores(pack_sketches(sketches))


def compute_accuracy(scores, labels, expected_labels, allowed_labels=None, merge=str, top_k=1):
    """Return the percentage of rows whose expected class is among the `top_k`.

    Only `allowed_labels` compete, if given. Labels that `merge` maps to one class add their scores.
    """
    allowed_labels = set(allowed_labels or labels)
    classes = sorted({merge(label) for label in allowed_labels})
    membership = np.array(
        [[label in allowed_labels and merge(label) == name for name in classes] for label in labels]
    )
    ranks = np.argsort(-(scores @ membership), axis=1)[:, :top_k]
    expected_indices = np.array([classes.index(merge(label)) for label in expected_labels])
    return 100 * (ranks == expected_indices[:, None]).any(axis=1).mean()


def make_row(title, accuracy, published=None, target=None):
    return ResultRow(
        title,
        f"{accuracy:.2f}%",
        f"{published}%" if published else "",
        f"{(100 - accuracy) / (100 - published):.2f} of the errors" if published else "",
        f"{target}%" if target else "",
        accuracy >= (target or 0),
    )


def score_symbols(model, sketches, allowed_labels=None):
    """Return the first three arguments of `compute_accuracy`, for the sketches with a class."""
    allowed_labels = set(allowed_labels or model.ranker.labels)
    sketches = [sketch for sketch in sketches if find_label(sketch.label) in allowed_labels]
    expected_labels = [find_label(sketch.label) for sketch in sketches]
    return compute_scores(model, sketches), model.ranker.labels, expected_labels


def measure_uji(model, sketches):
    scored = score_symbols(model, sketches, ALPHANUMERICS)
    title = f"UJI ({len(scored[0]):,})"
    accuracy = compute_accuracy(*scored, ALPHANUMERICS, merge_case)
    yield make_row(f"{title}, 35 classes", accuracy, 91.5, 95.8)
    yield make_row(f"{title}, 62 classes", compute_accuracy(*scored, ALPHANUMERICS))
    yield from measure_all_classes(model, title, scored)


def measure_pendigits(model, sketches):
    scored = score_symbols(model, sketches)
    title = f"Pendigits ({len(sketches):,})"
    yield make_row(f"{title}, 10 digits", compute_accuracy(*scored, digits), 97.8, 98.9)
    yield from measure_all_classes(model, title, scored)


def measure_unrestricted(model, name, sketches):
    scored = score_symbols(model, sketches)
    title = f"{name} ({len(scored[0]):,} of {len(sketches):,})"
    yield from measure_all_classes(model, title, scored)


def measure_all_classes(model, title, scored):
    yield make_row(f"{title}, all classes", compute_accuracy(*scored))
    yield make_row(f"{title}, all classes, no case", compute_accuracy(*scored, merge=merge_case))
    yield make_row(f"{title}, all classes, top-5", compute_accuracy(*scored, top_k=5))
    accepted = scored[0].max(axis=1) >= model.ranker.threshold
    yield make_row(f"{title}, accepted", 100 * accepted.mean())


def measure_teaching(model, sketches, episode_count, within_alphabet):
    """Return the mean top-1 and its standard error, as percentages, over seeded episodes.

    An episode teaches 20 characters from 5 drawings each, and tests on their other drawings.
    """
    sketches_by_label, labels_by_alphabet = defaultdict(list), defaultdict(list)
    for sketch in sketches:
        sketches_by_label[sketch.label].append(sketch)
    for label in sorted(sketches_by_label):
        labels_by_alphabet[label.partition("/")[0] if within_alphabet else ""].append(label)
    label_pools, accuracies = list(labels_by_alphabet.values()), []
    for episode in range(episode_count):
        rng, examples, queries = random.Random(episode), [], []
        for label in rng.sample(label_pools[episode % len(label_pools)], EPISODE_CLASS_COUNT):
            shuffled = rng.sample(sketches_by_label[label], len(sketches_by_label[label]))
            examples += shuffled[:EXAMPLES_PER_CLASS]
            queries += shuffled[EXAMPLES_PER_CLASS:]
        taught = fit_few_shot_model(model, examples, add=False)
        scores, expected_labels = compute_scores(taught, queries), [q.label for q in queries]
        accuracies.append(compute_accuracy(scores, taught.ranker.labels, expected_labels))
    return np.mean(accuracies), np.std(accuracies, ddof=1) / np.sqrt(episode_count)


def measure_omniglot(model, sketches, episode_count):
    for title, within_alphabet, marks in [
        ("across alphabets", False, (98.9, 98.9)),
        ("within an alphabet", True, ()),
    ]:
        accuracy, error = measure_teaching(model, sketches, episode_count, within_alphabet)
        yield make_row(f"Omniglot, 20-way 5-shot, {title} (± {error:.2f})", accuracy, *marks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ink_directory", type=Path)
    parser.add_argument("--model", default="symbols")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--episodes", type=int, default=100, help="of each Omniglot task")
    arguments = parser.parse_args()
    model = CpuModel.from_model(read_model(arguments.model))
    directory, split = arguments.ink_directory, arguments.split
    rows = [
        *measure_uji(model, read_split(directory, "uji-penchars2", split)),
        *measure_pendigits(model, read_split(directory, "pendigits", split)),
    ]
    if split == "test":
        rows += measure_unrestricted(model, "HWRT", read_split(directory, "hwrt-2014"))
        omniglot = read_split(directory, "omniglot", split)
        rows += measure_omniglot(model, omniglot, arguments.episodes)
    else:
        rows += measure_unrestricted(model, "Detexify", read_split(directory, "detexify", split))
        cyrillic = [s for s in read_split(directory, "omniglot") if s.label.startswith("Cyrillic/")]
        accuracy, error = measure_teaching(model, cyrillic, arguments.episodes, True)
        rows.append(make_row(f"Cyrillic, 20-way 5-shot (± {error:.2f})", accuracy))
    print_results(rows)


if __name__ == "__main__":
    main()
