"""Loads one stage of a stroke model, as a model of the Triton server's ensemble runs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from strokewise.common.cpu import count_usable_cores
from strokewise.inference.cpu_runner import X86_CODE, X86_FUSION, CpuRunner
from strokewise.inference.device import load_on_device
from strokewise.inference.export.cache import load_stroke_graphs
from strokewise.models.model_file import Model


class Stage(NamedTuple):
    """A loaded stage.

    Attributes:
        run: A function of the stage's inputs in `STAGES`, for a packed batch of any size.
        uses_torch: Whether the output of `run` is a torch tensor, and other stages' outputs may
            be. Otherwise all are numpy arrays, as `points` and `offsets` always are.
    """

    run: Callable[..., Any]
    uses_torch: bool


def load_stage(model: Model, name: str, threads: int | None = None, device: str = "auto") -> Stage:
    """Loads the stage `name` of `model`, and keeps no other stage's weights. See `load_runner`."""

    def load_on_gpu(gpu: str) -> Stage:
        from strokewise.inference.cuda_stage import GpuStage

        return Stage(GpuStage(model, name, gpu), uses_torch=True)

    def load_on_cpu() -> Stage:
        graphs = load_stroke_graphs(model)
        keys = name, X86_FUSION if name == "fusion" else "outline", X86_CODE
        stage_graphs = {key: graphs[key] for key in keys if key in graphs}
        runner = CpuRunner(stage_graphs, threads or count_usable_cores(), model.card.outline)
        return Stage(getattr(runner, f"run_{name}"), uses_torch=False)

    return load_on_device(device, load_on_gpu, load_on_cpu)
