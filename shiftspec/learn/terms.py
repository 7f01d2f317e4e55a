"""The terms that a regression may add: shapes in single features, joined one by one, and edges."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from attrs import frozen

from shiftspec.law.rows import Array, expit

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


@frozen(eq=False)
class Edge:
    """A soft step where a quadratic form in 1 and some features passes 0."""

    features: tuple[int, ...]
    form: Array

    def __call__(self, features: Array) -> Array:
        lines = np.concatenate([np.ones_like(features[:1]), features[list(self.features)]])
        return soft_step(np.einsum("ij,ij->j", self.form @ lines, lines))


def soft_step(depths: Array) -> Array:
    return expit(np.clip(depths, -15, 15))


def term_values(terms: Sequence[Term | Edge], features: Array) -> Array:
    values = np.ones((len(terms), features.shape[1]), np.float32)
    for row, term in zip(values, terms, strict=True):
        if isinstance(term, Edge):
            row[:] = term(features)
            continue
        for feature, shape, knot in term:
            row[:] = SHAPES[shape](row, features[feature], knot)
    return values


def features_of(term: Term) -> list[int]:
    return list(dict.fromkeys(feature for feature, shape, _ in term if shape != "at least"))


def choices_in(term: Term | Edge) -> int:
    return int(np.count_nonzero(term.form)) if isinstance(term, Edge) else len(features_of(term))


def at_least(count: int, signs: Term) -> Term:
    return (*((feature, f"count of {shape}", knot) for feature, shape, knot in signs), (0, "at least", count))


def depth_in(box: Term) -> Term:
    """How far a row is inside a box, up to 1, and negative outside it: the worst of several scores."""
    return tuple((feature, f"depth of {shape}", knot) for feature, shape, knot in box)
