"""Variables as columns of standardised numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, logit

MOST_LEVELS = 300
LINEAR_WITHIN = (
    3.5  # standard deviations; beyond, a value counts by its logarithm, so that no outlier steers a fit
)
REFERENCE_ROWS = 4000
MOST_COMPARED, ALL_BUT_FIXED = 40, 0.12  # numbers, and the part of one's spread that others leave


@frozen(eq=False)
class Block:
    expr: Expr
    is_hint: bool
    levels: Array | None
    centre: Array
    scale: Array
    has_blanks: bool
    less: Sequence[tuple[Expr, float]] = ()  # multiples of other variables that are taken off it

    @property
    def width(self) -> int:
        return len(self.levels) if self.levels is not None else len(self.centre) + self.has_blanks


def _on_its_scale(expr: Expr, values: Array) -> Array:
    """A probability counts by its log odds. One column of the result for each variable's row."""
    values = values.reshape(len(values), -1)
    return (logit(np.clip(values, 1e-12, 1 - 1e-12)) if expr.type.limits == (0, 1) else values).T


class Encoder:
    def __init__(
        self,
        given: Sequence[Expr],
        hints: Sequence[Expr],
        references: Sequence[Rows],
        every_level: bool = False,
    ) -> None:
        """`hints` are expected to matter, as a model's own output does, and are hardly shrunk."""
        self.blocks = [
            _block(expr, expr in hints, references, every_level) for expr in dict.fromkeys([*hints, *given])
        ]
        self.blocks += _differences([expr for expr in dict.fromkeys(given) if expr not in hints], references)
        self.is_hint = np.array([block.is_hint for block in self.blocks for _ in range(block.width)], bool)
        self.is_real = np.array(
            [
                block.levels is None and k < len(block.centre)
                for block in self.blocks
                for k in range(block.width)
            ],
            bool,
        )
        self.owners = [block.expr for block in self.blocks for _ in range(block.width)]

    def columns(self, rows: Rows, index: Array | slice) -> Iterator[Array]:
        for block in self.blocks:
            values = rows[block.expr][index]
            if block.levels is not None:
                yield values == block.levels[:, None]
                continue
            values = _on_its_scale(block.expr, values)
            for other, multiple in block.less:
                values = values - multiple * _on_its_scale(other, rows[other][index])
            scores = ((values - block.centre[:, None]) / block.scale[:, None]).astype(np.float32)
            far = np.flatnonzero(~(np.abs(scores) <= LINEAR_WITHIN))
            blank = np.isnan(scores).any(axis=0)[None] if block.has_blanks else None
            outliers = scores.flat[far]
            scores.flat[far] = np.nan_to_num(
                np.sign(outliers)
                * (LINEAR_WITHIN + np.log1p(np.minimum(np.abs(outliers), 1e30) - LINEAR_WITHIN))
            )
            yield scores
            yield from () if blank is None else [blank]

    def __call__(self, rows: Rows, index: Array | slice) -> Array:
        """Features down, rows across, which keeps each feature contiguous."""
        return np.concatenate(
            [np.zeros((0, len(rows.weight[index])), np.float32), *self.columns(rows, index)], dtype=np.float32
        )


def _block(expr: Expr, is_hint: bool, references: Sequence[Rows], every_level: bool) -> Block:
    nothing = np.zeros(0)
    if expr.type.finite:
        counts = sum(
            np.bincount(rows[expr].astype(np.intp) + 1, minlength=len(expr.type.levels) + 1)
            for rows in references
        )
        common = (
            np.argsort(-np.asarray(counts), kind="stable")[: min(MOST_LEVELS, np.count_nonzero(counts))] - 1
        )
        return Block(
            expr,
            is_hint,
            common[1:] if len(common) <= 2 and not every_level else common,
            nothing,
            nothing,
            False,
        )
    return _of_numbers(expr, is_hint, np.concatenate(_looks(expr, references), axis=1))


def _looks(expr: Expr, references: Sequence[Rows]) -> list[Array]:
    return [_on_its_scale(expr, rows[expr][:: max(1, len(rows) // REFERENCE_ROWS)]) for rows in references]


def _of_numbers(expr: Expr, is_hint: bool, values: Array) -> Block:
    blank = np.isnan(values)
    values = np.where(blank.all(axis=1, keepdims=True), 0, values)
    low, centre, high = (np.nanquantile if blank.any() else np.quantile)(values, [0.1, 0.5, 0.9], axis=1)
    spread = np.nanstd(values, axis=1)
    scale = np.where(high > low, (high - low) / 2.56, np.where(spread > 0, spread, 1))
    return Block(expr, is_hint, None, centre, scale, bool(blank.any()))


def _step(values: Array) -> float:
    """The most that these could have been rounded to."""
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return float(steps.min()) if len(steps) else 0.0


def _differences(given: Sequence[Expr], references: Sequence[Rows]) -> list[Block]:
    """What is left of each number that earlier ones all but fix, as admission does the day of discharge.

    A ridge would shrink such a difference to nothing. One that rounding explains is left out.
    """
    numbers = [expr for expr in given if not expr.type.finite and not expr.type.vector][:MOST_COMPARED]
    if len(numbers) < 2:
        return []
    looks = [_looks(expr, references) for expr in numbers]
    values = np.concatenate([np.concatenate(own, axis=1) for own in looks], dtype=np.float64)
    values = values[:, np.isfinite(values).all(axis=0)]
    if values.shape[1] < 5 * len(numbers):
        return []
    spreads = values.std(axis=1) + 1e-300
    scores = (values - values.mean(axis=1, keepdims=True)) / spreads[:, None]
    factor = np.linalg.cholesky(scores @ scores.T / scores.shape[1] + 1e-12 * np.eye(len(numbers)))
    found, left = [], np.diag(factor)
    for place in np.flatnonzero((left > 1e-5) & (left < ALL_BUT_FIXED)):
        multiples = np.linalg.inv(factor)[place] * left[place] * spreads[place] / spreads
        steps = np.array([max(map(_step, own)) for own in looks])
        if left[place] * spreads[place] > 2 * np.linalg.norm(multiples * steps) / np.sqrt(12):
            less = list(zip(numbers[:place], -multiples, strict=False))
            found.append(evolve(_of_numbers(numbers[place], False, multiples[None] @ values), less=less))
    return found
