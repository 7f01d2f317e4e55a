"""The least slack in one assumption at which a claim stops holding."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from attrs import evolve

from shiftspec.decide.study import Study
from shiftspec.findings import Answer, Ends, TippingPoint
from shiftspec.identify.questions import Question
from shiftspec.identify.slackening import Kind, kinds_for
from shiftspec.language.expr import Curve, terms
from shiftspec.language.spec import (
    Assumption,
    Diagram,
    Factor,
    Invariance,
    MissingAtRandom,
    Requirement,
    Slack,
)
from shiftspec.plan import Setting
from shiftspec.worlds.budget import Allowance, Seconds

MOST_ASSUMPTIONS = 6
WIDEST = 1000  # a ratio or odds past this says nothing any more


def margin(requirement: Requirement, ends: Ends) -> float:
    """How far inside what a claim asks a range lies; negative once it does not."""
    low, high = float(requirement.low), float(requirement.high)
    if requirement.negated:
        return max(low - ends[1], ends[0] - high)
    return min(
        ends[0] - low if low > -math.inf else math.inf, high - ends[1] if high < math.inf else math.inf
    )


def loosenings(
    setting: Setting, assumption: Assumption
) -> Iterator[tuple[str, Kind, float, Callable[[Slack], Setting]]]:
    """Each way to give an assumption slack: its name, the kind, the slack that it has, and the setting
    under more.
    """

    def replaced(*others: Assumption) -> Setting:
        return evolve(
            setting,
            assumptions=tuple(
                part for a in setting.assumptions for part in (others if a == assumption else [a])
            ),
        )

    match body := assumption.body:
        case Invariance() | MissingAtRandom():
            kind = (
                kinds_for(body)[0]
                if isinstance(body, Invariance)
                else body.slack.kind
                if body.slack
                else "odds"
                if body.variable.type.finite
                else "ratio"
            )
            start = float(body.slack.size) if body.slack else 1.0
            yield (
                assumption.name,
                kind,
                start,
                lambda slack: replaced(evolve(assumption, body=evolve(body, slack=slack))),
            )
        case Diagram():
            for variable, parents in [(v, parents) for v, parents in body.parents if v in body.stable][:3]:
                rest = evolve(
                    assumption, body=evolve(body, stable=tuple(v for v in body.stable if v != variable))
                )
                alone = Invariance(Factor((variable,), parents))

                def under(slack: Slack, rest: Assumption = rest, alone: Invariance = alone) -> Setting:
                    return replaced(
                        rest,
                        Assumption(
                            f"{assumption.name} ({alone.factor.written()})",
                            evolve(alone, slack=slack),
                            assumption.about,
                        ),
                    )

                yield f"{assumption.name} ({alone.factor.written()})", kinds_for(alone)[0], 1.0, under


def _crossing(
    margin_at: Callable[[float], float], first: float, last: float, start_margin: float, precision: float
) -> float | None:
    """Where a falling margin reaches 0, by the Illinois method; None if it never does."""
    low, at_low, high = first, start_margin, min(first + (last - first) / 17, last)
    while (at_high := margin_at(high)) >= 0:
        if high >= last:
            return None
        low, at_low, high = high, at_high, min(first + 3 * (high - first), last)
    moved = 0
    for _ in range(30):
        smooth = math.isfinite(at_low - at_high)
        middle = low + (high - low) * min(
            max(at_low / (at_low - at_high) if smooth else 0.25, 1e-3), 1 - 1e-3
        )
        at_middle = margin_at(middle)
        if high - low <= precision or (
            smooth and at_low > 0 and abs(at_middle) * (high - low) <= precision * (at_low - at_high)
        ):
            return middle if at_low > 0 else low
        if at_middle >= 0:
            low, at_low, at_high, moved = middle, at_middle, at_high / (1 + (moved > 0)), 1
        else:
            high, at_high, at_low, moved = middle, at_middle, at_low / (1 + (moved < 0)), -1
    return low


def _point(
    study: Study,
    question: Question,
    answer: Answer,
    name: str,
    kind: Kind,
    start: float,
    under: Callable[[Slack], Setting],
) -> TippingPoint | None:
    requirement = question.requirement
    own = answer.interval or answer.bounds or (answer.value is not None and (answer.value, answer.value))
    if requirement is None or not own:
        return None
    curve, subject = {start: own}, question.subject
    # Each step on a curve is a search, so there three digits must do.
    has_curve = not isinstance(subject, Factor) and any(isinstance(term, Curve) for term in terms(subject))
    scaled, unscaled = (float, float) if kind == "tv" else (math.log, math.exp)

    def margin_at(place: float) -> float:
        found = study.varied(under(Slack(kind, Fraction(unscaled(place)).limit_denominator(10**8)))).range_of(
            question
        )
        if found is None:
            raise LookupError
        curve[unscaled(place)] = found[1]
        return margin(requirement, found[1]) + 1e-12 * (not requirement.strict)

    try:
        place = _crossing(
            margin_at,
            scaled(start),
            1.0 if kind == "tv" else math.log(max(WIDEST, 2 * start)),
            margin(requirement, own),
            1e-3 if answer.interval or has_curve else 1e-8,
        )
    except LookupError:
        return None
    return TippingPoint(
        name,
        kind,
        None if place is None else round(unscaled(place), 7),
        tuple((size, *ends) for size, ends in sorted(curve.items())),
    )


def with_tipping_points(study: Study, question: Question, answer: Answer) -> Answer:
    points, lacking = [], []
    for assumption in answer.reasoning.uses[:MOST_ASSUMPTIONS]:
        for way in loosenings(study.setting, assumption):
            point = None
            with Allowance(Seconds.TIPPING_POINT):
                point = _point(study, question, answer, *way)
            points += [point] if point else []
            lacking += [] if point else [f"`{way[0]}`"]
    notes = [
        f"No tipping point could be worked out for {', '.join(lacking)}: "
        "bounds under slack there have no formula, or take too long a search."
    ] * bool(lacking)
    return evolve(answer, tipping_points=tuple(points), notes=(*answer.notes, *notes))
