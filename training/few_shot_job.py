"""The job of `jobs start --add`, which fits only a model's class heads. Imports no torch."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import read_model, write_model
from strokewise.sketches.batch import PackedBatch, group_drawings
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch
from strokewise.training.few_shot import fit_heads

# Accuracy hardly rises beyond these, and time and memory do.
MAX_EXAMPLES_PER_CLASS = 1_000
MAX_JOB_EXAMPLES = 20_000


def add_classes(
    read_training_drawings: Callable[[], Iterable[Sketch]], base_path: Path, output_path: Path
) -> None:
    """Write a model with the classes of the model at `base_path`, and those of the drawings.

    `read_training_drawings` returns labeled sketches, and is called twice.
    """
    counts = Counter(sketch.label for sketch in read_training_drawings())
    quota = min(MAX_JOB_EXAMPLES // len(counts), MAX_EXAMPLES_PER_CLASS)
    batches, labels = [], list[str]()
    for group in group_drawings(
        sample_evenly(read_training_drawings(), counts, quota), 256, 100_000
    ):
        batches.append(pack_sketches(group))
        labels += (str(sketch.label) for sketch in group)
    base = CpuModel.from_model(read_model(base_path))
    model = fit_heads(base, PackedBatch.concatenate(batches), labels, add=True).model
    write_model(output_path, model.card, model.weights)


def sample_evenly(
    sketches: Iterable[Sketch], counts: Counter[str | None], quota: int
) -> Iterator[Sketch]:
    """Yield up to `quota` evenly spaced sketches of each label, whose total is in `counts`."""
    indices = Counter[str | None]()
    for sketch in sketches:
        if indices[sketch.label] * quota % counts[sketch.label] < quota:
            yield sketch
        indices[sketch.label] += 1
