"""A channel's rows, reweighted to the shares that were found in each stratum."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from attrs import frozen

from shiftspec.plugin import (
    Array,
    Evidence,
    Influence,
    Law,
    Plan,
    Rows,
    Unmix,
    quantiles,
    share,
    show_all,
    with_unmatched,
)
from shiftspec_estimators.loose_mixtures import with_slack
from shiftspec_estimators.mixtures import WEAK, Mix

MOST_EXTREMES = 24
BORROWED_ROWS = 2
NEARLY_SINGULAR = 0.12  # the standard error of a share


def why_wide(step: Unmix) -> str:
    signals = show_all(expr for equation in step.equations for expr in equation.signal)
    return (
        f"The equations are nearly singular: {signals} barely tells the values of "
        f"{show_all(step.hidden)} apart in samples of this size, so the interval is wide."
    )


@frozen(eq=False, slots=False)
class Remix:
    mixes: Sequence[Mix]
    demand: Array  # each stratum's part of the target

    @property
    def channel(self) -> Law:
        return self.mixes[0].views[0].channel

    @cached_property
    def shares(self) -> Array:
        return np.array([mix.shares for mix in self.mixes])

    def ratio_for(self, shares: Array) -> Array:
        ratio = np.zeros(len(self.channel.rows))
        for mix, mass, own in zip(self.mixes, self.demand, shares, strict=True):
            view = mix.views[0]
            ratio[view.channel_rows] = (mass * share(own, mix.masses[0]))[view.hidden] * mix.held_out
        return ratio

    @cached_property
    def ratio(self) -> Array:
        return self.ratio_for(self.shares)

    def hidden_spread(self, gradient: Array) -> float:
        """A class's few rows in one stratum may be alike by chance, so they borrow the others' spread."""
        means, squares = (np.array([mix.by_value(gradient, k) for mix in self.mixes]) for k in (1, 2))
        spreads = np.maximum(squares - means**2, 0)
        rows = np.clip([mix.masses[0] * mix.views[0].channel_size for mix in self.mixes], 1, 1e12)
        pooled = share((rows * spreads).sum(axis=0), (rows - 1).sum(axis=0))
        expected = (rows * spreads + BORROWED_ROWS * pooled) / (rows - 1 + BORROWED_ROWS)
        return max(
            0.0, float(((self.demand[:, None] * self.shares) ** 2 / rows * (expected - spreads)).sum())
        )

    def pullback(self, gradient: Array, influence: Influence) -> None:
        channel, seen = self.channel, self.mixes[0].views[0].seen
        slopes = {law: np.zeros(len(law.rows)) for law in (channel, seen)}
        overall, overshoot = (channel.rows.weight * self.ratio) @ gradient, 0.0
        for mix, mass in zip(self.mixes, self.demand, strict=True):
            view, means = mix.views[0], mix.by_value(gradient)
            rows = view.channel_rows
            slopes[channel][rows] += self.ratio[rows] * (gradient[rows] - means[view.hidden])
            slopes[seen][view.seen_rows] += (means @ mix.shares - overall) / seen.rows.weight.sum()
            mix.pull(mass * means, slopes)
            overshoot += 0 if mix.pulled is None else mass * means @ mix.overshoot(mix.shares)
        # The correction for overshoot may itself be out by as much.
        influence.unseen += float(overshoot) ** 2 + self.hidden_spread(gradient)
        for law, found in slopes.items():
            law.pull(found, influence)

    def far_in_one(self, confidence: float) -> list[tuple[float, Array]]:
        """Shares that differ in one stratum, each with the error that it stands for, the largest first."""
        far = [
            (mass * error, place, own)
            for place, (mix, mass) in enumerate(zip(self.mixes, self.demand, strict=True))
            for error, own in mix.far_shares(confidence)
        ]
        return [
            (error, np.vstack([self.shares[:place], own, self.shares[place + 1 :]]))
            for error, place, own in sorted(far, key=lambda found: -found[0])[:MOST_EXTREMES]
        ]

    def far_in_all(self, confidence: float) -> Iterator[Array]:
        """The error of a rare value's total does not shrink with it, as that of a count would."""
        totals = self.demand @ self.shares
        for value in np.argsort(totals)[: min(3, len(totals) - 1) * (len(self.mixes) > 1)]:
            is_value, influence = np.zeros(len(self.ratio)), Influence()
            for view in (mix.views[0] for mix in self.mixes):
                is_value[view.channel_rows] = view.hidden == value
            self.pullback(is_value, influence)
            if (error := np.sqrt(influence.variance()[0]) / totals[value]) > WEAK:
                shares = self.shares.copy()
                shares[:, value] *= max(1 - quantiles.normal((1 + confidence) / 2) * error, 1e-4)
                others = np.arange(len(totals)) != value
                shares[:, others] *= share(1 - shares[:, value], shares[:, others].sum(axis=1))[:, None]
                yield shares

    def notes(self, error: float, lacking: float, step: Unmix) -> Iterator[str]:
        if error > NEARLY_SINGULAR:
            yield why_wide(step)
        if lacking > 1e-9:
            yield (
                f"{lacking:.1%} of the target is in strata where the source happens to lack a class; "
                "the interval allows for it."
            )
        if any(mix.unconstrained.min() < -0.05 for mix in self.mixes):
            yield (
                f"The equations call for a negative share of some value of {show_all(step.hidden)}, "
                "so the estimate is at the edge of what is possible."
            )

    def law(self, lacking: float, step: Unmix, plan: Plan, confidence: float) -> Law:
        """The strata that could not be unmixed hold the part `lacking` of the target."""
        own, far = self.channel.rows, self.far_in_one(confidence)
        rows = Rows({expr: own[expr] for expr in plan.keep}, own.weight * self.ratio)
        plausible = [*(shares for _, shares in far), *self.far_in_all(confidence)]
        law = Law(
            rows,
            self.pullback,
            tuple(
                Evidence(e.sample, self.ratio) if e.sample.rows is own else e for e in self.channel.evidence
            ),
            partial(with_slack, self.mixes, step, plan) if len(step.equations) == 1 else None,
            tuple(Law(rows.weighted(own.weight * self.ratio_for(shares))) for shares in plausible),
            tuple(self.notes(far[0][0] if far else 0, lacking, step)),
        )
        return with_unmatched(law, lacking)
