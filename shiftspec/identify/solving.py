"""Exact values and ranges from the stated facts, and the assumptions that they need."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations

from attrs import evolve

from shiftspec.findings import (
    Alternative,
    Identified,
    Reasoning,
    Undecided,
)
from shiftspec.identify.exact import along_route
from shiftspec.identify.explain import reasoning, shift_of
from shiftspec.identify.margins import by_margin
from shiftspec.identify.numbers import (
    Range,
    bearing_on,
    problem_for,
    range_of,
    statements_for,
)
from shiftspec.identify.planner import Planner, Route
from shiftspec.identify.substitution import Substituted
from shiftspec.language.expr import Expr, Mean, Number, base_variables, roots
from shiftspec.language.spec import Assumption, Tilt
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.forms import is_algebraic
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.statements import Stated, mentions, statements_of

FEW = 4
BY_EQUATIONS = (
    "The stated facts and the assumptions are equations in the cells of the two laws, "
    "and all their solutions give this value."
)
OVERLAP = "overlap: whatever the spec allows in a domain does occur there"


def assumptions_bearing(setting: Setting, quantity: Expr) -> list[Assumption]:
    origins = {s.origin for s in bearing_on([quantity], statements_of(setting)) if not isinstance(s, Stated)}
    return [assumption for assumption in setting.assumptions if assumption in origins]


def sufficient(
    assumptions: Sequence[Assumption], enough: Callable[[Sequence[Assumption]], bool]
) -> list[tuple[Assumption, ...]]:
    """The smallest sets that are enough: all of them when there are few assumptions, and otherwise one."""
    if len(assumptions) > FEW:
        needed = list(assumptions)
        for assumption in assumptions[:20]:
            fewer = [other for other in needed if other != assumption]
            needed = fewer if enough(fewer) else needed
        return [tuple(needed)]
    found: list[tuple[Assumption, ...]] = []
    for chosen in (chosen for size in range(len(assumptions)) for chosen in combinations(assumptions, size)):
        if not any(set(smaller) <= set(chosen) for smaller in found) and enough(chosen):
            found.append(chosen)
    return found or [tuple(assumptions)]


def same_range(setting: Setting, quantity: Expr, found: Range, regular: bool) -> list[tuple[Assumption, ...]]:
    def enough(chosen: Sequence[Assumption]) -> bool:
        with suppress(OverBudget, NoWorld, Undefined):
            fewer = evolve(setting, assumptions=tuple(chosen))
            if (
                found.is_point
                and not regular
                and problem_for(fewer, statements_for(fewer, [quantity]), [quantity]).varies(quantity)
            ):
                return False
            other = range_of(fewer, quantity, regular)
            return other.low >= found.low - 1e-8 and other.high <= found.high + 1e-8
        return False

    return sufficient(assumptions_bearing(setting, quantity), enough)


def as_undefined(reason: Exception) -> Undecided:
    if not str(reason):
        return Undecided(
            "it is undefined in every world that was found: none meets both the spec and its conditions"
        )
    return Undecided(
        f"it is undefined in every world: {str(reason).replace('no row has', 'nothing can have')}"
    )


def _range_if_narrow(
    setting: Setting, quantity: Expr, has_formula: bool, quickly: bool
) -> tuple[Range | None, bool]:
    """None if a quick look finds two values. Also whether it takes overlap to leave only one."""
    statements = statements_for(setting, [quantity])
    if has_formula and not is_algebraic(quantity):
        return None, False
    if (problem := problem_for(setting, statements, [quantity])).is_polytope:
        is_cheap = isinstance(quantity, Mean)
        return (range_of(setting, quantity) if is_cheap or not problem.varies(quantity) else None), False
    if quickly:
        return None, False
    try:
        regular = problem_for(setting, statements, [quantity], regular=True)
    except NoWorld:
        return range_of(setting, quantity), False
    if (has_formula and regular.space.size > 16) or regular.varies(quantity):
        return None, False
    plain = range_of(setting, quantity)
    with suppress(NoWorld):
        return (plain, False) if plain.is_point else (range_of(setting, quantity, regular=True), True)
    return plain, False


def _on_facts(planner: Planner, routes: Sequence[Route]) -> list[Route]:
    stated = {seen.name for seen in planner.stated}
    return [route for route in routes if all(set(plan.samples) <= stated for plan in route.distinct_plans)]


def _is_tilted(setting: Setting) -> bool:
    return any(isinstance(assumption.body, Tilt) for assumption in setting.assumptions)


def _beyond_search(setting: Setting, on_facts: Sequence[Route]) -> tuple[Route, Number] | None:
    """A formula can say more than a program, which holds no tilt and only a few points of a law."""
    if any(d.laws for d in setting.domains) or _is_tilted(setting):
        for route in on_facts:
            with suppress(Undefined):
                if (value := along_route(route, setting)) is not None:
                    return route, value
    return None


def one_value(
    planner: Planner, quantity: Expr, simpler: Substituted, quickly: bool
) -> Identified | Undecided | None:
    """`quickly` leaves out every search, and the account of which assumptions were needed."""
    setting = planner.setting
    routes = planner.routes(quantity)
    on_facts = _on_facts(planner, routes)
    spoken = roots(e for s in statements_of(setting) if isinstance(s, Stated) for e in mentions(s))
    on_rows = routes or (_is_tilted(setting) and planner.routes(quantity, loose=True))
    if on_rows and not on_facts and not set(base_variables([simpler.quantity])) <= spoken:
        return None
    if not on_facts and (margin := by_margin(planner, simpler.quantity)) and margin.low < margin.high:
        return None
    if formula := _beyond_search(setting, on_facts):
        return Identified(reasoning(formula[0], setting), formula[1])
    try:
        try:
            found, regular = _range_if_narrow(setting, simpler.quantity, bool(on_facts), quickly)
        except (OverBudget, NoWorld) as error:
            if isinstance(error, NoWorld) and not on_facts:
                raise
            found = None  # a formula needs no stand-ins
        if found is None or not found.is_point or not any(end.witness for end in found.ends):
            value = along_route(on_facts[0], setting) if on_facts else None
            return None if value is None else Identified(reasoning(on_facts[0], setting), value)
    except (NoWorld, Undefined) as reason:
        return as_undefined(reason)
    best, *others = (
        [setting.assumptions] if quickly else same_range(setting, simpler.quantity, found, regular)
    )
    uses = tuple(a for a in setting.assumptions if a in (*best, *simpler.uses))
    route = next((r for r in on_facts if r.uses == uses), None)
    why = (
        reasoning(route, setting)
        if route
        else Reasoning(uses, (), (BY_EQUATIONS,), (BY_EQUATIONS,), shift_of(uses, setting))
    )
    value = found.value(simpler.quantity)
    return Identified(
        evolve(why, conditions=(*simpler.conditions, *[OVERLAP] * regular)),
        value,
        tuple(Alternative(tuple(a.name for a in other), float(value)) for other in others),
    )


def facts_range(planner: Planner, quantity: Expr) -> tuple[float, float] | None:
    setting = planner.setting
    with suppress(OverBudget, NoWorld, Undefined):
        if formula := _beyond_search(setting, _on_facts(planner, planner.routes(quantity))):
            return float(formula[1]), float(formula[1])
        if margin := by_margin(planner, quantity):
            return margin.low, margin.high
        found = range_of(setting, quantity)
        return found.low, found.high
    return None
