"""Renders the start of a review as a contact sheet."""

from collections.abc import Callable, Iterable

from PIL import Image

from strokewise.services.records import StoredDrawing
from strokewise.services.review.records import Finding, Review
from strokewise.sketches.images.render import Cell, render_contact_sheet, render_model_input

COLUMN_COUNT = 8
MAX_SHEET_WRONG_LABELS = 256
MAX_SHEET_DUPLICATES = 64


def render_review_sheet(
    review: Review, fetch_drawings: Callable[[list[int]], Iterable[StoredDrawing]]
) -> tuple[Image.Image, int]:
    """Returns the sheet, and how many findings it shows. A copy is followed by its original.

    Args:
        review: The findings.
        fetch_drawings: Returns the drawings with the given numbers, unless they have been deleted.
    """
    findings = (
        review.wrong_labels[:MAX_SHEET_WRONG_LABELS] + review.duplicates[:MAX_SHEET_DUPLICATES]
    )
    numbers = [number for finding in findings for number in (finding.number, finding.duplicate_of)]
    drawings = {
        drawing.number: (render_model_input(drawing.sketch), drawing.sketch.label)
        for drawing in fetch_drawings(numbers)
    }
    blank = Image.new("L", (1, 1), 255)
    cells: list[Cell] = []
    for finding in findings:
        cells.append((drawings.get(finding.number, (blank,))[0], _format_caption(finding)))
        if finding.duplicate_of in drawings:
            image, label = drawings[finding.duplicate_of]
            cells.append(
                (
                    image,
                    [f"#{finding.duplicate_of}  label: {label}", f"original of #{finding.number}"],
                )
            )
    return render_contact_sheet(cells or [(blank, ["no findings"])], COLUMN_COUNT), len(findings)


def _format_caption(finding: Finding) -> list[str]:
    lines = [f"#{finding.number}  label: {finding.label}"]
    if finding.suggested_label:
        lines.append(f"{int(100 * finding.confidence)}% likely: {finding.suggested_label}")
    if finding.duplicate_of:
        lines.append(f"duplicate of #{finding.duplicate_of}")
    return lines
