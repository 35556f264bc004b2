"""The table of a stroke model's four stages and the tensors that connect them. It needs no torch.

The network, the ONNX export, the CPU runner and the Triton server's ensemble all follow this table.
"""

from collections.abc import Callable
from typing import NamedTuple

# The packed batch. `offsets` is int64 [sketches + 1]. Every other tensor that a stage takes or
# returns is float32, with one row per point or one row per sketch.
BATCH_INPUTS = ("points", "offsets")


class StageSignature(NamedTuple):
    """The names of a stage's input tensors, in call order, and of its output tensor."""

    inputs: tuple[str, ...]
    output: str

    @property
    def upstream_inputs(self) -> list[str]:
        """The inputs that are other stages' outputs."""
        return [name for name in self.inputs if name not in BATCH_INPUTS]


STAGES = {
    "augmenter": StageSignature(BATCH_INPUTS, "features"),
    "transformer": StageSignature(("features", *BATCH_INPUTS), "transformer_embedding"),
    "tcn": StageSignature(BATCH_INPUTS, "tcn_embedding"),
    "fusion": StageSignature(("transformer_embedding", "tcn_embedding"), "scores"),
}

_STAGE_BY_OUTPUT = {signature.output: stage for stage, signature in STAGES.items()}
_UPSTREAM_STAGES = {
    stage: [_STAGE_BY_OUTPUT[name] for name in signature.upstream_inputs]
    for stage, signature in STAGES.items()
}


def run_with_upstream[Output](stage: str, run_stage: Callable[..., Output]) -> Output:
    """Runs the stages that `stage` depends on, then `stage`, and returns its output.

    Args:
        stage: A key of `STAGES`.
        run_stage: Called with a stage's name, then the values of its `upstream_inputs`. It supplies
            the batch itself.
    """
    inputs = [run_with_upstream(upstream, run_stage) for upstream in _UPSTREAM_STAGES[stage]]
    return run_stage(stage, *inputs)
