"""From each row's influence to an interval that stays inside the quantity's range.

A limit is a quantile of a beta law on that range (a gamma law if it is open at one end), fitted to the
estimate after adding one unfavourable row. For a plain proportion that is exactly Clopper and Pearson's
interval.
"""

import math
from collections.abc import Set
from contextlib import suppress

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.extremes import Point
from shiftspec.estimate.unseen_rows import (
    beyond_seen,
    fewest_rows,
    is_paired,
    is_wide,
    unseen_classes,
    worst_row,
)
from shiftspec.findings import Ends
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Op, Variable
from shiftspec.law import quantiles
from shiftspec.law.sample import Influence, rows_meeting
from shiftspec.metrics.curves import Undefined, jumps_in_recall
from shiftspec.metrics.measure import arithmetic_parts, conditions_of, weights_by_score

LEFT_UNCORRECTED = (0.45, 1.0), (0, 0.75)  # a correction, and the bias allowed for, in standard errors
PAIRED_ROW = 0.7  # of the strongest pull seen
OFF_ZERO = 2e-7
CLEAR_OF_ZERO = 6  # standard errors
CAUTION = -1.2, 0.2  # errors between an estimate under `abs` and the true sizes that its limits allow for


def influence_on(point: Point, part: Expr | None = None) -> Influence:
    influence = Influence()
    for law, gradient in point.gradients(part).items():
        law.pull(gradient, influence)
    return influence


@frozen
class Spread:
    value: float
    ends: Ends
    variance: float
    freedom: float
    steps: Ends  # how far one more row could pull the estimate down, and up
    drift: Ends = 0, 0  # how far to move each limit outwards, for a bias of known direction
    reach: Ends = math.inf, -math.inf  # the least and greatest value under the estimator's far laws
    is_fragile: bool = False  # one row of an unbounded quantity makes much of its variance
    is_additive: bool = False

    def limit(self, side: int, level: float) -> float:
        """The lower (side 0) or upper (side 1) limit, which is right with probability `level`."""
        sign, (low, high) = 2 * side - 1, self.ends
        value = min(max(self.value, low), high)
        variance = self.variance * (quantiles.student(level, self.freedom) / quantiles.normal(level)) ** 2
        if not math.isfinite(variance):
            return self.ends[side]
        near, far = abs(self.ends[side] - value), abs(self.ends[1 - side] - value)
        # The step that a row would make if rows were as coarse as this variance allows.
        own = variance / (far + variance / near + 1e-300) if near else 0.0
        step = min(max(min(own, math.sqrt(variance)), self.steps[side]), near)
        kept = 1 - step / near if near else 1.0  # the weight left to the rows that were seen
        spread = (variance * kept + step**2) * kept**2
        found = _quantile(level if side else 1 - level, value + sign * step, spread, low, high)
        if self.is_additive:
            found = (min, max)[side](found, value + sign * quantiles.normal(level) * math.sqrt(variance))
        if found != self.ends[side]:
            found += sign * max(self.drift[side], -abs(found - value) / 2)
        found = max(found, self.reach[1], value) if side else min(found, self.reach[0], value)
        return min(max(found, low), high)


def _quantile(level: float, mean: float, variance: float, low: float, high: float) -> float:
    if variance <= 0 or not low < mean < high:
        return mean
    if high - low < math.inf:
        share, spread = (mean - low) / (high - low), variance / (high - low) ** 2
        count = share * (1 - share) / spread - 1
        return (
            low + (high - low) * quantiles.beta(level, share * count, (1 - share) * count)
            if count > 0.5
            else (low, high)[level > 0.5]
        )
    if math.isfinite(low):
        return low + variance / (mean - low) * quantiles.gamma(level, (mean - low) ** 2 / variance)
    if math.isfinite(high):
        return -_quantile(1 - level, -mean, variance, -high, math.inf)
    return mean + quantiles.normal(level) * math.sqrt(variance)


def _lift(size: float) -> float:
    """How much noise adds to the absolute value of an estimate of this true size, both in standard errors."""
    size = max(size, 0)
    return math.sqrt(2 / math.pi) * math.exp(-(size**2) / 2) - size * math.erfc(size / math.sqrt(2))


def _folded(spread: Spread, point: Point) -> Spread:
    """Near 0, an `abs` folds noise over: its mean rises and its variance falls (Leone et al., 1961)."""
    measured, drift, lost = point.measured, list(spread.drift), 0.0
    slopes = measured.sensitivities()
    for part in arithmetic_parts(point.quantity):
        if isinstance(part, Op) and part.name == "abs" and part in measured.values and slopes[part]:
            slope, error = slopes[part], math.sqrt(influence_on(point, part.args[0]).variance()[0])
            if 0 < error < math.inf and (size := float(measured.values[part]) / error) < CLEAR_OF_ZERO:
                lost += (slope * error) ** 2 * _lift(size) * (2 * size + _lift(size))
                for side, caution in zip((slope < 0, slope > 0), CAUTION, strict=True):
                    drift[side] -= math.copysign(slope * error * _lift(size + caution), caution)
    variance = max(spread.variance - lost, spread.variance * (1 - 2 / math.pi))
    return evolve(spread, variance=variance, drift=(drift[0], drift[1]), is_additive=True) if lost else spread


def _uncorrected(correction: float, variance: float) -> Ends:
    """Fitted weights see only part of an outcome model's error, and what they leave points the same way."""
    error = math.sqrt(variance)
    left = (
        error * float(np.interp(abs(correction) / error, *LEFT_UNCORRECTED)) if 0 < error < math.inf else 0.0
    )
    return (left, 0) if correction < 0 else (0, left)


def _jumps(point: Point) -> Ends:
    """Tied scores cross a threshold together. Where its specificity is in doubt, so is their whole share."""
    found, slopes = np.zeros(2), point.measured.sensitivities()
    for term, law in point.laws.items():
        if isinstance(term, Curve) and term.name == "recall_at" and term in point.measured.values:
            rows = [max(rows_meeting(law, event), 1) for event in conditions_of(term)]
            moves = slopes[term] * jumps_in_recall(*weights_by_score(term, law.rows), term.setting, *rows)
            found += -moves.min(), moves.max()
    return float(found[0]), float(found[1])


def _reach(point: Point) -> Ends:
    values = []
    for law in set(point.laws.values()):
        for far in law.extremes:
            with suppress(Undefined):
                laws = {term: far if own is law else own for term, own in point.laws.items()}
                values.append(Point(point.quantity, laws).value)
    # A far law keeps each share just off 0, so that every metric has a value.
    return min(values, default=math.inf) - OFF_ZERO, max(values, default=-math.inf) + OFF_ZERO


def spread_of(point: Point, unseen: float = 0.0, outcomes: Set[Variable] = frozenset()) -> Spread:
    influence, measured = influence_on(point), point.measured
    variance, freedom = influence.variance()
    variance += unseen
    slopes, is_flat = measured.sensitivities(), variance <= (1e-12 * min(point.size, 1)) ** 2
    steps, is_fragile = np.zeros(2), False
    moving = [term for term in point.laws if term in measured.values and slopes[term]]
    paired = [term for term in moving if not is_flat and is_paired(term, point, slopes)]
    has_wide = any(map(is_wide, point.laws))
    pulls = influence.largest() if paired or has_wide else []
    for term in moving:
        law, slope = point.laws[term], slopes[term]
        own = worst_row(term, law, float(measured.values[term]), is_flat, outcomes)
        most = PAIRED_ROW * max(seen[0] for seen in pulls) if term in paired else math.inf
        steps = np.maximum(steps, [min(abs(slope) * step, most) for step in own[:: 1 if slope > 0 else -1]])
        if is_wide(term) and (rows := fewest_rows(law, term, is_flat)) < math.inf:
            freedom = min(freedom, max(rows - 1, 3 if isinstance(term, Curve) else 1))
            if (is_flat or rows < 1.5) and len(point.laws) == 1 and math.inf in map(abs, limits(term)):
                variance = math.inf
    if has_wide:
        steps = np.maximum(steps, [beyond_seen(point, seen) for seen in pulls])
        is_fragile = bool(max(seen[0] for seen in pulls) ** 2 > variance / 3)
    low, high = map(float, limits(point.quantity))
    down, up = steps.tolist()
    lower, higher = np.sum(
        [_uncorrected(influence.correction, variance), unseen_classes(point), _jumps(point)], axis=0
    ).tolist()
    spread = Spread(
        point.value,
        (low, high),
        variance,
        freedom,
        (down, up),
        drift=(lower, higher),
        reach=_reach(point),
        is_fragile=is_fragile,
        is_additive=influence.is_additive,
    )
    return _folded(spread, point)


def level_for(confidence: float, width: float, error: float) -> float:
    """The true value cannot be near both ends of wide bounds, so each end needs less room (Imbens and
    Manski, 2004).
    """
    miss = 1 - confidence
    if not width > 0 or not error < math.inf:
        return 1 - miss / 2
    tail = miss / 2
    for _ in range(20):
        tail = miss - (
            math.erfc((quantiles.normal(1 - tail) + width / error) / math.sqrt(2)) / 2 if error else 0
        )
    return 1 - tail
