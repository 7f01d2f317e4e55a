"""Values worked out directly from stated laws and tables, with no search."""

import math
from collections.abc import Mapping
from fractions import Fraction

from shiftspec.identify.planner import Route
from shiftspec.identify.stated import stated_factors
from shiftspec.language.expr import Number, Term, tests_in
from shiftspec.language.spec import KnownLaw
from shiftspec.law.rows import Rows, merged, pairs, shared_groups, totals
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import measure, term_value
from shiftspec.plan import Plan, Setting, Take
from shiftspec.worlds.laws import quadrature
from shiftspec.worlds.regions import cuts_of, turning_points
from shiftspec.worlds.simplex import rational


def under_law(term: Term, law: KnownLaw) -> Number | None:
    cuts = [*cuts_of(law.variable, [term]), *turning_points(law.variable, [term])]
    values = []
    for reach in (30, 60):  # an integral that depends on how far out we go, or on how finely, does not exist
        rows = quadrature(law, cuts, reach)
        try:
            values.append(float(term_value(term, rows)[0]))
        except Undefined:
            return None
    if not math.isclose(*values, rel_tol=1e-8, abs_tol=1e-12):
        return None
    return (
        rational(values[1], 1e-13)
        if abs(values[1]) > 1e-9
        else Fraction(0)
        if not tests_in([term])
        else values[1]
    )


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
