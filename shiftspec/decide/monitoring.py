"""A confidence sequence on a loss, and an alarm that may be looked at as often as one likes.

For losses in [0, 1] whose means average m, exp(b * total) / (1 - m + m e^b)^rows is a supermartingale for
every bet b, and so is any mixture of them. By Ville's inequality it ever passes 1 / risk with probability at
most `risk` (Howard, Ramdas, McAuliffe and Sekhon, 2021). The alarm also mixes over starting periods, to
notice a late change.
"""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.decide.study import Study
from shiftspec.findings import Ends, Monitor
from shiftspec.identify.questions import Question, plain_level
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Mean, base_variables
from shiftspec.language.printing import day
from shiftspec.language.spec import MissingAtRandom
from shiftspec.law.rows import Array

BETS = 2.0 ** np.arange(-8, 2.5, 0.75)
MOST_STARTS = 200


def log_wealth(total: Array, rows: Array, mean: float | Array) -> Array:
    """Against the losses averaging at most `mean`."""
    bets = BETS.reshape(-1, *[1] * np.ndim(total))
    return np.asarray(
        np.logaddexp.reduce(bets * total - rows * np.log1p(mean * np.expm1(bets)), axis=0)
        - math.log(len(BETS))
    )


def lower_limits(total: Array, rows: Array, risk: float) -> Array:
    low, high = np.zeros(len(total)), np.ones(len(total))
    for _ in range(30):
        middle = (low + high) / 2
        rejected = log_wealth(total, rows, middle) > -math.log(risk)
        low, high = np.where(rejected, middle, low), np.where(rejected, high, middle)
    return low


def first_alarm(total: Array, rows: Array, starts: Array, most: float, risk: float) -> int | None:
    """The first look at which running totals show that the mean loss has been above `most`.

    Both begin with 0.
    """
    wealth = np.full(len(total), -np.inf)
    for rank, start in enumerate(starts[:MOST_STARTS].tolist(), 1):
        since = log_wealth(total[start:] - total[start], rows[start:] - rows[start], most)
        wealth[start:] = np.logaddexp(wealth[start:], since - math.log(rank * (rank + 1)))
    return int(alarms[0]) if len(alarms := np.flatnonzero(wealth > -math.log(risk))) else None


def monitors(study: Study, question: Question, source: Ends | None) -> dict[object, Monitor]:
    """By period. A claim with no comparison is watched for leaving the source's interval."""
    loss, split, samples = question.subject, study.setting.target.split, study.samples or {}
    if (
        not isinstance(loss, Mean)
        or loss.role != "target"
        or split is None
        or study.setting.outcomes.isdisjoint(base_variables([loss]))
    ):
        return {}
    low, high = map(float, limits(loss))
    seen = next(
        (
            o
            for o in study.setting.observations
            if o.role == "target" and o.name in samples and set(base_variables([loss])) <= set(o.variables)
        ),
        None,
    )
    clock = base_variables([split])[0]
    if seen is None or seen.selected_on or not 0 < high - low <= 2.5 or clock.type.finite:
        return {}
    sample = samples[seen.name]
    if sample.cluster is not None or sample.has_weights:
        return {}
    rows, periods = sample.rows, sample.rows[split].astype(np.intp)
    blank = rows.blank_in(seen.blank)
    excused = any(
        isinstance(a.body, MissingAtRandom) and not a.body.given and not a.body.slack
        for a in study.setting.assumptions
    )
    labelled_period = np.bincount(periods[~blank], minlength=periods.max() + 1)[periods] > 0
    plain = rows.mask(c for c in loss.given if set(seen.blank).isdisjoint(base_variables([c])))
    known = rows.mask(loss.given) & ~blank & ~np.isnan(rows[clock])
    # A blank that nothing explains counts as whichever value would least raise the alarm.
    counted = known | (blank & plain & labelled_period & (not excused) & ~np.isnan(rows[clock]))
    if not known.any():
        return {}
    times, look = np.unique(rows[clock][counted], return_inverse=True)
    scaled = np.where(known, (np.nan_to_num(rows.numbers(loss.of)) - low) / (high - low), 0)
    count, *totals = (
        np.append(0, np.cumsum(np.bincount(look, (sample.count * values)[counted])))
        for values in (1, scaled, known - scaled)
    )
    period_of = np.zeros(len(times), np.intp)
    period_of[look] = periods[counted]
    starts = np.flatnonzero(np.diff(period_of, prepend=-1))
    ends, risk = np.append(starts[1:], len(times)), 1 - study.spec.confidence
    requirement = question.requirement
    allowed: Sequence[float] = (
        (float(requirement.low), float(requirement.high))
        if requirement and not requirement.negated
        else source or (low, high)
    )
    bars = [
        (total, most)
        for total, most in zip(
            totals, ((allowed[1] - low) / (high - low), (high - allowed[0]) / (high - low)), strict=True
        )
        if most < 1
    ]
    alarm = min(
        filter(
            None, (first_alarm(total, count, starts, max(most, 0), risk / len(bars)) for total, most in bars)
        ),
        default=None,
    )
    when = (
        None
        if alarm is None
        else day(times[alarm - 1])
        if clock.type.kind == "date"
        else f"{times[alarm - 1]:g}"
    )
    above, below = (lower_limits(total[ends], count[ends], risk / 2) for total in totals)
    return {
        plain_level(split.type.levels[period_of[end - 1]]): Monitor(
            round(count[end]),
            (float(low + (high - low) * a), float(high - (high - low) * b)),
            when if alarm and alarm <= end else None,
        )
        for end, a, b in zip(ends, above, below, strict=True)
    }
