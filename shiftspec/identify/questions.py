"""A claim as one question for each of its groups."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import product
from typing import Any

from attrs import frozen

from shiftspec.language.expr import (
    BLANK,
    ONE,
    Const,
    Expr,
    Metric,
    base_variables,
    conjunction,
    equals,
    moved_to,
    op,
    restricted,
    terms,
)
from shiftspec.language.printing import show
from shiftspec.language.quantities import SIGNATURES
from shiftspec.language.scope import level_number
from shiftspec.language.spec import Claim, Factor, Requirement, Slack, Spec
from shiftspec.metrics.definitions import expanded


@frozen(eq=False)
class Question:
    claim: Claim
    group: Mapping[str, Any]
    conditions: tuple[Expr, ...]
    subject: Expr | Factor
    requirement: Requirement | None
    in_source: Expr | None  # the same figure in the source, to show beside it


def plain_level(label: str) -> Any:
    """A level as JSON shows it."""
    number = level_number(label)
    return None if label == BLANK else int(number) if number is not None and str(number) == label else label


def change(target: Expr, source: Expr, slack: Slack | None) -> tuple[Expr, Requirement]:
    """How far a figure moved, on the scale of a slack, and how far it may."""
    if slack is None or slack.kind == "tv":
        size = slack.size if slack else Fraction(0)
        return op("-", target, source), Requirement(-size, size)
    if slack.kind == "odds":
        target, source = (op("/", side, op("-", ONE, side)) for side in (target, source))
    return op("/", target, source), Requirement(1 / slack.size, slack.size)


def _groups(by: Expr, spec: Spec) -> list[tuple[dict[str, Any], tuple[Expr, ...]]]:
    """Rows that lack a number which `by` tests are a group of their own."""
    if not by.type.levels:
        return [({}, (op("=", by, Const(Fraction(0), "any")),))]
    lacking = [
        v
        for v in base_variables([by])
        if not v.type.finite and BLANK in (spec.found or {}).get(v.name, ()) and BLANK not in by.type.levels
    ]
    blank = [conjunction((op("missing", v) for v in lacking), "or")] * bool(lacking)
    groups = [
        ({show(by): plain_level(label)}, (equals(by, code), *(op("not", b) for b in blank)))
        for code, label in enumerate(by.type.levels)
    ]
    return [*groups, *(({show(by): None}, (b,)) for b in blank)]


def questions_of(claim: Claim, spec: Spec) -> Iterator[Question]:
    """A category whose levels are not known yet stays whole: the plan then serves whichever appear."""
    for chosen in product(*(_groups(variable, spec) for variable in claim.by)):
        group = {name: value for labels, _ in chosen for name, value in labels.items()}
        conditions = (*claim.where, *(condition for _, events in chosen for condition in events))
        if isinstance(claim.subject, Factor):
            yield Question(claim, group, conditions, claim.subject, None, None)
            continue
        quantity, requirement = (
            expanded(restricted(claim.subject, conditions), spec.models),
            claim.requirement,
        )
        in_source = (
            moved_to(quantity, "source")
            if spec.source and all(t.role == "target" for t in terms(quantity))
            else None
        )
        if claim.carries_over:
            quantity, requirement, in_source = (
                *change(quantity, moved_to(quantity, "source"), claim.slack),
                None,
            )
        yield Question(claim, group, conditions, quantity, requirement, in_source)


def thresholds_of(claim: Claim, spec: Spec) -> dict[str, float]:
    found = {}
    for term in [] if isinstance(claim.subject, Factor) else terms(claim.subject):
        options = dict(term.options) if isinstance(term, Metric) else {}
        if (
            isinstance(term, Metric)
            and SIGNATURES[term.name].reads == "decision"
            and not options.keys() & {"sensitivity", "specificity"}
        ):
            threshold = options.get("threshold", spec.models[term.model].threshold)
            if threshold is not None and math.isfinite(threshold):
                found[term.model] = float(threshold)
    return found
