"""The worlds of some statements on one space, and what a quantity can be in them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Number, Role, terms
from shiftspec.language.spec import Fact
from shiftspec.law.rows import Array, Rows
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import conditions_of, measure, value_in
from shiftspec.worlds.budget import Budget, OverBudget
from shiftspec.worlds.encode import encode
from shiftspec.worlds.forms import Compiler, NotAlgebraic
from shiftspec.worlds.program import UNIT, Box, Linear, Program, mass
from shiftspec.worlds.search import SHARP, Search, Witness, negated
from shiftspec.worlds.settle import settle
from shiftspec.worlds.simplex import rational
from shiftspec.worlds.space import Space
from shiftspec.worlds.statements import BOTH, Stated, Statement, Tilted
from shiftspec.worlds.verify import World

SET_UP_BUDGET = 3e7
SEARCH_BUDGET = 2.5e6
STEP_INSIDE = 1e-5


class NoWorld(Exception):
    """Nothing fits."""


@frozen(eq=False)
class End:
    bound: float  # no world goes past it
    reached: float | None = None  # some world comes arbitrarily close to it
    witness: Witness | None = None

    @property
    def sharp(self) -> bool:
        return self.reached is not None and abs(self.bound - self.reached) <= SHARP * max(
            1, abs(self.reached)
        )


class Problem:
    def __init__(
        self,
        statements: Sequence[Statement],
        space: Space,
        accepts: Callable[[World], bool],
        *,
        regular: bool = False,
        program: Program | None = None,
        box: Box | None = None,
    ) -> None:
        """`accepts` has the last word on every world. Given a `box`, the program is not tightened."""
        self.statements, self.space, self.accepts, self.regular = statements, space, accepts, regular
        self.rows = space.rows if program else space.exact_rows
        self.program = program or encode(statements, space, self.rows)
        self.box = Box(self.program.ranges, {}).narrowed(box.shares) if box else self.tightened()
        if not box and not self.is_polytope:
            self.program = encode(statements, space, self.rows, self.possible)
            self.box = self.tightened()
            del self.roomy

    def tightened(self) -> Box:
        search = Search(self.program, Budget(SET_UP_BUDGET), None, self.regular)
        if (box := search.tightened(search.box)) is None:
            raise NoWorld
        return box

    def search(self, program: Program | None = None, budget: float = SEARCH_BUDGET) -> Search:
        """The budget allows for a few passes over a large program, and many over a small one."""
        return Search(
            program or self.program, Budget(budget + 400 * self.program.columns), self.box, self.regular
        )

    @property
    def is_polytope(self) -> bool:
        return not self.search().loose_shares()

    @cached_property
    def has_side_conditions(self) -> bool:
        """Statements that the program leaves out, and that a line between two worlds need not keep."""
        quantities = (
            s.line.quantity for s in self.statements if isinstance(s, Stated) and isinstance(s.line, Fact)
        )
        return any(isinstance(s, Tilted) for s in self.statements) or any(
            isinstance(t, Curve) for q in quantities for t in terms(q)
        )

    def cells(self, point: Array) -> Array:
        chances = np.maximum(point[1 : self.program.cells + 1], 0).reshape(2, -1)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def world(self, point: Array) -> World:
        return {
            role: self.space.rows.weighted(chances)
            for role, chances in zip(BOTH, self.cells(point), strict=True)
        }

    def value(self, quantity: Expr | None, point: Array) -> float | None:
        try:
            return 0.0 if quantity is None else float(value_in(quantity, self.world(point)))
        except Undefined:
            return None

    def point_of(self, cells: Array) -> Array:
        return self.search().shares_at(cells.ravel())

    def appraise(
        self, quantity: Expr | None, sign: int, witness: Witness, repairs: Budget
    ) -> tuple[float, Witness] | None:
        if not all(
            self.accepts(self.world(witness.near_edge(step)))
            for step in (0.5, 1e-3)[: 1 + self.has_side_conditions]
        ):
            try:
                repairs.spend(0)
            except OverBudget:
                return None
            start = 0.999 * self.cells(witness.edge) + 0.001 * self.possible / self.possible.sum(
                axis=1, keepdims=True
            )
            cells = settle(start, self.statements, self.space)
            if cells is None or not self.accepts(self.world(point := self.point_of(cells))):
                return None
            witness = Witness(point, point)
        values = (self.value(quantity, witness.near_edge(step)) for step in (0, 1e-9, 1e-5))
        return next(((sign * value, witness) for value in values if value is not None), None)

    @cached_property
    def roomy(self) -> Array:
        """A point of the relaxation that uses every cell that any does."""
        point = (
            self.search(budget=SET_UP_BUDGET)
            .cone()
            .spread([mass([c + 1]) for c in range(self.program.cells)])
        )
        if point is None:
            raise NoWorld
        return point

    @cached_property
    def possible(self) -> Array:
        return np.asarray(self.cells(self.roomy) > 1e-12)

    def defined(self, quantity: Expr | None) -> Program:
        """Worlds in which a quantity is undefined do not count for it."""
        program = self.program.copy()
        for term in [] if quantity is None else terms(quantity):
            for conditions in conditions_of(term):
                Compiler(program, self.rows).chance(term.role, conditions)
        return program

    def any_world(
        self,
        quantity: Expr | None = None,
        trusting: bool = False,
        roomy: bool = False,
        budget: float = SEARCH_BUDGET,
    ) -> Witness | None:
        """None if the search gave out.

        If `trusting`, any point of the program will do. A `roomy` one uses every cell it can.
        """
        repairs, program = Budget(600), self.defined(quantity)
        program.positive += (
            [mass([cell + 1]) for cell in np.flatnonzero(self.possible).tolist()] if roomy else []
        )

        def appraise(witness: Witness) -> tuple[float, Witness] | None:
            if trusting:
                return (0.0, witness) if witness.certain else None
            found = self.appraise(quantity, 1, witness, repairs)
            return found and (0.0, found[1])

        bound, best = self.search(program, budget).maximise({}, UNIT, appraise, ceiling=0)
        if bound == -math.inf:
            raise NoWorld
        return best and best[1]

    def climb(
        self, quantity: Expr, sign: int, start: Witness, ceiling: float = math.inf
    ) -> tuple[float, Witness]:
        """Frank and Wolfe's method, moving one factor at a time. It finds worlds, and proves no bound."""
        search, witness = self.search(), start
        point = start.near_edge(STEP_INSIDE)[: self.program.columns]
        best = sign * (self.value(quantity, point) or 0.0)
        with suppress(OverBudget, Undefined):
            for _ in range(30):
                before = best
                for move in range(len(list(search.moves(point)))):
                    cone = search.cone(list(search.moves(point))[move])
                    edge = cone.maximum(self.slope(quantity, sign, point))[1]
                    if edge is None:
                        continue
                    trials = [
                        (self.value(quantity, point + step * (edge - point)), step)
                        for step in (1 - STEP_INSIDE, 0.8, 0.5, 0.25, 0.1, 0.02)
                    ]
                    value, step = max(
                        ((sign * v, step) for v, step in trials if v is not None), default=(best, 0)
                    )
                    if value > best + 1e-9 and self.accepts(
                        self.world(moved := point + step * (edge - point))
                    ):
                        witness = Witness(edge if step > 0.9 else moved, point)
                        best, point = value, moved
                    if best >= ceiling - 1e-4:
                        return best, witness
                if best < before + 1e-5:
                    break
        return best, witness

    def varies(self, quantity: Expr) -> bool:
        start = self.any_world(quantity)
        value = None if start is None else self.value(quantity, start.near_edge(STEP_INSIDE))
        if start is None or value is None:
            return False
        return any(
            self.climb(quantity, sign, start, sign * value + 1e-3)[0] > sign * value + 1e-6
            for sign in (1, -1)
        )

    def slope(self, quantity: Expr, sign: int, point: Array) -> Linear:
        world = self.world(point)
        total: dict[Role, Array] = {role: np.zeros(self.space.size) for role in BOTH}
        for term, gradient in measure(quantity, lambda term: world[term.role]).term_gradients():
            total[term.role] += sign * gradient
        return dict(enumerate(np.concatenate(list(total.values())).tolist(), 1))

    def extremes(
        self, quantity: Expr, budget: float = SEARCH_BUDGET, start: Witness | None = None
    ) -> tuple[End, End]:
        """Raises `NoWorld` if the quantity is undefined in every world."""
        program, (least, most) = self.defined(quantity), map(float, limits(quantity))
        try:
            form = Compiler(program, self.rows, self.space.regions).form(quantity)
        except NotAlgebraic:
            return self.local_extremes(quantity, start or self.any_world(quantity))
        search = self.search(program, budget)
        simple = len(program.products) == len(self.program.products) and self.is_polytope
        if not simple and start is None:
            with suppress(OverBudget):
                # A product of products gets its range only once the inner one has.
                for _ in range(1 if all(product.is_mass for product in program.products) else 2):
                    if (tight := self.search(program, SET_UP_BUDGET / 8).tightened(search.box)) is None:
                        raise NoWorld
                    search.box = tight
        ends = []
        for sign, ceiling in ((-1, -least), (1, most)):
            repairs, top = Budget(600), form.top if sign > 0 else negated(form.top)

            def appraise(
                witness: Witness, sign: int = sign, repairs: Budget = repairs
            ) -> tuple[float, Witness] | None:
                return self.appraise(quantity, sign, witness, repairs)

            search.budget = Budget(budget / 20 + 100 * program.columns)
            bound, best = search.maximise(
                top, form.bottom, appraise, appraise(start) if start else None, ceiling
            )
            if bound > (best[0] + SHARP if best else -math.inf):
                if best and (climbed := appraise(self.climb(quantity, sign, best[1], bound)[1])):
                    best = max(best, climbed, key=lambda found: found[0])
                search.budget = Budget(budget + 300 * program.columns)
                bound, best = search.maximise(top, form.bottom, appraise, best, bound)
            if bound == -math.inf:
                raise NoWorld
            ends.append(End(sign * bound, best and sign * best[0], best and best[1]))
        return ends[0], ends[1]

    def local_extremes(
        self, quantity: Expr, start: Witness | None, within: Sequence[Number] = ()
    ) -> tuple[End, End]:
        ends = []
        for sign, limit in zip((-1, 1), map(float, within or limits(quantity)), strict=True):
            value, witness = self.climb(quantity, sign, start, sign * limit) if start else (None, None)
            ends.append(End(limit, None if value is None else sign * value, witness))
        return ends[0], ends[1]

    def exact_value(self, quantity: Expr, witness: Witness) -> Fraction | None:
        """The quantity in a rational world that is checked, exactly, against every row."""
        search = self.search(self.defined(quantity), SET_UP_BUDGET)
        fixed = {s: (rational(float(witness.inner[s]), 1e-9),) * 2 for s in search.loose_shares()}
        cone = search.cone(search.box.narrowed(fixed))
        inside = cone.inside()
        point = None if inside is None else cone.exactly(inside)
        if point is None:
            return None
        chances = np.array(point[1 : self.program.cells + 1], object).reshape(2, -1)
        laws: dict[Role, Rows] = {
            role: self.space.exact_rows.weighted(p) for role, p in zip(BOTH, chances, strict=True)
        }
        try:
            value = value_in(quantity, laws)
        except Undefined:
            return None
        return Fraction(value) if isinstance(value, Fraction | int) and value.denominator < 10**14 else None
