"""Weights on a donor's rows that reproduce another law's means of a fitted basis."""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows
from shiftspec.law.sample import Evidence, Influence, Law, Sample
from shiftspec.learn.fitting import Predictor, regress

FARTHEST = 4  # typical errors


def basis_for(
    donor: Sample,
    of: Sequence[Expr],
    given: Sequence[Expr],
    hints: Sequence[Expr],
    keep: Sequence[Expr],
    seed: int,
) -> Predictor:
    """Terms that explain the borrowed variables, and the size of a model's errors."""
    responses: list[Array] = []
    for expr in of:
        values = np.nan_to_num(donor.rows[expr].reshape(len(donor), -1))
        responses += (
            [values[:, 0] == k for k in np.unique(values)[1:4]] if expr.type.finite else list(values.T[:3])
        )
    reals = [np.nan_to_num(donor.rows[e]) for e in keep if e.type.kind == "real" and not e.type.vector]
    responses += [(first - second) ** 2 for k, first in enumerate(reals[:3]) for second in reals[:k]]
    return regress(donor, responses or [np.zeros(len(donor))], given, hints, seed)


def calibrated(
    upstream: Law, donor: Sample, ratio: Array, basis: Predictor, keep: Sequence[Expr], tests: Sequence[Expr]
) -> Law:
    """Weights adjusted to match the upstream law's means of the basis (Deville and Sarndal, 1992).

    For every metric at once, that equals a regression of its gradient on the basis plus weighted residuals.
    """
    tests = [test for test in tests if upstream.rows.has(test) and donor.rows.has(test) and test.type.binary][
        :20
    ]

    training = basis.training
    hints = (block.expr for block in training.encoder.blocks if block.is_hint and block.levels is None)
    outputs = [hint for hint in hints if not hint.type.vector and hint.type.limits != (0, 1)][:3]

    def misses(rows: Rows, part: Array | slice, features: Array) -> Array:
        """The expected error of each model, and of the mean. A loss bends with it, as a variance does."""
        first = basis.regressions[0]
        predicted = [np.full(features.shape[1], first.shift), *(rows[output][part] for output in outputs)]
        return np.asarray(np.nan_to_num(np.abs(first.margins(features) - np.array(predicted))))

    usual = np.sqrt((misses(donor.rows, training.chosen[0], training.features) ** 2).mean(axis=1)) + 1e-300

    def design(rows: Rows, part: slice, features: Array) -> Array:
        first, *others = (regression.design_for(features) for regression in basis.regressions)
        return np.concatenate(
            [
                first,
                *(other[1 + len(features) :] for other in others),
                np.minimum(misses(rows, part, features) / usual[:, None], FARTHEST) ** 2 / 2,
                *(rows[test][part][None] for test in tests),
            ]
        ).astype(np.float64)

    def batches(rows: Rows) -> Iterator[tuple[slice, Array]]:
        return ((part, design(rows, part, features)) for part, features in basis.batches(rows))

    start, mass = (
        donor.weight * ratio / (donor.weight @ ratio),
        upstream.rows.weight / upstream.rows.weight.sum(),
    )
    gram = np.sum([(x * start[part]) @ x.T for part, x in batches(donor.rows)], axis=0)
    shortfall = np.sum([x @ mass[part] for part, x in batches(upstream.rows)], axis=0) - gram[0]
    ridge = np.full(len(gram), 1e-9 if donor.exact else 2 / donor.effective_size(ratio)) * (
        np.arange(len(gram)) > 0
    )
    inverse = np.linalg.inv(gram + np.diag(ridge))
    factor = np.concatenate([1 + (inverse @ shortfall) @ x for _, x in batches(donor.rows)])
    leverage = np.concatenate([np.einsum("ij,ij->j", inverse @ x, x) for _, x in batches(donor.rows)]) * start
    importance = factor * ratio / (donor.weight @ ratio)

    def pullback(gradient: Array, influence: Influence) -> None:
        slopes = inverse @ np.sum([x @ (start * gradient)[part] for part, x in batches(donor.rows)], axis=0)
        fitted, expected = (
            np.concatenate([slopes @ x for _, x in batches(rows)]) for rows in (donor.rows, upstream.rows)
        )
        influence.add(donor, importance * (gradient - fitted) / np.sqrt(1 - np.minimum(leverage, 0.9)) ** 1.5)
        upstream.pull((expected - mass @ expected) / upstream.rows.weight.sum(), influence)

    return Law(
        Rows({e: donor.rows[e] for e in keep}, start * factor),
        pullback,
        (Evidence(donor, np.abs(importance)),),
        notes=upstream.notes,
    )
