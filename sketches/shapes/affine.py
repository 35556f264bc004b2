"""Affine maps of the plane, which also represent ellipses as images of the unit circle."""

import cmath
import math
from dataclasses import dataclass
from typing import Self

from strokewise.sketches.shapes.geometry import EPSILON, ComplexArray


@dataclass(frozen=True, slots=True)
class AffineMap:
    """The map `origin + linear * z + conjugate * conj(z)`."""

    origin: complex
    linear: complex
    conjugate: complex

    @classmethod
    def from_ellipse(cls, center: complex, mean: float, anisotropy: complex) -> Self | None:
        """Returns the map of the unit circle to an ellipse, or None if that is degenerate.

        The squares of its semi-axes are `mean ± abs(anisotropy)`, and its major axis is at half
        the phase of `anisotropy`.
        """
        if mean - abs(anisotropy) < EPSILON * mean + EPSILON**2:
            return None
        major, minor = math.sqrt(mean + abs(anisotropy)), math.sqrt(mean - abs(anisotropy))
        conjugate = cmath.rect((major - minor) / 2, cmath.phase(anisotropy))
        return cls(center, (major + minor) / 2, conjugate)

    def apply(self, points: ComplexArray) -> ComplexArray:
        image: ComplexArray = self.origin + self.linear * points + self.conjugate * points.conj()
        return image

    def apply_inverse(self, points: ComplexArray) -> ComplexArray:
        offsets = points - self.origin
        determinant = abs(self.linear) ** 2 - abs(self.conjugate) ** 2
        scaled: ComplexArray = self.linear.conjugate() * offsets - self.conjugate * offsets.conj()
        return scaled / determinant

    def compose(self, inner: Self) -> Self:
        """Returns the map that applies `inner` first, and then this one."""
        return type(self)(
            self.origin + self.linear * inner.origin + self.conjugate * inner.origin.conjugate(),
            self.linear * inner.linear + self.conjugate * inner.conjugate.conjugate(),
            self.linear * inner.conjugate + self.conjugate * inner.linear.conjugate(),
        )

    def get_axes(self) -> tuple[float, float, float]:
        """Returns the semi-axes of the unit circle's image, and the major axis's angle."""
        linear, conjugate = abs(self.linear), abs(self.conjugate)
        return linear + conjugate, linear - conjugate, cmath.phase(self.linear * self.conjugate) / 2
