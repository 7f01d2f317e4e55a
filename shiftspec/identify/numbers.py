"""What the spec's own facts say about a quantity: its exact value, or its range with two worlds."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

from attrs import evolve, frozen

from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Expr, Number, Variable, base_variables, roots, walk
from shiftspec.language.spec import Domain
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import End, NoWorld, Problem
from shiftspec.worlds.regions import only_means_matter
from shiftspec.worlds.simplex import rational
from shiftspec.worlds.space import Shape, Space, is_unfitted, space_for
from shiftspec.worlds.statements import Stated, Statement, blind_to, idle_variables, mentions, statements_of
from shiftspec.worlds.verify import World, fits

SMALL_SPACE = 256
MOST_FINE_CELLS, FURTHER = 200, 1.25
ONE_VALUE = 1e-9


def components(statements: Sequence[Statement]) -> list[tuple[set[Variable], list[Statement]]]:
    """Statements that share no variable cannot bear on one another."""
    found: list[tuple[set[Variable], list[Statement]]] = []
    for statement in statements:
        variables = set(statement.variables)
        touching = [part for part in found if not part[0].isdisjoint(variables)]
        found = [part for part in found if part[0].isdisjoint(variables)]
        found.append(
            (
                variables.union(*(part[0] for part in touching)),
                [*(s for part in touching for s in part[1]), statement],
            )
        )
    return found


def bearing_on(exprs: Iterable[Expr], statements: Sequence[Statement]) -> list[Statement]:
    variables, pending, reached = roots(exprs), list(statements), 0
    while len(variables) > reached:
        reached, waiting = len(variables), []
        for statement in pending:
            if variables.isdisjoint(statement.variables):
                waiting.append(statement)
            else:
                variables |= statement.variables
        pending = waiting[::-1]
    return [statement for statement in statements if not variables.isdisjoint(statement.variables)]


def classes_of(setting: Setting) -> frozenset[Variable]:
    models = setting.spec.models.values()
    return frozenset(v for model in models for v in (model.outcome, model.output))


@lru_cache(maxsize=128)
def _problem(
    setting: Setting,
    statements: tuple[Statement, ...],
    exprs: tuple[Expr, ...],
    shape: tuple[int, frozenset[Variable], bool],
    regular: bool,
) -> Problem:
    variant, idle, is_fine = shape
    space = space_for(
        statements, exprs, shape=Shape(variant, idle=idle, is_fine=is_fine), classes=classes_of(setting)
    )
    try:
        return Problem(statements, space, partial(fits, setting=setting), regular=regular)
    except NoWorld:
        if only_means_matter([e for s in statements for e in mentions(s)]):
            raise
        raise OverBudget("no stand-in for its real variables meets the stated facts") from None


def problem_for(
    setting: Setting,
    statements: Sequence[Statement],
    exprs: Sequence[Expr],
    variant: int = 0,
    regular: bool = False,
    is_fine: bool = False,
) -> Problem:
    """On finite variables the cells do not depend on the question, so claims share one problem."""
    idle = idle_variables(statements, exprs)
    variables = sorted(
        base_variables([*exprs, *(e for s in statements for e in mentions(s))]), key=lambda v: v.name
    )
    finite = all(v.type.finite and not v.type.open for v in roots(variables) - idle)
    finite &= not any(map(is_unfitted, walk(exprs)))
    return _problem(
        setting,
        tuple(statements),
        tuple(variables if finite else exprs),
        (variant * (not finite), idle, is_fine),
        regular,
    )


def local_problem(setting: Setting, exprs: Sequence[Expr]) -> Problem:
    """A relaxation: the lines of the domains that mention these variables, and assumptions if there is
    room.
    """
    statements = bearing_on(exprs, statements_of(setting))
    if not any(isinstance(s, Stated) for s in statements) or not is_small(setting, statements, exprs):
        variables = roots(exprs)
        statements = [
            s for s in statements if isinstance(s, Stated) and not variables.isdisjoint(s.variables)
        ]
    return problem_for(setting, statements, exprs)


def is_small(
    setting: Setting, statements: Sequence[Statement], exprs: Sequence[Expr], most: int = SMALL_SPACE
) -> bool:
    if len(frozenset().union(*(statement.variables for statement in statements))) > 16:
        return False
    try:
        space_for(
            statements,
            exprs,
            shape=Shape(idle=idle_variables(statements, exprs)),
            classes=classes_of(setting),
            most=most,
        )
    except OverBudget:
        return False
    return True


def statements_for(setting: Setting, exprs: Sequence[Expr]) -> list[Statement]:
    """All of them where that is cheap, so that the worlds shown are whole."""
    statements = statements_of(setting)
    bearing = bearing_on(exprs, statements)
    return (
        statements if len(bearing) < len(statements) and is_small(setting, statements, exprs, 32) else bearing
    )


@frozen(eq=False)
class Range:
    low: float
    high: float
    sharp: bool
    problem: Problem
    ends: tuple[End, End]  # on the problem's own cells

    @property
    def is_point(self) -> bool:
        return self.high - self.low <= ONE_VALUE * max(1, abs(self.low)) and math.isfinite(self.low)

    @property
    def reached(self) -> float:
        """How far apart two worlds were found to be."""
        low, high = (end.reached for end in self.ends)
        return 0.0 if low is None or high is None else high - low

    def value(self, quantity: Expr) -> Number:
        witness = next((end.witness for end in self.ends if end.witness), None)
        exact = self.problem.exact_value(quantity, witness) if witness else None
        return (
            exact
            if exact is not None and abs(exact - self.low) < 1e-7 * max(1, abs(self.low))
            else (self.low + self.high) / 2
        )


def _on_finer_points(
    setting: Setting, statements: Sequence[Statement], quantity: Expr, regular: bool, bounds: list[float]
) -> list[float]:
    """A curved function can be extreme between a few points. An end that moves on many is moved on a bit."""
    try:
        problem = problem_for(setting, statements, [quantity], regular=regular, is_fine=True)
        if not problem.is_polytope and problem.space.size > MOST_FINE_CELLS:
            return bounds
        ends = problem.extremes(quantity)
    except (OverBudget, NoWorld, Undefined):
        return bounds
    found, (least, most) = [], map(float, limits(quantity))
    for sign, bound, end in zip((-1, 1), bounds, ends, strict=True):
        moved = 0 if end.reached is None else sign * (end.reached - bound)
        is_further = moved > 1e-6 * max(1, abs(bound))
        found.append(min(max(bound + sign * moved * FURTHER, least), most) if is_further else bound)
    return found


@lru_cache(maxsize=64)
def range_of(setting: Setting, quantity: Expr, regular: bool = False) -> Range:
    """An end that moves when the stand-ins change is their doing, and gives way to the quantity's own
    limit.
    """
    statements = statements_for(setting, [quantity])
    problem = problem_for(setting, statements, [quantity], regular=regular)
    try:
        ends = problem.extremes(quantity)
    except (Undefined, NoWorld) as error:
        if problem.space.rough or problem.space.coarse or not _has_a_world(problem):
            raise OverBudget("no world was found that meets the stated facts and its conditions") from error
        raise
    bounds, sharp = [end.bound for end in ends], all(end.sharp for end in ends)
    if sharp and abs((ends[1].reached or 0) - (ends[0].reached or 0)) <= ONE_VALUE:
        bounds = [ends[0].reached or 0.0] * 2
    if not problem.space.faithful:
        others = problem_for(setting, statements, [quantity], 1, regular).extremes(quantity)
        untrusted = problem.space.rough or (problem.space.coarse and bounds[1] - bounds[0] > ONE_VALUE)
        for side, (limit, other) in enumerate(zip(limits(quantity), others, strict=True)):
            reached = ends[side].reached, other.reached
            if not (untrusted or sharp or None in reached) and math.isclose(
                reached[0] or 0, reached[1] or 0, abs_tol=1e-4
            ):
                bounds[side] = (min, max)[side](bounds[side], other.bound)  # only the searches' reach differs
            elif untrusted or not math.isclose(bounds[side], other.bound, rel_tol=1e-6, abs_tol=1e-6):
                # An end that grows with the stand-in's reach is infinite. Any other is only unknown.
                outwards = (2 * side - 1) * other.bound
                grows = (
                    outwards - abs(bounds[side]) > max(0.3 * abs(bounds[side]), 1e-3)
                    and abs(limit) == math.inf
                )
                bounds[side], sharp = (
                    float(limit),
                    sharp and (grows or math.isclose(bounds[side], limit, abs_tol=1e-6)),
                )
        exprs = [quantity, *(e for s in statements for e in mentions(s))]
        if bounds != list(limits(quantity)) and not only_means_matter(exprs):
            finer = _on_finer_points(setting, statements, quantity, regular, bounds)
            bounds, sharp = finer, sharp and finer == bounds
    low, high = (
        float(
            rational(
                bound,
                3e-9
                if abs(bound - (end.reached or 0)) > 1e-10
                else 1e-11
                if problem.space.faithful
                else 1e-9,
            )
        )
        for bound, end in zip(bounds, ends, strict=True)
    )
    return Range(low, high, sharp, problem, ends)


def _has_a_world(problem: Problem) -> bool:
    try:
        return problem.any_world() is not None
    except NoWorld:
        return False


def outcomes_in(setting: Setting, quantity: Expr) -> set[Variable]:
    return roots([quantity]) & setting.outcomes


def ignorance(setting: Setting, quantity: Expr, statements: Sequence[Statement]) -> list[Statement]:
    """What would be left if nothing were known about the outcome; with none in the claim, about anything."""
    hidden = outcomes_in(setting, quantity)
    return blind_to(hidden, statements) if hidden else []


def widest(
    setting: Setting, quantity: Expr, space: Space, statements: Sequence[Statement]
) -> tuple[End, End]:
    def accepts(world: World) -> bool:
        return True

    return Problem(ignorance(setting, quantity, statements), space, accepts).extremes(quantity)


def only_facts(setting: Setting, domain: Domain) -> Setting:
    """The setting that knows nothing but this domain's own lines."""
    empty = Domain(setting.target.name, "target")
    spec = evolve(setting.spec, source=domain if domain.role == "source" else None)
    return Setting(spec, empty if domain.role == "source" else domain, (), ())
