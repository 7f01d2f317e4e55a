"""The terms that a regression may add: shapes in single features, joined one by one."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from shiftspec.law.rows import Array

Atom: TypeAlias = tuple[int, str, float]  # feature, shape, knot
Term: TypeAlias = tuple[Atom, ...]
# How each shape joins a column and a knot to the term so far, which starts at 1.
SHAPES: dict[str, Callable[[Array, Array, float], Array]] = {
    "line": lambda term, column, knot: term * column,
    "step": lambda term, column, knot: term * (column > knot),
    "until": lambda term, column, knot: term * (column <= knot),
    "above": lambda term, column, knot: term * np.maximum(column - knot, 0),
    "below": lambda term, column, knot: term * np.maximum(knot - column, 0),
    "depth of step": lambda term, column, knot: np.minimum(term, column - knot),
    "depth of until": lambda term, column, knot: np.minimum(term, knot - column),
    "count of step": lambda term, column, knot: term + (column > knot),
    "count of until": lambda term, column, knot: term + (column <= knot),
    "at least": lambda term, column, knot: term > knot,
}


def term_values(terms: Sequence[Term], features: Array) -> Array:
    values = np.ones((len(terms), features.shape[1]), np.float32)
    for row, term in zip(values, terms, strict=True):
        for feature, shape, knot in term:
            row[:] = SHAPES[shape](row, features[feature], knot)
    return values


def at_least(count: int, signs: Term) -> Term:
    return (*((feature, f"count of {shape}", knot) for feature, shape, knot in signs), (0, "at least", count))


def depth_in(box: Term) -> Term:
    """How far a row is inside a box, up to 1, and negative outside it: the worst of several scores."""
    return tuple((feature, f"depth of {shape}", knot) for feature, shape, knot in box)
