"""`claim invariant P(A | B)` where a proof is not the whole answer: numbers, gaps and two worlds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING

from attrs import evolve

from shiftspec.findings import Answer, Bounded, Identified, Outcome, Reasoning, Undecided, Verdict
from shiftspec.identify.carrying import conditioned, proof_of
from shiftspec.identify.counted import generously
from shiftspec.identify.derive import conditions_of
from shiftspec.identify.numbers import bearing_on, classes_of, range_of
from shiftspec.identify.questions import Question
from shiftspec.identify.refutation import is_impossible
from shiftspec.identify.stated_gaps import stated_gap
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import (
    ONE,
    Const,
    Expr,
    Mean,
    Op,
    Role,
    Type,
    base_variables,
    causes,
    conjunction,
    op,
    roots,
)
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Factor, Invariance, Slack
from shiftspec.law.rows import first_of_each
from shiftspec.metrics.curves import Undefined
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.space import space_for
from shiftspec.worlds.statements import Link, mentions, statements_of

if TYPE_CHECKING:
    from shiftspec.identify.judge import Judge


def value_events(
    judge: "Judge", exprs: Sequence[Expr], others: Sequence[Expr]
) -> tuple[list[tuple[Expr, ...]], bool]:
    """One event for each value that these take, and whether those are truly all their values."""
    statements = bearing_on(others, statements_of(judge.setting))
    rows = space_for(
        [],
        [*others, *(e for s in statements for e in mentions(s) if not roots([e]) - roots(others))],
        classes=classes_of(judge.setting),
    ).rows

    def event(expr: Expr, cell: int) -> Expr:
        value = rows[expr][cell]
        if expr.type.finite:
            return op("=", expr, Const(Fraction(int(value)), (*expr.type.levels, *["other"] * 9)[int(value)]))
        if expr.type.vector:
            return op("=", Op("decision", (expr,), Type("finite")), Const(Fraction(int(value.argmax()))))
        return op("<", op("abs", op("-", expr, Const(float(value)))), Const(1e-12))

    whole = all(v.type.finite and not v.type.open for v in roots(exprs) if not causes(v)) and all(
        not v.inputs or v.type.finite for v in base_variables(exprs)
    )
    return [tuple(event(expr, cell) for expr in exprs) for cell in first_of_each(*rows.groups(exprs))], whole


def excesses(
    outcomes: Sequence[tuple[Expr, ...]], given: Sequence[Expr], slack: Slack | None
) -> Iterator[Expr]:
    """Quantities that are all at most 0 just when the factor carries over at this value of what is given."""

    def chance(event: Sequence[Expr], role: Role) -> Expr:
        return Mean(conjunction(event), tuple(given), role)

    pairs = [(chance(event, "target"), chance(event, "source")) for event in outcomes]
    if slack and slack.kind == "tv":
        distance = (
            op("abs", op("-", *pairs[0]))
            if len(pairs) == 2
            else op("/", op("total", *(op("abs", op("-", *pair)) for pair in pairs)), Const(Fraction(2)))
        )
        yield op("-", distance, Const(slack.size))
        return
    for new, old in pairs:
        if slack and slack.kind == "odds":
            new, old = op("*", new, op("-", ONE, old)), op("*", old, op("-", ONE, new))
        for first, second in ((new, old), (old, new))[: 2 if slack else 1]:
            yield op("-", first, op("*", Const(slack.size), second) if slack else second)


def _by_numbers(judge: "Judge", question: Question, factor: Factor) -> Outcome:
    laws = [
        (law.family, law.parameters)
        for d in judge.setting.domains
        for law in d.laws
        if factor == Factor((law.variable,))
    ]
    if len(laws) == 2 and laws[0] == laws[1] and not question.conditions:
        return "holds"
    setting = generously(judge.stated) if judge.has_counts else judge.setting
    where = conjunction(question.conditions) if question.conditions else None
    claimed = Link(
        factor.of,
        factor.given,
        where=where,
        slack=question.claim.slack,
        origin=Assumption("", Invariance(factor)),
    )
    if is_impossible(setting, [*bearing_on(factor.variables, statements_of(setting)), claimed]):
        return "fails"
    with suppress(OverBudget):
        (outcomes, all_outcomes), (slices, all_slices) = (
            value_events(judge, part, factor.variables) for part in (factor.of, factor.given)
        )
        if not (all_outcomes and all_slices) or len(outcomes) * len(slices) > 200:
            return "open"
        for event in slices:
            with suppress(NoWorld, Undefined):
                if any(
                    range_of(setting, excess).high > 1e-9
                    for excess in excesses(outcomes, (*event, *question.conditions), question.claim.slack)
                ):
                    return "open"
        return "holds"
    return "open"


def _what_can_be_known(judge: "Judge", question: Question, factor: Factor) -> Verdict:
    """Identified if both domains' factors are; otherwise two worlds that differ in how one probability
    changes.
    """
    planner = judge.planner
    ways = [
        planner.ways(role, *conditioned(planner, question, factor), question.conditions, False)
        for role in ("source", "target")
    ]
    if all(ways):
        uses = planner.graph.assumptions(ways[0][0][0].uses | ways[1][0][0].uses)
        how = f"{factor.written()} can be found in both domains, and compared."
        return Identified(
            Reasoning(uses, (*conditions_of(ways[0][0][0]), *conditions_of(ways[1][0][0])), (how,), (how,))
        )
    verdict: Verdict = Undecided("no proof was found, and no two worlds that disagree")
    with suppress(OverBudget):
        coarse = [
            [e if e.type.finite or e.type.vector else _half(e) for e in part]
            for part in (factor.of, factor.given)
        ]
        (outcomes, _), (slices, _) = (value_events(judge, part, [*coarse[0], *coarse[1]]) for part in coarse)
        changes = (
            next(excesses([outcome], (*event, *question.conditions), None))
            for event in slices
            for outcome in outcomes[1:]
        )
        verdicts = []
        for change in islice(changes, 12):
            verdicts.append(judge.verdict(change))
            if isinstance(found := verdicts[-1], Bounded):
                return evolve(found, bounds=None, sharp=None)
        known = [found for found in verdicts if isinstance(found, Identified)]
        if known and len(known) == len(verdicts) < 12:
            uses = tuple(
                a for a in judge.setting.assumptions if any(a in found.reasoning.uses for found in known)
            )
            return Identified(evolve(known[0].reasoning, uses=uses))
    return verdict


def _half(expr: Expr) -> Expr:
    low, high = limits(expr)
    return op(">=", expr, Const((low + high) / 2 if high - low < math.inf else Fraction(0)))


def factor_answer(judge: "Judge", question: Question, factor: Factor) -> Answer:
    proof = proof_of(judge.planner, question, factor)
    if not judge.setting.states_numbers:
        return evolve(
            judge.blank_answer(question, proof or _what_can_be_known(judge, question, factor)),
            outcome="holds" if proof else "open",
        )
    outcome = "holds" if proof else _by_numbers(judge, question, factor)
    finding = proof or _what_can_be_known(judge, question, factor)
    if outcome != "open" and isinstance(finding, Undecided):
        finding = Identified(Reasoning(formulas=("The stated facts settle it.",)))
    answer = evolve(judge.blank_answer(question, finding), outcome=outcome)
    if found := stated_gap(judge.setting, factor.given, question.conditions):
        event, share = found
        # Where the supports do not meet, there is nothing to disagree about; that is no evidence of
        # invariance.
        empty = outcome == "holds" and (share.low > 1 - 1e-9 or not proof)
        answer = evolve(
            answer,
            gap=share.low if share.is_point else None,
            gap_regions=(show(event),),
            outcome="open" if empty else outcome,
        )
    return answer
