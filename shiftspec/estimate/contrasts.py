"""Does a factor differ between two samples, by more than a slack?

For an event and a region of what is given, the statistic is the second sample's excess over the first's
fitted chance, less the first's own residuals, each weighted by the chance of being in the other sample. With
finite conditions and no slack it is Mantel and Haenszel's; otherwise it is a generalised covariance (Shah and
Peters, 2020).
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, product

import numpy as np
from attrs import frozen

from shiftspec.estimate.support import SEED, find_gap
from shiftspec.language.expr import Expr
from shiftspec.language.spec import Factor, Slack
from shiftspec.law import quantiles
from shiftspec.law.cells import comparable
from shiftspec.law.rows import Array, expit, share, shared_groups, weighted_quantiles
from shiftspec.law.sample import Influence, Sample
from shiftspec.law.slack import band
from shiftspec.learn.fitting import classify, density_ratio, discriminate, thinned

Pair = tuple[Array, Array]
MOST_EVENTS, MOST_FITTED_EVENTS, MOST_REGIONS = 120, 10, 40
TAILS = 0.15, 0.85


def splits(expr: Expr, samples: Sequence[Sample], levels: Sequence[float]) -> Iterator[tuple[Array, ...]]:
    """Events about one variable, as masks over each sample's rows."""
    columns = [sample.rows[expr] for sample in samples]
    if expr.type.vector:
        top = [column.argmax(axis=1) for column in columns]
        yield from (
            tuple(t == k for t in top) for k in range(min(columns[0].shape[1], 12)) if expr.type.levels
        )
        yield from (
            tuple(c[:, k] > np.nanmedian(columns[0][:2000, k]) for c in columns)
            for k in range(min(columns[0].shape[1], 12))
        )
    elif expr.type.finite:
        counts = sum(
            np.bincount(column.astype(np.intp) + 1, minlength=len(expr.type.levels) + 1) for column in columns
        )
        common = [
            code - 1
            for code in np.argsort(-np.asarray(counts), kind="stable")[: min(np.count_nonzero(counts), 30)]
        ]
        yield from (tuple(column == code for column in columns) for code in common[len(common) == 2 :])
    else:
        yield from _above(comparable(expr, samples), samples[0], levels)


def _above(columns: Sequence[Array], first: Sample, levels: Sequence[float]) -> Iterator[tuple[Array, ...]]:
    some = first.glance(20_000)
    for cut in weighted_quantiles(columns[0][some], first.weight[some] / first.count[some], levels):
        yield tuple(column > cut for column in columns)


def _large_errors(
    exprs: Sequence[Expr], hints: Sequence[Expr], samples: Sequence[Sample]
) -> Iterator[tuple[Array, ...]]:
    """Where a model is accurate, a change in its errors hardly shows in the outcome's own quantiles."""
    numbers = ([e for e in own if e.type.kind == "real" and not e.type.vector][:1] for own in (exprs, hints))
    for actual, predicted in () if any(sample.is_counted for sample in samples) else product(*numbers):
        yield from _above([s.rows[actual] - s.rows[predicted] for s in samples], samples[0], TAILS)


def events_of(
    exprs: Sequence[Expr], samples: Sequence[Sample], most: int, singly: bool
) -> list[tuple[Array, ...]]:
    """With `singly`, only whole values of finite variables count, as for slack in the odds."""
    if singly and len(exprs) > 1:
        mine, theirs, count = shared_groups(samples[0].rows, samples[1].rows, exprs)
        return [(mine == k, theirs == k) for k in range(min(count, most))]
    halves = [list(splits(expr, samples, [0.5])) for expr in exprs[:most]]
    found = [event for events in halves for event in events]
    found += [
        event
        for expr in exprs[:most]
        if expr.type.kind == "real" and not expr.type.vector
        for event in splits(expr, samples, TAILS)
    ]
    found += [
        tuple(a == b for a, b in zip(x[0], y[0], strict=True))
        for x, y in combinations([h for h in halves if h][:8], 2)
    ]
    return found[:most]


@frozen(eq=False, slots=False)
class Contrast:
    first: Sample
    second: Sample
    factor: Factor
    hints: Sequence[Expr] = ()
    singly: bool = False
    unknown: Sequence[Expr] = ()  # where these are blank, a row counts in whichever way hides a difference

    @cached_property
    def is_finite(self) -> bool:
        return all(expr.type.finite for expr in self.factor.given)

    @cached_property
    def samples(self) -> tuple[Sample, Sample]:
        """In a gap the first sample's chances are a guess, so a difference there rejects nothing."""
        if self.is_finite:
            return self.first, self.second
        first, second = thinned(self.first), thinned(self.second)
        gap = find_gap(second, first, self.factor.given, SEED)
        return first, second.subset(~(gap.mask | gap.strays))

    @cached_property
    def cells(self) -> tuple[Array, Array, int]:
        return shared_groups(self.first.rows, self.second.rows, self.factor.given)

    @cached_property
    def weights(self) -> Pair:
        """Each sample is weighted towards where the two overlap, the first by way of its balanced ratio."""
        first, second = self.samples
        if self.is_finite:
            masses = [
                np.bincount(codes, s.weight, self.cells[2])
                for codes, s in zip(self.cells[:2], self.samples, strict=True)
            ]
            chance = share(masses[1], masses[0] + masses[1])
            return chance[self.cells[0]], 1 - chance[self.cells[1]]
        predictor = discriminate(first, second, self.factor.given, 0)
        fitted = np.split(predictor.training.weight, [len(predictor.training.chosen[0])])
        offset = math.log(second.weight.sum() / first.weight.sum() * fitted[0].sum() / fitted[1].sum())
        tapers = [expit(-predictor.own_margins(side)[:, 0].astype(float) - offset) for side in (0, 1)]
        ratio = density_ratio(first, second, self.factor.given, 0).balanced
        return tapers[0] * ratio * (second.weight.sum() / first.weight.sum()), tapers[1]

    def chances_of(self, event: Sequence[Array]) -> tuple[Pair, Pair]:
        """As the first sample has them, and pooled for variances."""
        if not self.is_finite:
            model = classify(self.samples[0], event[0].astype(int), 2, self.factor.given, self.hints, 0)
            chances = model.own()[:, 1].astype(float), model(self.samples[1].rows)[:, 1].astype(float)
            return chances, chances
        count = self.cells[2]
        sides = list(zip(self.cells[:2], self.samples, event, strict=True))
        hits, masses = (
            [np.bincount(c, s.weight * (e if part else 1), count) for c, s, e in sides]
            for part in (True, False)
        )
        own, pooled = share(hits[0], masses[0]), (hits[0] + hits[1] + 0.5) / (masses[0] + masses[1] + 1)
        return (own[self.cells[0]], own[self.cells[1]]), (pooled[self.cells[0]], pooled[self.cells[1]])

    @cached_property
    def fitted(self) -> list[tuple[Sequence[Array], tuple[int, ...], Pair, Pair]]:
        """For each event: where it happens, the directions in which to test it, and its chances."""
        if not len(self.samples[1]):
            return []
        blank = [s.rows.blank_in(self.unknown) for s in self.samples]
        found: list[tuple[Sequence[Array], tuple[int, ...], Pair, Pair]] = []
        most = MOST_EVENTS if self.is_finite else MOST_FITTED_EVENTS
        for event in (
            *events_of(self.factor.of, self.samples, most, self.singly),
            *_large_errors(self.factor.of, self.hints, self.samples),
        ):
            up, down = (
                (event[0] | blank[0], event[1] & ~blank[1]),
                (event[0] & ~blank[0], event[1] | blank[1]),
            )
            for filled, signs in ((up, (1,)), (down, (-1,))) if self.unknown else ((event, (1, -1)),):
                found.append((filled, signs, *self.chances_of(filled)))
        return found

    @cached_property
    def regions(self) -> list[tuple[Array, ...]]:
        found = [tuple(np.ones(len(sample), bool) for sample in self.samples)]
        for expr in (*self.hints, *self.factor.given):
            for event in splits(expr, self.samples, [1 / 3, 2 / 3]):
                found += [event, tuple(~mask for mask in event)][: 1 if len(expr.type.levels) > 2 else 2]
        if self.is_finite and len(self.factor.given) > 1 and self.cells[2] <= MOST_REGIONS:
            found += [(self.cells[0] == k, self.cells[1] == k) for k in range(self.cells[2])]
        return found[: 2 * MOST_REGIONS]

    def evidence(self, slack: Slack | None, overall: bool = False) -> Iterator[float]:
        """One standard score for each event, direction and region; or for `overall`, the bare excess in
        all rows.
        """
        if not len(self.samples[1]):
            return
        near, far = self.weights
        for event, signs, chances, pooled in self.fitted:
            for sign in signs:
                (_, slope), (limit, _) = ((band(c, slack, sign > 0) if slack else (c, 1.0)) for c in chances)
                middle = (pooled[1] + limit) / 2 if slack else pooled[1]
                terms = -sign * near * slope * (event[0] - chances[0]), sign * far * (event[1] - limit)
                expected = (near * slope) ** 2 * pooled[0] * (1 - pooled[0]), far**2 * middle * (1 - middle)
                for region in self.regions[: 1 if overall else None]:
                    excess = sum(
                        float(s.weight @ (t * r)) for s, t, r in zip(self.samples, terms, region, strict=True)
                    )
                    variance = sum(
                        0 if s.exact else float(s.squares @ (e * r))
                        for s, e, r in zip(self.samples, expected, region, strict=True)
                    )
                    yield (
                        excess
                        if overall
                        else 0.0
                        if excess <= 0 or excess**2 < 4 * variance
                        else self.score(excess, variance, terms, region)
                    )

    def score(self, excess: float, variance: float, terms: Pair, region: Sequence[Array]) -> float:
        """Bennett's bound in place of the normal tail, so that a few rare events cannot reject."""
        influence, step = Influence(), 0.0
        for sample, term, inside in zip(self.samples, terms, region, strict=True):
            centred = (term - (sample.weight @ (term * inside)) / (sample.weight[inside].sum() or 1)) * inside
            influence.add(sample, centred)
            step = max(
                step, 0 if sample.exact else float((term * inside * share(sample.weight, sample.count)).max())
            )
        seen, freedom = influence.variance()
        variance = max(variance, seen)
        if not variance:
            return math.inf if excess > 1e-9 * self.second.weight.sum() else 0.0
        jump = step * excess / variance
        score = (
            math.sqrt(2 * variance * ((1 + jump) * math.log1p(jump) - jump)) / step
            if jump > 1e-4
            else excess / math.sqrt(variance)
        )
        return score if freedom == math.inf else math.sqrt(freedom * math.log1p(score**2 / freedom))

    def has_excess(self, slack: Slack) -> bool:
        return max(self.evidence(slack, overall=True), default=0) > 0

    def rejects(self, risk: float, slack: Slack | None) -> bool:
        scores = list(self.evidence(slack))
        return bool(scores) and max(scores) > quantiles.normal(1 - risk / len(scores))
