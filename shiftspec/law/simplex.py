"""Least squares for shares that sum to 1."""

import numpy as np

from shiftspec.law.rows import Array, share


def on_simplex(matrix: Array, wanted: Array) -> Array:
    """Least squares over shares that are nonnegative and sum to 1, by Lawson and Hanson's active sets."""
    count = matrix.shape[1]
    shares, free = np.full(count, 1 / count), np.ones(count, bool)
    for _ in range(10 * count):
        trial = np.zeros(count)
        trial[free] = (
            share_solver(matrix[:, free])[0] @ (wanted - matrix[:, free].mean(axis=1)) + 1 / free.sum()
        )
        if trial.min() < 0:
            steps = np.where(trial < 0, share(shares, shares - trial), np.inf)
            shares = shares + steps.min() * (trial - shares)
            free[steps.argmin()] = False
            continue
        shares, pull = trial, matrix.T @ (wanted - matrix @ trial)
        gain = np.where(free, 0, pull - pull[free].mean())
        if gain.max() <= 1e-12 * np.abs(matrix).max() ** 2:
            break
        free[gain.argmax()] = True
    return shares


def share_solver(matrix: Array) -> tuple[Array, int]:
    """The linear map from a change in the wanted means to the change in shares, and its rank."""
    centred = matrix - matrix.mean(axis=1, keepdims=True)
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    kept = sizes > 1e-7 * max(np.abs(matrix).max(), 1e-300)
    return (right[kept].T / sizes[kept]) @ left[:, kept].T, int(kept.sum())
