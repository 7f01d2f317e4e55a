"""Verdicts that take numbers: exact values and bounds from facts, and two worlds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations

from attrs import evolve

from shiftspec.findings import (
    Alternative,
    Answer,
    Bounded,
    Identified,
    Impossible,
    Reasoning,
    Undecided,
    Verdict,
)
from shiftspec.identify.counterexamples import spread_of
from shiftspec.identify.exact import along_route
from shiftspec.identify.explain import reasoning, shift_of
from shiftspec.identify.margins import by_margin
from shiftspec.identify.numbers import (
    Range,
    bearing_on,
    outcomes_in,
    problem_for,
    range_of,
    statements_for,
    widest,
)
from shiftspec.identify.planner import Planner, Route
from shiftspec.identify.questions import Question
from shiftspec.identify.repairs import repairs_for
from shiftspec.identify.substitution import Substituted
from shiftspec.identify.supports import uncovered
from shiftspec.identify.witnesses import tables_of
from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Curve, Expr, Mean, base_variables, roots, terms
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Factor, Invariance, Tilt
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.forms import is_algebraic
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.statements import Link, Stated, mentions, statements_of

FEW = 4
FEW_EQUATIONS = "too few equations: what is known limits the claim without fixing it"
GAP = "support gap: the target has values that the source cannot"
BY_EQUATIONS = (
    "The stated facts and the assumptions are equations in the cells of the two laws, "
    "and all their solutions give this value."
)
OVERLAP = "overlap: whatever the spec allows in a domain does occur there"


def assumptions_bearing(setting: Setting, quantity: Expr) -> list[Assumption]:
    origins = {s.origin for s in bearing_on([quantity], statements_of(setting)) if not isinstance(s, Stated)}
    return [assumption for assumption in setting.assumptions if assumption in origins]


def _sufficient(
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


def _same_range(
    setting: Setting, quantity: Expr, found: Range, regular: bool
) -> list[tuple[Assumption, ...]]:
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

    return _sufficient(assumptions_bearing(setting, quantity), enough)


def _undefined(reason: Exception) -> Undecided:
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


def _outreaches_search(setting: Setting) -> bool:
    """Whether a formula can say more than a program, which holds no tilt and only a few points of a law."""
    return any(d.laws for d in setting.domains) or any(isinstance(a.body, Tilt) for a in setting.assumptions)


def one_value(
    planner: Planner, quantity: Expr, simpler: Substituted, quickly: bool
) -> Identified | Undecided | None:
    """`quickly` leaves out every search, and the account of which assumptions were needed."""
    setting = planner.setting
    routes = planner.routes(quantity)
    on_facts = _on_facts(planner, routes)
    spoken = roots(e for s in statements_of(setting) if isinstance(s, Stated) for e in mentions(s))
    if routes and not on_facts and not set(base_variables([simpler.quantity])) <= spoken:
        return None
    if not on_facts and (margin := by_margin(planner, simpler.quantity)) and margin.low < margin.high:
        return None
    for way in on_facts if _outreaches_search(setting) else ():
        with suppress(Undefined):
            if (value := along_route(way, setting)) is not None:
                return Identified(reasoning(way, setting), value)
    try:
        try:
            found, regular = _range_if_narrow(setting, simpler.quantity, bool(on_facts), quickly)
        except OverBudget:
            found = None
        if found is None or not found.is_point or not any(end.witness for end in found.ends):
            value = along_route(on_facts[0], setting) if on_facts else None
            return None if value is None else Identified(reasoning(on_facts[0], setting), value)
    except (NoWorld, Undefined) as reason:
        return _undefined(reason)
    best, *others = (
        [setting.assumptions] if quickly else _same_range(setting, simpler.quantity, found, regular)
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
        for route in _on_facts(planner, planner.routes(quantity)) if _outreaches_search(setting) else ():
            if (value := along_route(route, setting)) is not None:
                return float(value), float(value)
        if margin := by_margin(planner, quantity):
            return margin.low, margin.high
        found = range_of(setting, quantity)
        return found.low, found.high
    return None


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
    return impossible, () if impossible else _same_range(setting, quantity, found, False)[0]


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
        return _undefined(reason)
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

    uses = _sufficient(assumptions_bearing(planner.setting, quantity), enough)[0]
    how = (
        "What is observed and assumed gives equations in the cells of the two laws, "
        "and they fix this quantity."
    )
    conditions = (OVERLAP, "rank: the equations are as independent as they are in almost every world")
    return Identified(Reasoning(uses, conditions, (how,), (how,), shift_of(uses, planner.setting)))


def stated_gap(
    setting: Setting, given: Sequence[Expr], conditions: Sequence[Expr]
) -> tuple[Expr, Range] | None:
    with suppress(OverBudget, NoWorld, Undefined):
        if (event := uncovered(setting, given)) is not None:
            share = range_of(setting, Mean(event, tuple(conditions), "target"))
            return (event, share) if share.high > 0 else None
    return None


def with_stated_gap(setting: Setting, question: Question, answer: Answer) -> Answer:
    """Add what the supports say about the factors that this claim borrows."""
    assert not isinstance(question.subject, Factor)
    links = [
        s
        for s in bearing_on([question.subject], statements_of(setting))
        if isinstance(s, Link) and len(s.roles) == 2
    ]
    given = list(dict.fromkeys(expr for link in links for expr in link.given))
    if isinstance(finding := answer.finding, Bounded) and (
        found := stated_gap(setting, given, question.conditions)
    ):
        event, share = found
        answer = evolve(answer, gap=share.low if share.is_point else None, gap_regions=(show(event),))
        if "support gap" not in finding.cause:
            alone = finding.cause == FEW_EQUATIONS or answer.verdict == "impossible"
            answer = evolve(
                answer, finding=evolve(finding, cause=GAP if alone else f"{GAP}, and {finding.cause}")
            )
    return answer
