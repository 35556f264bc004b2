"""Turns stroke and picture models into the soft targets that a student is trained on."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.common.errors import InputError
from strokewise.models.layout import Layout
from strokewise.models.model_file import Model, PictureModel
from strokewise.models.network import Network
from strokewise.training.data.loader import NO_CLASS
from strokewise.training.recipe import Distillation

type Teacher = Callable[[Layout[Tensor]], Tensor]  # float32 logits [sketches, classes]

MIN_SCORE = 1e-30  # keeps the logarithm of an underflowed score finite


class TeacherEnsemble:
    """Averages the logits of `teachers`, whose classes are the student's."""

    def __init__(self, teachers: Sequence[Teacher], settings: Distillation) -> None:
        self._teachers, self._settings = teachers, settings

    @torch.no_grad()
    def compute_logits(self, layout: Layout[Tensor]) -> Tensor:
        """Return the mean logits [sketches, classes]."""
        with torch.autocast("cuda", torch.float16, layout.points.is_cuda):
            return torch.stack([teacher(layout) for teacher in self._teachers]).mean(0)

    def compute_targets(self, layout: Layout[Tensor], classes: Tensor) -> Tensor:
        """Return probabilities [sketches, classes]. They are uniform for a NO_CLASS sketch."""
        targets = (self.compute_logits(layout) / self._settings.temperature).softmax(1)
        class_count = targets.shape[1]
        one_hot = classes[:, None] == torch.arange(class_count, device=classes.device)
        targets = targets.lerp(one_hot.float(), self._settings.label_weight)
        return targets.masked_fill(classes[:, None] == NO_CLASS, 1 / class_count)


def load_teacher(
    model: Model | PictureModel, labels: Sequence[str], device: torch.device
) -> Teacher:
    """Return `model` on `device`, with its logits in the order of `labels`.

    Raises:
        InputError: If the model lacks one of `labels`.
    """
    indices = {label: index for index, label in enumerate(model.card.labels)}
    if missing := [label for label in labels if label not in indices]:
        raise InputError(
            f"the teacher lacks {len(missing)} of the data's {len(labels)} classes, such as "
            f"{missing[0]!r}: use another teacher, or leave them out with --classes",
            source=str(model.path),
        )
    columns = torch.tensor([indices[label] for label in labels], device=device)
    if isinstance(model, Model):
        teacher = make_stroke_teacher(Network.from_model(model), device)
    else:
        teacher = _load_picture_teacher(model, device)
    return lambda layout: teacher(layout).index_select(1, columns)


def make_stroke_teacher(network: Network, device: torch.device) -> Teacher:
    """Freeze `network` in place, and return a teacher that gives its fused log scores."""
    network.freeze().to(device)
    if device.type == "cuda":
        network.halve_weights()
    return lambda layout: network(layout).clamp(min=MIN_SCORE).log()


def _load_picture_teacher(model: PictureModel, device: torch.device) -> Teacher:
    from strokewise.training.distillation.sketch_embedder import SketchEmbedder

    embedders = [
        SketchEmbedder(backbone, model.get_tuned_weights(index)).requires_grad_(False).to(device)
        for index, backbone in enumerate(model.card.backbones)
    ]
    weight, bias = (
        torch.tensor(model.weights[f"head.{name}"], dtype=torch.float32, device=device)
        for name in ("weight", "bias")
    )
    weight /= len(embedders) ** 0.5  # gives the concatenated embedding a norm of 1

    def compute_logits(layout: Layout[Tensor]) -> Tensor:
        embedding = torch.cat([embedder(layout) for embedder in embedders], 1)
        with torch.autocast(device.type, enabled=False):
            return F.linear(embedding, weight, bias)

    return compute_logits
