"""Rows written out as the cells of a world."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shiftspec.findings import Cell
from shiftspec.identify.questions import plain_level
from shiftspec.language.expr import Expr
from shiftspec.language.printing import show
from shiftspec.law.rows import Rows


def _plain(expr: Expr, value: Any) -> Any:
    if expr.type.finite:
        levels, code = expr.type.levels, int(value)
        return plain_level(levels[code]) if code < len(levels) else f"(other {code - len(levels) + 1})"
    return np.asarray(value, float).tolist()


def cells_of(rows: Rows, exprs: Sequence[Expr], padding: dict[str, Any] | None = None) -> tuple[Cell, ...]:
    live = np.flatnonzero(rows.weight > 1e-15)
    columns = {show(expr): [_plain(expr, value) for value in rows[expr][live]] for expr in exprs}
    chances = (rows.weight[live] / rows.weight[live].sum()).tolist()
    return tuple(
        Cell({**{name: values[k] for name, values in columns.items()}, **(padding or {})}, p)
        for k, p in enumerate(chances)
    )
