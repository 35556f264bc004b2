"""The fusion rules' names and constants, which the kernel and the reference share."""

RULES = ("frank", "yager", "einstein", "hamacher", "min", "max", "average")

FRANK_R = 1.4
YAGER_R = 1.6
# Yager's norm is exactly 0 for all but confident classes. Adding the product with this weight
# ranks the others, scores a sketch with no confident class, and keeps the scores continuous.
YAGER_PRODUCT_WEIGHT = 0.01
# Yager's norm is a difference from 1. This floor, far above float64 rounding, is subtracted.
YAGER_FLOOR = 2**-24
NEXT_FLOAT_AFTER_ONE = 1 + 2**-23  # in float32
# A row of up to this many classes stays in registers. The kernel reads a longer one three times.
MAX_BLOCK_CLASSES = 1024


def check_rule(rule: str) -> None:
    """Raise `ValueError` if `rule` is not one of `RULES`."""
    if rule not in RULES:
        raise ValueError(f"unknown fusion rule {rule!r}; choose one of {', '.join(RULES)}")
