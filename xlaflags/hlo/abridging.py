"""Lets a sample stand for an array that is too large to keep."""

import numpy as np

from xlaflags.hlo.literals import Array
from xlaflags.hlo.shapes import Shape

ELEMENTS = 65_521
"""A prime, so that the rows of an array that repeats a sample still differ."""


def shape_of_a_sample(shape: Shape) -> Shape:
    is_large = shape.is_array and shape.size > ELEMENTS
    return Shape(shape.element_type, (ELEMENTS,)) if is_large else shape


def sample(array: Array) -> Array:
    """From all over a large array, and always from the same places. A small one stays whole."""
    if array.size <= ELEMENTS:
        return array
    return array.flat[np.arange(ELEMENTS) * (array.size - 1) // (ELEMENTS - 1)]


def filled(sampled: Array, shape: Shape) -> Array:
    """An array of that shape, with the sample's values again and again."""
    return np.resize(sampled, shape.shape) if shape.is_array else sampled
