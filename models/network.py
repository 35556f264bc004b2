"""The four stages together: augmenter → transformer, tcn → fusion."""

from typing import Self

import torch
from torch import Tensor, nn

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import ModelError
from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.dispatch import uses_fused_kernels
from strokewise.kernels.fusion import fuse, fuse_top_k
from strokewise.kernels.fusion_rules import RULES
from strokewise.kernels.linear import linear
from strokewise.models.augmenter import Autoencoder, Geometry, LinearSteps
from strokewise.models.config import BRANCHES, OUTLINE_WIDTH, Config
from strokewise.models.layout import Layout
from strokewise.models.model_file import Model
from strokewise.models.outline import Outline
from strokewise.models.projection import Projection
from strokewise.models.stages import run_with_upstream
from strokewise.models.tcn import TCN, PaperTCN
from strokewise.models.transformer import PaperTransformer, Transformer


class Fusion(nn.Module):
    """The branches' heads and their calibrated T-norm: the only stage that depends on the classes.

    With `has_outline`, the TCN's head takes `OUTLINE_WIDTH` more inputs than `embedding_width`.
    """

    calibration: Tensor

    def __init__(
        self, embedding_width: int, class_count: int, rule: str, has_outline: bool = False
    ) -> None:
        super().__init__()
        self.rule, self.class_count = rule, class_count
        widths = {
            "transformer": embedding_width,
            "tcn": embedding_width + OUTLINE_WIDTH * has_outline,
        }
        self.heads = nn.ModuleDict(
            {name: nn.Linear(widths[name], class_count) for name in BRANCHES}
        )
        self.register_buffer("calibration", torch.ones(3))  # see `fuse`

    def forward(self, transformer_embedding: Tensor, tcn_embedding: Tensor) -> Tensor:
        """Return the scores [sketches, classes]."""
        transformer_logits = self.apply_head("transformer", transformer_embedding)
        return fuse(
            transformer_logits, self.apply_head("tcn", tcn_embedding), self.rule, self.calibration
        )

    def apply_head(self, branch: str, embedding: Tensor) -> Tensor:
        """Return the logits [sketches, classes] of `branch`."""
        _check_branch(branch)
        head = self.heads[branch]
        assert isinstance(head, nn.Linear)
        check_shapes(f"the {branch} head", embedding=(embedding, f"sketches, {head.in_features}"))
        if uses_fused_kernels(head.weight):
            return linear(embedding, head.weight, head.bias)
        logits: Tensor = head(embedding)
        return logits


class Network(nn.Module):
    """A stroke classifier with randomly initialized weights. `from_model` loads trained ones.

    Args:
        config: The architecture.
        class_count: The number of classes.
        rule: The fusion rule, one of `RULES`.
        has_outline: Whether the outline is appended to the TCN's embedding.
    """

    def __init__(
        self, config: Config, class_count: int, rule: str = "frank", has_outline: bool = False
    ) -> None:
        super().__init__()
        self.config, self.has_outline = config, has_outline
        self.augmenter: nn.Module
        self.transformer: Transformer | PaperTransformer
        self.tcn: nn.Module
        if config.design == "paper":
            self.augmenter = (Autoencoder if config.autoencoder else LinearSteps)(config.width)
            self.transformer, self.tcn = PaperTransformer(config), PaperTCN(config)
        else:
            self.augmenter = Geometry(config, across_strokes=False)
            self.transformer, self.tcn = Transformer(config), TCN(config)
        self.outline = Outline()
        self.fusion = Fusion(config.embedding_width, class_count, rule, has_outline)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return the network of `model`, in float32 on the CPU and in evaluation mode.

        Raises:
            ModelError: If the card's rule is unknown, or the weights do not match its config.
        """
        card = model.card
        if card.rule not in RULES:
            raise ModelError(
                f"{model.path}: unknown fusion rule {card.rule!r}; "
                f"expected one of {', '.join(RULES)}"
            )
        network = cls(card.config, len(card.labels), card.rule, card.outline)
        try:
            network.load_state_dict(
                {name: torch.tensor(array) for name, array in model.weights.items()}
            )
        except RuntimeError:
            raise ModelError(f"{model.path}: its weights do not match its config") from None
        return network.eval()

    def export_weights(self) -> dict[str, AnyArray]:
        """Return the tensors to store. Float16 matrices halve the file with no loss of accuracy."""
        return {
            name: (tensor.half() if tensor.ndim > 1 else tensor).numpy(force=True)
            for name, tensor in self.state_dict().items()
        }

    def forward(
        self, layout: Layout[Tensor], side_stream: torch.cuda.Stream | None = None
    ) -> Tensor:
        """Return scores [sketches, classes]. The TCN runs concurrently on any `side_stream`."""
        logits = self._run_branches(layout, side_stream)
        return fuse(*logits, self.fusion.rule, self.fusion.calibration)

    def select_top_k(
        self, layout: Layout[Tensor], top_k: int, side_stream: torch.cuda.Stream | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the `top_k` best scores of `forward` and their classes, best first."""
        logits = self._run_branches(layout, side_stream)
        return fuse_top_k(*logits, self.fusion.rule, self.fusion.calibration, top_k)

    def _run_branches(
        self, layout: Layout[Tensor], side_stream: torch.cuda.Stream | None
    ) -> tuple[Tensor, Tensor]:
        layout = self.attach_shared_features(layout)
        if side_stream is None:
            return self.compute_logits("transformer", layout), self.compute_logits("tcn", layout)
        # No tensor needs `record_stream`: `layout` is alive until the streams join, and the side
        # stream reuses the memory of `tcn_logits` only after it has waited for this one again.
        main_stream = torch.cuda.current_stream(side_stream.device)
        side_stream.wait_stream(main_stream)
        with torch.cuda.stream(side_stream):
            tcn_logits = self.compute_logits("tcn", layout)
        transformer_logits = self.compute_logits("transformer", layout)
        main_stream.wait_stream(side_stream)
        return transformer_logits, tcn_logits

    def attach_shared_features(self, layout: Layout[Tensor]) -> Layout[Tensor]:
        """Return `layout` with the input features of both branches, so they are computed once."""
        _check_layout(layout)
        if isinstance(self.augmenter, Geometry):
            return layout._replace(features=self.augmenter.compute_features(layout))
        return layout

    def compute_embedding(self, branch: str, layout: Layout[Tensor]) -> Tensor:
        """Return the input [sketches, width] of the head of `branch`, one of `BRANCHES`."""
        _check_branch(branch)
        _check_layout(layout)
        embedding: Tensor = run_with_upstream(
            branch, lambda stage, *inputs: getattr(self, stage)(*inputs, layout)
        )
        if branch == "tcn" and self.has_outline:
            return torch.cat([embedding.float(), self.outline(layout)], 1)
        return embedding

    def compute_logits(self, branch: str, layout: Layout[Tensor]) -> Tensor:
        """Return the logits [sketches, classes] of `branch`, one of `BRANCHES`."""
        return self.fusion.apply_head(branch, self.compute_embedding(branch, layout))

    def get_projections(self) -> dict[str, Projection]:
        """Return every `Projection` layer by its qualified name."""
        return {
            name: module for name, module in self.named_modules() if isinstance(module, Projection)
        }

    def freeze(self) -> Self:
        """Prepare for inference in place: fold the norms, set eval mode and disable gradients."""
        for projection in self.get_projections().values():
            projection.fold_norm()
        return self.eval().requires_grad_(False)

    def halve_weights(self) -> Self:
        """Cast a frozen network's matrices to float16 in place, which selects the fused kernels.

        Run it under float16 autocast.
        """
        for layer in self.modules():
            if isinstance(layer, Projection | nn.Linear):
                layer.weight.data = layer.weight.data.half()
        return self


def _check_branch(branch: str) -> None:
    if branch not in BRANCHES:
        raise ValueError(f"branch is {branch!r}; expected one of {', '.join(BRANCHES)}")


def _check_layout(layout: Layout[Tensor]) -> None:
    if not isinstance(layout, Layout):
        raise TypeError(
            f"Network: layout is a {type(layout).__name__}; expected a Layout, as "
            "make_device_layout(pack_sketches(sketches)) returns"
        )
    check_shapes(
        "Network's layout",
        points=(layout.points, "3, points"),
        position=(layout.position, "points"),
        stroke_position=(layout.stroke_position, "points"),
        offsets=(layout.offsets, "sketches + 1"),
    )
