"""Unmixing where the hidden variable or the strata are real: a smooth tilt that matches the signal's
moments.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from shiftspec.plugin import (
    Array,
    Encoder,
    Influence,
    Law,
    Plan,
    Unmix,
    as_sample,
    base_variables,
    classify,
    density_ratio,
    merged,
    quantiles,
    regress,
    show_all,
    weighted_quantiles,
    whitening,
)
from shiftspec_estimators.tilting import Tilt, linear_tilt, tilt

CAVEAT = "The density ratio of {} is fitted as a smooth function, which the interval takes to be rich enough."
FITS_WELL = 0.05
MOST_BREAKS = 6
LEAST_SHARE = 0.005
ROWS_FOR_BENDS = 500, 5000  # for each column of strata: two pieces, and four


def _spline(values: Array, knots: Array) -> Array:
    """Linear beyond the outer knots, and quadratic between them."""
    ramps = [
        np.where(
            values < high, np.maximum(values - low, 0) ** 2 / 2, (high - low) * (values - (low + high) / 2)
        )
        for low, high in itertools.pairwise(knots)
    ]
    return np.column_stack([values, *ramps])


def _products(left: Array, right: Array) -> Array:
    one = np.ones((len(left), 1))
    return np.asarray(
        (np.hstack([one, left])[:, :, None] * np.hstack([one, right])[:, None, :]).reshape(len(left), -1)
    )


def _with_every_value(found: Tilt, codes: Array) -> Tilt:
    """A value whose share comes out negative gets a small one, so that every metric has a value."""
    weight = found.base.rows.weight
    shares, plain = np.bincount(codes, weight * found.ratio), np.bincount(codes, weight * found.slope)
    ratio = np.where((shares < LEAST_SHARE * plain)[codes], LEAST_SHARE * found.slope, found.ratio)
    return evolve(found, ratio=ratio / (weight @ ratio))


def _breaks(laws: Sequence[Law], guess: Array, step: Unmix, plan: Plan, seed: int) -> list[Array]:
    """For each law's rows, terms in the strata that a smooth curve would miss.

    They are the claims' own subgroups, and the steps and bends that the signal shows.
    """
    found = [np.zeros((len(law.rows), 0)) for law in laws]
    if not step.strata:
        return found
    tests = [
        t
        for t in plan.tests
        if t.type.binary and set(base_variables([t])) <= set(base_variables(step.strata))
    ]
    tests = [
        t
        for t in tests
        if all(law.rows.has(t) and 10 < law.rows[t].sum() < len(law.rows) - 10 for law in laws)
    ]
    fit = regress(as_sample(laws[1]), list(guess.T[:3]), step.strata, (), seed)
    for place, law in enumerate(laws):
        features = fit.training.encoder(law.rows, slice(None))
        terms = [
            regression.design_for(features)[1 + len(features) :][:MOST_BREAKS].T
            for regression in fit.regressions
        ]
        found[place] = np.column_stack(
            [found[place], *terms, *(law.rows[test] for test in tests[:MOST_BREAKS])]
        )
    shown = np.minimum((found[0] != 0).sum(axis=0), (found[0] != 1).sum(axis=0)) >= 40
    return [columns[:, shown] for columns in found]


def by_sieve(channel: Law, seen: Law, step: Unmix, plan: Plan, seed: int) -> Law:
    sample, signal = as_sample(channel), step.equations[0].signal
    weight, laws = channel.rows.weight, (channel, seen)
    # The signal counts through its best guess at the hidden values.
    if all(expr.type.finite for expr in step.hidden):
        values, codes = merged(channel.rows, step.hidden)
        model = classify(sample, codes, len(values), [*signal, *step.strata], signal[:1], seed)
        hidden, guesses, real = (
            np.eye(len(values))[codes, 1:],
            [model.own()[:, 1:], model(seen.rows)[:, 1:]],
            False,
        )
    else:
        hidden, real = (
            Encoder(step.hidden, (), [channel.rows])(channel.rows, slice(None)).T.astype(np.float64),
            True,
        )
        guess = regress(sample, list(hidden.T), [*signal, *step.strata], signal[:1], seed)
        guesses = [guess.own_margins(), guess.margins(seen.rows)]
    encoder = Encoder(step.strata, (), [law.rows for law in laws])
    strata = [encoder(law.rows, slice(None)).T.astype(np.float64) for law in laws]

    breaks = _breaks(laws, guesses[1], step, plan, seed)

    def bent(columns: Array, like: Array, pieces: int, which: Array | None = None) -> Array:
        levels = np.linspace(0.001, 0.999, pieces + 1)
        parts = [
            _spline(column, weighted_quantiles(reference, np.abs(weight), levels))
            if which is None or which[k]
            else column[:, None]
            for k, (column, reference) in enumerate(zip(columns.T, like.T, strict=True))
        ]
        return np.hstack([np.zeros((len(columns), 0)), *parts]).astype(np.float64)

    def system(pieces: int) -> tuple[Array, Array, Array]:
        places = [
            np.hstack([bent(part, strata[0], pieces, encoder.is_real), more])
            for part, more in zip(strata, breaks, strict=True)
        ]
        basis = _products(bent(hidden, hidden, pieces) if real else hidden, places[0])
        mine, theirs = (
            _products(bent(g, guesses[0], pieces + 2) if real else g, part)
            for g, part in zip(guesses, places, strict=True)
        )
        return basis, mine, theirs

    sizes = [law.effective_size for law in laws]
    for pieces in (
        (1, 2, 4) if real else (2 * int(np.searchsorted(ROWS_FOR_BENDS, sample.size / strata[0].shape[1])),)
    ):
        basis, features, seen_features = system(pieces)
        wanted, basis = (
            seen.rows.weight @ seen_features / seen.rows.weight.sum(),
            basis @ whitening(basis, weight).T,
        )
        equations = basis, features, wanted, whitening(features, weight)
        if not real:
            mix = density_ratio(sample, as_sample(seen), step.strata, seed)
            found = _with_every_value(linear_tilt(channel, mix, *equations), codes)
            break
        found = tilt(channel, *equations)
        # Weigh the equations by their noise, and take a richer tilt while some are left unmet (Hansen, 1982).
        noise = np.vstack(
            [
                features * (found.ratio * np.sqrt(np.abs(weight) * weight.sum() / sizes[0]))[:, None],
                (seen_features - wanted)
                * np.sqrt(np.abs(seen.rows.weight) / seen.rows.weight.sum() / sizes[1])[:, None],
            ]
        )
        metric = whitening(noise, np.ones(len(noise))) / np.sqrt(len(noise))
        spare = len(metric) - basis.shape[1]
        if (
            spare <= 0
            or quantiles.chi_square_tail(
                float(((metric @ (wanted - (weight * found.ratio) @ features)) ** 2).sum()), spare
            )
            > FITS_WELL
        ):
            break

    def pullback(gradient: Array, influence: Influence) -> None:
        prices = found.prices(gradient)
        found.pull_base(gradient, prices, influence)
        seen.pull((seen_features - wanted) @ prices / seen.rows.weight.sum(), influence)

    return Law(
        found.rows(plan.keep),
        pullback,
        found.evidence,
        notes=(CAVEAT.format(show_all([*step.hidden, *step.strata])),),
    )
