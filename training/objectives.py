"""The loss of each training stage, as modules that share their weights with the network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.models.augmenter import Autoencoder
from strokewise.models.config import BRANCHES, Config
from strokewise.models.layout import Layout
from strokewise.models.network import Network
from strokewise.training.data.loader import NO_CLASS
from strokewise.training.recipe import Recipe


class ClassificationObjective(nn.Module):
    """Cross-entropy of `head(embed(inputs))`. A NO_CLASS sketch has a uniform target."""

    def __init__(self, embed: nn.Module, head: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.embed, self.head = embed, head
        self.dropout = nn.Dropout(recipe.network.dropout)
        self.label_smoothing = recipe.schedule.label_smoothing

    def compute_logits(self, inputs: Layout[Tensor] | Tensor) -> Tensor:
        """Return float32 logits [sketches, classes]."""
        logits: Tensor = self.head(self.dropout(self.embed(inputs)))
        return logits.float()

    def forward(self, inputs: Layout[Tensor] | Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summed loss and the number of correct top-1 predictions."""
        logits = self.compute_logits(inputs)
        return self.compute_loss(logits, classes), (logits.argmax(1) == classes).sum()

    def compute_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Return the summed cross-entropy, with label smoothing in training."""
        log_scores = logits.log_softmax(1)
        label_loss = F.nll_loss(log_scores, classes.clamp(min=0), reduction="none")
        smoothing = torch.where(
            classes == NO_CLASS, 1.0, self.label_smoothing if self.training else 0.0
        )
        return torch.lerp(label_loss, -log_scores.mean(1), smoothing).sum()


class JointClassificationObjective(nn.Module):
    """Trains both branches on the same batch, against class indices or a teacher's probabilities.

    With class indices each branch has a separate loss, since a shared loss generalizes worse.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.transformer, self.tcn = (
            build_branch_objective(network, branch, recipe) for branch in BRANCHES
        )
        self._attach_features = network.attach_shared_features
        self._settings = recipe.distillation

    def forward(self, layout: Layout[Tensor], targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the summed loss and, for class indices, the mean logits' top-1 correct count."""
        layout = self._attach_features(layout)
        transformer_logits = self.transformer.compute_logits(layout)
        tcn_logits = self.tcn.compute_logits(layout)
        mean_logits = (transformer_logits + tcn_logits) / 2
        if not targets.is_floating_point():
            loss = (
                self.transformer.compute_loss(
                    torch.cat([transformer_logits, tcn_logits]), targets.repeat(2)
                )
                / 2
            )
            return loss, (mean_logits.argmax(1) == targets).sum()
        logits = (
            torch.stack([transformer_logits, tcn_logits, mean_logits]) / self._settings.temperature
        )
        losses = -(logits.log_softmax(2) * targets).sum((1, 2))
        return losses[:2].mean().lerp(losses[2], self._settings.fused_weight), None


class ReconstructionObjective(nn.Module):
    """The reconstruction loss of the paper's autoencoder."""

    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, layout: Layout[Tensor], classes: Tensor) -> tuple[Tensor, None]:
        """Return the sum over sketches of the mean error per point. `classes` is ignored."""
        lengths = layout.offsets.diff()
        # Without `output_size` this synchronizes, which a CUDA graph cannot capture.
        divisors = lengths.repeat_interleave(lengths, output_size=len(layout.position))
        return (self.autoencoder.compute_errors(layout) / divisors).sum(), None


class AugmentedTransformer(nn.Module):
    """The augmenter and then the Transformer. An autoencoder is frozen; other augmenters train."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.augmenter, self.transformer = network.augmenter, network.transformer
        self.augmenter.requires_grad_(not isinstance(self.augmenter, Autoencoder))

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return embeddings [sketches, embedding width]."""
        embedding: Tensor = self.transformer(self.augmenter(layout), layout)
        return embedding


def list_stages(config: Config, joint: bool = False) -> tuple[str, ...]:
    """Return the names of the stages in training order. `joint` makes both branches one stage."""
    branches = ("joint",) if joint else BRANCHES
    return ("augmenter", *branches) if config.design == "paper" and config.autoencoder else branches


def build_objective(network: Network, stage: str, recipe: Recipe) -> nn.Module:
    """Return the loss module of `stage`, which shares its weights with `network`."""
    if stage == "augmenter":
        assert isinstance(network.augmenter, Autoencoder)
        return ReconstructionObjective(network.augmenter.requires_grad_())
    if stage == "joint":
        return JointClassificationObjective(network, recipe)
    return build_branch_objective(network, stage, recipe)


def build_branch_objective(
    network: Network, branch: str, recipe: Recipe
) -> ClassificationObjective:
    """Return the classification loss of one branch of `network`: `transformer` or `tcn`."""
    embed = AugmentedTransformer(network) if branch == "transformer" else network.tcn
    return ClassificationObjective(embed, network.fusion.heads[branch], recipe)
