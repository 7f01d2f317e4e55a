"""Variables as columns of standardised numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, logit
from shiftspec.learn.differences import differences

MOST_LEVELS = 300
LINEAR_WITHIN = (
    3.5  # standard deviations; beyond, a value counts by its logarithm, so that no outlier steers a fit
)
REFERENCE_ROWS = 4000
MOST_COMPARED = 40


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


def _differences(given: Sequence[Expr], references: Sequence[Rows]) -> Iterator[Block]:
    numbers = [expr for expr in given if not expr.type.finite and not expr.type.vector][:MOST_COMPARED]
    if len(numbers) > 1:
        tables = [np.concatenate(own) for own in zip(*(_looks(e, references) for e in numbers), strict=True)]
        for places, multiples in differences(tables):
            values = multiples[None] @ np.concatenate(tables, axis=1)[places]
            *others, last = (numbers[place] for place in places)
            less = list(zip(others, -multiples, strict=False))
            yield evolve(_of_numbers(last, False, values), less=less, has_blanks=False)
