"""`claim invariant P(A | B)`, once the rows have been read."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from attrs import evolve

from shiftspec.estimate.contrasts import Contrast
from shiftspec.estimate.evaluation import NO_ESTIMATE, estimate
from shiftspec.estimate.support import SEED, find_gap
from shiftspec.findings import Answer
from shiftspec.identify.planner import Planner
from shiftspec.identify.questions import Question
from shiftspec.language.expr import Expr, Mean, Role, base_variables, conjunction, equals
from shiftspec.language.spec import Assumption, Factor, Invariance
from shiftspec.law.sample import Sample

if TYPE_CHECKING:
    from shiftspec.estimate.answers import Answerer


def _showing(
    answerer: "Answerer", role: Role, exprs: tuple[Expr, ...], question: Question, selection: tuple[Expr, ...]
) -> Sample | None:
    for seen in answerer.judge.setting.observations:
        sample = answerer.executor.drawn[seen.name]
        shows = all(map(sample.rows.has, (*exprs, *question.conditions))) and set(seen.blank).isdisjoint(
            base_variables(exprs)
        )
        if (
            seen.role == role
            and shows
            and set(seen.selected_on) <= set(selection)
            and (mask := sample.rows.mask(question.conditions)).any()
        ):
            return sample.subset(mask)
    return None


def _disagreements(answerer: "Answerer", question: Question, factor: Factor) -> Iterator[bool]:
    """Would carrying this factor over contradict what the spec's own assumptions give for the target?"""
    setting = answerer.judge.setting
    where = conjunction(question.conditions) if question.conditions else None
    claimed = Planner(
        evolve(setting, assumptions=(Assumption("claimed", Invariance(factor, where, question.claim.slack)),))
    )
    events = [
        equals(expr, code)
        for expr in factor.of
        if expr.type.finite
        for code in range(expr.type.binary, len(expr.type.levels))
    ][:10]
    quantities = [
        Mean(event, question.conditions, "target")
        for event in events or [e for e in factor.of if not e.type.vector and e.type.kind == "real"][:10]
    ]
    level = 1 - (1 - setting.spec.confidence) / (4 * max(1, len(quantities)))
    for quantity in quantities:
        routes = [
            [route for route in planner.routes(quantity, loose=True) if planner is not claimed or route.uses][
                :1
            ]
            for planner in (answerer.judge.planner, claimed)
        ]
        with suppress(*NO_ESTIMATE):
            if all(routes):
                actual, implied = (
                    estimate(answerer.executor, found[0], question.conditions) for found in routes
                )
                yield any(
                    a.limit(0, level) > b.limit(1, level) for a, b in ((actual, implied), (implied, actual))
                )


def factor_answer(answerer: "Answerer", question: Question, factor: Factor) -> Answer:
    answer = answerer.whole.answer(question)
    if answerer.refusal_of(answer.reasoning.uses):
        refusal, answer = answerer.refusal_of(answer.reasoning.uses), answerer.judge.answer(question)
        if refusal and answer.verdict != "identified":
            return answerer.whole.blank_answer(question, refusal)
    risk, slack = 1 - answerer.judge.setting.spec.confidence, question.claim.slack
    source, target = (
        _showing(answerer, role, factor.variables, question, factor.given) for role in ("source", "target")
    )
    if answer.outcome == "open":
        singly = slack is not None and slack.kind == "odds"
        changed = (
            Contrast(source, target, factor, (), singly).rejects(risk, slack)
            if source and target
            else any(_disagreements(answerer, question, factor))
        )
        answer = evolve(answer, outcome="fails" if changed else "open")
    source, target = (
        _showing(answerer, role, factor.given, question, factor.given) for role in ("source", "target")
    )
    if (
        factor.given
        and source
        and target
        and (gap := find_gap(target, source, factor.given, SEED)).mask.any()
    ):
        share = float(target.weight[gap.mask].sum() / target.weight.sum())
        answer = evolve(
            answer,
            gap=share,
            gap_regions=gap.regions,
            outcome="open" if share > 0.99 and answer.outcome == "holds" else answer.outcome,
        )
    return answer
