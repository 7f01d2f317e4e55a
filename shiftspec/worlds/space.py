"""The finite set of cells on which worlds are sought.

A variable that is not finite gets a stand-in: a few points in each region that the spec tells apart.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from attrs import Factory, define, evolve, frozen

from shiftspec.language.expr import (
    FITTED,
    LEARNT,
    Const,
    Curve,
    Expr,
    Mean,
    Number,
    Op,
    Variable,
    base_variables,
    causes,
    op,
    operands,
    roots,
    tests_in,
    walk,
)
from shiftspec.language.spec import Fact, KnownLaw
from shiftspec.law.rows import Array, Rows
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.laws import extent, landmarks_of
from shiftspec.worlds.probing import gives_away_inputs, shows_all
from shiftspec.worlds.regions import Region, copies_of, regions_of, turning_points
from shiftspec.worlds.simplex import rational
from shiftspec.worlds.statements import Link, Stated, Statement, mentions

MOST_CELLS = 5000
WIDEST_CHANNEL, FINE_DEPTH = 8, 40


@frozen(eq=False, slots=False)
class Space:
    points: Mapping[Expr, Array]  # each variable's value in each cell, as exactly as we have it
    regions: Mapping[Variable, tuple[Sequence[Region], Array]]
    functions: tuple[Link, ...]  # model outputs that the cells leave free, though their inputs fix them
    faithful: bool  # every world of the spec is a world on these cells
    rough: bool  # tests may have outcomes, or leave room for values, that no cell shows
    size: int
    coarse: bool  # its points cannot be trusted to reach an extreme, only to show that a value is fixed

    @cached_property
    def rows(self) -> Rows:
        return Rows(
            {v: p if v.type.finite else p.astype(float) for v, p in self.points.items()}, np.ones(self.size)
        )

    @cached_property
    def exact_rows(self) -> Rows:
        return Rows(self.points, np.full(self.size, Fraction(1), object))


@frozen
class Shape:
    """How to make a space smaller or different.

    `merged` variables copy another, or with None are constant.
    """

    variant: int = 0
    merged: Mapping[Variable, Variable | None] = Factory(dict)
    idle: frozenset[Variable] = frozenset()  # constant too, at no loss
    is_fine: bool = False  # many points for each number whose size matters
    stretch: int = 1  # of the points that stand for no limit


def is_unfitted(expr: Expr) -> bool:
    """Bins by quantile, or periods, before the rows are read: some function of their argument."""
    return (
        isinstance(expr, Op)
        and expr.name in FITTED
        and (
            expr.type.open
            or (expr.name in LEARNT and expr.fitted is None)
            or (expr.name == "bins" and len(expr.args) == 2 and len(expr.type.levels) > 1)
        )
    )


def relevant_variables(exprs: Sequence[Expr], observed: Iterable[Expr]) -> tuple[list[Variable], list[Expr]]:
    """The variables that a search must vary, and the observed values that bear on them.

    An output with an input that is not finite, and that nothing else mentions, can be anything.
    """
    found = dict.fromkeys(base_variables(exprs))
    seen, pending = list[Expr](), list(observed)
    while True:
        reached = {v for v in walk(found, causes) if isinstance(v, Variable)}
        bearing = [e for e in pending if not reached.isdisjoint(walk([e], causes))]
        seen, pending = seen + bearing, [e for e in pending if e not in bearing]
        before = len(found)
        found |= dict.fromkeys(base_variables(e for e in bearing if not isinstance(e, Variable) or causes(e)))
        for output in [v for v in found if v.inputs]:
            inputs = base_variables(output.inputs or ())
            if all(v in found or v.type.finite for v in inputs):
                found |= dict.fromkeys(inputs)
        if len(found) == before and not bearing:
            return list(found), [e for e in seen if set(base_variables([e])) <= found.keys()]


@define(slots=False)
class _Builder:
    statements: Sequence[Statement]
    exprs: list[Expr]
    variables: list[Variable]
    observed: Sequence[Expr]
    shape: Shape
    classes: frozenset[Variable]
    regions: dict[Variable, list[Region]] = Factory(dict)
    depth: dict[Variable, int] = Factory(dict)  # points for each region
    # output -> the input that encodes it, stride
    carried: dict[Variable, tuple[Variable, int]] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        self.size_stand_ins()
        self.choose_carriers()

    @cached_property
    def numeric(self) -> set[Variable]:
        """Variables whose size matters, and not only which side of a test they are on."""
        values = [
            p.of if isinstance(p, Mean) else p.score for p in walk(self.exprs) if isinstance(p, Mean | Curve)
        ]
        parts = walk(values, lambda part: () if part.type.finite else operands(part))
        return {part for part in parts if isinstance(part, Variable) and not part.type.finite}

    @cached_property
    def entangled(self) -> set[Variable]:
        """Variables in a test that no cut on one line settles."""
        found: set[Variable] = set()
        for test in tests_in(self.exprs):
            inside = base_variables([test])
            if (len(inside) > 1 or any(v.type.vector for v in inside)) and test.name != "decision":
                found.update(v for v in inside if not v.type.finite)
        return found

    @cached_property
    def laws(self) -> list[KnownLaw]:
        return [s.line for s in self.statements if isinstance(s, Stated) and isinstance(s.line, KnownLaw)]

    @cached_property
    def facts(self) -> list[Fact]:
        return [s.line for s in self.statements if isinstance(s, Stated) and isinstance(s.line, Fact)]

    def landmarks(self, variable: Variable) -> list[Number]:
        """Cuts that let two known laws be compared, and a stated mean square be met."""
        laws = [law for law in self.laws if law.variable == variable]
        linked = len(laws) > 1 and any(
            isinstance(s, Link) and variable in roots(s.of) for s in self.statements
        )
        squares = [
            f.low**0.5
            for f in self.facts
            if isinstance(f.quantity, Mean)
            and f.quantity.of == op("^", variable, Const(2))
            and 0 < f.low == f.high
        ]
        return [
            *(landmarks_of(*laws[:2]) if linked else ()),
            *(
                side * rational(root)
                for root in squares[:2]
                if isinstance(rational(root), Fraction)
                for side in (1, -1)
            ),
        ]

    def spare_points(self, variable: Variable) -> int:
        """A condition can explain any dependence only if it has a point for each value of one side."""
        sides = [
            min(math.prod(len(e.type.levels) or 2 for e in side) for side in (link.of, link.across))
            for link in self.statements
            if isinstance(link, Link) and link.across and variable in link.given and self.shape.variant
        ]
        return max(2 + self.shape.variant, min(max(sides, default=0), WIDEST_CHANNEL))

    def breadth(self, variable: Variable) -> int:
        if variable.type.finite:
            spare = self.spare_points(variable) if variable.type.open and variable not in self.classes else 0
            return max(1, len(variable.type.levels) + spare)
        return len(self.regions[variable]) if variable in self.regions else max(1, len(variable.type.levels))

    def count(self, variable: Variable) -> int:
        return self.breadth(variable) * self.depth.get(variable, 1)

    def size_stand_ins(self) -> None:
        links = [s for s in self.statements if isinstance(s, Link)]
        whole = {e for link in links for e in (*link.of, *link.given, *link.across)}
        linked = set(base_variables(e for e in whole if not e.type.finite))
        for variable in self.variables:
            if not variable.type.finite:
                if not variable.type.vector:
                    ends = [end for law in self.laws if law.variable == variable for end in extent(law)]
                    means = [
                        f.low
                        for f in self.facts
                        if isinstance(f.quantity, Mean) and f.quantity.of == variable and f.low == f.high
                    ]
                    self.regions[variable] = regions_of(
                        variable,
                        self.exprs,
                        [
                            *ends,
                            *self.landmarks(variable),
                            *(means[:8] or turning_points(variable, self.exprs)[:8]),
                        ],
                    )
                rich = variable in self.numeric or variable in self.entangled
                spare = self.spare_points(variable)
                self.depth[variable] = (
                    max(3 + self.shape.variant, spare) if rich else spare if variable in linked else 1
                )
                if self.shape.is_fine and variable in self.numeric and not variable.type.vector:
                    self.depth[variable] = FINE_DEPTH
        # A stand-in with too few points would fake a failure of rank.
        hidden = math.prod(
            self.breadth(v)
            for v in base_variables({e for link in links for e in link.given})
            if v.type.finite
        )
        emitted = set(base_variables(e for link in links for e in link.of))
        for variable in base_variables(e for e in self.observed if not e.type.finite):
            if variable in self.depth and (variable in emitted or variable.inputs):
                self.depth[variable] = max(
                    self.depth[variable], math.ceil(min(hidden, WIDEST_CHANNEL) / self.breadth(variable))
                )

    def choose_carriers(self) -> None:
        for output in reversed(
            [v for v in walk(self.variables, causes) if isinstance(v, Variable) and v.inputs]
        ):
            inputs = base_variables(output.inputs or ())
            if (
                output in self.variables
                and set(inputs) <= set(self.variables)
                and output not in self.shape.idle
            ):
                rich = [
                    v
                    for v in output.inputs or ()
                    if v in self.depth and self.shape.merged.get(v, v) is not None
                ]
                if rich:
                    carrier = min(
                        rich, key=lambda v: (v.type.kind != "opaque", self.shape.merged.get(v, v) != v)
                    )
                    self.carried[output] = carrier, self.depth[carrier]
                    self.depth[carrier] *= self.count(output)

    def leader(self, variable: Variable) -> Variable | None:
        return None if variable in self.shape.idle else self.shape.merged.get(variable, variable)

    def axes(self) -> dict[Variable, int]:
        sizes: dict[Variable, int] = {}
        for variable in self.variables:
            if variable not in self.carried and (leader := self.leader(variable)) is not None:
                sizes[leader] = max(sizes.get(leader, 1), self.count(variable))
        return sizes

    def values(self, variable: Variable) -> Array:
        count, depth, variant = self.count(variable), self.depth.get(variable, 1), self.shape.variant
        if variable.type.finite:
            return np.arange(count)
        if variable.type.vector:
            return _vectors(self.breadth(variable), depth, variant)
        with_ends = depth > 1 and (variable in self.numeric or variable in self.entangled)
        reach = self.reach if with_ends else Fraction(depth + 1)
        # Each output that it carries goes with every value, or the output would have to rise with it.
        own = min(
            (stride for by, stride in self.carried.values() if by == variable and with_ends), default=depth
        )
        points = [region.points(own, variant, with_ends, reach) for region in self.regions[variable]]
        return np.array([point for row in points for point in copies_of(row, depth // own)], object)

    @cached_property
    def reach(self) -> Number:
        """Far enough out to meet any stated mean, and to land on both sides of any test."""
        squares = [
            math.fabs(f.high) ** 0.5
            for f in self.facts
            if isinstance(f.quantity, Mean) and getattr(f.quantity.of, "name", "") == "^"
        ]
        plain = [
            end
            for f in self.facts
            if not squares or not isinstance(f.quantity, Mean) or getattr(f.quantity.of, "name", "") != "^"
            for end in (f.low, f.high)
        ]
        numbers = [*squares, *plain, *(part.value for part in walk(self.exprs) if isinstance(part, Const))]
        largest = max([1, *(n for n in map(math.fabs, numbers) if n < 1e9)])
        # A mean can come from a rare part alone.
        shares = [
            min(end, 1 - end)
            for f in self.facts
            if isinstance(f.quantity, Mean) and f.quantity.of.type.binary
            for end in {f.low, f.high}
            if 0 < end < 1
        ]
        times = max(40 if self.entangled else 8, min(2 / math.prod(sorted(shares)[:2]), 1e5))
        return Fraction(math.ceil(times * largest) * self.shape.stretch)

    def build(self, most: int) -> Space:
        sizes = self.axes()
        total = math.prod(sizes.values())
        if total > most:
            raise OverBudget(f"its variables make more than the limit of {most:,} cells")
        grid = dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), total), strict=True))
        index: dict[Variable, Array] = {}
        points: dict[Expr, Array] = {}
        for variable in (
            v for v in walk(self.variables, causes) if isinstance(v, Variable) and v in self.variables
        ):
            if variable in self.carried:
                carrier, stride = self.carried[variable]
                others = [v for v in variable.inputs or () if self.leader(v) != self.leader(carrier)]
                shift = sum(Rows(points, np.ones(total)).groups([v])[0] for v in others)
                position = index[carrier] // stride + shift
            else:
                position = (
                    np.zeros(total, np.intp) if (leader := self.leader(variable)) is None else grid[leader]
                )
            index[variable] = position % self.count(variable)
            points[variable] = self.values(variable)[index[variable]]
        unfitted = [part for part in walk([*self.exprs, *self.observed]) if is_unfitted(part)]
        for part in unfitted:
            if part.type.vector:
                raise OverBudget(
                    "a recalibrated model of many classes has no stand-in until the rows are read"
                )
            rank, count = Rows(points, np.ones(total)).groups(operands(part))
            points[part] = (
                rank * min(count, max(2, len(part.type.levels))) // count
                if part.type.finite
                else rank / count
            )
        functions = tuple(
            Link((v,), v.inputs, certain=True)
            for v in self.variables
            if v.inputs and v not in self.carried and set(base_variables(v.inputs)) <= set(self.variables)
        )
        faithful = not self.shape.merged and all(
            v.type.finite and not v.type.open for v in self.variables if v not in self.shape.idle
        )
        regions = {v: (self.regions[v], index[v] // self.depth[v]) for v in self.regions}
        entangled = self.entangled - self.shape.idle
        coarse = bool({*entangled, *(v for v in self.numeric if v.type.vector)} - self.shape.idle)
        links = (s for s in self.statements if isinstance(s, Link))
        rough = bool(unfitted) or any(gives_away_inputs(link, self.exprs) for link in links)
        space = Space(points, regions, functions, faithful, rough, total, coarse)
        tests = [test for test in tests_in(self.exprs) if not entangled.isdisjoint(base_variables([test]))]
        if tests and not rough and (entangled & self.numeric or not shows_all(space.rows, tests)):
            return evolve(space, rough=True)
        return space


def _vectors(classes: int, depth: int, variant: int) -> Array:
    """For each class, probability vectors that favour it, from barely to almost surely."""
    vectors: list[Any] = []
    for top in range(classes):
        for step in range(depth):
            rest = [Fraction(100 + (top + (-1) ** step * k) % classes, 100) for k in range(classes)]
            rest[top] = (
                1
                + Fraction(classes, 50)
                + (3 + variant) ** (8 * step // max(1, depth - 1) + (depth == 1))
                - Fraction(99, 100)
                + Fraction(step, 1000)
            )
            vectors.append([part / sum(rest) for part in rest])
    return np.array(vectors, object)


def space_for(
    statements: Sequence[Statement],
    exprs: Sequence[Expr],
    observed: Sequence[Expr] = (),
    *,
    shape: Shape | None = None,
    classes: Iterable[Variable] = (),
    most: int = MOST_CELLS,
) -> Space:
    """`classes` are outcomes and decisions, whose listed levels are all that there are."""
    everything = [*exprs, *(expr for statement in statements for expr in mentions(statement))]
    variables, seen = relevant_variables(everything, observed)
    return _Builder(
        statements,
        [*everything, *seen],
        sorted(variables, key=lambda v: v.name),
        seen,
        shape or Shape(),
        frozenset(classes),
    ).build(most)
