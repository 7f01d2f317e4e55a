"""Exponential tilts of a law's rows that meet given moments."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import (
    Array,
    Evidence,
    Expr,
    Influence,
    Law,
    Plan,
    Reweight,
    Rows,
    Samples,
    StatedMeans,
    Uncovered,
    Unreachable,
    as_sample,
    condensed,
    exponential_ratio,
    ratio_for_means,
    share,
    show_all,
    tilt_design,
    whitening,
)


@frozen(eq=False, slots=False)
class Tilt:
    """Weights, a function of the `basis`, under which `features` come closest to the wanted means."""

    base: Law
    basis: Array
    features: Array
    ratio: Array
    slope: Array  # of the ratio, in its argument
    metric: Array
    damping: Array | None = None  # 1 over each coefficient's usual size; 0 leaves it free

    @cached_property
    def response(self) -> Array:
        """Of the features' means, to each coefficient of the basis."""
        return np.asarray((self.features.T * (self.base.rows.weight * self.slope)) @ self.basis)

    @cached_property
    def solver(self) -> Array:
        priors = [] if self.damping is None else [np.diag(self.damping)]
        equations = np.vstack([self.metric @ self.response, *priors])
        return np.asarray(np.linalg.pinv(equations, rcond=1e-10)[:, : len(self.metric)] @ self.metric)

    def worth(self, gradient: Array) -> Array:
        """Of a change in each coefficient."""
        return np.asarray((self.base.rows.weight * self.slope * gradient) @ self.basis)

    def prices(self, gradient: Array) -> Array:
        """What a change in each wanted mean is worth."""
        return np.asarray(self.worth(gradient) @ self.solver)

    def undamped_variance(self, gradient: Array) -> float:
        """Damping keeps part of each coefficient out of the estimate, and that part is in doubt."""
        if self.damping is None:
            return 0.0
        worth = self.worth(gradient)
        kept_out = worth - worth @ self.solver @ self.response
        return float((share(kept_out, self.damping) ** 2).sum())

    def pull_base(self, gradient: Array, prices: Array, influence: Influence) -> None:
        """A row draws the tilt towards itself, which hides part of its own residual."""
        residuals = gradient - self.features @ prices
        self.base.pull(self.ratio * residuals / (1 - np.minimum(self.leverage, 0.9)) ** 0.75, influence)

    @cached_property
    def leverage(self) -> Array:
        weight = np.abs(self.base.rows.weight) * self.slope
        each = weight / as_sample(self.base).count
        inverse = np.linalg.pinv((self.basis.T * weight) @ self.basis, rcond=1e-10)
        return np.asarray(np.einsum("ij,ij->i", self.basis @ inverse, self.basis) * each)

    def rows(self, keep: Sequence[Expr]) -> Rows:
        return Rows({expr: self.base.rows[expr] for expr in keep}, self.base.rows.weight * self.ratio)

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return tuple(
            Evidence(e.sample, np.abs(self.ratio)) if e.sample.rows is self.base.rows else e
            for e in self.base.evidence
        )


def tilt(base: Law, basis: Array, features: Array, wanted: Array, metric: Array, damping: Array) -> Tilt:
    ratio = exponential_ratio(base.rows.weight, basis, features, wanted, metric, damping)
    return Tilt(base, basis, features, ratio, ratio, metric, damping)


def linear_tilt(
    base: Law,
    start: Array,
    basis: Array,
    features: Array,
    wanted: Array,
    metric: Array,
    damping: Array | None = None,
) -> Tilt:
    """Weights `start * (1 + basis @ coefficients)`. They may be negative, so noise cannot put the means out
    of reach.
    """
    start = start / (base.rows.weight @ start)
    flat = Tilt(base, basis, features, start, start, metric, damping)
    step = flat.solver @ (wanted - (base.rows.weight * start) @ features)
    return evolve(flat, ratio=start * (1 + basis @ step))


def _off_zero(stated: StatedMeans, terms: Sequence[Expr], donor: Rows) -> Array:
    """A level shown as 0% may be just rare. With no weight at all, its doubt would not reach the interval."""
    means, start = stated.values.copy(), 0
    for term in terms:
        own = slice(start, start := start + tilt_design([term], donor.take(slice(1))).shape[1] - 1)
        if term.type.finite:
            shares = np.append(1 - means[own].sum(), means[own])
            least = max(1 / stated.counts[own].min(), np.abs(stated.rounding[:, own]).max(initial=0)) / 2
            shares[(shares < 1e-12) & np.isin(np.arange(len(shares)), donor[term])] = least
            means[own] = shares[1:] / shares.sum()
    return means


@frozen
class EntropyBalancing:
    """Tilts the source's rows to the target's stated means (Hainmueller, 2012)."""

    def declines(self, plan: Plan) -> str | None:
        return (
            None
            if len(plan.steps) == 1 and isinstance(plan.steps[0], Reweight)
            else "it needs a target that is `tilted by` stated means"
        )

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        (step,) = plan.steps
        assert isinstance(step, Reweight)
        donor, stated = samples[step], samples.stated_means(step)
        design = tilt_design(step.terms, donor.rows)
        if np.isnan(design).any():
            raise Uncovered(
                f"{show_all(step.terms)} is blank in some rows of {donor.name}, so its mean there is unknown"
            )
        options = _off_zero(stated, step.terms, donor.rows), stated.values
        ratios = (ratio_for_means(donor.weight, design, means) for means in options)
        if (ratio := next((found for found in ratios if found is not None), None)) is None:
            raise Unreachable(
                f"no reweighting of {donor.name} reaches the stated means of {show_all(step.terms)}"
            )
        metric, weight = whitening(design, donor.weight), donor.weight * ratio
        found = Tilt(donor.law, design @ metric.T, design, ratio, ratio, metric)

        def pullback(gradient: Array, influence: Influence) -> None:
            prices = found.prices(gradient)
            found.pull_base(gradient, prices, influence)
            explained = (design[:, 1:] - stated.values) @ (prices[1:] / np.sqrt(stated.counts))
            influence.unseen += float(weight @ explained**2 + ((stated.rounding @ prices[1:]) ** 2).sum() / 3)

        return condensed(Law(found.rows(plan.keep), pullback, found.evidence), plan.keep, plan.tests)
