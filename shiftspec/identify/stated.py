"""Factors that a domain's facts spell out in full, as tables that a plan can use like a sample."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from attrs import frozen

from shiftspec.identify.nodes import Nodes
from shiftspec.identify.numbers import only_facts, problem_for, range_of
from shiftspec.language.expr import Expr, Mean, Number, equals, roots, terms
from shiftspec.language.spec import Domain, Fact, Factor, KnownLaw
from shiftspec.law.rows import Array, Rows, first_of_each, totals
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Observation, Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.laws import quadrature
from shiftspec.worlds.problem import SET_UP_BUDGET, NoWorld
from shiftspec.worlds.program import mass
from shiftspec.worlds.regions import cuts_of, turning_points
from shiftspec.worlds.statements import BOTH, Stated, Statement, mentions, statements_of


@frozen(eq=False)
class StatedFactor:
    observation: Observation
    rows: Rows
    facts: tuple[Fact, ...] = ()
    # Of a range: the weights of its rows that have the most gain.
    best: Callable[[Array], Array] | None = None
    law: KnownLaw | None = None


def _candidates(setting: Setting, lines: Sequence[Statement]) -> list[Factor]:
    nodes = Nodes(setting.spec.variables.values())
    found: dict[int, int] = {}
    singles = []
    for line in lines:
        for expr in mentions(line):
            needs = [nodes.need(term) for term in terms(expr)] or [(nodes.features([expr]), 0)]
            for of, given in needs:
                singles += [(of | given, 0), (of & ~given, given)]
                found[given] = found.get(given, 0) | of & ~given
    everything = 0
    for given, of in found.items():
        everything |= of | given
    factors = [
        Factor(nodes.named(of), nodes.named(given))
        for of, given in dict.fromkeys([(everything, 0), *((o, g) for g, o in found.items()), *singles])
        if of
    ]
    return [factor for factor in factors if all(expr.type.finite for expr in factor.variables)]


def _limits(lines: Sequence[Statement], factor: Factor) -> bool:
    """Whether some fact is a range, or the facts are margins of a joint law."""
    facts = [s.line for s in lines if isinstance(s, Stated) and isinstance(s.line, Fact)]
    return any(fact.low < fact.high for fact in facts) or (len(facts) > 1 and len(factor.of) > 1)


def _table(
    setting: Setting, domain: Domain, lines: Sequence[Statement], factor: Factor
) -> StatedFactor | None:
    variables = roots(factor.variables)
    local = [line for line in lines if line.variables <= variables]
    problem = problem_for(setting, local, factor.variables)
    side, rows = BOTH.index(domain.role), problem.space.rows
    cone, first = problem.search(budget=SET_UP_BUDGET).cone(), 1 + side * problem.space.size
    (cells, count), (slices, _) = rows.groups(factor.variables), rows.groups(factor.given)
    # if a random mix of the cells is fixed, each is
    probe = np.random.default_rng(0).uniform(size=count)[cells]
    is_range = False
    for part in np.unique(slices[problem.possible[side]]):
        columns = np.flatnonzero(slices == part)
        low, high = cone.range(
            dict(zip((columns + first).tolist(), probe[columns].tolist(), strict=True)),
            mass((columns + first).tolist()),
        )
        if high - low > 1e-10:
            is_range = True
    if is_range and (factor.given or not problem.is_polytope or not _limits(local, factor)):
        return None
    inside = cone.inside()
    point = (problem.roomy + (problem.roomy if inside is None else inside)) / 2
    exact = None if is_range else cone.exactly(point)
    weights = totals(
        cells, np.array(exact or point, object if exact else float)[first : first + problem.space.size], count
    )
    chosen = first_of_each(cells, count)
    table = Rows({expr: rows[expr][chosen].astype(np.int32) for expr in factor.variables}, weights).take(
        weights > 0
    )
    seen = Observation(
        f"{domain.name}'s facts on {factor.written()}",
        domain.role,
        factor.variables,
        factor.given,
        is_range=is_range,
    )

    def best(gain: Array) -> Array:
        gains = np.zeros(count)
        gains[weights > 0] = gain
        found = (
            problem.search(budget=SET_UP_BUDGET)
            .cone()
            .maximum(dict(enumerate(gains[cells].tolist(), first)))[1]
        )
        return np.bincount(
            cells, (point if found is None else found)[first : first + problem.space.size], count
        )[weights > 0]

    facts = tuple(line.line for line in local if isinstance(line, Stated) and isinstance(line.line, Fact))
    return StatedFactor(seen, table, facts, best if is_range else None)


def _of_counts(alone: Setting, domain: Domain, factor: Factor) -> StatedFactor | None:
    """A range of laws has no sample behind it, so it is widened to hold the counts' own error."""
    from shiftspec.identify.counted import counted_facts, loosened

    wider = loosened(alone, (1 - alone.spec.confidence) / len(counted_facts(alone) or [0]))
    return _table(wider, domain, statements_of(wider), factor)


def _of_domain(setting: Setting, domain: Domain) -> Iterator[StatedFactor]:
    alone = only_facts(setting, domain)
    lines = statements_of(alone)
    found: list[Factor] = []
    for factor in _candidates(setting, lines):
        if not any(
            set(factor.variables) <= set(other.variables) and set(other.given) <= set(factor.given)
            for other in found
        ):
            with suppress(OverBudget, NoWorld):
                table = _table(alone, domain, lines, factor)
                if table and table.observation.is_range and domain.is_counted:
                    table = _of_counts(alone, domain, factor)
                if table:
                    found += [factor] * (not table.observation.is_range)
                    yield table
    tests = [claim.subject for claim in setting.spec.claims if not isinstance(claim.subject, Factor)]
    tests += [condition for claim in setting.spec.claims for condition in (*claim.where, *claim.by)]
    tests += [model.decision() for model in setting.spec.models.values() if model.threshold is not None]
    tests += [fact.quantity for other in setting.domains for fact in other.facts]
    tests = [expanded(test, setting.spec.models) for test in tests]
    for law in domain.laws:
        cuts = [*cuts_of(law.variable, tests), *turning_points(law.variable, tests)]
        seen = Observation(f"{domain.name}'s law of {law.variable.name}", domain.role, (law.variable,))
        yield StatedFactor(seen, quadrature(law, cuts), law=law)


@lru_cache(maxsize=32)
def stated_factors(setting: Setting) -> list[StatedFactor]:
    return [table for domain in setting.domains for table in _of_domain(setting, domain)]


def moments_of(tilt_terms: Sequence[Expr]) -> list[Expr]:
    """The target's means that pin down a tilt, in the order of `tilt_design`."""
    values = [
        value
        for term in tilt_terms
        for value in (
            [equals(term, k) for k in range(1, len(term.type.levels))] if term.type.finite else [term]
        )
    ]
    return [Mean(value, (), "target") for value in values]


def stated_means(setting: Setting, tilt_terms: Sequence[Expr]) -> list[Number] | None:
    alone = only_facts(setting, setting.target)
    facts = [s.line for s in statements_of(alone) if isinstance(s, Stated) and isinstance(s.line, Fact)]
    known = {fact.quantity: fact.low for fact in facts if fact.low == fact.high}
    for mean in (mean for mean in moments_of(tilt_terms) if mean not in known):
        try:
            found = range_of(alone, mean)
        except (OverBudget, NoWorld, Undefined):
            return None
        if not found.is_point:
            return None
        known[mean] = found.low
    return [known[mean] for mean in moments_of(tilt_terms)]
