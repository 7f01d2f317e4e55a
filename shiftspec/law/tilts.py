"""Exponential tilts of weighted rows."""

import numpy as np

from shiftspec.law.rows import Array


def whitening(features: Array, weight: Array) -> Array:
    """A matrix that makes the columns orthonormal under these weights, and drops those that repeat others."""
    moments = (features.T * np.abs(weight)) @ features / np.abs(weight).sum()
    scale = 1 / np.sqrt(np.maximum(np.diag(moments), 1e-300))
    sizes, directions = np.linalg.eigh(moments * np.outer(scale, scale))
    kept = sizes > 1e-12 * sizes.max()
    return np.asarray((directions[:, kept] / np.sqrt(sizes[kept])).T * scale)


def exponential_ratio(
    weight: Array, basis: Array, features: Array, wanted: Array, metric: Array, damping: Array | float = 0.0
) -> Array:
    """`exp(basis @ coefficients)` such that `features` come closest to the wanted means.

    This is Gauss and Newton's method. The constant is among the columns of both. Each coefficient, times its
    `damping`, counts as one more miss.
    """

    def state(coefficients: Array) -> tuple[Array, Array]:
        ratio = np.exp(np.clip(basis @ coefficients, -200, 60)) / weight.sum()
        return ratio, np.append(metric @ (wanted - (weight * ratio) @ features), -damping * coefficients)

    coefficients = np.zeros(basis.shape[1])
    ratio, miss = state(coefficients)
    for _ in range(100):
        response = metric @ (features.T * (weight * ratio)) @ basis
        step = np.linalg.lstsq(np.vstack([response, damping * np.eye(len(coefficients))]), miss, rcond=1e-10)[
            0
        ]
        trials = ((step / 2**k, *state(coefficients + step / 2**k)) for k in range(20))
        better = next((trial for trial in trials if trial[2] @ trial[2] < (miss @ miss) * (1 - 1e-9)), None)
        if better is None:
            break
        coefficients, ratio, miss = coefficients + better[0], better[1], better[2]
    return ratio


def ratio_for_means(weight: Array, design: Array, means: Array) -> Array | None:
    """The tilt that gives the columns after the first these means; None if they are out of reach."""
    wanted, metric = np.append(1, means), whitening(design, weight)
    ratio = exponential_ratio(weight, design @ metric.T, design, wanted, metric)
    return (
        ratio
        if np.abs((weight * ratio) @ design - wanted).max() <= 1e-6 * (1 + np.abs(wanted).max())
        else None
    )
