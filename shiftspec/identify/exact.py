"""Values worked out directly from stated laws and tables, with no search."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np

from shiftspec.identify.planner import Route
from shiftspec.identify.stated import stated_factors, stated_means
from shiftspec.language.expr import Expr, Mean, Number, Term, Variable, base_variables, terms, tests_in
from shiftspec.language.spec import KnownLaw
from shiftspec.law.rows import Rows, merged, pairs, shared_groups, tilt_design, totals
from shiftspec.law.tilts import ratio_for_means
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import measure
from shiftspec.plan import Plan, Reweight, Setting, Step, Take
from shiftspec.worlds.laws import quadrature
from shiftspec.worlds.quadrature import MOST_LAWS, joint_quadrature
from shiftspec.worlds.regions import cuts_of, turning_points
from shiftspec.worlds.simplex import rational


def _agreed(
    quantity: Expr, rows_at: Callable[[bool], Callable[[Term], Rows]], tolerance: float
) -> Number | None:
    """An integral that depends on how far out we go, or on how finely, does not exist.

    Nor does one that only cancels: the sizes of what is averaged must agree too.
    """
    values, sizes = [], []
    for rows_of in map(rows_at, (False, True)):
        try:
            values.append(float(measure(quantity, rows_of).value))
        except Undefined:
            return None
        means = [(term.of, rows_of(term)) for term in terms(quantity) if isinstance(term, Mean)]
        sizes.append([np.nansum(np.abs(rows.numbers(of)) * rows.weight) for of, rows in means])
    if not math.isclose(*values, rel_tol=tolerance, abs_tol=1e-12) or not np.allclose(
        sizes[0], sizes[1], rtol=1e-3, atol=1e-12
    ):
        return None
    if abs(values[1]) > 1e-9:
        return rational(values[1])
    return values[1] if tests_in([quantity]) else Fraction(0)


def under_law(term: Term, law: KnownLaw) -> Number | None:
    cuts = [*cuts_of(law.variable, [term]), *turning_points(law.variable, [term])]
    return _agreed(term, lambda finer: {term: quadrature(law, cuts, 60 if finer else 30)}.__getitem__, 1e-8)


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


def _under_laws(route: Route, setting: Setting) -> Number | None:
    """The value of a route through known laws alone."""
    known = {table.observation.name: table.law for table in stated_factors(setting) if table.law}
    parts: dict[Term, tuple[KnownLaw, ...]] = {}
    for term, plan in route.plans.items():
        laws, needed = _laws_of(plan, known) or {}, base_variables([term])
        if not isinstance(term, Mean) or not set(needed) <= laws.keys() or len(needed) > MOST_LAWS:
            return None
        parts[term] = tuple(laws[variable] for variable in needed)

    def rows_at(finer: bool) -> Callable[[Term], Rows]:
        rules = {laws: joint_quadrature(laws, list(parts), finer) for laws in set(parts.values())}
        return lambda term: rules[parts[term]]

    return _agreed(route.quantity, rows_at, 1e-6)


def _table_of(step: Step, setting: Setting, tables: Mapping[str, Rows]) -> Rows | None:
    if isinstance(step, Reweight) and step.sample in tables:
        rows = Rows(tables[step.sample].columns, tables[step.sample].weight.astype(float))
        design, means = tilt_design(step.terms, rows), np.array(stated_means(setting, step.terms), float)
        ratio = ratio_for_means(rows.weight, design, means) if np.isfinite(design).all() else None
        return None if ratio is None else rows.weighted(rows.weight * ratio)
    table = tables.get(step.origin) if isinstance(step, Take) and isinstance(step.origin, str) else None
    return table if table is not None and table.exact else None


def _law_from_tables(plan: Plan, setting: Setting, tables: Mapping[str, Rows]) -> Rows | None:
    law: Rows | None = None
    for step in plan.steps:
        if (table := _table_of(step, setting, tables)) is None:
            return None
        if law is not None:
            mine, theirs, count = shared_groups(law, table, step.factor.given)
            slices = totals(theirs, table.weight, count)
            if (slices[mine] == 0).any():
                return None
            left, right = pairs(mine, theirs, count)
            columns = {**law.take(left).columns, **table.take(right, step.factor.of).columns}
            weight = law.weight[left] * table.weight[right] / slices[theirs[right]]
            table = Rows(columns, weight if law.exact else weight.astype(float))
        if not all(map(table.has, step.keep)):
            return None
        law = merged(table, step.keep)[0]
    return law


def along_route(route: Route, setting: Setting) -> Number | None:
    """The value of a route through stated factors alone, one link at a time: no joint table is built."""
    factors = stated_factors(setting)
    if any(table.law for table in factors) and (value := _under_laws(route, setting)) is not None:
        return value
    found = []
    for least in (1e-20, 0)[not any(table.law for table in factors) :]:
        tables = {
            t.observation.name: t.rows.take(t.rows.weight > least) if t.law else t.rows for t in factors
        }
        laws = {plan: _law_from_tables(plan, setting, tables) for plan in route.distinct_plans}
        found.append({term: law for term, plan in route.plans.items() if (law := laws[plan]) is not None})
    if any(len(laws_found) < len(route.plans) for laws_found in found):
        return None
    if not all(law.exact for law in found[0].values()):
        return _agreed(route.quantity, lambda finer: found[-finer].__getitem__, 1e-8)
    exact: Number = measure(route.quantity, found[0].__getitem__).value
    return exact if isinstance(exact, float) or exact.denominator < 10**300 else float(exact)
