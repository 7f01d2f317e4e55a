"""Weights nudged to match the upstream's mass in smooth bumps, in the three features that differ most.

In a small sample, bends that are each too faint to be chosen are left out of both fits, and together they
bias the estimate. Balancing a kernel's features takes out most of that (Hirshberg and Wager, 2021).
"""

import math
from itertools import combinations

import numpy as np

from shiftspec.law.rows import Array

MOST_FEATURES, CENTRES = 20, 60
RIDGE = 2.0
# In standard errors of the imbalance: from no nudge to all of it, and more for each e-fold of triples tried.
NEEDED, PER_CHOICE = (-0.7, 0.8), 0.35
WIDER = 0.9, 1.1  # times the growth in spread that chance gives: likewise
ROWS_FOR_PRODUCTS = 800  # past these, the fits find a common factor


def _most_different(values: Array, contrast: Array) -> Array:
    """The three features whose waves, alone and in pairs, tell the samples apart best."""
    if (count := len(values)) <= 3:
        return values
    waves = np.stack(
        [np.tanh(values), np.exp(-(values**2) / 1.2), np.sin(2.2 * values) * np.exp(-(values**2) / 6)], axis=1
    ).reshape(3 * count, -1)
    waves -= waves.mean(axis=1, keepdims=True)
    noise = waves**2 * contrast**2
    alone = ((waves @ contrast) ** 2 / (noise.sum(axis=1) + 1e-30)).reshape(count, 3).sum(axis=1)
    paired = ((waves * contrast) @ waves.T) ** 2 / (noise @ (waves**2).T + 1e-30)
    paired = paired.reshape(count, 3, count, 3).sum(axis=(1, 3))
    leading = np.argsort(-alone - np.sort(paired)[:, -2], kind="stable")[:MOST_FEATURES]
    triples = np.array(list(combinations(leading, 3)))
    scores = (alone[triples] + 0.6 * paired[triples, np.roll(triples, 1, axis=1)]).sum(axis=1)
    return np.asarray(values[triples[scores.argmax()]])


def _bumps(values: Array) -> Array:
    """Features whose inner products are close to a Gaussian kernel (Williams and Seeger, 2001)."""
    centres = values[:, :: 1 + values.shape[1] // CENTRES]

    def kernel(points: Array) -> Array:
        squares = (centres**2).sum(axis=0)[:, None] + (points**2).sum(axis=0)
        return np.asarray(np.exp(centres.T @ points - squares / 2))

    sizes, axes = np.linalg.eigh(kernel(centres))
    return np.asarray((axes / np.sqrt(np.abs(sizes) + 1e-3)).T @ kernel(values))


def _nudged(ratio: Array, features: Array, lent: Array, need: float) -> Array:
    """`features` are the donor's, less the means that are wanted. `need` is the part of the way to go."""
    mass = lent * ratio / (lent @ ratio)
    gram = (features * mass) @ features.T + RIDGE / lent.sum() * np.eye(len(features))
    factor = 1 + need * (np.maximum(1 - np.linalg.solve(gram, features @ mass) @ features, 0.05) - 1)
    return np.asarray(ratio * factor / (mass @ factor))


def _on_widest_axis(ratio: Array, values: Array, lent: Array, wanted: Array) -> Array:
    """Where the upstream is more spread along some axis than chance allows (Wigner, 1958), match its spread.

    Few rows show such a common factor plainly, and none of the many faint products that make it up.
    """
    mine, theirs = np.split(values.astype(float), [len(ratio)], axis=1)
    before, after = (np.cov(own, aweights=w, ddof=0) for own, w in ((mine, lent), (theirs, wanted)))
    sizes, axes = np.linalg.eigh((before + after) / 2)
    whitening = axes / np.sqrt(np.abs(sizes) + 1e-3)
    growths, axes = np.linalg.eigh(whitening.T @ (after - before) @ whitening)
    by_chance = 2 * math.sqrt(len(values) * (1 / lent.sum() + 1 / wanted.sum()))
    along = whitening @ axes[:, -1] @ values
    distance = np.hypot(1, along - np.average(along[len(ratio) :], weights=wanted))
    misses = distance[: len(ratio)] - np.average(distance[len(ratio) :], weights=wanted)
    return _nudged(ratio, misses[None], lent, float(np.interp(growths[-1] / by_chance, WIDER, (0, 1))))


def on_bumps(ratio: Array, values: Array, lent: Array, wanted: Array) -> Array:
    """`values` has real features of all the donor's rows, then of the upstream's; their weights follow."""
    if not 0 < len(values) <= 2 * MOST_FEATURES:
        return ratio
    mass, goal, rows = lent * ratio / (lent @ ratio), wanted / wanted.sum(), len(ratio)
    bumps = _bumps(
        _most_different(values, np.append(-lent / lent.sum(), goal).astype(np.float32)).astype(float)
    )
    bumps -= (bumps[:, rows:] @ goal)[:, None]
    # A row that stands for many draws is as many times surer.
    errors = bumps * (np.append(mass, goal) / np.sqrt(np.maximum(np.append(lent, wanted), 1)))
    mine, noise = bumps[:, :rows], errors @ errors.T
    misses = mine @ mass
    excess = (misses @ misses - np.trace(noise)) / (math.sqrt(2 * (noise**2).sum()) + 1e-30)
    need = np.interp(excess - PER_CHOICE * math.log(max(math.comb(len(values), 3), 1)), NEEDED, (0, 1))
    ratio = _nudged(ratio, mine, lent, need)
    is_small = len(values) > 3 and lent.sum() < ROWS_FOR_PRODUCTS
    return _on_widest_axis(ratio, values, lent, wanted) if is_small else ratio
