"""From each row's influence to an interval that stays inside the quantity's range.

A limit is a quantile of a beta law on that range (a gamma law if it is open at one end), fitted to the
estimate after adding one unfavourable row. For a plain proportion that is exactly Clopper and Pearson's
interval.
"""

import math
from contextlib import suppress

import numpy as np
from attrs import frozen

from shiftspec.estimate.extremes import Point
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Op, Term, op
from shiftspec.law import quantiles
from shiftspec.law.rows import Array
from shiftspec.law.sample import Influence, Law
from shiftspec.metrics.curves import CURVES, Undefined
from shiftspec.metrics.measure import arithmetic_parts, conditions_of, weights_by_score

UNSEEN_ROW = 0.5  # of the worst row possible, when the sample's own spread suggests a milder one
CAUTION = -0.9, 0.2  # errors between an estimate under `abs` and the true sizes that its limits allow for
WORST_SEEN = 0.7
WIDEST_SCORED = 2.5  # no row is likely to reach the far end of a range wider than this


def influence_on(point: Point, part: Expr | None = None) -> Influence:
    influence = Influence()
    for law, gradient in point.gradients(part).items():
        law.pull(gradient, influence)
    return influence


def rows_meeting(law: Law, conditions: tuple[Expr, ...], by_cluster: bool = False) -> float:
    """The effective number of sampled rows behind a law, among those that meet the conditions."""
    total = 0.0
    for evidence in law.evidence:
        sample = evidence.sample
        shown = tuple(condition for condition in conditions if sample.rows.has(condition))
        key = "rows", shown, by_cluster
        if key not in evidence.sizes:
            evidence.sizes[key] = sample.effective_size(
                evidence.importance * sample.rows.mask(shown) if shown else evidence.importance, by_cluster
            )
        weight = np.abs(law.rows.weight)
        total += evidence.sizes[key] * (
            1
            if len(shown) == len(conditions)
            else weight[law.rows.mask(conditions)].sum() / (weight[law.rows.mask(shown)].sum() or 1)
        )
    return total if law.evidence else math.inf


def _fewest_rows(law: Law, term: Term, by_cluster: bool) -> float:
    return min(rows_meeting(law, conditions, by_cluster) for conditions in conditions_of(term))


def _beyond(pulls: Array) -> float:
    """Where no worst row exists, the worst seen stands in for it (Fay and Feuer, 1997).

    A heavy tail holds more than that beyond its last row: as much as a power law fitted to it (Hill, 1975).
    """
    if len(pulls) < 8 or not pulls[-1]:
        return WORST_SEEN * float(pulls[0])
    heaviness = min(float(np.log(pulls[:-1] / pulls[-1]).mean()), 0.8)
    return max(WORST_SEEN, 0.7 * heaviness / (1 - heaviness)) * float(pulls[0])


def _upset(term: Term, law: Law) -> float:
    if not isinstance(term, Curve) or (upset := CURVES[term.name].upset) is None:
        return 0.0
    positive, negative = weights_by_score(term, law.rows)
    return upset(
        positive, negative, negative.sum() / (1 + rows_meeting(law, (op("not", term.label), *term.given)))
    )


@frozen
class Spread:
    value: float
    ends: tuple[float, float]
    variance: float
    freedom: float
    steps: tuple[float, float]  # how far one more row could pull the estimate down, and up
    drift: tuple[
        float, float
    ]  # how far to move each limit outwards, because noise under an `abs` inflates it
    reach: tuple[float, float]  # the least and greatest value under the estimator's far laws
    is_fragile: bool = False  # one row of an unbounded quantity makes much of its variance

    def limit(self, side: int, level: float) -> float:
        """The lower (side 0) or upper (side 1) limit, which is right with probability `level`."""
        sign, (low, high) = 2 * side - 1, self.ends
        value = min(max(self.value, low), high)
        variance = self.variance * (quantiles.student(level, self.freedom) / quantiles.normal(level)) ** 2
        if not math.isfinite(variance):
            return self.ends[side]
        near, far = abs(self.ends[side] - value), abs(self.ends[1 - side] - value)
        # The step that a row would make if rows were as coarse as this variance allows.
        own = 0.0 if far == math.inf or not far else variance / (far + variance / near) if near else 0.0
        step = min(max(min(own, math.sqrt(variance)), self.steps[side]), near)
        kept = 1 - step / near if near else 1.0  # the weight left to the rows that were seen
        spread = (variance * kept + step**2) * kept**2
        found = _quantile(level if side else 1 - level, value + sign * step, spread, low, high)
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


def _lifted(size: float, error: float, caution: float) -> float:
    """How much noise adds to the absolute value of an estimate, if its true size is `caution` errors
    from the estimate.
    """
    ratio = max(size / error + caution, 0) if error else math.inf
    return (
        error * (math.sqrt(2 / math.pi) * math.exp(-(ratio**2) / 2) - ratio * math.erfc(ratio / math.sqrt(2)))
        if ratio < 6
        else 0.0
    )


def spread_of(point: Point, unseen: float = 0.0) -> Spread:
    influence = influence_on(point)
    variance, freedom = influence.variance()
    measured, variance = point.measured, variance + unseen
    slopes, flat = measured.sensitivities(), variance < 1e-24
    steps, drift, is_fragile = [0.0, 0.0], [0.0, 0.0], False
    for term, law in point.laws.items():
        if term in measured.values and slopes[term]:
            rows, (low, high), value = (
                _fewest_rows(law, term, flat),
                map(float, limits(term)),
                float(measured.values[term]),
            )
            if high - low <= WIDEST_SCORED:
                weight = abs(slopes[term]) * (1 if flat or rows < 1 else UNSEEN_ROW) / (rows + 1)
                for side, room in enumerate((value - low, high - value)[:: 1 if slopes[term] > 0 else -1]):
                    steps[side] = max(steps[side], weight * room)
                side = int(slopes[term] < 0)
                steps[side] = max(steps[side], UNSEEN_ROW * abs(slopes[term]) * _upset(term, law))
            elif rows < math.inf:
                freedom = min(
                    freedom, max(rows - 1, 1), influence.freedom() if isinstance(term, Curve) else math.inf
                )
                variance = (
                    math.inf
                    if flat and rows < math.inf and len(point.laws) == 1 and high - low == math.inf
                    else variance
                )
                steps = [max(step, min(high - low, 1) * flat / (rows + 1)) for step in steps]
    if any(
        high - low > WIDEST_SCORED
        for low, high in (limits(term) for term in point.laws if not isinstance(term, Curve))
    ):
        pulls = influence.largest()
        steps = [max(step, _beyond(seen)) for step, seen in zip(steps, pulls, strict=True)]
        is_fragile = max(seen[0] for seen in pulls) ** 2 > variance / 3
    for part in arithmetic_parts(point.quantity):
        if isinstance(part, Op) and part.name == "abs" and part in measured.values and slopes[part]:
            error = math.sqrt(influence_on(point, part.args[0]).variance()[0])
            for side, caution in zip((slopes[part] < 0, slopes[part] > 0), CAUTION, strict=True):
                if error < math.inf:
                    drift[side] -= math.copysign(
                        slopes[part] * _lifted(float(measured.values[part]), error, caution), caution
                    )
    reach = [math.inf, -math.inf]
    for law in set(point.laws.values()):
        for far in law.extremes:
            with suppress(Undefined):
                value = Point(
                    point.quantity, {term: far if own is law else own for term, own in point.laws.items()}
                ).value
                reach = [min(reach[0], value), max(reach[1], value)]
    low, high = map(float, limits(point.quantity))
    return Spread(
        point.value,
        (low, high),
        variance,
        freedom,
        (steps[0], steps[1]),
        (drift[0], drift[1]),
        (reach[0], reach[1]),
        bool(is_fragile),
    )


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
