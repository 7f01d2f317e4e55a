"""Many rows as few cells. One real column is binned finely, never across a test that the spec makes of it."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, chunks, distinct, first_of_each, stack
from shiftspec.law.sample import Law, Sample

FEW_ROWS = 100_000
COARSEST = 45  # bits dropped from a float, leaving bins under 1% wide
TIES_ALLOWED = 1 / 4000  # the chance that two different values share a bin
COMMON = 1 / 2000  # of the rows: such a value has cells of its own
LOOKED_AT = 30_000


def real_columns(exprs: Sequence[Expr]) -> list[Expr]:
    return [expr for expr in exprs if expr.type.kind == "real"]


def can_be_binned(exprs: Sequence[Expr]) -> bool:
    reals = real_columns(exprs)
    return len(reals) <= 1 and not any(expr.type.vector for expr in reals)


def _ordered_bits(expr: Expr, values: Array) -> Array:
    """Integers in the order of the values, finer where floats are: near 0, and for a probability near 1
    too.
    """
    values = values.astype(np.float64, copy=False)
    if expr.type.limits == (0, 1):
        with np.errstate(divide="ignore"):
            return np.asarray((np.abs(values) / (1 - values)).view(np.int64))
    bits = (values + 0.0).view(np.int64)
    return np.asarray(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))


def _look(bits: Array, weight: Array) -> Array:
    """Sorted values at even steps of the weight."""
    reached = np.abs(weight).cumsum()
    return np.sort(bits[np.searchsorted(reached, (np.arange(LOOKED_AT) + 0.5) * (reached[-1] / LOOKED_AT))])


def _runs(ordered: Array) -> tuple[Array, Array]:
    """Each distinct value, and its share."""
    starts = np.flatnonzero(np.diff(ordered, prepend=ordered[0] - 1))
    return ordered[starts], np.diff(starts, append=len(ordered)) / len(ordered)


def heaviest_bin(expr: Expr, values: Array, weight: Array, kept_bits: int) -> float:
    return float(_runs(_look(_ordered_bits(expr, values), weight) >> (53 - kept_bits))[1].max())


def _bits_to_drop(look: Array, allowed: float = TIES_ALLOWED) -> int:
    def ties(dropped: int) -> float:
        return float((_runs(look >> dropped)[1] ** 2).sum())

    floor = ties(0)
    return next((dropped for dropped in range(COARSEST, 0, -1) if ties(dropped) <= floor + allowed), 0)


def comparable(expr: Expr, samples: Sequence[Sample]) -> list[Array]:
    """A real column of each sample, in the same order, such that no cut can fall inside a bin.

    A cell stands at the mean of its rows, so one cut could put the same bin on different sides in two
    samples.
    """
    columns = [sample.rows[expr] for sample in samples]
    if all(sample.count.max() <= 1 or sample.count.sum() <= FEW_ROWS for sample in samples):
        return columns
    bits = [_ordered_bits(expr, column) for column in columns]
    dropped = max(
        _bits_to_drop(_look(b, s.weight), 8 * TIES_ALLOWED) for b, s in zip(bits, samples, strict=True)
    )
    return [np.where(np.isnan(column), np.nan, b >> dropped) for column, b in zip(columns, bits, strict=True)]


def into_cells(rows: Rows, keep: Sequence[Expr], tests: Sequence[Expr]) -> tuple[Rows, Array]:
    """The cells, each at the mean of its rows, and the cell of each row."""
    reals = real_columns(keep)
    keys = [
        rows[e] if e.type.finite else np.nan_to_num(rows[e], nan=-1e7).astype(np.int64)
        for e in keep
        if e not in reals
    ]
    keys += [rows[test] for test in tests if rows.has(test)]
    for expr in reals:
        bits = _ordered_bits(expr, rows[expr])
        bins = bits >> _bits_to_drop(look := _look(bits, rows.weight))
        values, shares = _runs(look)
        # In a bin with its neighbours, a value that many share would move a little in each cell, and untie.
        if len(common := values[shares > COMMON]):
            places = np.searchsorted(common, bits).clip(max=len(common) - 1)
            bins = np.where(common[places] == bits, bins.max() + 1 + places, bins)
        keys.insert(
            0,
            bins
            if int(bins.max()) - int(bins.min()) < 2**31
            else bins.astype(np.float64)
            if np.abs(bins).max() < 2**53
            else rows[expr],
        )
    codes, count = distinct(keys, len(rows))
    cells = rows.take(first_of_each(codes, count), keep).weighted(np.bincount(codes, rows.weight, count))
    columns = dict(cells.columns)
    for expr in reals:  # as offsets from one member, so that a cell of equal values keeps that value exactly
        mass = np.abs(rows.weight) + 1e-300
        offsets = np.bincount(codes, mass * (rows[expr] - columns[expr][codes]), count)
        columns[expr] = columns[expr] + offsets / np.bincount(codes, mass, count)
    return Rows(columns, cells.weight), codes


def cells_for(rows: Rows, keep: Sequence[Expr], tests: Sequence[Expr]) -> tuple[Rows, Array | None]:
    """As few rows as will serve, and where each old row went; None if they stayed as they were."""
    if not can_be_binned(keep) or (real_columns(keep) and len(rows) <= FEW_ROWS):
        return Rows({expr: rows[expr] for expr in keep}, rows.weight), None
    parts, index = list[Rows](), np.empty(len(rows), np.int32)
    for chunk in chunks(len(rows), 1_000_000):
        cells, codes = into_cells(rows.take(chunk), keep, tests)
        index[chunk] = codes + sum(map(len, parts))
        parts.append(cells)
    return stack(parts, keep), index


def condensed(law: Law, keep: Sequence[Expr], tests: Sequence[Expr]) -> Law:
    cells, index = cells_for(law.rows, keep, tests)
    return Law(
        cells,
        lambda gradient, influence: law.pull(gradient if index is None else gradient[index], influence),
        law.evidence,
        notes=law.notes,
    )
