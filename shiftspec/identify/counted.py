"""Facts that were counted in a sample, and so carry sampling error and rounding."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import combinations

import numpy as np
from attrs import evolve

from shiftspec.findings import Ends
from shiftspec.identify.margins import by_margin
from shiftspec.identify.numbers import bearing_on, only_facts, problem_for, range_of
from shiftspec.identify.planner import Planner
from shiftspec.identify.refutation import consistency
from shiftspec.identify.slackening import least
from shiftspec.identify.substitution import substituted
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Mean, Number, Op, conjunction, replace_terms, roots, terms
from shiftspec.language.spec import Domain, Fact
from shiftspec.law import quantiles
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.metrics.measure import conditions_of, measure, value_in
from shiftspec.plan import Setting
from shiftspec.worlds.budget import Allowance, OverBudget, Seconds
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.statements import mentions, statements_of

REFUTATION_RISK = 0.005
Counted = tuple[Domain, Fact]


def counted_facts(setting: Setting) -> list[Counted]:
    return [
        (domain, fact)
        for domain in setting.domains
        for fact in domain.facts
        if fact.count or (domain.size and fact.low == fact.high)
    ]


def without_curves(setting: Setting) -> Setting:
    """A fact about a curve narrows no bound, and makes a world that reaches one slow to find."""

    def is_plain(fact: Fact) -> bool:
        return not any(
            isinstance(term, Curve) for term in terms(expanded(fact.quantity, setting.spec.models))
        )

    return setting.with_domains(lambda domain: evolve(domain, facts=tuple(filter(is_plain, domain.facts))))


def with_facts(setting: Setting, change: Callable[[Domain, Fact], Fact]) -> Setting:
    counted = counted_facts(setting)

    def changed(domain: Domain) -> Domain:
        return evolve(
            domain,
            facts=tuple(change(domain, fact) if (domain, fact) in counted else fact for fact in domain.facts),
        )

    return setting.with_domains(changed)


def _least_share(setting: Setting, domain: Domain, event: Sequence[Expr]) -> float:
    """Figures that disagree as they stand are taken with their rounding, and then without the conditional
    ones.
    """
    rounded = [evolve(f, low=f.low - f.rounding, high=f.high + f.rounding) for f in domain.facts]
    whole = [f for f in rounded if not _conditions(setting, f)]
    for facts in (domain.facts, rounded, whole):
        with suppress(OverBudget, NoWorld, Undefined):
            alone = only_facts(setting, evolve(domain, facts=tuple(facts)))
            return range_of(alone, Mean(conjunction(event), (), domain.role)).low
    return 0.0


def _conditions(setting: Setting, fact: Fact) -> list[tuple[Expr, ...]]:
    quantity = expanded(fact.quantity, setting.spec.models)
    return [event for term in terms(quantity) for event in conditions_of(term) if event]


def rows_behind(setting: Setting, domain: Domain, fact: Fact) -> float:
    """A conditional figure was counted on part of the sample: the least part that the other facts allow."""
    if fact.count or not domain.size:
        return float(fact.count or 1)
    shares = [_least_share(setting, domain, event) for event in _conditions(setting, fact)]
    return max(1.0, domain.size * min(shares, default=1.0))


def standard_deviation(setting: Setting, domain: Domain, mean: Mean) -> float:
    """The stated one, or else the largest that the limits allow."""
    for fact in domain.facts:
        if isinstance(fact.quantity, Op) and fact.quantity.name == "sqrt" and mean in terms(fact.quantity):
            return float(fact.high)
    low, high = limits(mean)
    return float(high - low) / 2


def plausible(setting: Setting, domain: Domain, fact: Fact, miss: float) -> tuple[float, float]:
    """The true values that could have led to this figure."""
    quantity, count = expanded(fact.quantity, setting.spec.models), rows_behind(setting, domain, fact)
    least_value, most = map(float, limits(quantity))
    low, high = (
        float(np.clip(float(end), least_value, most))
        for end in (fact.low - fact.rounding, fact.high + fact.rounding)
    )
    z = quantiles.student(1 - miss / 2, count - 1)
    if isinstance(quantity, Mean) and not quantity.of.type.binary:
        margin = z * standard_deviation(setting, domain, quantity) / math.sqrt(count)
    elif (least_value, most) == (0, 1):
        return quantiles.proportion_limits(low, count, miss)[0], quantiles.proportion_limits(
            high, count, miss
        )[1]
    else:  # a spread, with room for tails heavier than the normal's
        margin = z * high / math.sqrt(count) if least_value == 0 else math.inf
    return max(least_value, low - margin), min(most, high + margin)


def loosened(
    setting: Setting, miss: float, only: Sequence[Counted] | None = None, part: float = 1
) -> Setting:
    def loosen(domain: Domain, fact: Fact) -> Fact:
        if only is not None and (domain, fact) not in only:
            return fact
        low, high = (
            Fraction(round(near + part * (far - near), 7)) if math.isfinite(far) else far
            for near, far in zip(
                (float(fact.low), float(fact.high)), plausible(setting, domain, fact, miss), strict=True
            )
        )
        return evolve(fact, low=min(low, fact.low), high=max(high, fact.high))

    return with_facts(setting, loosen)


def generously(setting: Setting) -> Setting:
    """The setting to refute: every counted fact may be as far off as chance could put it."""
    return loosened(setting, REFUTATION_RISK / max(1, len(counted_facts(setting))))


def reconciled(setting: Setting) -> Setting:
    """Counted figures that disagree only by chance or rounding, moved to the nearest ones that agree."""
    count = len(counted_facts(setting))

    def partly(part: Number) -> Setting:
        return loosened(setting, REFUTATION_RISK / count, part=float(part))

    # A little further than they must go, so that they do not end up on the very edge of what is possible.
    nearest = partly(
        min(
            1,
            0.01 + (least(lambda part: not consistency(partly(part)).conflicting, "tv", digits=2) or 1),
        )
    )
    with suppress(OverBudget, NoWorld, Undefined):
        problem = problem_for(nearest, statements_of(nearest), ())
        if witness := problem.any_world(roomy=True):
            world = problem.world(witness.near_edge(0.5))

            def settled(domain: Domain, fact: Fact) -> Fact:
                value = float(value_in(expanded(fact.quantity, setting.spec.models), world))
                return evolve(fact, low=value, high=value)

            return with_facts(setting, settled)
    return nearest


def _uncorrelated(setting: Setting, counted: Sequence[Counted]) -> bool:
    quantities = [expanded(fact.quantity, setting.spec.models) for _, fact in counted]
    if any(isinstance(term, Curve) for quantity in quantities for term in terms(quantity)):
        return False
    problem = problem_for(setting, statements_of(setting), ())
    world = problem.world(problem.roomy)
    slopes = [
        sum(g for _, g in measure(q, lambda term: world[term.role]).term_gradients()) for q in quantities
    ]
    return all(
        counted[a][0] != counted[b][0]
        or abs(float((world[counted[a][0].role].weight * slopes[a] * slopes[b]).sum())) < 1e-9
        for a, b in combinations(range(len(counted)), 2)
    )


def counted_interval(setting: Setting, quantity: Expr, ends: Ends, agree: bool) -> Ends | None:
    """Errors of unrelated counts add in squares (Zou and Donner, 2008). Related ones get a joint region.

    So do counts that do not `agree` as they stand.
    """
    linked = roots(e for s in bearing_on([quantity], statements_of(setting)) for e in mentions(s)) | roots(
        [quantity]
    )
    counted = [
        (d, f)
        for d, f in counted_facts(setting)
        if not linked.isdisjoint(roots([expanded(f.quantity, setting.spec.models)]))
    ]
    if not counted:
        return None
    miss = 1 - setting.spec.confidence
    least_value, most = map(float, limits(quantity))

    def under(looser: Setting) -> Ends:
        simpler = substituted(planner := Planner(looser), quantity).quantity
        found = by_margin(planner, simpler) or range_of(without_curves(looser), simpler)
        return found.low, found.high

    in_source = replace_terms(quantity, Planner(setting).carried_terms(quantity)[0])
    for domain, fact in counted:
        if expanded(fact.quantity, setting.spec.models) in (quantity, in_source) and agree:
            return plausible(setting, domain, fact, miss)
    with suppress(OverBudget, NoWorld, Undefined), Allowance(Seconds.INTERVAL_FROM_FACTS):
        region = loosened(setting, miss / len(counted), counted)
        joint = under(region if agree or not consistency(region).conflicting else generously(setting))
        if not agree or not 1 < len(counted) <= 12 or not _uncorrelated(setting, counted):
            return joint
        singly = [under(loosened(setting, miss, [one])) for one in counted]
        low, high = (math.hypot(*(found[side] - ends[side] for found in singly)) for side in (0, 1))
        if any(found[1] - found[0] < ends[1] - ends[0] + 1e-9 for found in singly) and under(
            loosened(setting, miss, counted)
        ) != under(
            loosened(
                setting,
                miss,
                [
                    one
                    for one, found in zip(counted, singly, strict=True)
                    if found[1] - found[0] >= ends[1] - ends[0] + 1e-9
                ],
            )
        ):
            return joint  # some count matters only together with another
        return max(joint[0], ends[0] - low), min(joint[1], ends[1] + high)
    return least_value, most
