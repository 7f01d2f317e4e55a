"""Gaps that the stated supports show, before any row is read."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from shiftspec.findings import (
    Answer,
    Bounded,
)
from shiftspec.identify.numbers import (
    Range,
    bearing_on,
    range_of,
)
from shiftspec.identify.questions import Question
from shiftspec.identify.supports import uncovered
from shiftspec.identify.unproved import FEW_EQUATIONS
from shiftspec.language.expr import Expr, Mean
from shiftspec.language.printing import show
from shiftspec.language.spec import Factor
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.statements import Link, statements_of

GAP = "support gap: the target has values that the source cannot"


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
