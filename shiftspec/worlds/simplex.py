"""Linear programs over a cone, solved by HiGHS, with points rebuilt exactly on request."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction

import highspy
import numpy as np

from shiftspec.language.expr import Number
from shiftspec.law.rows import Array
from shiftspec.worlds.budget import Budget, Unreliable
from shiftspec.worlds.program import UNIT, Box, Linear, Program, at, combine

LARGEST_SCALE = 1e11
_Status = highspy.HighsModelStatus
_ATTEMPTS = (1e-9, "off"), (1e-9, "off"), (1e-9, "on"), (1e-7, "off")
# Not `threads`: HiGHS has one pool for the process, and fails a solver that asks for another size.
_OPTIONS: dict[str, bool | str | int | float] = {
    "output_flag": False,
    "small_matrix_value": 1e-12,
    "dual_feasibility_tolerance": 1e-10,
}


def rational(value: Number, within: float = 1e-13) -> Number:
    """The simple fraction that a float is a rounding of, if there is one.

    Most floats are within 1e-10 of such a fraction, and a share moved that far can cut off every world.
    """
    if isinstance(value, float) and math.isfinite(value):
        for largest, room in (
            (10**3, 100 * within),
            (10**5, min(within, 1e-11)),
            (10**6, min(within, 1e-11) / 1000),
        ):
            near = Fraction(value).limit_denominator(largest)
            if abs(near - value) <= room * (min(1, abs(value) * 1000) if near else min(1, within * 1e9)):
                return near
    return value


class Cone:
    """A program relaxed to a box."""

    def __init__(self, program: Program, box: Box, budget: Budget) -> None:
        self.program, self.box, self.budget = program, box, budget
        equal, at_least = self.rows(exact=False)
        self.highs = highspy.Highs()
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        lower = np.where(np.arange(program.columns) <= program.cells, 0, -np.inf)
        self.highs.addVars(program.columns, lower, np.full(program.columns, np.inf))
        self.add(equal, 0, 0)
        self.add(at_least, 0, math.inf)
        self.visited = np.zeros((0, program.columns))
        self.entries = self.highs.getNumNz()
        budget.spend(3 * self.entries)

    def rows(self, exact: bool) -> tuple[list[Linear], list[Linear]]:
        equal, at_least = self.program.relaxation(self.box, exact)
        return self.program.equal_zero + equal, self.program.nonnegative + self.program.positive + at_least

    def add(self, forms: Sequence[Linear], low: float, high: float) -> None:
        starts = np.cumsum([0, *map(len, forms)], dtype=np.int32)
        columns = np.fromiter((column for form in forms for column in form), np.int32)
        values = np.fromiter((value for form in forms for value in form.values()), np.float64)
        self.highs.addRows(
            len(forms),
            np.full(len(forms), float(low)),
            np.full(len(forms), float(high)),
            len(values),
            starts[:-1],
            columns,
            values,
        )

    @contextmanager
    def trial(self) -> Iterator[None]:
        rows, columns = self.highs.getNumRow(), self.highs.getNumCol()
        try:
            yield
        finally:
            extra = np.arange(rows, self.highs.getNumRow(), dtype=np.int32)
            self.highs.deleteRows(len(extra), extra)
            extra = np.arange(columns, self.highs.getNumCol(), dtype=np.int32)
            self.highs.deleteCols(len(extra), extra)

    def solve(self, objective: Linear) -> tuple[float, Array | None]:
        """The maximum and a point that reaches it; -inf when there is no point."""
        self.budget.spend(self.entries)
        count = self.highs.getNumCol()
        costs = np.zeros(count)
        costs[list(objective)] = [float(value) for value in objective.values()]
        if not math.isfinite(scale := float(np.abs(costs).max()) or 1.0):
            raise Unreliable("it changes too steeply to follow")
        self.highs.changeColsCost(count, np.arange(count, dtype=np.int32), -costs / scale)
        for tolerance, presolve in _ATTEMPTS:
            # From an old basis HiGHS can loop without counting an iteration. A fresh start gets through.
            self.highs.setOptionValue("time_limit", self.highs.getRunTime() + 1 + 1e-4 * self.entries)
            self.highs.setOptionValue("primal_feasibility_tolerance", tolerance)
            self.highs.setOptionValue("presolve", presolve)
            self.highs.run()
            status = self.highs.getModelStatus()
            if status == _Status.kOptimal:
                point = np.array(self.highs.getSolution().col_value)
                # Rounding must not put mass in an empty cell, or an invariance would apply there.
                cleaned = np.where(np.abs(point) < 1e-12 * point[0], 0, point)
                return float(costs @ point), (cleaned / point[0] if point[0] > 1e-12 else None)
            if status in (_Status.kInfeasible, _Status.kUnbounded):
                return (-math.inf if status == _Status.kInfeasible else math.inf), None
            self.highs.clearSolver()
        raise Unreliable("its numbers are too far apart in size to solve reliably")

    def maximum(self, top: Linear, bottom: Linear = UNIT) -> tuple[float, Array | None]:
        """Of `top / bottom` where `bottom` is positive (Charnes and Cooper, 1962)."""
        with self.trial():
            self.add([bottom], 1, 1)
            return self.solve(top)

    def range(
        self, top: Linear, bottom: Linear = UNIT, known: tuple[float, float] = (-math.inf, math.inf)
    ) -> tuple[float, float]:
        """An end that some earlier solution shows to be no better than the `known` one needs no program."""
        ends = list(known)
        tops, bottoms = (
            self.visited[:, list(form)] @ np.array(list(form.values()), float) for form in (top, bottom)
        )
        ratios = tops[bottoms > 1e-7] / bottoms[bottoms > 1e-7]
        for side, sign in enumerate((-1, 1)):
            if not (sign * (ratios - known[side]) > -1e-10).any():
                try:
                    value, point = self.maximum(combine((sign, top)), bottom)
                except Unreliable:
                    continue  # the known end still holds
                ends[side] = sign * value
                self.visited = self.visited if point is None else np.vstack([self.visited[-100:], point])
        return ends[0], ends[1]

    def inside(self, zero: Sequence[Linear] = (), positive: Sequence[Linear] = ()) -> Array | None:
        """A point at which all that must be positive is."""
        with self.trial():
            self.add([*self.program.positive, *positive], 1, math.inf)
            self.add([UNIT], 1, LARGEST_SCALE)
            self.add(zero, 0, 0)
            return self.solve({0: -1})[1]

    def spread(self, forms: Sequence[Linear]) -> Array | None:
        """A point at which as many of these are positive as can be."""
        with self.trial():
            first = self.highs.getNumCol()
            self.highs.addVars(len(forms), np.zeros(len(forms)), np.ones(len(forms)))
            self.add([{**form, first + k: -1} for k, form in enumerate(forms)], 0, math.inf)
            self.add([UNIT], 1, LARGEST_SCALE)
            point = self.solve({0: -1e-9, **dict.fromkeys(range(first, first + len(forms)), 1)})[1]
        return None if point is None else point[:first]

    def exactly(self, point: Array) -> list[Fraction] | None:
        """A rational point on the same face, verified against every row; None if the rows are not exact."""
        equal, at_least = self.rows(exact=True)
        tight = [form for form in at_least if abs(at(form, point)) < 1e-12]
        used = {c for c, value in enumerate(point) if abs(value) > 1e-14 or c > self.program.cells}
        solved: dict[int, dict[int, Number]] = {}
        for form in equal + tight:
            row = combine(*((Fraction(k), solved.get(c, {c: 1})) for c, k in form.items() if c in used))
            pivot = max(row, default=0)
            if pivot:
                definition = combine((-1 / row.pop(pivot), row))
                for column, other in solved.items():
                    if pivot in other:
                        solved[column] = combine((other.pop(pivot), definition), (1, other))
                solved[pivot] = definition
        exact = [
            Fraction(value).limit_denominator(10**12) if c in used else Fraction(0)
            for c, value in enumerate(point.tolist())
        ]
        for column, definition in solved.items():
            exact[column] = Fraction(sum(k * exact[c] for c, k in definition.items()))

        def value(form: Linear) -> Number:
            return sum(Fraction(k) * exact[c] for c, k in form.items())

        fits = (
            all(value(form) == 0 for form in equal)
            and all(value(form) >= 0 for form in at_least)
            and all(value(form) > 0 for form in self.program.positive)
            and min(exact[: self.program.cells + 1]) >= 0
        )
        return exact if fits else None
