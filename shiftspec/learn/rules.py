"""Candidate terms in three or more variables, such as "two of these four signs", that pairs cannot reach.

They are the nodes of a regression tree, as in Friedman and Popescu's rule ensembles (2008).
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from shiftspec.law.rows import Array, share
from shiftspec.learn.terms import Term, depth_in

BINS, DEPTH, SMALLEST_NODE = 256, 7, 15


class Trees:
    def __init__(self, features: Array, leading: Sequence[int], weight: Array) -> None:
        self.leading, self.weight = leading, weight
        levels = np.arange(1, BINS) * features.shape[1] // BINS
        self.edges = [np.sort(features[feature])[levels] for feature in leading]
        self.bins = np.array(
            [np.searchsorted(e, features[f]) for e, f in zip(self.edges, leading, strict=True)]
        )

    def gains(self, rows: Array, response: Array) -> Array:
        """Of each split of these rows, in squared error."""
        cells = (self.bins[:, rows] + BINS * np.arange(len(self.bins))[:, None]).ravel()
        weight = self.weight[rows]
        errors = weight * (response[rows] - np.average(response[rows], weights=weight))
        sums, masses = (
            np.bincount(cells, np.tile(own, len(self.bins)), BINS * len(self.bins))
            .reshape(-1, BINS)
            .cumsum(axis=1)
            for own in (errors, weight)
        )
        rest = masses[:, -1:] - masses
        return np.where(
            np.minimum(masses, rest) < SMALLEST_NODE, 0, share(sums**2 * masses[:, -1:], masses * rest)
        )

    def nodes(self, response: Array) -> Iterator[Term]:
        """A node is split if that gains more than the best of so many splits would by chance."""
        noise = np.average((response - np.average(response, weights=self.weight)) ** 2, weights=self.weight)
        bar = noise * (2 * math.log(len(self.bins)) + 12)
        waiting: list[tuple[Term, Array]] = [((), np.flatnonzero(self.weight > 0))]
        for term, rows in waiting:
            gains = self.gains(rows, response)
            place, edge = divmod(int(gains.argmax()), BINS)
            if gains[place, edge] > bar:
                above = self.bins[place, rows] > edge
                for shape, side in (("step", above), ("until", ~above)):
                    yield (child := (*term, (self.leading[place], shape, float(self.edges[place][edge]))))
                    yield from [depth_in(child)] * bool(term)
                    waiting += [(child, rows[side])] * (len(child) < DEPTH)


def triples(
    features: Array, leading: Sequence[int], residuals: Array, noise: Array, bar: float
) -> list[Term]:
    """A product of three variables can show in no pair of them, and in no split."""
    pairs = list(combinations(range(len(leading)), 2))
    if len(leading) < 3:
        return []
    values = features[list(leading)] - features[list(leading)].mean(axis=1, keepdims=True)
    both = values[[a for a, _ in pairs]] * values[[b for _, b in pairs]]
    scores = both @ (values * residuals.astype(np.float32)).T
    spreads = both**2 @ (values**2 * noise.astype(np.float32)).T
    found = [(*pairs[pair], third) for pair, third in np.argwhere(scores**2 > bar * spreads + 1e-6)]
    return [tuple((leading[k], "line", 0.0) for k in three) for three in found if three[1] < three[2]]
