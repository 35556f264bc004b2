"""A stroke model on the CPU that exposes its intermediate results, for explaining and teaching."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from strokewise.common.arrays import AnyArray
from strokewise.inference.cpu_runner import X86_CODE, CpuRunner
from strokewise.inference.export.cache import load_stroke_graphs
from strokewise.inference.export.shipped_traces import Graphs
from strokewise.inference.ranking import Ranker
from strokewise.models.model_file import Model, ModelCard, compute_model_version, serialize_model


@dataclass(frozen=True)
class CpuModel:
    """A model with its runner, its ranker and the graphs that its fusion stage is built from."""

    model: Model
    runner: CpuRunner
    ranker: Ranker
    fusion_sources: Graphs

    @property
    def t_norm_graph(self) -> bytes:
        """The serialized ONNX graph of the fusion rule."""
        return self.fusion_sources["t_norm"]

    @classmethod
    def from_model(cls, model: Model, threads: int = 1) -> Self:
        """Loads the model's cached graphs, and builds them if they are missing."""
        graphs = load_stroke_graphs(model)
        runner = CpuRunner(graphs, threads, model.card.outline)
        sources = {name: graphs[name] for name in ("t_norm", X86_CODE) if name in graphs}
        return cls(model, runner, Ranker.from_card(model.card), sources)

    def replace_heads(self, card: ModelCard, fusion_weights: dict[str, AnyArray]) -> "CpuModel":
        """Returns a model with other classes, which shares this one's branches and sessions.

        Args:
            card: The new model's card. Its `outline` and `version` are set here.
            fusion_weights: The new `fusion.*` tensors. The TCN's head also takes the outline.
        """
        from strokewise.inference.export.fusion_graph import build_fusion_entry

        card, weights = replace(card, outline=True), self.model.weights | fusion_weights
        version = compute_model_version(serialize_model(card, weights))
        model = Model(Path(), replace(card, version=version), weights)
        runner = self.runner.copy_with_outline(build_fusion_entry(model, self.fusion_sources))
        return CpuModel(model, runner, Ranker.from_card(model.card), self.fusion_sources)
