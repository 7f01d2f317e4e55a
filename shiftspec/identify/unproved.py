"""Verdicts where no plan serves: bounds and two worlds, or equations that fix the quantity after all."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from attrs import evolve

from shiftspec.findings import (
    Bounded,
    Identified,
    Impossible,
    Reasoning,
    Undecided,
    Verdict,
)
from shiftspec.identify.counterexamples import spread_of
from shiftspec.identify.explain import shift_of
from shiftspec.identify.margins import by_margin
from shiftspec.identify.numbers import (
    Range,
    bearing_on,
    outcomes_in,
    range_of,
    statements_for,
    widest,
)
from shiftspec.identify.planner import Planner
from shiftspec.identify.repairs import repairs_for
from shiftspec.identify.solving import OVERLAP, as_undefined, assumptions_bearing, same_range, sufficient
from shiftspec.identify.substitution import Substituted
from shiftspec.identify.witnesses import tables_of
from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Curve, Expr, base_variables, roots, terms
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Invariance
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.statements import Link, statements_of

FEW_EQUATIONS = "too few equations: what is known limits the claim without fixing it"


def cause_of(planner: Planner, quantity: Expr, impossible: bool) -> tuple[str, tuple[Assumption, ...]]:
    setting = planner.setting
    if loose := planner.routes(quantity, loose=True):
        route = next((route for route in loose if route.uses), loose[0])
        return listing(route.weaknesses), route.uses
    bearing = tuple(assumptions_bearing(setting, quantity))
    hidden = sorted(outcomes_in(setting, quantity) or base_variables([quantity]), key=lambda v: v.name)
    where = setting.name_of(max(term.role for term in terms(quantity)))
    if impossible:
        return (
            f"nothing that is observed, stated or assumed limits {listing(v.name for v in hidden)} in "
            f"{where}, as far as this claim goes",
            (),
        )
    slack = [f"the slack in `{a.name}`" for a in bearing if isinstance(a.body, Invariance) and a.body.slack]
    ranges = ["facts given as ranges"] * any(
        fact.low < fact.high for domain in setting.domains for fact in domain.facts
    )
    return listing([*slack, *ranges]) or FEW_EQUATIONS, bearing


def _stated_range(setting: Setting, quantity: Expr, low: float, high: float) -> tuple[float, float]:
    """The search cannot use a fact about a curve, but a claim about that same curve can."""
    for fact in (fact for domain in setting.domains for fact in domain.facts):
        if (
            any(isinstance(term, Curve) for term in terms(quantity))
            and expanded(fact.quantity, setting.spec.models) == quantity
        ):
            low, high = max(low, float(fact.low)), min(high, float(fact.high))
    return low, high


def _from_facts(setting: Setting, quantity: Expr, found: Range) -> tuple[bool, tuple[Assumption, ...]]:
    """Whether the range is as wide as ignorance makes it, and the assumptions that narrow it."""
    ignorant = widest(setting, quantity, found.problem.space, statements_for(setting, [quantity]))
    impossible = all(
        end.reached is not None
        and abs(end.reached - (other.bound if other.reached is None else other.reached))
        < 1e-6 * max(1, abs(end.reached))
        for end, other in zip(found.ends, ignorant, strict=True)
    )
    return impossible, () if impossible else same_range(setting, quantity, found, False)[0]


def without_proof(
    planner: Planner, asked: Expr, simpler: Substituted, identifies: Callable[[Setting], bool] | None
) -> Verdict:
    setting, quantity = planner.setting, simpler.quantity
    found: Range | None = None
    try:
        margin = by_margin(planner, quantity)
        compares = len({term.role for term in terms(quantity)}) > 1 and any(
            isinstance(a.body, Invariance) and a.body.slack for a in setting.assumptions
        )
        if not margin and (setting.states_numbers or compares or not setting.observations):
            with suppress(OverBudget):
                found = range_of(setting, quantity)
        relevant = roots([quantity]).union(
            *(s.variables for s in bearing_on([quantity], statements_of(setting)))
        )
        sampled = any(not relevant.isdisjoint(roots(seen.variables)) for seen in setting.observations)
        laws = any(law.variable in relevant for domain in setting.domains for law in domain.laws)
        uses = None
        if found and not sampled and not laws and found.reached > 1e-7:
            problem, ends = found.problem, found.ends
            impossible, uses = _from_facts(setting, quantity, found)
        else:
            spread = spread_of(planner, quantity)
            problem, ends, impossible = spread.problem, spread.ends, spread.as_if_ignorant
            if spread.width < 1e-7:
                return _by_equations(planner, quantity)
    except (NoWorld, Undefined) as reason:
        return as_undefined(reason)
    except OverBudget as reason:
        return Undecided(str(reason))
    worlds = tables_of(setting, problem, quantity, ends)
    if not worlds:
        return Undecided("no proof was found, and no two worlds that disagree")
    least, most = map(float, limits(quantity))
    low, high = _stated_range(
        setting, quantity, *((outer.low, outer.high) if (outer := found or margin) else (least, most))
    )
    reached = all(
        end.reached is not None and abs(end.reached - bound) < (5e-7 if uses is not None else 1e-3)
        for end, bound in zip(ends, (low, high), strict=True)
    )
    informative = uses is not None or reached or (low, high) != (least, most)
    sharp = bool(found and uses is not None and found.sharp) or (reached and (impossible or not sampled))
    impossible |= sharp and (low, high) == (least, most)
    cause, bearing = cause_of(planner, asked, impossible)
    uses = margin.uses if margin else uses
    uses = tuple(a for a in setting.assumptions if a in (*(bearing if uses is None else uses), *simpler.uses))
    conditions = roots(
        e
        for s in problem.statements
        if isinstance(s, Link) and not roots([quantity]).isdisjoint(roots(s.of))
        for e in s.given
    )
    telling = [
        *sorted(conditions - roots([quantity]), key=show),
        *(v for v in setting.spec.variables.values() if v in roots([quantity])),
    ]
    shown = [v.name for v in telling if v in problem.space.points and v.type.kind != "opaque"]
    return (Impossible if impossible else Bounded)(
        cause,
        Reasoning(uses, shift=shift_of(uses, setting)),
        (low, high) if informative else None,
        sharp if informative else None,
        worlds,
        repairs_for(setting, asked, worlds, identifies) if identifies else (),
        tuple(shown),
    )


def _by_equations(planner: Planner, quantity: Expr) -> Identified:
    def enough(chosen: Sequence[Assumption]) -> bool:
        with suppress(OverBudget, NoWorld):
            return (
                spread_of(Planner(evolve(planner.setting, assumptions=tuple(chosen))), quantity).width < 1e-7
            )
        return False

    uses = sufficient(assumptions_bearing(planner.setting, quantity), enough)[0]
    how = (
        "What is observed and assumed gives equations in the cells of the two laws, "
        "and they fix this quantity."
    )
    conditions = (OVERLAP, "rank: the equations are as independent as they are in almost every world")
    return Identified(Reasoning(uses, conditions, (how,), (how,), shift_of(uses, planner.setting)))
