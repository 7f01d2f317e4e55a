"""A gap, described in the user's own variables."""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.estimate.boxes import Side
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Expr, conjunction, equals, level_of, op
from shiftspec.language.printing import day, show
from shiftspec.law.rows import Array, Rows, first_of_each


def _written(rows: Rows, expr: Expr, value: float) -> str:
    """With the digits that tell the variable's values apart, however far they are from 0."""
    if expr.type.kind == "date":
        return f'"{day(value)}"'
    spread = np.nanmax(np.abs(rows[expr] - value), initial=0) or 1
    digits = 4 + math.ceil(math.log10(max(abs(value) / spread, 1)))
    return f"{float(f'{value:.{digits}g}'):.15g}"


def box_in_words(rows: Rows, sides: Sequence[Side], depth: float) -> str:
    words = []
    for side in sides:
        cut = side.cut + side.sign * side.scale * depth
        if side.expr.type.finite:
            words.append(show(equals(side.expr, int(side.cut))))
        elif np.isfinite(cut):
            words.append(
                f"{show(side.expr)} {'>' if side.sign > 0 else '<'} {_written(rows, side.expr, cut)}"
            )
        else:
            words.append(f"not missing({show(side.expr)})")
    return " and ".join(dict.fromkeys(words))


def holes_in_words(rows: Rows, expr: Expr, mask: Array) -> str:
    some = np.quantile(rows[expr][mask], [0.1, 0.5, 0.9], method="lower")
    examples = listing(dict.fromkeys(_written(rows, expr, value) for value in some))
    return f"many values of {show(expr)} that the source skips, such as {examples}"


def cells_in_words(rows: Rows, exprs: Sequence[Expr]) -> str:
    codes, count = rows.groups(exprs)
    cells = first_of_each(codes, count)[np.argsort(-np.bincount(codes, rows.weight), kind="stable")]
    if len(exprs) == 1 and 1 < count <= 12:
        return show(op("in", exprs[0], *(level_of(exprs[0], int(rows[exprs[0]][cell])) for cell in cells)))
    named = [show(conjunction(equals(expr, int(rows[expr][cell])) for expr in exprs)) for cell in cells[:3]]
    return "; ".join(named) + f"; and {count - 3} more" * (count > 3)


def region_in_words(target: Rows, donor: Rows, mask: Array, given: Sequence[Expr]) -> str:
    """Where these rows lie, or with many variables those on which they stand out most."""
    standing, reals = [], [expr for expr in given if not expr.type.finite and not expr.type.vector]
    if len(reals) == len(given) <= 3 and not np.isnan(values := [target[e][mask] for e in reals]).any():
        return "unseen combinations among " + listing(
            f"{show(expr)} from {_written(target, expr, own.min())} to {_written(target, expr, own.max())}"
            for expr, own in zip(reals, values, strict=True)
        )
    for expr in reals:
        with np.errstate(all="ignore"):
            known = donor[expr][~np.isnan(donor[expr])]
            distance = (
                (
                    np.nan_to_num(target[expr][mask], nan=known.mean() if len(known) else 0).mean()
                    - known.mean()
                )
                / (known.std() or 1)
                if len(known)
                else 0
            )
        standing.append((-abs(distance), f"{'high' if distance > 0 else 'low'} {show(expr)}"))
    marked = [text for distance, text in sorted(standing)[:3] if distance < -0.5]
    return f"unseen combinations of {listing(map(show, given), most=6)}" + (
        f", typically {listing(marked)}" if marked else ""
    )
