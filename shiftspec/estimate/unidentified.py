"""Answers from data that are a range: their cause, their two worlds, and what would repair them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from attrs import evolve

from shiftspec.estimate.completions import Completions
from shiftspec.estimate.evaluation import Estimate
from shiftspec.estimate.unbounded import within_sight
from shiftspec.findings import (
    Answer,
    Bounded,
    Cell,
    Figure,
    Impossible,
    Reasoning,
    Repair,
    WorldTable,
)
from shiftspec.identify.cells import cells_of
from shiftspec.identify.questions import Question
from shiftspec.identify.repairs import repairs_for
from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Expr, base_variables, tests_in, walk
from shiftspec.language.printing import show
from shiftspec.law.rows import Array, Rows, merged, share
from shiftspec.law.sample import Only
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import variables_of

if TYPE_CHECKING:
    from shiftspec.estimate.answers import Answerer

MOST_CELLS = 400


def _worlds(answerer: "Answerer", found: Estimate) -> tuple[tuple[WorldTable, ...], tuple[str, ...]]:
    """The two extreme laws, summed over all but the finite values that the claim reads.

    The source is as sampled.
    """
    term = next(term for term, fit in found.fits.items() if fit is found.main)
    points = [within_sight(found.point(side), found.worlds) for side in (0, 1)]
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


def leaves_out_a_line(found: Estimate) -> bool:
    """Whether a domain says something of an outcome that these bounds take no account of."""
    setting = found.setting
    for domain in setting.domains:
        loose = [
            w for term, w in found.worlds.items() if term.role == domain.role and not isinstance(w, Only)
        ]
        completed = [worlds for worlds in loose if isinstance(worlds, Completions)]
        met = {test for worlds in completed for test in worlds.supports}
        lines = [
            *(expanded(fact.quantity, setting.spec.models) for fact in domain.facts),
            *(law.variable for law in domain.laws),
            *(line.condition for line in domain.supports if line.condition not in met),
        ]
        free = setting.outcomes.union(base_variables(e for worlds in completed for e in worlds.unknown))
        if loose and not free.isdisjoint(base_variables(lines)):
            return True
    return False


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
    unused = (e for a in judge.setting.assumptions if a not in why.uses for e in variables_of(a))
    could_narrow = not blind and not (judge.setting.outcomes | judge.setting.blank).isdisjoint(
        base_variables(unused)
    )
    finding = (Impossible if blind else Bounded)(
        listing(causes_) or "part of it is unknown",
        why,
        found.bounds,
        False if could_narrow else found.sharp,
        worlds,
        tuple(repairs),
        shown,
    )
    return evolve(judge.blank_answer(question, finding), gap_regions=regions, covered=covered)
