"""What the spec's `support` lines and facts rule out."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from shiftspec.identify.numbers import local_problem
from shiftspec.language.expr import (
    Const,
    Curve,
    Expr,
    Mean,
    Op,
    Role,
    Variable,
    base_variables,
    conjunction,
    op,
    roots,
    walk,
)
from shiftspec.language.printing import show, show_events
from shiftspec.law.rows import Array, first_of_each
from shiftspec.metrics.measure import conditions_of
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld, Problem
from shiftspec.worlds.statements import BOTH, Stated, statements_of


def _restricted(setting: Setting, exprs: Sequence[Expr]) -> list[Expr]:
    """Those that some line of a domain speaks of. The others can take any value."""
    spoken = frozenset().union(*(s.variables for s in statements_of(setting) if isinstance(s, Stated)))
    return [expr for expr in exprs if not spoken.isdisjoint(roots([expr]))]


def _occurring(problem: Problem, exprs: Sequence[Expr]) -> tuple[Array, Array]:
    """Each cell's value of these, and for each domain and value whether it can occur."""
    codes, count = problem.space.rows.groups(exprs)
    return codes, np.array([np.bincount(codes, possible, count) > 0 for possible in problem.possible])


def everything_can_occur(setting: Setting, exprs: Sequence[Expr]) -> bool:
    exprs = _restricted(setting, exprs)
    try:
        return not exprs or bool(_occurring(local_problem(setting, exprs), exprs)[1].all())
    except (OverBudget, NoWorld):
        return False


def overlap_possible(
    setting: Setting, given: Sequence[Expr], context: Sequence[Expr], borrower: Role
) -> bool:
    """Whether the lender can have every value of `given` that the borrower can."""
    given = _restricted(setting, given)
    if not given:
        return True
    try:
        problem = local_problem(setting, [*given, *context])
        codes, occurs = _occurring(problem, given)
    except (OverBudget, NoWorld):
        return False
    side = BOTH.index(borrower)
    return bool(occurs[1 - side][codes[problem.possible[side] & problem.space.rows.mask(context)]].all())


def uncovered(setting: Setting, given: Sequence[Expr]) -> Expr | None:
    """The event that `given` has a value that the target can have and the source cannot."""
    given = _restricted(setting, given)
    if not given:
        return None
    problem = local_problem(setting, given)
    codes, (in_source, in_target) = _occurring(problem, given)
    space = problem.space

    def event_at(cell: int) -> Expr:
        tests = []
        for variable in (
            v for expr in given for v in ([expr] if expr.type.finite else base_variables([expr]))
        ):
            if variable.type.finite:
                value, known = int(space.rows[variable][cell]), variable.type.levels
                listed = op("in", variable, *(Const(k, label) for k, label in enumerate(known)))
                tests.append(
                    op("=", variable, Const(value, known[value])) if value < len(known) else op("not", listed)
                )
            elif isinstance(variable, Variable) and variable in space.regions:
                regions, place = space.regions[variable]
                region = regions[place[cell]]
                ends = (
                    (">=" if region.has_low else ">", region.low),
                    ("<=" if region.has_high else "<", region.high),
                )
                tests += [op(symbol, variable, Const(end)) for symbol, end in ends if np.isfinite(float(end))]
        return conjunction(tests)

    # A region stands for many points, and is a gap only if the source can have none of them.
    cells = first_of_each(codes, len(in_source))
    found = set(map(event_at, cells[in_target])) - set(map(event_at, cells[in_source]))
    return conjunction(sorted(found, key=show), "or") if found else None


def implied(setting: Setting, context: Sequence[Expr], condition: Expr) -> bool:
    """Whether the condition holds wherever the context does, in the target."""
    try:
        problem = local_problem(setting, [*context, condition])
    except (OverBudget, NoWorld):
        return False
    rows = problem.space.rows
    return (
        not problem.space.rough
        and not (problem.possible[1] & rows.mask(context) & ~rows.mask([condition])).any()
    )


def never_met(setting: Setting, quantity: Expr) -> str:
    """A condition of the quantity that its domain cannot meet, if there is one.

    An average can do without some terms.
    """
    needed = (
        part
        for part in walk([quantity], lambda p: p.args if isinstance(p, Op) and p.name != "average" else ())
        if isinstance(part, Mean | Curve)
    )
    for role, conditions in dict.fromkeys(
        (term.role, event) for term in needed for event in conditions_of(term)
    ):
        if spoken := _restricted(setting, conditions):
            with suppress(OverBudget, NoWorld):
                problem = local_problem(setting, spoken)
                space = problem.space
                if not (
                    space.rough
                    or space.coarse
                    or (problem.possible[BOTH.index(role)] & space.rows.mask(spoken)).any()
                ):
                    return f"{show_events(spoken)} in {setting.name_of(role)}"
    return ""
