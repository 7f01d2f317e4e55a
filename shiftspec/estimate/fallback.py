"""Claims that no formula covers: the samples become counted facts, and the spec's own solver bounds them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial

from attrs import evolve

from shiftspec.estimate.calling import SamplesOf, call
from shiftspec.estimate.evaluation import Refusal
from shiftspec.estimate.execution import Executor
from shiftspec.estimate.registry import Choice, PluginFault, declines
from shiftspec.identify.judge import Judge
from shiftspec.identify.numbers import bearing_on
from shiftspec.identify.planner import Planner
from shiftspec.language.expr import (
    Curve,
    Expr,
    Mean,
    base_variables,
    conjunction,
    operands,
    roots,
    terms,
    tests_in,
    walk,
)
from shiftspec.language.spec import Assumption, Domain, Fact, Factor, Invariance
from shiftspec.law.borrowing import Uncovered
from shiftspec.plan import Plan, Setting, Take, variables_of
from shiftspec.plugin import Tally
from shiftspec.worlds.statements import Stated, mentions, statements_of

MOST_CELLS = 400


def _finite_part(planner: Planner, assumption: Assumption, wanted: Sequence[Expr]) -> Assumption | None:
    """What an assumption implies about the claim's variables and finite ones.

    Dropping the rest only widens bounds.
    """
    body, nodes = assumption.body, planner.nodes
    if all(v.type.finite for v in roots(variables_of(assumption))):
        return assumption
    if not isinstance(body, Invariance) or not all(expr.type.finite for expr in body.factor.given):
        return None
    covered, given = nodes.fixed(nodes.of(body.factor.variables)), nodes.fixed(nodes.of(body.factor.given))
    outputs = [model.output for model in planner.setting.spec.models.values()]
    of = tuple(
        e
        for e in dict.fromkeys([*wanted, *outputs[:1], *(e for e in body.factor.of if e.type.finite)])
        if nodes.node(e) & covered & ~given
    )
    slack = body.slack and body.slack.merged
    return (
        evolve(assumption, body=Invariance(Factor(of, body.factor.given), body.where, slack)) if of else None
    )


def _steps(
    setting: Setting, executor: Executor, variables: set[Expr], conditions: set[Expr]
) -> Iterator[Take]:
    for seen in setting.observations:
        shown = [v for v in seen.variables if v in variables and v not in seen.blank]
        if seen.name in executor.drawn and shown and all(expr.type.finite for expr in seen.selected_on):
            given = tuple(
                dict.fromkeys([*seen.selected_on, *(v for v in shown if v in conditions and v.type.finite)])
            )
            parts = [
                Factor(tuple(v for v in given if v not in seen.selected_on), seen.selected_on),
                Factor(tuple(v for v in shown if v not in given), given),
            ]
            yield from (Take(part, seen.role, seen.name) for part in parts if part.of)


def _as_facts(tallies: Sequence[Tally], domain: Domain) -> Domain:
    facts = []
    slices: dict[tuple[object, ...], list[Tally]] = {}
    repeats = Counter[object]()  # two samples can count the same events
    for tally in (tally for tally in tallies if tally.role == domain.role):
        repeats[cell := (tally.given, tally.event, tally.count)] += 1
        key = tally.given, tally.count, tuple(base_variables(tally.event)), repeats[cell]
        slices.setdefault(key, []).append(tally)
    for part in slices.values():
        shares = [Fraction(tally.share).limit_denominator(10**7) for tally in part]
        shares[shares.index(max(shares))] += 1 - sum(shares)
        facts += [
            Fact(
                Mean(conjunction(tally.event), tally.given, domain.role),
                share,
                share,
                count=max(1, round(min(tally.count, 1e12))),
            )
            for tally, share in list(zip(part, shares, strict=True))[len(part) == 2 :]
        ]
    return evolve(domain, facts=(*domain.facts, *facts))


def judge_on_counts(
    executor: Executor, planner: Planner, quantity: Expr, choice: Choice | None
) -> tuple[Judge, Choice, bool]:
    """Also whether the counts lose nothing: no variable was binned, and no assumption or blank row set
    aside.
    """
    setting = planner.setting
    statements = bearing_on([quantity], statements_of(setting))
    bearing = [
        a for a in setting.assumptions if any(not isinstance(s, Stated) and s.origin == a for s in statements)
    ]
    parts = [_finite_part(planner, assumption, base_variables([quantity])) for assumption in bearing]
    kept = tuple(part for part in parts if part is not None)
    facts = [e for s in statements if isinstance(s, Stated) for e in mentions(s)]
    exprs = [quantity, *facts, *(e for assumption in kept for e in variables_of(assumption))]
    variables: set[Expr] = set(base_variables(exprs))
    if math.prod(len(v.type.levels) if v.type.finite else 6 for v in variables) > MOST_CELLS:
        raise Uncovered(f"its linear program would pass the limit of {MOST_CELLS} cells")
    conditions: set[Expr] = {
        v for a in kept if isinstance(a.body, Invariance) for v in base_variables(a.body.factor.given)
    }
    values = [
        t.score if isinstance(t, Curve) else t.of for t in terms(quantity) if isinstance(t, Mean | Curve)
    ]
    sized = [
        part
        for part in walk(values, lambda part: () if part.type.finite else operands(part))
        if part in variables and not part.type.finite
    ]
    decisions = [
        model.decision()
        for model in setting.spec.models.values()
        if model.output in variables and model.outcome.type.finite and model.scale != "score"
    ]
    plan = Plan(
        "target",
        tuple(_steps(setting, executor, variables, conditions)),
        (),
        tuple(sized),
        tuple(tests_in([*exprs, *decisions])),
        partial=True,
    )
    if choice and (reason := declines(choice.name, choice.estimator, plan)) is not None:
        raise Refusal(reason)
    choice = choice or executor.choose(plan)
    tallies = call(choice, plan, SamplesOf(executor))
    if not isinstance(tallies, Sequence) or not all(
        isinstance(t, Tally) and 0 <= t.share <= 1 + 1e-9 and t.count > 0 for t in tallies
    ):
        raise PluginFault(f"the estimator `{choice.name}` returned something other than tallies of shares")
    counted = evolve(setting.with_domains(partial(_as_facts, tallies)), assumptions=kept, observations=())
    whole = (
        all(a is b for a, b in zip(parts, bearing, strict=True))
        and all(v.type.finite for v in roots(variables))
        and not any(variables & set(seen.blank) for seen in setting.observations)
    )
    return Judge(counted), choice, whole
