"""Reviews a stored data set. As a program, it is the subprocess of `ReviewLauncher`."""

import os
import pickle
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from strokewise.common.errors import InputError, LimitError, StrokewiseError
from strokewise.models.model_file import BUNDLED_MODELS, read_model
from strokewise.services.review.keys import FindingKey
from strokewise.services.review.records import MAX_FINDINGS, Finding, Review
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.sketches.sketch import Sketch

MAX_REVIEW_DRAWINGS = 200_000
MAX_REVIEW_LABELS = 5_000
DEFAULT_FRACTION = 0.05
MIN_DEFAULT_LIMIT = 8
NICE_INCREMENT = 5


class ReviewOptions(NamedTuple):
    """The fields of a `ReviewDatasetRequest`."""

    dataset: str
    limit: int = 0
    model: str = "shipped"
    include_kept: bool = False


def check_review(database: Database, options: ReviewOptions) -> int:
    """Returns the data set's drawing count.

    Raises:
        InputError: An option is invalid, or the data set does not exist or is over a limit.
    """
    if options.model not in BUNDLED_MODELS:
        raise InputError(
            f"model {options.model[:80]!r} cannot review: use one of {', '.join(BUNDLED_MODELS)}"
        )
    if options.limit > MAX_FINDINGS:
        raise LimitError(f"limit is {options.limit:,}, over the maximum of {MAX_FINDINGS:,}")
    counts = datasets.count_by_label(database, options.dataset)
    if sum(counts.values()) > MAX_REVIEW_DRAWINGS or len(counts) > MAX_REVIEW_LABELS:
        raise LimitError(
            f"{options.dataset!r} has {sum(counts.values()):,} drawings and {len(counts):,} "
            f"labels, over a review's limit of {MAX_REVIEW_DRAWINGS:,} drawings or "
            f"{MAX_REVIEW_LABELS:,} labels: export it, and ingest the parts as separate data sets"
        )
    return sum(counts.values())


def review_dataset(database: Database, options: ReviewOptions) -> Review:
    """Returns the findings. It keeps one core busy, and raises as `check_review` does."""
    from strokewise.inference.cpu_model import CpuModel
    from strokewise.services.review.duplicates import find_duplicates
    from strokewise.services.review.embeddings import embed_dataset
    from strokewise.services.review.label_scores import score_labels

    name, max_count = options.dataset, check_review(database, options)
    numbers: list[int] = []
    digests: list[bytes] = []

    def read_sketches() -> Iterator[Sketch]:
        drawings = datasets.iterate_drawings(partial(datasets.list_drawings, database, name, {}))
        for drawing in islice(drawings, max_count):  # more may be ingested meanwhile
            numbers.append(drawing.number)
            digests.append(encode_row(drawing.sketch)["digest"])
            yield drawing.sketch

    model = CpuModel.from_model(read_model(BUNDLED_MODELS[options.model]))
    dataset = embed_dataset(model, read_sketches(), max_count)
    if not numbers:
        return Review(0, [], [])
    kept_labels, kept_duplicates = datasets.find_kept_numbers(database, name)
    scores = score_labels(dataset) if len(set(dataset.labels)) > 1 else None
    # The original of a group is its oldest drawing, unless that one's label is probably wrong.
    is_suspect = scores.confidences > 0.5 if scores else np.zeros(len(dataset))
    copies = find_duplicates(dataset, np.argsort(is_suspect, kind="stable"))
    originals = {
        row: (numbers[original], similarity)
        for row, (original, similarity) in copies.items()
        if (options.include_kept or numbers[row] not in kept_duplicates)
        # Classes that look alike, such as - and _, are not copies of each other.
        and (is_suspect[row] or dataset.labels[row] == dataset.labels[original])
    }

    def make_finding(row: int, suggested_label: str = "", confidence: float = 0) -> Finding:
        number, label = numbers[row], dataset.labels[row]
        is_kept = number in kept_labels, number in kept_duplicates
        key = str(FindingKey.from_drawing(name, number, digests[row], label, *is_kept))
        return Finding(number, key, label, suggested_label, confidence, *originals.pop(row, (0, 0)))

    wrong_labels = []
    if scores:
        limit = options.limit or max(round(DEFAULT_FRACTION * len(dataset)), MIN_DEFAULT_LIMIT)
        ranking = np.argsort(-scores.log_odds, kind="stable").tolist()
        rows = (row for row in ranking if options.include_kept or numbers[row] not in kept_labels)
        wrong_labels = [
            make_finding(row, scores.suggested_labels[row], float(scores.confidences[row]))
            for row in islice(rows, limit)
        ]
    duplicate_rows = sorted(originals, key=lambda row: -originals[row][1])[:MAX_FINDINGS]
    return Review(len(dataset), wrong_labels, [make_finding(row) for row in duplicate_rows])


def _run_subprocess() -> None:
    """Reads the pickled arguments of `review_dataset`, and writes its result or error."""
    if sys.platform != "win32":
        os.nice(NICE_INCREMENT)
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # so that nothing that a library prints reaches `output`
        result: Review | StrokewiseError
        try:
            result = review_dataset(*pickle.load(sys.stdin.buffer))
        except StrokewiseError as error:
            result = error
        pickle.dump(result, output)


if __name__ == "__main__":
    _run_subprocess()
