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
from shiftspec.learn.ridge import Ridge
from shiftspec.learn.terms import Term, term_values

# In log likelihood, set by simulation: for any region, each of its terms, each source row inside it, and the
# logarithm of the ways to choose its features.
BASE_PRICE, TERM_PRICE, INTRUDER_PRICE, CHOICE_PRICE = 7.5, 1.75, 3.0, 0.7
SPIKE, MOST_SPIKES = 0.03, 64  # of the rows, and features looked at


def standardised(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=1)[:, None]) / (values.std(axis=1)[:, None] + 1e-6))


def _likeness(marks: Array, clusters: Array, count: Array) -> float:
    """The correlation between the marks of two rows in one cluster."""
    errors, sizes = marks - np.average(marks, weights=count), np.bincount(clusters, count)
    squares = count @ errors**2
    if not (most := squares / count.sum() * (sizes @ (sizes - 1))):
        return 1.0
    return float(np.clip(((np.bincount(clusters, count * errors) ** 2).sum() - squares) / most, 0, 1))


@frozen(eq=False, slots=False)
class Rival:
    training: Training  # of the source's rows, then the target's
    faint: Sequence[Term] = ()  # products that each tell the samples apart a little

    def in_draws(self, depths: Array) -> Array:
        """The rows' weights as independent draws. A cluster's rows count as one if they are equally deep."""
        training, parts = self.training, []
        for sample, rows, weight, own in zip(
            training.samples,
            training.chosen,
            training.split(training.weight),
            training.split(depths),
            strict=True,
        ):
            if sample.cluster is None:
                parts.append(weight)
                continue
            clusters, count = sample.cluster[rows], sample.count[rows]
            likeness = _likeness(own > np.quantile(own, 0.7, method="lower"), clusters, count)
            apart = sample.weight[rows] * sample.weight[rows].sum() / sample.squares[rows].sum()
            parts.append(apart / (1 + likeness * (np.bincount(clusters, count)[clusters] - 1)))
        return np.concatenate(parts)

    @cached_property
    def extras(self) -> Array:
        """For a target that is only more spread, or more often has a value that stands for "not measured"."""
        reals = self.training.features[self.training.encoder.is_real]
        extras = [np.sqrt((reals**2).sum(axis=0))]
        for values in reals[:MOST_SPIKES]:
            distinct, counts = np.unique(values, return_counts=True)
            if counts.max() > max(SPIKE * len(values), 3 * np.median(counts)):
                extras.append(values == distinct[counts.argmax()])
        return standardised(np.array(extras, np.float32))

    def fitted(self, weight: Array, *curves: Array) -> Ridge:
        lines = self.training.features
        features = np.concatenate([lines, self.extras, term_values(self.faint, lines), *curves])
        return Ridge(
            features, self.training.sides, weight, logistic=True, is_hint=np.zeros(len(features), bool)
        )

    def price(self, terms: int, features: int) -> float:
        choices = math.comb(max(features, len(self.training.features)), features)
        return BASE_PRICE + TERM_PRICE * terms + CHOICE_PRICE * math.log(choices)

    def loses_to(self, depths: Array, inside: Array, price: float, *curves: Array) -> bool:
        """The tilt may have the same `curves` as the region's edge, shrunk harder than its lines."""
        draws = self.in_draws(depths)
        outside, whole = (
            self.fitted(weight, *(curve / 2 for curve in curves)).evidence
            for weight in (draws * ~inside, draws)
        )
        intruders = draws @ (inside & (self.training.sides == 0))
        return bool(outside - whole - INTRUDER_PRICE * intruders > price)
