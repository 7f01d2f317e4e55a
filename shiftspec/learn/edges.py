"""Candidate terms that step across a flat or curved edge in several variables, such as a score's cut-off.

Bends and boxes follow such an edge only in stairs. Each candidate is moved until it explains the most of what
is left, as in projection pursuit (Friedman and Stuetzle, 1981).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from attrs import frozen

from shiftspec.law.rows import Array
from shiftspec.learn.terms import Edge, soft_step

# From candidates' values to their scores and the covariance of those, in units of the noise.
ScoreTest: TypeAlias = Callable[[Array], tuple[Array, Array]]

CUTS = 0.1, 0.3, 0.5, 0.7, 0.9
FIRST_SLOPE = 3  # for each standard deviation of the depth
RIDGE, PROMISING = 10, 7
SOFTNESS, PLAIN_STEPS, MOST_STEPS = 0.5, 4, 20
IDLE = 0.04  # of the largest coefficient


@frozen(eq=False, slots=False)
class Edges:
    features: Array
    leading: Sequence[int]
    response: Array
    weight: Array

    @cached_property
    def pairs(self) -> Array:
        """Places in a quadratic form: its constant, its lines, then its products."""
        return np.array(np.triu_indices(1 + len(self.leading)))

    @cached_property
    def products(self) -> Array:
        lines = np.concatenate([np.ones_like(self.features[:1]), self.features[list(self.leading)]])
        return np.asarray(lines[self.pairs[0]] * lines[self.pairs[1]])

    def form(self, coefficients: Array) -> Array:
        found = np.zeros((1 + len(self.leading),) * 2, np.float32)
        found[tuple(self.pairs)] = coefficients
        return found

    @cached_property
    def starts(self) -> list[Array]:
        """Flat edges across the response's slope and its strongest curvatures (Li, 1992), and curved ones."""
        weighted = self.products * self.weight.astype(np.float32)
        gram = weighted @ self.products.T + RIDGE * np.eye(len(weighted))
        curved = np.linalg.solve(gram, weighted @ self.response.astype(np.float32))
        bends = self.form(curved)[1:, 1:]
        sizes, axes = np.linalg.eigh(bends + bends.T)
        flat, lines = np.zeros((3, len(curved))), slice(1, 1 + len(bends))
        flat[:, lines] = [curved[lines], *axes.T[np.argsort(-np.abs(sizes))[:2]]]
        return [self.cut(flat), self.cut(np.array([curved, curved * (self.pairs[0] > 0)]))]

    def cut(self, directions: Array) -> Array:
        depths = directions.astype(np.float32) @ self.products
        found = directions.repeat(len(CUTS), axis=0)
        found[:, 0] -= np.quantile(depths, CUTS, axis=1).T.ravel()
        return np.asarray(found * FIRST_SLOPE / (depths.std(axis=1).repeat(len(CUTS))[:, None] + 1e-9))

    def best(self, test: ScoreTest) -> Iterator[Edge]:
        for options in self.starts:
            scores, covariance = test(_steps(options, self.products))
            if (statistics := scores**2 / np.diag(covariance)).max() > PROMISING:
                yield self.refined(options[statistics.argmax()], test)

    def refined(self, start: Array, test: ScoreTest) -> Edge:
        """Gauss-Newton steps. The penalty is on logarithms, so an edge can grow sharp and drop idle terms."""
        used = np.flatnonzero((start != 0) | (self.pairs[0] == 0))
        found, products = start[used], self.products[used]

        def statistic(coefficients: Array) -> float:
            scores, covariance = test(_steps(coefficients[None], products))
            return float(scores[0] ** 2 / covariance[0, 0])

        fit = statistic(found)
        for turn in range(MOST_STEPS):
            is_plain = turn < PLAIN_STEPS
            if not (kept := is_plain | (used == 0) | (np.abs(found) > IDLE * np.abs(found).max())).all():
                used, found, products = used[kept], found[kept], products[kept]
                fit = statistic(found)
            step = _steps(found[None], products)
            scores, covariance = test(np.concatenate([step, step * (1 - step) * products]))
            height = scores[0] / covariance[0, 0]
            penalty = SOFTNESS / (0.01 + (np.mean(found**2) if is_plain else found**2)) * (used > 0)
            scales = np.append(1, np.full(len(found), height))
            move = np.linalg.solve(
                covariance * np.outer(scales, scales) + np.diag(np.append(0, penalty + 1e-6)),
                scales * (scores - height * covariance[0]) - np.append(0, penalty * found),
            )[1:]
            for length in (1, 0.4, 0.1):
                tried = found + length * move
                if (gain := (after := statistic(tried)) - fit - penalty @ (tried**2 - found**2)) > 0:
                    found, fit = tried, after
                    break
            if gain < 0.3 and not is_plain:
                break
        return Edge(tuple(self.leading), self.form(np.bincount(used, found, len(start))))


def _steps(coefficients: Array, products: Array) -> Array:
    return soft_step(coefficients.astype(np.float32) @ products)
