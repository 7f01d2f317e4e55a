"""What is left of a number that others all but fix, as the day of admission does the day of discharge.

A ridge would shrink such a difference to nothing, so it becomes a feature of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftspec.law.rows import Array

ALL_BUT_FIXED = 0.12  # the part of a number's spread that the others leave
ROWS_PER_NUMBER, TYPICAL = 5, 0.9


def _step(values: Array) -> float:
    """The most that these could have been rounded to."""
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return float(steps.min()) if len(steps) else 0.0


def _recorded_together(values: Array) -> Array:
    """The places of as many numbers as leave a good part of the rows complete."""
    order = np.argsort(np.isnan(values).sum(axis=1), kind="stable")
    complete = np.logical_and.accumulate(np.isfinite(values[order])).sum(axis=1)
    return np.sort(order[complete >= max(ROWS_PER_NUMBER * len(values), values.shape[1] / 5)])


def _whitening(values: Array) -> Array:
    """Row k gives what the earlier numbers leave of number k, with a spread of 1 in the typical rows.

    Those are found by dropping the farthest in turn (Rousseeuw and Van Driessen, 1999), so that a placeholder
    in a few rows hides nothing.
    """
    typical, spreads = values, values.std(axis=1) + 1e-300
    for _ in range(3):
        scores = (typical - (centre := typical.mean(axis=1, keepdims=True))) / spreads[:, None]
        factor = np.linalg.cholesky(scores @ scores.T / scores.shape[1] + 1e-12 * np.eye(len(values)))
        whitening = np.linalg.inv(factor) / spreads
        distances = np.abs(whitening @ (values - centre)).max(axis=0)
        typical = values[:, distances <= max(np.quantile(distances, TYPICAL), 4)]
    return np.asarray(whitening)


def differences(tables: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """The places of some numbers and their multiples, of which the last is 1. Each table has a row for each.

    A difference that rounding explains is left out: it would only tell the tables apart.
    """
    values = np.concatenate(tables, axis=1, dtype=np.float64)
    places = _recorded_together(values)
    values = values[places][:, np.isfinite(values[places]).all(axis=0)]
    if len(places) < 2:
        return
    whitening = _whitening(values)
    left, spreads = 1 / np.diag(whitening), np.ptp(np.quantile(values, [0.1, 0.9], axis=1), axis=0) / 2.56
    for last in np.flatnonzero((left > 1e-5 * spreads) & (left < ALL_BUT_FIXED * spreads)):
        used, multiples = places[: last + 1], whitening[last, : last + 1] * left[last]
        steps = np.array([max(_step(table[place]) for table in tables) for place in used])
        if left[last] > 2 * np.linalg.norm(multiples * steps) / np.sqrt(12):
            yield used, multiples
