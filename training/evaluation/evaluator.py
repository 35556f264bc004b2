"""Evaluates a model on labeled drawings, through the engine that classification uses."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import orjson
import torch
from torch import Tensor
from tqdm import tqdm

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError
from strokewise.common.files import write_atomically
from strokewise.inference.engine import load_runner
from strokewise.inference.picture_engine import PictureEngine
from strokewise.kernels.fusion import fuse_reference
from strokewise.kernels.fusion_rules import RULES
from strokewise.models.config import BRANCHES
from strokewise.models.model_file import Model, PictureModel
from strokewise.sketches.batch import group_drawings
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.sketches.labels import MISSING_LABEL_MESSAGE, escape_label, index_labels
from strokewise.sketches.limits import MAX_ROW_BYTES
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.picture import Drawing, require_sketch
from strokewise.sketches.sketch import Sketch
from strokewise.training.data.splits import Reader, find_split_directory
from strokewise.training.evaluation.metrics import MetricsAccumulator, Report

MAX_MISTAKE_COUNT = 100

Scorer = Callable[[list[Drawing]], tuple[FloatArray, dict[str, dict[str, FloatArray]]]]


@dataclass(frozen=True)
class Mistake:
    """A misclassified drawing, with the predicted label and its score."""

    drawing: Drawing
    predicted_label: str
    score: float

    def encode_row(self) -> bytes:
        """Return an ndjson line. A picture's has its source in place of strokes."""
        drawing = self.drawing
        if isinstance(drawing, Sketch):
            number = {"number": drawing.number} if drawing.number else {}
            return encode_ndjson_row(
                drawing, **number, guess=self.predicted_label, score=self.score
            )
        fields = {"word": drawing.label, "guess": self.predicted_label, "score": self.score}
        return orjson.dumps(fields | {"source": drawing.source}, option=orjson.OPT_APPEND_NEWLINE)


@dataclass(frozen=True)
class Evaluation:
    """The JSON report, the counts that it was built from, and the most confident mistakes."""

    report: Report
    accumulator: MetricsAccumulator
    mistakes: list[Mistake]  # the highest score first

    def write_mistakes(self, path: Path) -> None:
        """Write the mistakes to `path` as ndjson, atomically."""
        with write_atomically(path) as file:
            file.write(b"".join(map(Mistake.encode_row, self.mistakes)))


class _MistakeRow(msgspec.Struct):
    word: str
    guess: str
    score: float


def is_mistakes_file(path: Path) -> bool:
    """Return whether `Evaluation.write_mistakes` could have written the whole file."""
    with path.open("rb") as file:
        try:
            for _ in range(MAX_MISTAKE_COUNT):
                if line := file.readline(MAX_ROW_BYTES):
                    msgspec.json.decode(line, type=_MistakeRow)
        except (msgspec.DecodeError, UnicodeError):
            return False
        return not file.read(1)


def read_evaluation_drawings(
    data: Path, read: Reader[Drawing], on_error: Callable[[InputError], object]
) -> Iterator[Drawing]:
    """Yield the labeled drawings of `data`, or only its held-out split if it has splits.

    Invalid and unlabeled rows go to `on_error`.
    """
    split_path = find_split_directory(data, "test") or find_split_directory(data, "valid") or data
    for drawing in read(split_path, on_error):
        if not drawing.label:
            on_error(InputError(MISSING_LABEL_MESSAGE, source=drawing.source))
        elif drawing.split in (None, "test"):
            yield drawing


def evaluate_model(
    model: Model | PictureModel, drawings: Iterable[Drawing], device: str = "auto"
) -> Evaluation:
    """Evaluate `model` on labeled `drawings`.

    Drawings of classes that the model lacks count only toward `other_classes`, their rejection
    rate.

    Raises:
        InputError: If no drawing has one of the model's labels.
    """
    card = model.card
    score_batch = (
        _make_stroke_scorer(model, device)
        if isinstance(model, Model)
        else _make_picture_scorer(model, device)
    )
    indices = index_labels(card.labels)
    accumulator = MetricsAccumulator(card.labels)
    mistakes: list[Mistake] = []
    unknown_count = rejected_count = 0
    for group in group_drawings(
        tqdm(drawings, "evaluating", unit=" rows", disable=None), 256, 500_000
    ):
        scores, ablation_scores = score_batch(group)
        classes = np.array(
            [indices.get(escape_label(drawing.label or ""), -1) for drawing in group]
        )
        is_known = classes >= 0
        unknown_count += int((~is_known).sum())
        rejected_count += int((scores[~is_known].max(1) < card.threshold).sum())

        ablation_scores = {
            section: {name: values[is_known] for name, values in by_name.items()}
            for section, by_name in ablation_scores.items()
        }
        accumulator.update(scores[is_known], classes[is_known], card.threshold, ablation_scores)
        is_recognized = is_known & np.array([drawing.recognized is True for drawing in group])
        accumulator.recognized.update(scores[is_recognized], classes[is_recognized])
        for row in np.flatnonzero(is_known & (scores.argmax(1) != classes)):
            predicted_label = card.labels[scores[row].argmax()]
            mistakes.append(Mistake(group[row], predicted_label, float(scores[row].max())))
        mistakes = heapq.nlargest(MAX_MISTAKE_COUNT, mistakes, key=lambda mistake: mistake.score)

    if not accumulator.overall.count:
        subject = (
            f"none of the {unknown_count:,} drawings has"
            if unknown_count
            else "there is no drawing with"
        )
        raise InputError(f"{subject} one of the model's labels, which `strokewise labels` lists")
    rule = {"rule": model.card.rule} if isinstance(model, Model) else {}
    report = {"model": card.version} | rule | accumulator.build_report()
    if unknown_count:
        report["other_classes"] = {
            "count": unknown_count,
            "rejected": rejected_count / unknown_count,
        }
    return Evaluation(report, accumulator, mistakes)


def _make_stroke_scorer(model: Model, device: str) -> Scorer:
    runner = load_runner(model, None, device)

    def score_batch(group: list[Drawing]) -> tuple[FloatArray, dict[str, dict[str, FloatArray]]]:
        batch = pack_sketches([require_sketch(drawing) for drawing in group])
        embeddings = runner.compute_embeddings(batch)
        logits = [
            torch.from_numpy(branch_logits)
            for branch_logits in map(model.compute_logits, BRANCHES, embeddings)
        ]
        calibrations = model.card.training.get("calibration_by_rule", {})
        return runner.run_fusion(*embeddings), compute_ablation_scores(logits, calibrations)

    return score_batch


def _make_picture_scorer(model: PictureModel, device: str) -> Scorer:
    engine = PictureEngine(model, device=device)
    return lambda group: (engine.compute_scores(engine.embed_drawings(group)), {})


def compute_ablation_scores(
    logits: Sequence[Tensor], calibrations: Mapping[str, Sequence[float]]
) -> dict[str, dict[str, FloatArray]]:
    """Return the scores of each branch alone, and of each fusion rule.

    `logits` are the Transformer's and the TCN's. A rule that is not in `calibrations` is
    uncalibrated.
    """
    transformer_logits, tcn_logits = logits
    return {
        "branches": {
            name: branch_logits.numpy()
            for name, branch_logits in zip(BRANCHES, logits, strict=True)
        },
        "rules": {
            rule: fuse_reference(
                transformer_logits,
                tcn_logits,
                rule,
                torch.tensor(calibrations.get(rule, [1.0, 1.0, 1.0])),
            ).numpy()
            for rule in RULES
        },
    }
