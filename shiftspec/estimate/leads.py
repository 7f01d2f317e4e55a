"""Where to start looking for an empty region: a few features, and rows, among which the source is scarce.

A hole in the middle of the data leaves each feature's own law almost as it was, so features are screened two
and three at a time. Soft windows that multiply let one matrix product try every combination.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, combinations

import numpy as np
from attrs import frozen

from shiftspec.law.rows import Array

SCREENED_VALUES = 20_000  # rows times features
MIDDLES, WIDTH = (-0.6, 0.0, 0.6), 0.5  # of the windows, in standard deviations
ANGLES, STRIPES, STRIPE_WIDTH = 12, np.linspace(-2.8, 2.8, 32), 0.22
KEPT = 2  # pairs, and as many triples
NOTABLE = 3.0  # standard errors


@frozen(eq=False)
class Lead:
    features: tuple[int, ...]
    closeness: Array  # for each row: higher towards the region
    is_stripe: bool = False


def _windows(values: Array) -> Array:
    """For each feature, its two ends, some middles, and its sign."""
    ends = [(1 + np.tanh(1.5 * side * values - 0.5)) / 2 for side in (1, -1)]
    middles = [np.exp(-(((values - middle) / WIDTH) ** 2) / 2) for middle in MIDDLES]
    return np.stack([*ends, *middles, np.tanh(values)], axis=1)


@frozen(eq=False, slots=False)
class Screen:
    """Standardised features, with each row's residual from a smooth tilt and that residual's variance."""

    values: Array
    residuals: Array
    variances: Array

    @cached_property
    def sample(self) -> tuple[Array, ...]:
        step = 1 + (self.values.size - 1) // SCREENED_VALUES
        parts = self.values, self.residuals, self.variances
        return tuple(np.ascontiguousarray(part[..., ::step], np.float32) for part in parts)

    def scores(self, excess: Array, sums: Array, squares: Array) -> Array:
        return np.asarray(excess / np.sqrt(np.maximum(squares - sums**2 / self.sample[2].sum(), 0) + 0.1))

    def in_windows(self, order: int) -> Iterator[Lead]:
        """A window that the source fills is a lead too: the region may be all round it."""
        values, residuals, variances = self.sample
        count = (windows := _windows(values)).shape[1]
        windows, found = windows.reshape(-1, len(residuals)), {}
        owners = np.arange(len(windows)) // count
        for first in combinations(range(len(windows) - 2 * count), order - 2):
            later = slice(count * (1 + max(first, default=-1) // count), None)
            rest = windows[later]
            both = rest * windows[list(first)].prod(axis=0)
            weighted = both * variances
            scores = self.scores(
                (both * residuals) @ rest.T, weighted @ rest.T, (weighted * both) @ rest.T**2
            )
            scores *= owners[later, None] < owners[later]
            best = np.unravel_index(np.abs(scores).argmax(), scores.shape)
            found[*first, *(later.start + int(place) for place in best)] = float(scores[best])
        leads: dict[tuple[int, ...], tuple[int, ...]] = {}
        for chosen in sorted(found, key=lambda chosen: abs(found[chosen]))[::-1]:
            if abs(found[chosen]) > NOTABLE and len(leads) < KEPT:
                leads.setdefault(tuple(owners[list(chosen)].tolist()), chosen)
        for features, chosen in leads.items():
            own = _windows(self.values[list(features)])[range(order), np.array(chosen) % count]
            inside = np.sign(found[chosen]) * own.prod(axis=0)
            # The logarithm of a round window is the very quadratic that a round edge needs.
            yield Lead(
                features, np.log(inside + 1e-30) if inside.min() >= 0 else inside > np.quantile(inside, 0.88)
            )

    def on_a_stripe(self) -> Iterator[Lead]:
        values, residuals, variances = self.sample
        pairs = np.array(list(combinations(range(len(values)), 2)))
        windows = np.exp(-(((STRIPES[:, None] - STRIPES) / STRIPE_WIDTH) ** 2) / 2)
        starts, weights = len(STRIPES) * np.arange(len(pairs)), np.tile([residuals, variances], len(pairs))
        best, lead = NOTABLE, None
        for angle in np.arange(ANGLES) * np.pi / ANGLES:
            across = np.array([np.cos(angle), np.sin(angle)], np.float32)
            places = (across @ values[pairs] - STRIPES[0]) / (STRIPES[1] - STRIPES[0]) + 0.5
            cells = (places.astype(np.intp).clip(0, len(STRIPES) - 1) + starts[:, None]).ravel()
            excess, mass = (
                np.bincount(cells, weight, len(pairs) * len(STRIPES)).reshape(len(pairs), -1)
                for weight in weights
            )
            scores = self.scores(excess @ windows, mass @ windows, mass @ windows**2)
            pair, middle = np.unravel_index(scores.argmax(), scores.shape)
            if scores[pair, middle] > best:
                best, distances = scores[pair, middle], across @ self.values[pairs[pair]] - STRIPES[middle]
                lead = Lead(tuple(pairs[pair].tolist()), -(distances**2), is_stripe=True)
        yield from [lead] if lead else []

    def leads(self) -> Iterator[Lead]:
        return chain(self.in_windows(2), self.in_windows(3), self.on_a_stripe())
