"""Measures `jobs start --add` and `teach --add`: the base's loss, and the added classes' accuracy.

    python -m benchmarks.added_classes DATA [--model small] [--split validation] [--timing]

DATA holds `quickdraw/`, `ink/` and `evaluation-only/`. Quick, Draw! classes are first removed from
the base's heads, but its branches have seen them. It has seen none of the other sets.

Examples are training rows. `--split validation` evaluates no test row, so tune with it.
"""

import argparse
import gzip
import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.review import read_ink
from benchmarks.teaching import list_files_by_class
from strokewise import Sketch, read_sketches, teach
from strokewise.common.tables import format_table
from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import read_model, write_model
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.few_shot import fit_heads
from strokewise.training.few_shot_record import read_few_shot_record
from strokewise.training.model_comparison import estimate_difference

FEW_EXAMPLES = 5
MANY_EXAMPLES = 200
MIN_OBJECTS_PER_CLASS = 10
MAX_LOSS = 0.01
TIMED_SIZES = (10, 20), (10, 200), (100, 20), (100, 2), (1000, 2)  # classes, examples a class


def split_by_writer(sketches):
    """Return the sketches of three quarters of the writers, and those of the others."""
    test_writers = set(sorted({sketch.writer for sketch in sketches})[::4])
    return (
        [sketch for sketch in sketches if sketch.writer not in test_writers],
        [sketch for sketch in sketches if sketch.writer in test_writers],
    )


def split_rows(sketches, split):
    """Return the pool of examples and the queries, which are test rows only if `split` is test."""
    training_rows = [sketch for sketch in sketches if sketch.split != "test"]
    if split != "test":
        return split_by_writer(training_rows)
    return training_rows, [sketch for sketch in sketches if sketch.split == "test"]


def read_characters(path):
    """Return an ink file's sketches with their authors' split, which `read_sketches` omits."""
    return [
        Sketch(sketch.strokes, sketch.label, split=split, writer=sketch.writer)
        for split in ("train", "test")
        for sketch in read_ink(path, split)
    ]


def read_scene_objects(path):
    """Return the objects of FrISS's frequent classes that match no Quick, Draw! class."""
    with gzip.open(path) as lines:
        objects = [
            Sketch(
                [np.transpose(scene["drawing"][index][:2]) for index in item["strokes"]],
                item["label"],
                split="test" if scene["split"] == "test" else "train",
                writer=scene["writer"],
            )
            for scene in map(json.loads, lines)
            for item in scene["objects"]
            if not item.get("quickdraw")
        ]
    counts = Counter(sketch.label for sketch in objects if sketch.split == "train")
    return [sketch for sketch in objects if counts[sketch.label] >= MIN_OBJECTS_PER_CLASS]


def read_class_sets(data, split, queries):
    """Return each set's pool of examples and its queries, by its title."""
    files, sets = list_files_by_class(data / "quickdraw" / "train"), {}
    for class_count in 5, 20, 60:
        names = random.Random(class_count).sample(sorted(files), class_count)
        pool = [s for name in names for s in islice(read_sketches(files[name]), MANY_EXAMPLES)]
        sets[f"{class_count} Quick, Draw! objects"] = pool, [s for s in queries if s.label in names]
    objects = read_scene_objects(data / "evaluation-only" / "friss-pages.ndjson.gz")
    sets[f"{len({s.label for s in objects})} FrISS objects"] = split_rows(objects, split)
    characters = read_characters(data / "ink" / "uji-penchars2.ndjson.gz")
    sets["10 UJI digits"] = split_rows([s for s in characters if s.label.isdigit()], split)
    sets["26 UJI capitals"] = split_rows([s for s in characters if "A" <= s.label <= "Z"], split)
    # Omniglot is split by alphabet, so the queries are held-out writers of a training alphabet.
    alphabet = "Korean" if split == "test" else "Bengali"
    omniglot = read_sketches(data / "ink" / "omniglot.ndjson.gz")
    letters = [sketch for sketch in omniglot if sketch.label.startswith(f"{alphabet}/")]
    sets[f"{len({s.label for s in letters})} {alphabet} letters"] = split_by_writer(letters)
    return sets


def load_without_classes(model, removed_labels, path):
    """Return `model` without the head rows of `removed_labels`, by way of a file at `path`."""
    kept = [index for index, label in enumerate(model.card.labels) if label not in removed_labels]
    heads = {name: tensor[kept] for name, tensor in model.weights.items() if "fusion.heads" in name}
    card = replace(model.card, labels=tuple(model.card.labels[index] for index in kept))
    write_model(path, card, model.weights | heads)
    return CpuModel.from_model(read_model(path))


def find_hits(model, embeddings, sketches):
    """Return whether `model` is right on each sketch, given embeddings that include the outline."""
    transformer, tcn = embeddings
    scores = model.runner.run_fusion(transformer, tcn[:, : model.model.get_head("tcn")[0].shape[1]])
    return np.array(model.ranker.labels)[scores.argmax(1)] == [s.label for s in sketches]


def sample_examples(pool, per_class):
    by_label = defaultdict(list)
    for sketch in random.Random(0).sample(pool, len(pool)):
        by_label[sketch.label].append(sketch)
    return [sketch for group in by_label.values() for sketch in group[:per_class]]


def fit_examples(base, examples, add):
    return fit_heads(base, pack_sketches(examples), [s.label for s in examples], add)


def measure_addition(base, examples, queries, embeddings):
    """Return the loss on the `queries` of the base's classes, and a table row's last cells."""
    added, labels = fit_examples(base, examples, add=True), {s.label for s in examples}
    is_kept = np.isin([sketch.label for sketch in queries], base.ranker.labels)
    is_added = np.isin([sketch.label for sketch in queries], list(labels))
    hits, base_hits = (find_hits(model, embeddings, queries) for model in (added, base))
    loss = estimate_difference(hits[is_kept].tolist(), base_hits[is_kept].tolist())
    estimates = read_few_shot_record(added.model.card).estimated_losses
    return loss.value, [
        f"{len(examples) / len(labels):.0f}",
        f"{100 * loss.value:.2f} ({100 * loss.low:.2f} to {100 * loss.high:.2f})",
        f"{hits[is_added].mean():.1%} of {is_added.sum():,}",
        ", ".join(estimate.label for estimate in estimates if estimate.is_serious),
    ]


def list_additions(model, data, split):
    """Yield each case's title, its base's loss and its cells, first on `model`, then on taught."""
    cpu_model = CpuModel.from_model(model)
    runner = cpu_model.runner.copy_with_outline()
    doodles = list(read_sketches(data / "quickdraw" / split))
    doodle_embeddings = runner.compute_embeddings(pack_sketches(doodles))
    sets = read_class_sets(data, split, doodles)
    for title, (pool, queries) in sets.items():
        with tempfile.TemporaryDirectory() as directory:
            base = load_without_classes(model, {s.label for s in pool}, Path(directory, "base"))
        all_queries, embeddings = doodles, doodle_embeddings
        if queries[0].label not in model.card.labels:
            all_queries = doodles + queries
            pairs = zip(embeddings, runner.compute_embeddings(pack_sketches(queries)), strict=True)
            embeddings = [np.vstack(pair) for pair in pairs]
        for per_class in FEW_EXAMPLES, MANY_EXAMPLES:
            examples = sample_examples(pool, per_class)
            yield title, *measure_addition(base, examples, all_queries, embeddings)
    for title, (pool, queries) in sets.items():
        labels = sorted({sketch.label for sketch in pool})
        if len(labels) >= 20:
            examples, kept = sample_examples(pool, FEW_EXAMPLES), set(labels[::2])
            base = fit_examples(cpu_model, [s for s in examples if s.label in kept], add=False)
            examples = [sketch for sketch in examples if sketch.label not in kept]
            embeddings = runner.compute_embeddings(pack_sketches(queries))
            yield f"{title}: half to half", *measure_addition(base, examples, queries, embeddings)


def print_timings(model_name, data):
    """Print the CPU time of `teach(add=True)` for each of TIMED_SIZES, with arbitrary labels."""
    sketches = list(islice(read_sketches(data / "quickdraw" / "validation"), 2_000))
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for class_count, per_class in TIMED_SIZES:
            examples = [
                Sketch(sketch.strokes, f"class {index // per_class}")
                for index, sketch in enumerate(sketches[: class_count * per_class])
            ]
            durations = []
            for _ in range(3):
                start = time.process_time()
                teach(examples, Path(directory, "model"), model_name, add=True, on_losses=len)
                durations.append(time.process_time() - start)
            rows.append([str(class_count), str(len(examples)), f"{min(durations):.2f}"])
    print(format_table(["Classes", "Examples", "CPU seconds"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="shipped", help="a model of Quick, Draw! classes")
    parser.add_argument("--split", default="test", choices=["test", "validation"])
    parser.add_argument("--timing", action="store_true", help="measure CPU time instead")
    arguments = parser.parse_args()
    if arguments.timing:
        print_timings(arguments.model, arguments.data)
        return
    cases = list(list_additions(read_model(arguments.model), arguments.data, arguments.split))
    headers = ["Added", "Examples a class", "Base's loss, points", "Added top-1", "Probably harmed"]
    print(format_table(headers, [[title, *cells] for title, _, cells in cases]))
    max_loss = max(loss for _, loss, _ in cases)
    verdict = "met" if max_loss < MAX_LOSS else "missed"
    print(f"The target of under {100 * MAX_LOSS:g} point is {verdict}: {100 * max_loss:.2f}")


if __name__ == "__main__":
    main()
