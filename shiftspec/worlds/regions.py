"""Where on the line the spec's conditions change, and a few points to stand for each piece."""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np
from attrs import frozen

from shiftspec.language.arithmetic import is_finite
from shiftspec.language.expr import (
    KINKS,
    ZERO,
    Const,
    Expr,
    Mean,
    Number,
    Op,
    Variable,
    base_variables,
    op,
    operands,
    tests_in,
    walk,
)
from shiftspec.law.rows import Array, Rows

JUST_INSIDE = Fraction(1, 10**9)
MOST_EVEN = 30  # points; more are drawn towards the ends


@frozen
class Region:
    low: Number
    high: Number
    has_low: bool
    has_high: bool

    def points(self, count: int, variant: int, with_ends: bool, reach: Number) -> list[Number]:
        """Distinct points of the region. The two variants share none but its finite ends."""
        if self.low == self.high:
            return [self.low] * count
        far = reach * (1 + variant)
        low = self.low if self.low > -math.inf else min(self.high, 0) - far
        high = self.high if self.high < math.inf else max(self.low, 0) + far
        margin = JUST_INSIDE * min(high - low, 1)
        ends = [
            low if self.has_low or self.low == -math.inf else low + margin,
            high if self.has_high or self.high == math.inf else high - margin,
        ][: 2 * with_ends]
        inner = count - len(ends)
        shift = Fraction(variant, 7)
        places = [(k + 1 - shift) / Fraction(inner + 1) for k in range(inner)]
        if inner > MOST_EVEN:  # a logarithm, say, bends most near an end
            places = [place**3 * (10 - 15 * place + 6 * place**2) for place in places]
        return sorted([*ends, *(low + (high - low) * place for place in places)])


def copies_of(points: Sequence[Number], count: int) -> list[Number]:
    """Each copy is drawn in by a hair, so that it is distinct and stays in the region."""
    inside = points[0] + (points[-1] - points[0]) * Fraction(5, 11)
    return [point + (inside - point) * copy * JUST_INSIDE / 100 for copy in range(count) for point in points]


def corners(exprs: Iterable[Expr], names: Collection[str] = KINKS) -> list[Expr]:
    """Tests that change wherever one of these operations changes its course."""
    return [
        op(">", part.args[0], part.args[1] if part.name in ("min", "max") else ZERO)
        for part in walk(exprs)
        if isinstance(part, Op) and part.name in names
    ]


def turning_points(variable: Variable, exprs: Iterable[Expr]) -> list[Number]:
    """Where a loss in this variable alone is least, or has a corner."""
    return cuts_of(variable, corners(exprs, {*KINKS, "^"}))


def _answers(variable: Variable, tests: Sequence[Expr], points: Array) -> Array:
    rows = Rows({variable: points}, np.ones(len(points)))
    return np.column_stack([np.zeros(len(points)), *(rows[test] for test in tests)])


def cuts_of(variable: Variable, exprs: Iterable[Expr]) -> list[Number]:
    """Found by scanning and bisection, so that a test may be any formula in the variable."""
    tests = [test for test in tests_in(exprs) if base_variables([test]) == [variable]]
    if not tests:
        return []
    constants = [part.value for part in walk(tests) if isinstance(part, Const)]
    named = np.array([float(c) for c in constants])
    scale = np.logspace(-12, 12, 1500)
    grid = np.unique(
        np.concatenate(
            [
                scale,
                -scale,
                [0],
                named,
                np.nextafter(named, np.inf),
                np.nextafter(named, -np.inf),
                *(c + side * scale[::10] for c in named[:20] for side in (1, -1)),
            ]
        )
    )
    answers = _answers(variable, tests, grid)
    changes = (answers[1:] != answers[:-1]).any(axis=1)
    low, high, before = grid[:-1][changes], grid[1:][changes], answers[:-1][changes]
    for _ in range(64):
        middle = (low + high) / 2
        same = (_answers(variable, tests, middle) == before).all(axis=1)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return sorted({_simplest(point, constants) for point in high.tolist()})


def _simplest(point: float, constants: Sequence[Number]) -> Number:
    candidates = [*constants, Fraction(point).limit_denominator(10**6)]
    return next((c for c in candidates if abs(c - point) <= 1e-14 * abs(point) + 1e-300), point)


def regions_of(variable: Variable, exprs: Sequence[Expr], extra_cuts: Iterable[Number]) -> list[Region]:
    """The pieces of the variable's range on which every test of it alone is constant."""
    low, high = variable.type.limits
    tests = [test for test in tests_in(exprs) if base_variables([test]) == [variable]]
    edges = sorted(
        {low, high, *(cut for cut in (*cuts_of(variable, tests), *extra_cuts) if low < cut < high)}
    )
    pieces = [Region(edge, edge, True, True) for edge in edges[:1] if is_finite(edge)]
    for start, end in pairwise(edges):
        pieces += [Region(start, end, False, False), *[Region(end, end, True, True)] * (end < math.inf)]
    answers = _answers(
        variable, tests, np.array([float(piece.points(1, 0, False, 1)[0]) for piece in pieces])
    )
    merged = pieces[:1]
    for place, piece in enumerate(pieces[1:], 1):
        last = merged[-1]
        if (answers[place] == answers[place - 1]).all() and (
            piece.low == piece.high or last.low == last.high
        ):
            merged[-1] = Region(last.low, piece.high, last.has_low, piece.has_high)
        else:
            merged.append(piece)
    return merged


def only_means_matter(exprs: Sequence[Expr]) -> bool:
    """Whether real variables enter only through cuts and plain means, which the ends of regions can
    always meet.
    """
    averaged = [part.of for part in walk(exprs) if isinstance(part, Mean)]
    parts = walk(averaged, lambda part: () if part.type.finite else operands(part))
    curved = any(
        isinstance(part, Op)
        and not part.type.finite
        and part.name not in ("+", "-", "neg", "value", "if")
        and any(not v.type.finite for v in base_variables([part]))
        for part in parts
    )
    return not curved and all(len(base_variables([test])) == 1 for test in tests_in(exprs))
