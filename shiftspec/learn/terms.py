"""The terms that a regression may add: products of shapes in single features."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from shiftspec.law.rows import Array

Atom: TypeAlias = tuple[int, str, float]  # feature, shape, knot
Term: TypeAlias = tuple[Atom, ...]
# Each shape joins a column, less its knot, to the term so far.
SHAPES: dict[str, Callable[[Array, Array], Array]] = {
    "line": lambda term, past: term * past,
    "step": lambda term, past: term * (past > 0),
    "until": lambda term, past: term * (past <= 0),
    "above": lambda term, past: term * np.maximum(past, 0),
    "below": lambda term, past: term * np.maximum(-past, 0),
    "depth of step": lambda term, past: np.minimum(term, past),
    "depth of until": lambda term, past: np.minimum(term, -past),
}


def term_values(terms: Sequence[Term], features: Array) -> Array:
    values = np.ones((len(terms), features.shape[1]), np.float32)
    for row, term in zip(values, terms, strict=True):
        for feature, shape, knot in term:
            row[:] = SHAPES[shape](row, features[feature] - np.float32(knot))
    return values


def depth_in(box: Term) -> Term:
    """How far a row is inside a box, up to 1, and negative outside it: the worst of several scores."""
    return tuple((feature, f"depth of {shape}", knot) for feature, shape, knot in box)
