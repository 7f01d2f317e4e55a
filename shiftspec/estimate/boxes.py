"""Regions bounded by a few conditions, each on one variable, that hold target rows and no source rows."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_VARIABLES, MOST_LEVELS, TRIED, EXTENDED = 30, 12, 3, 40
NEARLY_EMPTY = 0.15  # of the source rows expected
INTRUDER_COSTS = 1.5, 3, 6, 1e9  # in turn, for as large a share of the target


@frozen
class Side:
    """`sign * (expr - cut) > 0`; for a finite variable, `expr = cut`."""

    expr: Expr
    sign: int
    cut: float
    scale: float

    def depth(self, rows: Rows) -> Array:
        if self.expr.type.finite:
            return np.where(rows[self.expr] == self.cut, np.inf, -np.inf)
        return np.fmax((rows[self.expr] - self.cut) * (self.sign / self.scale), -np.inf)


def depth_in(sides: Sequence[Side], rows: Rows) -> Array:
    return np.asarray(np.minimum.reduce([side.depth(rows) for side in sides]))


def sides_of(given: Sequence[Expr], source: Rows, target: Rows) -> list[Side]:
    sides = []
    for expr in [expr for expr in given if not expr.type.vector][:MOST_VARIABLES]:
        values = np.concatenate([source[expr], target[expr]])
        if expr.type.finite:
            counts = np.bincount(target[expr].astype(int) + 1)[1:]
            sides += [
                Side(expr, 0, int(code), 1)
                for code in np.argsort(-counts, kind="stable")[:MOST_LEVELS]
                if counts[code]
            ]
        elif len(values := values[~np.isnan(values)]):
            cuts = np.unique(np.quantile(values, QUANTILES))
            scale = float(values.std()) or 1.0
            sides += [Side(expr, sign, float(cut), scale) for cut in cuts for sign in (1, -1)]
    return sides


def _grown(box: Sequence[Side], source: Rows, target: Rows) -> list[Side]:
    """Move each side to the source row where it gains most, as source rows grow dearer until none is left."""
    box, depths = list(box), [np.array([side.depth(rows) for side in box]) for rows in (source, target)]
    for cost, place in product(INTRUDER_COSTS, range(len(box))):
        if not (side := box[place]).expr.type.finite:
            lent, wanted = (
                np.sort(-own[place, (np.delete(own, place, 0) > 0).all(axis=0)]) for own in depths
            )
            if len(lent := lent[np.isfinite(lent)]):
                held = np.searchsorted(wanted, lent) / len(target)
                move = -float(lent[np.argmax(held - cost * np.searchsorted(lent, lent) / len(source))])
                box[place] = evolve(side, cut=side.cut + side.sign * side.scale * move)
                for own in depths:
                    own[place] -= move
    return box


def _scarcity(found: Array, expected: Array, allowed: float) -> Array:
    """The log likelihood ratio of so few source rows, if under the `allowed` part of those expected."""
    evidence = expected - found - found * np.log((expected + 1e-9) / (found + 1e-9))
    return np.asarray(np.where(found < allowed * expected, evidence, 0))


def best_boxes(sides: Sequence[Side], source: Rows, target: Rows) -> Iterator[tuple[list[Side], float]]:
    """The most promising boxes of two and of three sides, with the share of the target in each."""
    if not any(not side.expr.type.finite for side in sides):
        return
    lent, wanted = (
        np.array([side.depth(rows) > 0 for side in sides], np.float32) for rows in (source, target)
    )
    real = np.array([not side.expr.type.finite for side in sides])

    def promise(in_source: Array, in_target: Array, allowed: float) -> Array:
        return _scarcity(in_source, in_target * len(source) / len(target), allowed)

    pairs = lent @ lent.T, wanted @ wanted.T
    owners = np.array([hash(side.expr) for side in sides])
    apart = owners[:, None] != owners
    usable = np.triu((real[:, None] | real) & apart, 1)

    def best(scores: Array, count: int) -> list[tuple[int, int]]:
        places = np.argsort(-scores, axis=None, kind="stable")[:count]
        return [divmod(int(place), scores.shape[1]) for place in places if scores.flat[place] > 0]

    candidates: list[tuple[int, ...]] = [*best(promise(*pairs, NEARLY_EMPTY) * usable, TRIED)]
    if thin := best(promise(*pairs, 0.7) * usable, EXTENDED):
        first, second = np.array(thin).T
        few, some = ((held[first] * held[second]) @ held.T for held in (lent, wanted))
        thirds = promise(few, some, NEARLY_EMPTY)
        thirds *= apart[first] & apart[second]
        candidates += [(*thin[pair], third) for pair, third in best(thirds, 2 * TRIED)]
    for chosen in dict.fromkeys(tuple(sorted(candidate)) for candidate in candidates):
        box = _grown([sides[place] for place in chosen], source, target)
        yield box, float((depth_in(box, target) > 0).mean())
