"""Weighted rows that integrate a function of several independent variables with known laws."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr, base_variables, tests_in
from shiftspec.language.spec import KnownLaw
from shiftspec.law.rows import Array, Rows
from shiftspec.worlds.laws import distribution
from shiftspec.worlds.regions import corners

MOST_LAWS = 3


def _extended(rows: Rows, law: KnownLaw, tests: Sequence[Expr], edges: Array, order: int) -> Rows:
    """Each row with the nodes of one more variable, which is measured in normal scores.

    Each panel is split where a test changes for that row, so that what is integrated is smooth.
    """
    from scipy.special import ndtr

    known = distribution(law)

    def at(index: Array, scores: Array) -> Rows:
        tails = ndtr(-np.abs(scores))
        values = np.where(scores < 0, known.ppf(tails), known.isf(tails))
        return Rows({**rows.take(index).columns, law.variable: values}, rows.weight[index])

    def alike(first: Rows, second: Rows) -> Array:
        return np.asarray(np.logical_and.reduce([first[test] == second[test] for test in tests]))

    owner = np.repeat(np.arange(len(rows)), len(edges) - 1)
    start, end = np.tile(edges[:-1], len(rows)), np.tile(edges[1:], len(rows))
    for _ in tests:
        broken = np.flatnonzero(~alike(at(owner, start), at(owner, end)) & (end - start > 1e-12))
        low, high, first = start[broken], end[broken], at(owner[broken], start[broken])
        for _ in range(48 * bool(len(broken))):
            middle = (low + high) / 2
            same = alike(first, at(owner[broken], middle))
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        owner, start, end = (
            np.append(owner, owner[broken]),
            np.append(start, high),
            np.append(end, end[broken]),
        )
        end[broken] = low
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = (end - start)[:, None] / 2
    scores = (start[:, None] + half * (nodes + 1)).ravel()
    found = at(np.repeat(owner, order), scores)
    return found.weighted(found.weight * (half * weights).ravel() * np.exp(-(scores**2) / 2))


def joint_quadrature(laws: Sequence[KnownLaw], exprs: Sequence[Expr], finer: bool) -> Rows:
    """The `finer` rule shares no node with the other, and reaches further into the tails."""
    panels = (7 if len(laws) == MOST_LAWS else 24) + 2 * finer
    edges, rows = np.linspace(-8 - finer, 8 + finer, panels + 1), Rows({}, np.ones(1))
    tests = [*tests_in(exprs), *corners(exprs)]
    for law in laws:
        settled = [
            test
            for test in tests
            if law.variable in (inside := set(base_variables([test])))
            and inside <= {*rows.columns, law.variable}
        ]
        rows = _extended(rows, law, settled, edges, 10 + finer)
    return rows
