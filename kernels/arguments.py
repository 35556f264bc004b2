"""Checks the arguments of the public operators, for the kernel and the reference alike."""

import torch
from torch import Tensor


def check_shapes(operator: str, **arguments: tuple[Tensor | None, str]) -> None:
    """Raise `ValueError` unless each tensor has its dimensions. A tensor that is None is skipped.

    It does nothing while torch compiles or exports, where a comparison would constrain the graph.

    Args:
        operator: The caller's name, for the message.
        **arguments: By parameter name, a tensor and its dimensions, such as `"points, 2"`. A
            number is a fixed size. A name takes its size from the first tensor that has it.
    """
    if torch.compiler.is_compiling():
        return
    sizes: dict[str, int] = {}
    for name, (tensor, specification) in arguments.items():
        if tensor is None:
            continue
        dimensions = specification.split(", ")
        expected = [int(key) if key.isdigit() else sizes.get(key, key) for key in dimensions]
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{operator}: {name} is a {type(tensor).__name__}; "
                f"expected a tensor [{specification}]"
            )
        if tensor.ndim != len(expected) or any(
            isinstance(size, int) and size != actual
            for size, actual in zip(expected, tensor.shape, strict=True)
        ):
            resolved = ", ".join(map(str, expected))
            meaning = "" if resolved == specification else f", which is [{specification}]"
            raise ValueError(
                f"{operator}: {name} has shape {list(tensor.shape)}; expected [{resolved}]{meaning}"
            )
        sizes.update(zip(dimensions, tensor.shape, strict=True))


def check_offsets(operator: str, offsets: Tensor, point_count: int) -> None:
    """Raise `ValueError` unless `offsets` rises from 0 to `point_count`, with no empty sketch.

    No kernel's path calls it, because reading the values would wait for the GPU.
    """
    if torch.compiler.is_compiling():
        return
    if (
        len(offsets) < 2
        or offsets[0] != 0
        or offsets[-1] != point_count
        or offsets.diff().min() < 1
    ):
        ends = f"run from {int(offsets[0])} to {int(offsets[-1])}" if len(offsets) else "are empty"
        raise ValueError(
            f"{operator}: offsets {ends}; expected [sketches + 1] strictly increasing values from "
            f"0 to the point count, {point_count}"
        )
