"""Checks a model file's tensors against its card, before anything is built from them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import ModelError
from strokewise.models.shapes import Shape

# Far above any trained value. Products of a few larger ones overflow float32.
MAX_MAGNITUDE = 1e9

_FLOAT16_EXPONENT_MASK = 0x7C00

Tensors = Mapping[str, AnyArray]


def check_labels_are_distinct(labels: Sequence[str]) -> None:
    """Raise `ModelError` if a label is repeated or empty."""
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise ModelError(f"the label {label[:80]!r} occurs {count} times")
    if "" in labels:
        raise ModelError("a label is empty")


def check_stroke_tensors(tensors: Tensors, shapes: Mapping[str, Shape], class_count: int) -> None:
    """Raise `ModelError` unless `tensors` have exactly these `shapes`, and valid values."""
    _check_tensors(tensors, shapes, class_count)
    if not (tensors["fusion.calibration"] > 0).all():
        raise ModelError("tensor 'fusion.calibration' must be positive")
    for name, tensor in tensors.items():
        if name.endswith(".input_range") and tensor[0] > tensor[1]:
            raise ModelError(f"tensor {name!r} has a minimum above its maximum")
        if name.endswith(".gain"):  # weight normalization divides by each row's length
            weight_name = name.removesuffix("gain") + "weight"
            if not tensors[weight_name].any(axis=1).all():
                raise ModelError(f"tensor {weight_name!r} has a row of zeros")


def check_picture_tensors(tensors: Tensors, prefixes: tuple[str, ...], class_count: int) -> None:
    """Raise `ModelError` unless a picture model's `tensors` have valid names, shapes and values.

    Tensors whose names start with one of `prefixes` belong to a fine-tuned backbone. Their shapes
    are not in the card, so loading the backbone checks them.
    """
    tuned = {name: tensor for name, tensor in tensors.items() if name.startswith(prefixes)}
    styles = tensors.get("search.styles")
    if styles is None or styles.ndim != 2:
        raise ModelError("tensor 'search.styles' must be a matrix")
    width = styles.shape[1]
    shapes = {
        "head.weight": (class_count, width),
        "head.bias": (class_count,),
        "search.classes": (class_count, width),
        "search.sketches": (width,),
        "search.photos": (width,),
        "search.styles": styles.shape,
    }
    _check_tensors(
        {name: tensors[name] for name in tensors if name not in tuned}, shapes, class_count
    )
    for name, tensor in tuned.items():
        _check_values(name, tensor)


def _check_tensors(tensors: Tensors, shapes: Mapping[str, Shape], class_count: int) -> None:
    for name in sorted(tensors.keys() | shapes.keys()):
        if name not in tensors or name not in shapes:
            fault = "is missing" if name in shapes else "is unexpected"
            raise ModelError(f"its weights do not match its config: tensor {name[:80]!r} {fault}")
        tensor = tensors[name]
        if tensor.shape != shapes[name]:
            raise ModelError(
                f"its weights do not match its {class_count} labels and its config: tensor "
                f"{name!r} has shape {list(tensor.shape)}, expected {list(shapes[name])}"
            )
        if tensor.dtype.kind != "f" and not name.endswith(".num_batches_tracked"):
            raise ModelError(f"tensor {name!r} has dtype {tensor.dtype}, expected floating point")
        _check_values(name, tensor)


def _check_values(name: str, tensor: AnyArray) -> None:
    if tensor.dtype.kind != "f":
        return
    is_variance = name.endswith(".running_var")
    limit = MAX_MAGNITUDE**2 if is_variance else MAX_MAGNITUDE
    if tensor.dtype == np.float16:  # NumPy converts each half to compare it, which is far slower
        is_valid = (tensor.view(np.uint16) & _FLOAT16_EXPONENT_MASK) != _FLOAT16_EXPONENT_MASK
    else:
        is_valid = np.abs(tensor) <= limit
    if not is_valid.all():
        raise ModelError(
            f"tensor {name[:80]!r} has a value that is NaN, infinite or over {limit:g}"
        )
    if is_variance and (tensor < 0).any():
        raise ModelError(f"tensor {name[:80]!r} has a negative variance")
