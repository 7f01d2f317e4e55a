"""Candidate terms in three or more variables, such as "two of these four signs", that pairs cannot reach.

Most are the nodes of a regression tree, as in Friedman and Popescu's rule ensembles (2008).
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from shiftspec.law.rows import Array, share
from shiftspec.learn.terms import Term, at_least, depth_in

BINS, DEPTH, SMALLEST_NODE = 256, 7, 8
SHARES_WITH_A_SIGN = 0.5, 0.3, 0.15, 0.07


class Trees:
    def __init__(self, features: Array, leading: Sequence[int], weight: Array) -> None:
        self.leading, self.weight = leading, weight
        levels = np.arange(1, BINS) * features.shape[1] // BINS
        self.edges = [np.sort(features[feature])[levels] for feature in leading]
        self.bins = np.array(
            [np.searchsorted(e, features[f]) for e, f in zip(self.edges, leading, strict=True)]
        )

    def gains(self, rows: Array, response: Array, places: slice = slice(None)) -> Array:
        """Of each split of these rows, in squared error."""
        bins, weight = self.bins[places, rows], self.weight[rows]
        cells = (bins + BINS * np.arange(len(bins))[:, None]).ravel()
        errors = weight * (response[rows] - weight @ response[rows] / (weight.sum() or 1))
        sums, masses = (
            np.bincount(cells, np.tile(own, len(bins)), BINS * len(bins)).reshape(-1, BINS).cumsum(axis=1)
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

    def tally(self, response: Array) -> Iterator[Term]:
        """The best rule of the form "at least k of these signs". A tree breaks one into many faint pieces."""
        errors = self.weight * (response - np.average(response, weights=self.weight))
        trends = (self.bins @ errors) / (self.bins.std(axis=1) + 1e-9)
        places = np.argsort(-np.abs(trends), kind="stable")[:DEPTH]
        falls = trends[places] < 0

        def signs(cuts: Array) -> Array:
            return np.asarray((self.bins[places[: len(cuts)]] > cuts[:, None]) != falls[: len(cuts), None])

        def options() -> Iterator[tuple[float, int, Array]]:
            for part in SHARES_WITH_A_SIGN:
                cuts = (BINS * np.where(falls, part, 1 - part)).astype(int)
                for size, counts in enumerate(signs(cuts).cumsum(axis=0)[1:], 2):
                    sums, masses = (np.bincount(counts, own).cumsum() for own in (errors, self.weight))
                    gains = share(sums**2, masses * (masses[-1] - masses))
                    yield float(gains.max()), int(gains.argmax()) + 1, cuts[:size].copy()

        for _, needed, cuts in sorted(options(), key=lambda option: -option[0])[:3]:
            for turn in [*range(len(cuts))] * 2:  # each cut is placed by the rows that it decides
                own, place = signs(cuts), places[turn]
                decided = np.flatnonzero(own.sum(axis=0) - own[turn] == needed - 1)
                gains = self.gains(decided, response, slice(place, place + 1))[0]
                cuts[turn] = gains.argmax() if gains.any() else cuts[turn]
            present, absent = (
                tuple(
                    (
                        self.leading[place],
                        "until" if is_low != flip else "step",
                        float(self.edges[place][cut]),
                    )
                    for place, is_low, cut in zip(places, falls, cuts, strict=False)
                )
                for flip in (False, True)
            )
            yield from (at_least(needed, present), depth_in(present), depth_in(absent))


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
