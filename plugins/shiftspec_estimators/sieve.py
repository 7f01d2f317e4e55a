"""What unmixing by a smooth tilt needs, where the hidden variable or the strata are real."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from attrs import frozen

from shiftspec.plugin import (
    Array,
    Encoder,
    Expr,
    Influence,
    Law,
    Plan,
    Unmix,
    as_sample,
    base_variables,
    regress,
    share,
    show_all,
    weighted_quantiles,
    whitening,
    with_unmatched,
)
from shiftspec_estimators.remixing import why_wide
from shiftspec_estimators.tilting import Tilt

CAVEAT = "The density ratio of {} is fitted as a smooth function, which the interval takes to be rich enough."
ROWS_FOR_NOISE = 30_000
MOST_BREAKS, EDGE_ROWS = 6, 40
FEWEST_EQUATIONS = 4
NEARLY_SINGULAR = 0.2  # of a shift, that may go unseen


def _spline(values: Array, knots: Array) -> Array:
    """Linear beyond the outer knots, and quadratic between them."""
    ramps = [
        np.where(
            values < high, np.maximum(values - low, 0) ** 2 / 2, (high - low) * (values - (low + high) / 2)
        )
        for low, high in itertools.pairwise(knots)
    ]
    return np.column_stack([values, *ramps])


def products(left: Array, right: Array) -> Array:
    return np.asarray((left[:, :, None] * right[:, None, :]).reshape(len(left), -1))


def cuts_in(exprs: Sequence[Expr], plan: Plan, laws: Sequence[Law]) -> list[Expr]:
    """The cuts that the spec makes in these, where rows lie on both sides."""
    return [
        test
        for test in plan.tests
        if test.type.binary
        and set(base_variables([test])) <= set(base_variables(exprs))
        and all(law.rows.has(test) and 10 < law.rows[test].sum() < len(law.rows) - 10 for law in laws)
    ][:MOST_BREAKS]


def _breaks(laws: Sequence[Law], guess: Array, step: Unmix, plan: Plan, seed: int) -> list[Array]:
    """For each law's rows, terms in the strata that a smooth curve would miss.

    They are the claims' own subgroups, and the steps and bends that the signal shows.
    """
    found = [np.zeros((len(law.rows), 0)) for law in laws]
    if not step.strata:
        return found
    tests = cuts_in(step.strata, plan, laws)
    fit = regress(as_sample(laws[1]), list(guess.T[:3]), step.strata, (), seed)
    encoded = [fit.training.encoder(law.rows, slice(None)) for law in laws]
    # Bends multiply, and where the channel has few rows they would give those rows all the weight.
    edge = min(EDGE_ROWS / len(laws[0].rows), 0.05)
    ends = np.quantile(encoded[0], [edge, 1 - edge], axis=1, keepdims=True)
    for place, law in enumerate(laws):
        features = np.where(fit.training.encoder.is_real[:, None], encoded[place].clip(*ends), encoded[place])
        terms = [
            regression.design_for(features)[1 + len(features) :][:MOST_BREAKS].T
            for regression in fit.regressions
        ]
        found[place] = np.column_stack([found[place], *terms, *(law.rows[test] for test in tests)])
    shown = np.minimum((found[0] != 0).sum(axis=0), (found[0] != 1).sum(axis=0)) >= 40
    return [columns[:, shown] for columns in found]


def bent(columns: Array, like: Array, weight: Array, pieces: int, which: Array | None = None) -> Array:
    levels = np.linspace(0.001, 0.999, pieces + 1)
    parts = [
        _spline(column, weighted_quantiles(reference, np.abs(weight), levels))
        if which is None or which[k]
        else column[:, None]
        for k, (column, reference) in enumerate(zip(columns.T, like.T, strict=True))
    ]
    return np.hstack([np.zeros((len(columns), 0)), *parts]).astype(np.float64)


@frozen(eq=False)
class Solution:
    tilt: Tilt
    centred: Array  # the features of the rows seen, less their means
    faint: Array  # see `Sieve.faint_tilts`
    unmatched: float = 0.0  # the part of the target that no row of the channel is like
    misfit: float = 1.0  # how many times their variance the equations are missed by


@frozen(eq=False)
class Sieve:
    """The signal counts through its best guess at the hidden values, in the channel and in what is seen."""

    channel: Law
    seen: Law
    step: Unmix
    plan: Plan
    seed: int

    def places(self, guess: Array) -> tuple[Callable[[int], list[Array]], int]:
        """Each law's terms in the strata, in so many pieces; and the strata's columns."""
        laws = self.channel, self.seen
        encoder = Encoder(self.step.strata, (), [law.rows for law in laws])
        strata = [encoder(law.rows, slice(None)).T.astype(np.float64) for law in laws]
        breaks = _breaks(laws, guess, self.step, self.plan, self.seed)
        return lambda pieces: [
            np.hstack([bent(own, strata[0], self.channel.rows.weight, pieces, encoder.is_real), more])
            for own, more in zip(strata, breaks, strict=True)
        ], strata[0].shape[1]

    def precision(self, features: Array, ratio: Array, centred: Array) -> Array:
        """A matrix that gives the misses in the features' means a variance of 1, under these weights."""
        parts = []
        for law, values, lift in (
            (self.channel, features, ratio),
            (self.seen, centred, np.ones(len(centred))),
        ):
            some = slice(None, None, max(1, len(values) // ROWS_FOR_NOISE))
            weight = np.abs(law.rows.weight[some])
            scale = lift[some] / (law.rows.weight @ lift / law.rows.weight.sum())
            parts.append(
                values[some]
                * (scale * np.sqrt(weight / weight.sum() / min(law.effective_size, 1e12)))[:, None]
            )
        noise = np.vstack(parts)
        return np.asarray(whitening(noise, np.ones(len(noise))) / np.sqrt(len(noise)))

    def faint_tilts(self, hidden: Array, guesses: Array, strata: Array, equations: int) -> Array:
        """For each column, a tilt of the channel's rows that the equations could fail to see.

        Noise in many equations passes for information, and pulls the answer towards no shift: by a part
        k / (k + z^2) of it, where z says how clearly the signal responds (Bound, Jaeger and Baker, 1995). The
        shift is taken to be one standard deviation.
        """
        weight = np.abs(self.channel.rows.weight) / np.abs(self.channel.rows.weight).sum()
        terms = np.column_stack([np.ones(len(strata)), strata])
        solver = np.linalg.pinv((terms.T * weight) @ terms, rcond=1e-10)
        hidden, guesses = (
            own - terms @ (solver @ (terms.T @ (own.T * weight).T)) for own in (hidden, guesses)
        )
        scale = whitening(hidden, weight).T
        shared = scale.T @ (hidden.T * weight) @ guesses @ scale
        responses, axes = np.linalg.eigh(shared + shared.T)
        explained = share(np.maximum(responses / 2, 0) ** 2, weight @ (guesses @ (scale @ axes)) ** 2)
        clarity = min(self.channel.effective_size, 1e12) * explained / np.maximum(1 - explained, 1e-6)
        each = max(equations / (len(axes) + 1), FEWEST_EQUATIONS)
        return np.asarray(hidden @ (scale @ axes * each / (each + clarity)))

    def law(self, solution: Solution) -> Law:
        found, faint, seen, step = solution.tilt, solution.faint, self.seen, self.step

        def pullback(gradient: Array, influence: Influence) -> None:
            influence.is_additive |= bool(found.ratio.min() < 0)
            influence.unseen += found.undamped_variance(gradient)
            influence.unseen += float(
                (((found.base.rows.weight * found.slope * gradient) @ faint) ** 2).sum()
            )
            prices = found.prices(gradient)
            # The features were fitted to the rows seen, and hide the spread of about one row each.
            weight, worths = np.abs(self.channel.rows.weight), found.features @ prices
            spread = np.average((worths - np.average(worths, weights=weight)) ** 2, weights=weight)
            influence.unseen += float(len(prices) * spread / seen.effective_size**2)
            influence.unseen += float((solution.misfit**0.5 - 1) * spread / seen.effective_size)
            found.pull_base(gradient, prices, influence)
            seen.pull(solution.centred @ prices / seen.rows.weight.sum(), influence)

        notes = [CAVEAT.format(show_all([*step.hidden, *step.strata]))]
        if faint.std(axis=0).max(initial=0) > NEARLY_SINGULAR:
            notes.append(why_wide(step))
        law = Law(found.rows(self.plan.keep), pullback, found.evidence, notes=tuple(notes))
        return with_unmatched(law, solution.unmatched)
