"""Moving along a curved set of worlds, where no factor can change unless another changes with it."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array
from shiftspec.worlds.problem import End, Problem
from shiftspec.worlds.program import Linear
from shiftspec.worlds.search import Witness

MOST_COLUMNS = 400
STEPS = 0.9, 0.5, 0.2, 0.05, 0.01  # the most by which a cell may shrink or grow, as a part of itself


class _Surface:
    """The program's equations in the cells and shares. `accepts` sees to its inequalities."""

    def __init__(self, problem: Problem) -> None:
        program = problem.program
        products = [p for p in program.products if max([0, *p.result, *p.factor]) <= program.cells]
        self.shares = np.array([p.share for p in products], int)
        known = {*range(program.cells + 1), *self.shares.tolist()}

        def matrix(forms: Sequence[Linear]) -> Array:
            found = np.zeros((len(forms), program.columns))
            for row, form in zip(found, forms, strict=True):
                row[list(form)] = list(form.values())
            return found

        self.linear = matrix([form for form in program.equal_zero if form.keys() <= known])
        self.results, self.factors = (
            matrix([p.result for p in products]),
            matrix([p.factor for p in products]),
        )
        self.cells = slice(1, program.cells + 1)

    def at(self, point: Array) -> tuple[Array, Array, Array]:
        """The equations' misses, their derivatives, and the unit in which each column moves.

        A cell moves in proportion to its size, so that it never changes sign (Dikin, 1967).
        """
        sizes, unit = self.factors @ point, np.zeros(len(point))
        curved = self.results - point[self.shares, None] * self.factors
        misses = np.append(self.linear @ point, curved @ point)
        curved[np.arange(len(sizes)), self.shares] = -sizes
        unit[self.shares], unit[self.cells] = 1, point[self.cells]
        return misses, np.vstack([self.linear, curved]) * unit, unit

    def nearest(self, point: Array) -> Array | None:
        for _ in range(12):
            misses, slopes, unit = self.at(point)
            if point[self.cells].min() < 0:
                break
            if np.abs(misses).max() < 1e-14:
                return point
            point = point - unit * np.linalg.lstsq(slopes, misses, rcond=1e-11)[0]
        return None

    def uphill(self, point: Array, gradient: Array) -> Array:
        _, slopes, unit = self.at(point)
        along = gradient * unit - np.linalg.lstsq(slopes, slopes @ (gradient * unit), rcond=1e-11)[0]
        size = np.abs(along[self.cells]).max()
        return np.asarray(unit * along / size if size > 1e-9 else 0 * along)


def slid(problem: Problem, quantity: Expr, sign: int, start: Witness, end: End) -> End:
    """The better of an end that is known, and the one reached from a world well inside."""
    if problem.program.columns > MOST_COLUMNS:
        return end
    surface, point = _Surface(problem), start.inner
    best = sign * (problem.value(quantity, point) or 0)
    for _ in range(60):
        gradient, before = np.zeros(len(point)), best
        gradient[surface.cells] = list(problem.slope(quantity, sign, point).values())
        direction = surface.uphill(point, gradient)
        for moved in (surface.nearest(point + step * direction) for step in STEPS if direction.any()):
            value = None if moved is None else problem.value(quantity, moved)
            if (
                moved is not None
                and value is not None
                and sign * value > best
                and problem.accepts(problem.world(moved))
            ):
                point, best = moved, sign * value
                break
        if best < before + 1e-6:
            break
    is_better = end.reached is None or best > sign * end.reached
    return End(end.bound, sign * best, Witness(point, point)) if is_better else end
