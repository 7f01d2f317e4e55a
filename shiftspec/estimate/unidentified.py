"""Answers from data that are a range: their cause, their two worlds, and what would repair them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from attrs import astuple, evolve

from shiftspec.estimate.completions import Completions
from shiftspec.estimate.evaluation import Estimate
from shiftspec.estimate.execution import Fit
from shiftspec.estimate.extremes import within_sight
from shiftspec.estimate.registry import Choice
from shiftspec.findings import (
    Answer,
    Bounded,
    Cell,
    Ends,
    Figure,
    Identified,
    Impossible,
    Reasoning,
    Refuted,
    Repair,
    Undecided,
    WorldTable,
)
from shiftspec.identify.cells import cells_of
from shiftspec.identify.questions import Question
from shiftspec.identify.repairs import repairs_for
from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Expr, Mean, Term, base_variables, causes, roots, terms, tests_in, walk
from shiftspec.language.printing import show
from shiftspec.language.spec import Using
from shiftspec.law.borrowing import Uncovered
from shiftspec.law.rows import Array, Rows, merged, share
from shiftspec.law.unseen import is_unknown
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import variables_of
from shiftspec.worlds.budget import Allowance

if TYPE_CHECKING:
    from shiftspec.estimate.answers import Answerer

MOST_CELLS = 400


def _worlds(answerer: "Answerer", found: Estimate) -> tuple[tuple[WorldTable, ...], tuple[str, ...]]:
    """The two extreme laws, summed over all but the finite values that the claim reads.

    The source is as sampled.
    """
    term = next(term for term, fit in found.fits.items() if fit is found.main)
    points = [within_sight(found.point(side)) for side in (0, 1)]
    laws = [point.laws[term].rows for point in points]
    decisions = [
        m.decision()
        for name, m in answerer.judge.setting.spec.models.items()
        if m.outcome.type.finite
        and m.output in walk([found.quantity])
        and (m.threshold is not None or m.output.type.vector)
    ]
    shown = [
        e
        for e in dict.fromkeys([*decisions, *tests_in([found.quantity])[:2], *laws[0].columns])
        if e.type.finite and laws[0].has(e) and len(e.type.levels) <= 20 and getattr(e, "name", "") != "bins"
    ]
    means = [
        e
        for e in laws[0].columns
        if e.type.kind == "real" and not e.type.vector and e in answerer.judge.setting.outcomes
    ]
    sources = [
        answerer.executor.drawn[seen.name].rows
        for seen in answerer.judge.setting.observations
        if seen.role == "source" and not seen.selected_on and not seen.blank
    ]
    source = next((rows for rows in sources if all(map(rows.has, [*shown, *means]))), None)

    def table(rows: Rows) -> tuple[Cell, ...]:
        cells, index = merged(rows, shown)
        columns: dict[Expr, Array] = {
            e: share(np.bincount(index, rows.weight * np.nan_to_num(rows[e])), cells.weight) for e in means
        }
        return cells_of(Rows({**cells.columns, **columns}, np.maximum(cells.weight, 0)), [*shown, *means])[
            :MOST_CELLS
        ]

    tables = tuple(
        WorldTable(points[side].value, table(laws[0] if source is None else source), table(laws[side]))
        for side in (0, 1)
    )
    return tables, tuple(map(show, [*shown, *means]))


def as_bounds(
    answerer: "Answerer", question: Question, found: Estimate, why: Reasoning, weaknesses: Sequence[str]
) -> Answer:
    judge, fit = answerer.judge, found.main
    regions = (
        tuple(dict.fromkeys(region for fit in found.distinct_fits if fit.gap for region in fit.gap.regions))
        if found.gap
        else ()
    )
    causes_ = [weakness for weakness in weaknesses if not weakness.startswith("support gap") or not regions]
    if regions and not any("holds only where" in weakness for weakness in weaknesses):
        causes_.insert(
            0,
            "support gap: "
            f"{found.gap:.1%} of {judge.stated.target.name} lies where there are no rows to borrow from",
        )
    covered = None
    with suppress(Undefined):
        if (
            found.gap
            and not any(
                isinstance(w, Completions) and f.gap is None for f in found.distinct_fits for w in [f.worlds]
            )
            and (part := found.covered())
        ) and (not weaknesses or (regions and len(causes_) == 1)):
            covered = Figure(part.bounds[0], part.interval)
    worlds, shown = _worlds(answerer, found)
    repairs = list(
        repairs_for(
            judge.setting, found.quantity, (), judge.identifies(found.quantity), labels_only=not weaknesses
        )
    )
    if regions and fit.gap and fit.rows and not fit.rows.exact:
        rows = round(fit.rows.count[fit.gap.mask].sum())
        repairs.insert(
            0,
            Repair(
                "label",
                'join "labels.csv" on id',
                f"target {judge.stated.target.name}",
                f"label the {rows:,} rows in the gap, which `shiftspec export` marks",
            ),
        )
    least, most = map(float, limits(found.quantity))
    blind = (found.gap or 0) > 1 - 1e-9 or (found.bounds[0] <= least and found.bounds[1] >= most)
    finding = (Impossible if blind else Bounded)(
        listing(causes_) or "part of it is unknown",
        why,
        found.bounds,
        found.sharp,
        worlds,
        tuple(repairs),
        shown,
    )
    return evolve(judge.blank_answer(question, finding), gap_regions=regions, covered=covered)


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
        fits |= dict.fromkeys(
            wanted,
            Fit(Completions(worlds, unknown, executor.tests, executor.losses) if unknown else worlds, choice),
        )
    found = Estimate(quantity, fits, question.conditions, executor.setting.spec.confidence)
    found.point(0).value  # noqa: B018 (raises if the quantity is undefined)
    return found


def _by_counts(
    answerer: "Answerer", question: Question, quantity: Expr, choice: Choice | None
) -> tuple[Answer, bool] | None:
    """All the groups of a claim share one allowance."""
    with suppress(Uncovered), answerer.allowances.setdefault(question.claim.name, Allowance(6)):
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


def outer_range(answerer: "Answerer", question: Question, quantity: Expr) -> tuple[Ends, Ends] | None:
    from shiftspec.estimate.fallback import judge_on_counts

    if not all(isinstance(term, Mean) and term.of.type.finite for term in terms(quantity)):
        return None  # binned scores would give loose bounds, slowly
    with suppress(Uncovered, Undefined), Allowance(5):
        judge = judge_on_counts(answerer.executor, answerer.judge.planner, quantity, None)[0]
        return None if judge.refuted else judge.range_of(question)
    return None


def without_a_route(
    answerer: "Answerer", question: Question, quantity: Expr, choice: Choice | None, obstacle: str
) -> Answer:
    """The tighter of two outer bounds: with nothing assumed, and by the linear program."""
    judge, setting = answerer.judge, answerer.judge.setting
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
    symbolic = judge.verdict(quantity)
    finding = counted.finding if counted and (whole or not isinstance(symbolic, Bounded)) else symbolic
    if not isinstance(finding, Bounded) or (not obstacle and not whole and not isinstance(symbolic, Bounded)):
        why = obstacle or (
            finding.why
            if isinstance(finding, Undecided)
            else "no estimator can carry out its plan, and its linear program is too large"
        )
        if not obstacle or bounds != (free.bounds if free else (least, most)) or free is None:
            return evolve(
                judge.blank_answer(question, Undecided(why)),
                interval=interval if interval != (least, most) else None,
            )
        finding = as_bounds(answerer, question, free, Reasoning(), [obstacle]).finding
    assert isinstance(finding, Bounded)
    from shiftspec.identify.solving import FEW_EQUATIONS

    outcomes = roots([quantity]) & setting.outcomes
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
        repairs=repairs,
    )
    return evolve(counted or judge.blank_answer(question, finding), finding=finding, interval=interval)


def is_open(variable: Expr, fit: Fit) -> bool:
    return isinstance(fit.worlds, Completions) and variable in fit.worlds.unknown
