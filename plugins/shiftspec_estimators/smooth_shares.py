"""Unmixing finitely many hidden values within real strata.

A likelihood gives a first guess at their shares along the strata. A tilt of the channel's rows then makes the
signal's moments match, which corrects that guess and shows how each row sways it.
"""

import numpy as np
from attrs import evolve

from shiftspec.plugin import (
    Array,
    Sample,
    as_sample,
    classify,
    density_ratio,
    merged,
    softmax,
    whitening,
)
from shiftspec_estimators.sieve import Sieve, Solution, products
from shiftspec_estimators.tilting import Tilt, linear_tilt

FITTED_ROWS = 20_000
PENALTY = 0.5
USUAL_BEND = 0.7  # of the tilt along the strata, for each standard deviation of a term
LEAST_SHARE = 0.005
ROWS_FOR_BENDS = 500, 5000  # for each column of strata: two pieces, and four


def _posteriors(shares: Array, likelihoods: Array) -> Array:
    return np.asarray(shares * likelihoods / (shares * likelihoods).sum(axis=1, keepdims=True))


def _likeliest_logits(design: Array, likelihoods: Array, seen: Sample) -> Array:
    """The coefficients of a multinomial logit, from rows that show only how likely each value makes them.

    The steps are those of Berndt, Hall, Hall and Hausman (1974).
    """
    some = slice(None, None, max(1, len(seen) // FITTED_ROWS))
    design, likelihoods, weight = design[some], likelihoods[some], seen.weight[some]
    weight = weight * min(seen.size, FITTED_ROWS) / weight.sum()
    coefficients = np.zeros((design.shape[1], likelihoods.shape[1]))
    for _ in range(20):
        shares = softmax(design @ coefficients)
        scores = products(design, _posteriors(shares, likelihoods) - shares)
        information = (scores.T * weight) @ scores + PENALTY * np.eye(scores.shape[1])
        step = np.linalg.solve(information, weight @ scores - PENALTY * coefficients.ravel())
        coefficients += step.reshape(coefficients.shape) / max(1, 2 * np.abs(step).max())
        if step @ information @ step < 0.01:
            break
    return coefficients


def _standardised(terms: list[Array], samples: list[Sample]) -> list[Array]:
    """A constant, then terms that are orthonormal over both samples."""
    pooled, mass = np.vstack(terms), np.concatenate([s.weight / s.weight.sum() for s in samples])
    centre = np.average(pooled, axis=0, weights=mass)
    scale = whitening(pooled - centre, mass).T
    return [np.column_stack([np.ones(len(own)), (own - centre) @ scale]) for own in terms]


def _beyond(values: Array, shares: Array, design: Array) -> Array:
    """The strata's terms, then their products with what each value but the first has beyond its share."""
    return products(np.column_stack([np.ones(len(shares)), (values - shares)[:, 1:]]), design)


def _with_every_value(found: Tilt, codes: Array) -> Tilt:
    """A value whose share comes out negative gets a small one, so that every metric has a value."""
    weight = found.base.rows.weight
    shares, plain = np.bincount(codes, weight * found.ratio), np.bincount(codes, weight * found.slope)
    ratio = np.where((shares < LEAST_SHARE * plain)[codes], LEAST_SHARE * found.slope, found.ratio)
    return evolve(found, ratio=ratio / (weight @ ratio))


def of_levels(sieve: Sieve) -> Solution:
    """Each pair here is for the channel's rows, then for the rows seen."""
    step, seed, signal = sieve.step, sieve.seed, sieve.step.equations[0].signal
    sample, seen = samples = [as_sample(sieve.channel), as_sample(sieve.seen)]
    values, codes = merged(sample.rows, step.hidden)
    informed, priors = (
        (model.own().astype(np.float64), model(seen.rows).astype(np.float64))
        for model in (
            classify(sample, codes, len(values), [*signal, *step.strata], signal[:1], seed),
            classify(sample, codes, len(values), step.strata, (), seed),
        )
    )
    likelihoods = [after / before for after, before in zip(informed, priors, strict=True)]
    places, width = sieve.places(informed[1][:, 1:])
    designs = _standardised(places(2 * int(np.searchsorted(ROWS_FOR_BENDS, sample.size / width))), samples)
    logits = _likeliest_logits(designs[1], likelihoods[1], seen)
    shares = [softmax(design @ logits) for design in designs]
    guesses = list(map(_posteriors, shares, likelihoods))

    floor, levels = 1 / np.sqrt(sample.size) / len(values), np.eye(len(values), dtype=bool)[codes]
    lifts = [(after + floor) / (before + floor) for after, before in zip(shares, priors, strict=True)]
    start = density_ratio(sample, seen, step.strata, seed).balanced * lifts[0][levels]
    # Only what the signal adds to the strata may speak for the shares, and a change of shares leaves the
    # strata as they were. Otherwise the strata's own shape would seem to reveal the shares.
    mine, theirs = map(_beyond, guesses, shares, designs)
    basis = _beyond(levels, _posteriors(priors[0], lifts[0]), designs[0])
    wanted = seen.weight @ theirs / seen.weight.sum()
    theirs -= wanted
    metric = sieve.precision(mine, start, theirs)
    # Each value's overall share is free. Noise would make its bends wild, so they are drawn to the guess.
    damping = np.tile(np.arange(designs[0].shape[1]) > 0, len(values)) / USUAL_BEND
    found = linear_tilt(sieve.channel, start, basis, mine, wanted, metric, damping)

    actual, expected = ((own - priors[0])[:, 1:] for own in (levels, informed[0]))
    faint = sieve.faint_tilts(actual, expected, designs[0], len(wanted))
    # A value may have grown common in strata where the channel has no row of it.
    beyond = lifts[1] > (lifts[0] * levels).max(axis=0)
    unmatched = float(np.average((guesses[1] * beyond).sum(axis=1), weights=seen.weight))
    # Sampling error covers a little of that. The rest is at the far end of a trend, so it counts double.
    return Solution(_with_every_value(found, codes), theirs, faint, 2 * max(0, unmatched - floor))
