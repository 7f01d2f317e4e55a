"""Values worked out directly from stated laws and tables, with no search."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from shiftspec.identify.planner import Route
from shiftspec.identify.stated import stated_factors
from shiftspec.language.expr import Expr, Mean, Number, Term, Variable, base_variables, tests_in
from shiftspec.language.spec import KnownLaw
from shiftspec.law.rows import Rows, merged, pairs, shared_groups, totals
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import measure, term_value
from shiftspec.plan import Plan, Setting, Take
from shiftspec.worlds.laws import quadrature
from shiftspec.worlds.quadrature import MOST_LAWS, joint_quadrature
from shiftspec.worlds.regions import cuts_of, turning_points
from shiftspec.worlds.simplex import rational


def _agreed(value_at: Callable[[bool], Number], exprs: Sequence[Expr], tolerance: float) -> Number | None:
    """An integral that depends on how far out we go, or on how finely, does not exist."""
    try:
        rough, fine = (float(value_at(finer)) for finer in (False, True))
    except Undefined:
        return None
    if not math.isclose(rough, fine, rel_tol=tolerance, abs_tol=1e-12):
        return None
    if abs(fine) > 1e-9:
        return rational(fine)
    return fine if tests_in(exprs) else Fraction(0)


def under_law(term: Term, law: KnownLaw) -> Number | None:
    cuts = [*cuts_of(law.variable, [term]), *turning_points(law.variable, [term])]
    return _agreed(
        lambda finer: term_value(term, quadrature(law, cuts, 60 if finer else 30))[0], [term], 1e-8
    )


def _laws_of(plan: Plan, known: Mapping[str, KnownLaw]) -> dict[Variable, KnownLaw] | None:
    """A plan that reads only known laws, and each variable in one piece, gives their product."""
    found: dict[Variable, KnownLaw] = {}
    for step in plan.steps:
        if not isinstance(step, Take):
            return None
        if isinstance(step.origin, Plan):
            offered = _laws_of(step.origin, known) or {}
        else:
            offered = {law.variable: law for law in filter(None, [known.get(step.origin)])}
        new = set(base_variables(step.factor.of))
        if not new <= offered.keys() or new & {*found, *base_variables(step.factor.given)}:
            return None
        found |= {variable: law for variable, law in offered.items() if variable in new}
    return found


def under_laws(route: Route, setting: Setting) -> Number | None:
    """The value of a route through known laws alone."""
    known = {table.observation.name: table.law for table in stated_factors(setting) if table.law}
    parts: dict[Term, tuple[KnownLaw, ...]] = {}
    for term, plan in route.plans.items():
        laws, needed = _laws_of(plan, known) or {}, base_variables([term])
        if not isinstance(term, Mean) or not set(needed) <= laws.keys() or len(needed) > MOST_LAWS:
            return None
        parts[term] = tuple(laws[variable] for variable in needed)

    def value_at(finer: bool) -> Number:
        rules = {laws: joint_quadrature(laws, list(parts), finer) for laws in set(parts.values())}
        return float(measure(route.quantity, lambda term: rules[parts[term]]).value)

    return _agreed(value_at, list(parts), 1e-6)


def _law_from_tables(plan: Plan, tables: Mapping[str, Rows]) -> Rows | None:
    law: Rows | None = None
    for step in plan.steps:
        table = tables.get(step.origin) if isinstance(step, Take) and isinstance(step.origin, str) else None
        if table is None or not table.exact:
            return None
        if law is not None:
            mine, theirs, count = shared_groups(law, table, step.factor.given)
            slices = totals(theirs, table.weight, count)
            if (slices[mine] == 0).any():
                return None
            left, right = pairs(mine, theirs, count)
            columns = {**law.take(left).columns, **table.take(right, step.factor.of).columns}
            table = Rows(columns, law.weight[left] * table.weight[right] / slices[theirs[right]])
        if not all(map(table.has, step.keep)):
            return None
        law = merged(table, step.keep)[0]
    return law


def along_route(route: Route, setting: Setting) -> Number | None:
    """The exact value of a route through stated factors alone, one link at a time: no joint table is
    built.
    """
    tables = {table.observation.name: table.rows for table in stated_factors(setting)}
    laws = {plan: law for plan in route.distinct_plans if (law := _law_from_tables(plan, tables)) is not None}
    if len(laws) < len(route.distinct_plans):
        return None
    value: Number = measure(route.quantity, lambda term: laws[route.plans[term]]).value
    return value if isinstance(value, float) or value.denominator < 10**300 else float(value)
