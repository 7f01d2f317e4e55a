"""Weights matched on fine cells of one or two variables, where the fitted ratio is plainly wrong in them.

A fit has few bends, and cannot follow a daily cycle, scattered hot spots or a range that differs by site.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, share
from shiftspec.law.sample import Sample

FEWEST_ROWS, LOOKED_AT, MOST_ALONE, MOST_PAIRED = 500, 12_000, 40, 14
ROWS_PER_CELL, ROWS_PER_TESTED_CELL = 5, (12, 100)
PLAINLY, ROUNDS = 5, 3  # standard errors

Column = tuple[Array, int]  # each row's place from 0 to 1, and the number of levels if it has any


def _column(expr: Expr, samples: Sequence[Sample], looks: Sequence[Array | slice]) -> Column:
    """For the donor's rows, then the upstream's. A vector counts by its length."""
    values = np.concatenate([sample.rows[expr][some] for sample, some in zip(samples, looks, strict=True)])
    if expr.type.finite:
        return (values + 1.5) / (len(expr.type.levels) + 1), len(expr.type.levels) + 1
    values = np.einsum("ij,ij->i", values, values) if expr.type.vector else values
    ranks = np.unique(values, return_inverse=True)[1]
    return ranks / (ranks.max() + 1), 0


def _slices(columns: Sequence[Column], cells: float) -> list[int]:
    """Into how many each is cut, to make about so many cells."""
    numbers = sum(not levels for _, levels in columns)
    each = (cells / math.prod(levels or 1 for _, levels in columns)) ** (1 / max(numbers, 1))
    return [levels or max(2, round(each)) for _, levels in columns]


def _imbalance(columns: Sequence[Column], cells: float, contrast: Array) -> float:
    """In standard errors of a chi-squared statistic, in which cells of little weight count for little."""
    codes = np.zeros(len(contrast), np.intp)
    for (places, _), count in zip(columns, _slices(columns, cells), strict=True):
        codes = codes * count + (places * count).astype(np.intp)
    codes %= 4 * len(codes)
    squares = np.bincount(codes, contrast**2)
    scale = 1 / (squares + squares.sum() / np.count_nonzero(squares))
    excess = scale @ (np.bincount(codes, contrast) ** 2 - squares)
    return float(excess / (math.sqrt(2) * np.linalg.norm(scale * squares)))


def _matched(ratio: Array, columns: Sequence[Column], donor: Sample, upstream: Sample) -> Array:
    """The last variable is cut at the donor's rows within each slice of the first, so no cell is empty."""
    key = columns[-1][0]
    if len(columns) > 1:
        key = key + np.floor(columns[0][0] * _slices(columns, len(donor) / ROWS_PER_CELL)[0])
    lent = np.sort(key[: len(donor)])
    edges = (lent[1:] + lent[:-1])[ROWS_PER_CELL - 1 :: ROWS_PER_CELL] / 2
    edges = np.union1d(edges, np.unique(np.floor(lent))[1:])
    mine, theirs = np.split(np.searchsorted(edges, key, "right"), [len(donor)])
    wanted = np.bincount(theirs, upstream.weight, len(edges) + 1)
    ratio = ratio * share(wanted, np.bincount(mine, donor.weight * ratio, len(wanted)))[mine]
    return np.asarray(ratio * (donor.weight.sum() / (donor.weight @ ratio)))


def on_patches(ratio: Array, donor: Sample, upstream: Sample, given: Sequence[Expr]) -> Array:
    samples = donor, upstream
    if any(s.is_counted or s.cluster is not None or len(s) < FEWEST_ROWS for s in samples):
        return ratio
    looks = [sample.glance(LOOKED_AT) for sample in samples]
    given = sorted(given, key=lambda expr: not expr.type.finite)[:MOST_ALONE]
    columns = {expr: _column(expr, samples, looks) for expr in given}
    groups = [*((expr,) for expr in given), *combinations(given[:MOST_PAIRED], 2)]
    for _ in range(ROUNDS):
        lent, wanted = (donor.weight[looks[0]] * ratio[looks[0]], upstream.weight[looks[1]])
        contrast, rows = np.append(lent / lent.sum(), -wanted / wanted.sum()), min(len(lent), len(wanted))
        imbalances = [
            max(
                _imbalance([columns[e] for e in group], rows / each, contrast)
                for each in ROWS_PER_TESTED_CELL
            )
            for group in groups
        ]
        if not max(imbalances, default=0) > PLAINLY:
            break
        worst = [_column(expr, samples, [slice(None)] * 2) for expr in groups[int(np.argmax(imbalances))]]
        ratio = _matched(ratio, worst, donor, upstream)
    return ratio
