"""The rival of every gap that was searched for: a target that is only a smooth tilt of the source.

Where a tilt makes source rows few, one of the many regions tried will be empty by chance. So a region must
explain the rows better than a tilt does, by more than its shape took to choose.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.law.rows import Array
from shiftspec.learn.fitting import Training
from shiftspec.learn.regression import Regression, Term, term_values

# In log likelihood, set by simulation: for any region, each of its terms, each source row inside it, and the
# logarithm of the ways to choose its features.
BASE_PRICE, TERM_PRICE, INTRUDER_PRICE, CHOICE_PRICE = 7.5, 1.75, 3.0, 0.7


def standardised(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=1)[:, None]) / (values.std(axis=1)[:, None] + 1e-6))


@frozen(eq=False, slots=False)
class Rival:
    training: Training  # of the source's rows, then the target's
    faint: Sequence[Term] = ()  # products that each tell the samples apart a little

    @cached_property
    def weight(self) -> Array:
        """In independent draws: a cluster's rows may all lie on one side of an edge."""
        samples, parts = self.training.samples, self.training.split(self.training.weight)
        draws = (s.effective_size(np.broadcast_to(1.0, len(s)), by_cluster=True) for s in samples)
        return np.concatenate(
            [part * min(1, most / part.sum()) for part, most in zip(parts, draws, strict=True)]
        )

    @cached_property
    def radius(self) -> Array:
        """How far out each row is, for a target that is only more spread."""
        reals = self.training.features[self.training.encoder.is_real]
        return standardised(np.sqrt((reals**2).sum(axis=0, keepdims=True)))

    def fitted(self, weight: Array, *curves: Array) -> Regression:
        lines = self.training.features
        features = np.concatenate([lines, self.radius, term_values(self.faint, lines), *curves])
        plain = np.zeros(len(features), bool)
        return Regression(
            features, self.training.sides, weight, logistic=True, is_hint=plain, is_real=plain, adapt=False
        )

    def price(self, terms: int, features: int) -> float:
        choices = math.comb(max(features, len(self.training.features)), features)
        return BASE_PRICE + TERM_PRICE * terms + CHOICE_PRICE * math.log(choices)

    def loses_to(self, inside: Array, price: float, *curves: Array) -> bool:
        """The tilt may have the same `curves` as the region's edge, shrunk harder than its lines."""
        outside, whole = (
            self.fitted(weight, *(curve / 2 for curve in curves)).evidence
            for weight in (self.weight * ~inside, self.weight)
        )
        intruders = self.weight @ (inside & (self.training.sides == 0))
        return bool(outside - whole - INTRUDER_PRICE * intruders > price)
