"""Trains the outline classifier on real shapes, real doodles and generated outlines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from strokewise.common.arrays import AnyArray
from strokewise.sketches.shapes.candidates import fit_candidates
from strokewise.sketches.shapes.fit import normalize_ink
from strokewise.sketches.sketch import Sketch
from strokewise.training.shapes import synthesis
from strokewise.training.shapes.synthesis import NO_SHAPE

TARGET_BY_LABEL = {
    "circle": synthesis.ELLIPSE,
    "triangle": synthesis.TRIANGLE,
    "square": synthesis.QUADRILATERAL,
}
AMBIGUOUS_LABELS = {"diamond"}  # drawn as a rhombus or as a gem
MAX_STRETCH = 6
Example = tuple[Sketch, int]


@dataclass(frozen=True)
class ShapeRecipe:
    """The settings that trained the shipped classifier."""

    generated_count: int = 8_000
    hidden_width: int = 32
    step_count: int = 600
    learning_rate: float = 0.02
    weight_decay: float = 0.2
    # Added to the logit of no shape. Many doodles, such as a pillow, are plain shapes too.
    rejection_bias: float = -1.0
    seed: int = 0


def generate_examples(
    shapes: Iterable[Sketch], doodles: Iterable[Sketch], recipe: ShapeRecipe
) -> Iterator[Example]:
    """Yields the shapes of `shapes`, the other classes of `doodles`, and generated outlines."""
    rng = np.random.default_rng(recipe.seed)
    excluded_labels = AMBIGUOUS_LABELS | TARGET_BY_LABEL.keys()
    examples = [
        *((s, TARGET_BY_LABEL[s.label]) for s in shapes if s.label in TARGET_BY_LABEL),
        *((doodle, NO_SHAPE) for doodle in doodles if doodle.label not in excluded_labels),
        *(synthesis.generate_drawing(rng) for _ in range(recipe.generated_count)),
    ]
    for sketch, target in tqdm(examples, "fitting", disable=None):
        if sketch.recognized is not False:
            ink = synthesis.simulate_raw_ink(sketch, rng) if rng.random() < 0.4 else sketch
            # Whitening leaves a trace of the aspect ratio, which must not predict the class.
            scale = MAX_STRETCH ** rng.uniform(-1, 1), 1
            yield Sketch.from_arrays(ink.points * scale, ink.offsets), target


def train_classifier(examples: Iterable[Example], recipe: ShapeRecipe) -> dict[str, AnyArray]:
    """Returns the weights for `choose_fit`, with the input standardization folded in."""
    rows = []
    for sketch, target in examples:
        if (normalized := normalize_ink(sketch)) and (candidates := fit_candidates(normalized[0])):
            is_allowed = [*map(bool, candidates.fits), True]
            if is_allowed[target]:
                rows.append((candidates.features.astype(np.float32), is_allowed, target))
    features, masks, targets = (torch.tensor(np.array(c)) for c in zip(*rows, strict=True))
    mean, deviation = features.mean(0), features.std(0) + 1e-3
    features = (features - mean) / deviation

    torch.manual_seed(recipe.seed)
    first = torch.nn.Linear(len(mean), recipe.hidden_width)
    last = torch.nn.Linear(recipe.hidden_width, NO_SHAPE + 1)
    network = torch.nn.Sequential(first, torch.nn.ReLU(), last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.learning_rate, recipe.step_count
    )
    for _ in range(recipe.step_count):
        logits = network(features).masked_fill(~masks, -torch.inf)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, targets).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        first.weight.div_(deviation)
        first.bias.sub_(first.weight @ mean)
        last.bias[NO_SHAPE] += recipe.rejection_bias
    return {name: weight.numpy() for name, weight in network.state_dict().items()}
