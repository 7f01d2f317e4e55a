"""Claims that no plan carries out: outer bounds with nothing assumed, and from the counts."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from attrs import astuple, evolve

from shiftspec.estimate.completions import Completions
from shiftspec.estimate.evaluation import Estimate, Refusal
from shiftspec.estimate.execution import Fit
from shiftspec.estimate.registry import Choice
from shiftspec.estimate.unidentified import as_bounds
from shiftspec.findings import (
    Answer,
    Bounded,
    Ends,
    Identified,
    Impossible,
    Reasoning,
    Refuted,
    Undecided,
)
from shiftspec.identify.questions import Question
from shiftspec.identify.repairs import repairs_for
from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Expr, Mean, Number, Term, base_variables, causes, roots, terms, walk
from shiftspec.language.spec import Using
from shiftspec.law.borrowing import Uncovered, Unsupported
from shiftspec.law.unseen import is_unknown
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import variables_of
from shiftspec.worlds.budget import Allowance, Seconds

if TYPE_CHECKING:
    from shiftspec.estimate.answers import Answerer


def with_nothing_assumed(answerer: "Answerer", question: Question, quantity: Expr) -> Estimate | None:
    """Each domain's own rows, with whatever they do not record left free."""
    executor, fits = answerer.executor, dict[Term, Fit]()
    for role in dict.fromkeys(term.role for term in terms(quantity)):
        wanted = [term for term in terms(quantity) if term.role == role]
        keep = base_variables(wanted)
        options = [
            seen for seen in answerer.judge.setting.observations if seen.role == role and not seen.selected_on
        ]
        if not options or any(v.type.kind == "opaque" or (v.type.vector and not v.type.levels) for v in keep):
            return None
        seen = max(options, key=lambda seen: len(set(seen.variables) & set(keep)))
        worlds = executor.as_they_are(executor.drawn[seen.name], keep)
        unknown = [
            v
            for v in keep
            if (v in seen.blank or v not in seen.variables) and is_unknown(v, worlds.centre.rows[v]).any()
        ]
        if (
            sum(not v.type.finite for v in unknown) > 1
            or np.prod([len(v.type.levels) or 4 for v in unknown]) * len(worlds.centre.rows) > 3e7
        ):
            return None
        choice = executor.registry.named(Using("direct", (), question.claim.span))
        fits |= dict.fromkeys(wanted, Fit(executor.completed(worlds, unknown, role), choice))
    found = Estimate(quantity, fits, question.conditions, executor.setting)
    found.point(0).value  # noqa: B018 (raises if the quantity is undefined)
    return found


def _by_counts(
    answerer: "Answerer", question: Question, quantity: Expr, choice: Choice | None
) -> tuple[Answer, bool] | None:
    """All the groups of a claim share one allowance."""
    with (
        suppress(Uncovered),
        answerer.allowances.setdefault(question.claim.name, Allowance(Seconds.BOUNDS_FROM_COUNTS)),
    ):
        return _on_counts(answerer, question, quantity, choice)
    return None


def _on_counts(
    answerer: "Answerer", question: Question, quantity: Expr, choice: Choice | None
) -> tuple[Answer, bool] | None:
    from shiftspec.estimate.fallback import judge_on_counts

    judge, chosen, whole = judge_on_counts(answerer.executor, answerer.judge.planner, quantity, choice)
    if judge.refuted:
        uses = judge.refuted.assumptions
        return judge.blank_answer(
            question,
            Refuted(
                "no world fits these assumptions and the counts in the samples",
                tuple(a.span for a in uses),
                uses,
                judge.refuted.reconciliations if uses else (),
            ),
        ), True
    finding = judge.verdict(quantity, with_repairs=False)
    if isinstance(finding, Identified) and finding.value is not None:
        finding = evolve(finding, value=float(finding.value), alternatives=())
    answer = judge.with_numbers(evolve(question, in_source=None, requirement=None), quantity, finding)
    if answer.value is not None or answer.bounds:
        return evolve(answer, outcome=None, estimator=chosen.name, estimator_reason=chosen.reason), whole
    return None


def reads_only_levels(quantity: Expr) -> bool:
    """Otherwise the linear program needs bins, which give loose bounds, slowly."""
    return all(isinstance(term, Mean) and term.of.type.finite for term in terms(quantity))


def outer_range(answerer: "Answerer", question: Question, quantity: Expr) -> tuple[Ends, Ends] | None:
    from shiftspec.estimate.fallback import judge_on_counts

    if not reads_only_levels(quantity):
        return None
    with suppress(Uncovered, Undefined), Allowance(Seconds.BOUNDS_FROM_COUNTS):
        judge = judge_on_counts(answerer.executor, answerer.judge.planner, quantity, None)[0]
        return None if judge.refuted else judge.range_of(question)
    return None


def without_a_route(
    answerer: "Answerer", question: Question, quantity: Expr, choice: Choice | None, failure: Exception | None
) -> Answer:
    """The tighter of two outer bounds: with nothing assumed, and by the linear program."""
    judge, setting = answerer.judge, answerer.judge.setting
    obstacle = "" if isinstance(failure, Refusal | Unsupported) else str(failure or "")
    try:
        free = with_nothing_assumed(answerer, question, quantity)
    except Undefined as reason:
        return judge.blank_answer(question, Undecided(f"it has no value in these samples: {reason}"))
    behind = set(walk([quantity], causes))
    informed = (
        setting.states_numbers
        or len(setting.observations) > 2
        or any(seen.selected_on for seen in setting.observations)
        or free is None
    )
    informed |= any(not behind.isdisjoint(walk(variables_of(a), causes)) for a in setting.assumptions)
    if free and not informed and not choice:
        hidden = listing(
            v.name for v in base_variables([quantity]) if any(is_open(v, fit) for fit in free.distinct_fits)
        )
        cause = (
            f"{setting.target.name} does not show {hidden}, "
            "and no assumption ties it to anything that is shown"
        )
        answer = as_bounds(answerer, question, free, Reasoning(), [cause])
        assert isinstance(answer.finding, Bounded)
        return evolve(
            answer, finding=Impossible(*astuple(answer.finding, recurse=False)), interval=free.interval
        )
    counted, whole = _by_counts(answerer, question, quantity, choice) or (None, False)
    if counted and isinstance(counted.finding, Refuted | Identified):
        return counted
    least, most = map(float, limits(quantity))
    ranges = [
        ((least, most), (least, most)),
        *([(free.bounds, free.interval)] if free else []),
        *([(counted.bounds, counted.interval or counted.bounds)] if counted and counted.bounds else []),
    ]
    bounds, interval = ((max(r[k][0] for r in ranges), min(r[k][1] for r in ranges)) for k in (0, 1))
    bounds, interval = (min(bounds), max(bounds)), (min(*interval, *bounds), max(*interval, *bounds))
    symbolic, outcomes = judge.verdict(quantity), roots([quantity]) & setting.outcomes
    is_telling = counted and not isinstance(counted.finding, Impossible) and not isinstance(symbolic, Bounded)
    finding = counted.finding if counted and (whole or is_telling) else symbolic
    if not isinstance(finding, Bounded) or (not obstacle and not whole and not isinstance(symbolic, Bounded)):
        why = obstacle or (
            finding.why
            if isinstance(finding, Undecided)
            else f"{failure or 'no estimator can carry out its plan'}, and no linear program can settle it"
        )
        # An obstacle proves nothing impossible where the counts of a finite outcome could still limit it.
        is_idle = bounds == (least, most) and bool(outcomes) and all(v.type.finite for v in outcomes)
        if not obstacle or free is None or bounds != free.bounds or is_idle:
            return evolve(
                judge.blank_answer(question, Undecided(why)),
                interval=interval if interval != (least, most) else None,
            )
        finding = as_bounds(answerer, question, free, Reasoning(), [obstacle]).finding
    assert isinstance(finding, Bounded)
    from shiftspec.identify.unproved import FEW_EQUATIONS

    if bounds == (least, most) and whole:
        finding = Impossible(*astuple(finding, recurse=False))
    elif (
        isinstance(symbolic, Impossible)
        and finding is symbolic
        and any(answerer.judge.planner.routes(Mean(v, (), "target")) for v in outcomes)
    ):
        # The outcome's margin is known. Only the rows, not a drawn world, can say that it limits nothing.
        finding = symbolic = Bounded(FEW_EQUATIONS, *astuple(finding, recurse=False)[1:])
    repairs = (
        symbolic.repairs
        if isinstance(symbolic, Bounded)
        else repairs_for(setting, quantity, (), judge.identifies(quantity), labels_only=True)
    )
    sharp = bool(finding.sharp and whole) or (isinstance(finding, Impossible) and free is not None)
    finding = evolve(
        finding,
        cause=obstacle if obstacle else symbolic.cause if isinstance(symbolic, Bounded) else finding.cause,
        bounds=bounds,
        sharp=sharp,
        # The program's own worlds may not fit the rows that it could not use.
        worlds=finding.worlds if all(_is_within(world.value, interval) for world in finding.worlds) else (),
        repairs=repairs,
    )
    return evolve(counted or judge.blank_answer(question, finding), finding=finding, interval=interval)


def _is_within(value: Number, ends: Ends) -> bool:
    return ends[0] - 1e-6 <= value <= ends[1] + 1e-6


def is_open(variable: Expr, fit: Fit) -> bool:
    return isinstance(fit.worlds, Completions) and variable in fit.worlds.unknown
