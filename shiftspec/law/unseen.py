"""Values that no sampled row has, and that some world could."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.expr import COMPARISONS, Expr, Mean, Op, Term, base_variables, walk
from shiftspec.law.rows import UNKNOWN, Array, Rows, crossed, merged, stack
from shiftspec.law.sample import Law

FAR = 1e8  # times the numbers at hand, it stands for an end of the line; over them, for a hair's breadth
_BALANCES = {"+", "-", "min", "max", *COMPARISONS}
_BETWEEN = np.linspace(0.02, 0.98, 9)


def unknown_column(expr: Expr, length: int) -> Array:
    return (
        np.full(length, UNKNOWN, np.int16)
        if expr.type.finite
        else np.full((length, len(expr.type.levels)) if expr.type.vector else length, np.nan)
    )


def is_unknown(expr: Expr, values: Array) -> Array:
    return np.asarray(
        values == UNKNOWN if expr.type.finite else np.isnan(values.reshape(len(values), -1)).any(axis=1)
    )


def every_level(expr: Expr) -> Array:
    """For a vector of chances, each certainty."""
    count = len(expr.type.levels)
    return np.arange(count) if expr.type.finite else np.eye(count)


@frozen(eq=False, slots=False)
class Candidates:
    """Values of a real `expr` at which some terms may be extreme, for the rows that lack one."""

    rows: Rows
    expr: Expr
    terms: Sequence[Term]

    @cached_property
    def lacking(self) -> Rows:
        unknown = np.isnan(self.rows[self.expr])
        return self.rows.take(unknown, [e for e in self.rows.columns if self.expr not in base_variables([e])])

    @cached_property
    def turning(self) -> list[Expr]:
        """The parts of the terms that are computed row by row from `expr`."""
        return [p for p in walk(self.terms) if self.expr in base_variables([p]) and self.rows.has(p)]

    @cached_property
    def others(self) -> list[Expr]:
        """The numbers that meet it there."""
        parts = dict.fromkeys(arg for p in self.turning if isinstance(p, Op) for arg in p.args)
        return [
            part
            for part in (*parts, *base_variables(self.turning))
            if self.expr not in base_variables([part]) and part.type.kind == "real" and not part.type.vector
        ]

    @cached_property
    def unit(self) -> float:
        sizes = np.abs(np.concatenate([self.rows.numbers(e) for e in (self.expr, *self.others)]))
        return float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0

    def at(self, part: Expr, values: Array | float) -> Array:
        column = np.broadcast_to(values, len(self.lacking)).astype(float)
        return Rows({**self.lacking.columns, self.expr: column}, self.lacking.weight).numbers(part)

    def balance(self, part: Op) -> Array:
        """By the secant method. Its second step mends the rounding of the first."""
        (left, right), sign = part.args, 1 if part.name == "+" else -1
        found = np.full(len(self.lacking), self.unit)
        for _ in range(2):
            here, there = (self.at(left, v) + sign * self.at(right, v) for v in (found, found + self.unit))
            found = found - np.nan_to_num(self.unit * here / (there - here), posinf=0, neginf=0)
        return found

    def turns(self) -> Iterator[tuple[Array | float, bool]]:
        """Where the two sides of a sum or test balance, and a parabola's vertex; and whether a test flips."""
        yield from ((self.lacking.numbers(other), False) for other in self.others)
        for part in self.turning:
            if isinstance(part, Op) and part.name in _BALANCES and len(part.args) == 2:
                yield self.balance(part), part.name in COMPARISONS
        for loss in self.losses:
            one, two, three = (self.at(loss, v * self.unit) for v in (1, 2, 3))
            yield self.unit * (2 - (three - one) / (2 * (three - 2 * two + one))), False

    @cached_property
    def losses(self) -> list[Expr]:
        return [t.of for t in self.terms if isinstance(t, Mean) and t.of in self.turning]

    def between(self) -> list[float]:
        """A variance is least when the rows that lack a value are like the rest."""
        known = self.rows[self.expr][self.rows.mask(filter(self.rows.has, self.terms[0].given))]
        known = known[np.isfinite(known)]
        return np.quantile(known, _BETWEEN).tolist() if len(known) else []

    def pairs(self, is_linear: bool) -> Array:
        """Rows by candidates by two: each value, and a milder one if it stands for a limit."""
        low, high = map(float, self.expr.type.limits)
        far, hair = FAR * self.unit, self.unit / FAR
        found: list[Array] = []

        def add(*pair: Array | float) -> None:
            new = np.column_stack([np.broadcast_to(v, len(self.lacking)) for v in pair]).clip(low, high)
            if not any(np.allclose(new, other, 0, 1e-13 * self.unit) for other in found):
                found.append(new)

        with np.errstate(all="ignore"):
            turns = [(np.where(np.abs(v) < far / 1e3, v, 0), flips) for v, flips in self.turns()]
        turns += [(np.array(v), False) for v in (0, low, high, *([] if is_linear else self.between()))]
        for values, flips in (turn for turn in turns if np.isfinite(turn[0]).all()):
            add(values, values)
            is_singular = not all(np.isfinite(self.at(loss, values)).all() for loss in self.losses)
            for step in (-hair, hair) if flips or is_singular else ():
                add(values + step, values + step * (1 + is_singular))
        for end in (end for end in (low, high) if np.isinf(end)):
            add(np.sign(end) * far, np.sign(end) * far / 2)
        return np.stack(found, axis=1)


def padded(law: Law, groups: Sequence[Expr], copies: int = 1) -> Law:
    """The same law with further rows of no weight: in each group, each value, `copies` times over.

    A number is left unknown, to be completed as in a gap.
    """
    extra = merged(law.rows, groups)[0]
    for expr in (expr for expr in law.rows.columns if expr not in groups):
        values = every_level(expr) if expr.type.finite or expr.type.vector else np.array([np.nan])
        extra = crossed(extra, Rows({expr: values}, np.ones(len(values))))
    return law.extended(stack([extra.weighted(np.zeros(len(extra)))] * copies, law.rows.columns))
