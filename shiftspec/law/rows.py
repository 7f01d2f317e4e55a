"""Weighted rows, and the value of an expression in each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from attrs import Factory, frozen
from numpy.typing import NDArray

from shiftspec.language.arithmetic import SCALAR
from shiftspec.language.expr import BLANK, FITTED, LEARNT, Const, Expr, Op, Variable, operands, walk

Array: TypeAlias = NDArray[Any]
FEWEST_KEPT, VALUES_KEPT = 24, 5_000_000
UNKNOWN = -1  # the code of a finite outcome that was not recorded; a real one is NaN


def expit(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-x, 700))))


def logit(p: Array) -> Array:
    return np.asarray(np.log(p) - np.log1p(-p))


def softmax(logits: Array) -> Array:
    scaled = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))


def _rank(scores: Array, level: Array) -> Array:
    """How many classes come before this one, ties going to the first."""
    own = np.take_along_axis(scores, level.astype(np.intp)[:, None], axis=1)
    earlier = np.arange(scores.shape[1]) < level[:, None]
    return np.asarray(((scores > own) | ((scores == own) & earlier)).sum(axis=1))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "logit": logit,
    "expit": expit,
    "softmax": softmax,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda *parts: reduce(np.minimum, parts),
    "max": lambda *parts: reduce(np.maximum, parts),
    "total": SCALAR["total"],
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": lambda *parts: reduce(np.logical_and, parts),
    "or": lambda *parts: reduce(np.logical_or, parts),
    "not": np.logical_not,
    "in": lambda value, *levels: reduce(np.logical_or, (value == level for level in levels)),
}


def _exactly(name: str) -> Callable[..., Any]:
    def one(*values: Any) -> Any:
        try:
            return SCALAR[name](*(Fraction(v) if isinstance(v, int) else v for v in values))
        except (ArithmeticError, ValueError):
            return np.nan

    each: Callable[..., Any] = np.frompyfunc(one, 2, 1)
    return each


def _is_slow(expr: Expr) -> bool:
    is_search = isinstance(expr, Op) and expr.name in FITTED and not isinstance(expr.args[0], Const)
    return is_search or any(arg.type.vector for arg in operands(expr))


def _cannot_be_computed(expr: Expr) -> bool:
    return (
        not operands(expr)
        if isinstance(expr, Variable)
        else isinstance(expr, Op) and expr.name in LEARNT and expr.fitted is None
    )


@frozen(eq=False)
class Rows:
    """Weights may be negative, and are `Fraction`s in exact rows. Finite values are held as codes."""

    columns: Mapping[Expr, Array]
    weight: Array
    computed: dict[Expr, Array] = Factory(dict)
    total: float | None = None  # what to divide an unconditional mean by, if not the sum of the weights

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def exact(self) -> bool:
        return bool(self.weight.dtype == object)

    def has(self, expr: Expr) -> bool:
        return expr in self.columns or not any(
            _cannot_be_computed(part) and self._stored(part) is None for part in self._parts(expr)
        )

    def _stored(self, expr: Expr) -> Array | None:
        """A column of `let high = x > 0` is also one of `x > 0`."""
        found = self.columns.get(expr, self.computed.get(expr))
        if found is None and isinstance(expr, Op):
            return next((c for v, c in self.columns.items() if getattr(v, "definition", None) == expr), None)
        return found

    def _parts(self, expr: Expr) -> Iterable[Expr]:
        return walk([expr], lambda part: operands(part) if self._stored(part) is None else ())

    def __getitem__(self, expr: Expr) -> Array:
        if expr in self.columns:
            return self.columns[expr]
        if (found := self.computed.get(expr)) is None:
            values: dict[Expr, Any] = {}
            parts = [(part, self._stored(part)) for part in self._parts(expr)]
            with np.errstate(all="ignore"):
                for part, stored in parts:
                    values[part] = self._apply(part, values) if stored is None else stored
                    if (stored is None and _is_slow(part)) or part in self.computed:
                        self.keep(part, values[part])
            found = np.asarray(values[expr])
            found = found if found.ndim else np.full(len(self), found)
        return self.keep(expr, found)

    def keep(self, expr: Expr, values: Array) -> Array:
        """Only the latest are kept, or a thousand subgroups would hold a thousand columns."""
        self.computed.pop(expr, None)
        self.computed[expr] = values
        if len(self.computed) > max(FEWEST_KEPT, VALUES_KEPT // (len(self) + 1)):
            del self.computed[next(iter(self.computed))]
        return values

    def numbers(self, expr: Expr) -> Array:
        return self._numbers(self[expr])

    def _numbers(self, values: Any) -> Array:
        array: Array = np.asarray(values)
        if not self.exact:
            return array.astype(np.float64, copy=False)
        return (array.astype(np.int64) if array.dtype == bool else array).astype(object)

    def _apply(self, expr: Expr, values: Mapping[Expr, Any]) -> Any:
        if isinstance(expr, Const):
            return expr.value if self.exact else float(expr.value)
        args = [values[operand] for operand in operands(expr)]
        if not isinstance(expr, Op):
            if not args:
                raise KeyError(expr)
            return args[0]
        if expr.fitted is not None:
            args = [self._numbers(arg) for arg in args] if expr.name == "recalibrated" else args
            return expr.fitted(*(np.broadcast_to(arg, (len(self), *np.shape(arg)[1:])) for arg in args))
        if expr.name in _LOGIC:
            return np.asarray(_LOGIC[expr.name](*args), dtype=bool)
        if expr.name in _FUNCTIONS:
            return _FUNCTIONS[expr.name](np.asarray(args[0], dtype=np.float64))
        if expr.name in _ARITHMETIC:
            guarded = self.exact and expr.name in ("/", "^")
            return (_exactly(expr.name) if guarded else _ARITHMETIC[expr.name])(*map(self._numbers, args))
        return self._select(expr, args)

    def _select(self, expr: Op, args: Sequence[Any]) -> Any:
        value = np.asarray(args[0])
        match expr.name:
            case "if":
                chosen = np.where(value.astype(bool), args[1], args[2])
                return chosen.astype(np.int32) if expr.type.finite else chosen
            case "value":
                return np.array([*args[1:], np.nan])[np.minimum(value.astype(np.intp), len(args) - 1)]
            case "missing":
                return is_blank(expr.args[0], value)
            case "decision":
                return value.argmax(axis=1)
            case "component":
                place = np.broadcast_to(np.asarray(args[1]).astype(np.intp), len(value))
                return value[np.arange(len(value)), place]
            case "squared_length":
                return (value * value).sum(axis=1)
            case "rank":
                return _rank(value, np.asarray(args[1]))
        edges = args[2:]  # of bins, or the first days of all periods but the first
        value = value if value.dtype != bool else value.astype(np.int32)
        return np.where(value != value, len(edges) + 1, np.searchsorted(edges, value, side="right"))

    def mask(self, conditions: Iterable[Expr]) -> Array:
        return reduce(
            np.logical_and, (self[c].astype(bool, copy=False) for c in conditions), np.ones(len(self), bool)
        )

    def blank_in(self, exprs: Iterable[Expr]) -> Array:
        """The rows that lack any of these."""
        return reduce(np.logical_or, (is_blank(e, self[e]) for e in exprs), np.zeros(len(self), bool))

    def weighted(self, weight: Array) -> "Rows":
        return Rows(self.columns, weight, self.computed if weight.dtype == self.weight.dtype else {})

    def take(self, index: Array | slice, keep: Iterable[Expr] | None = None) -> "Rows":
        return Rows({e: self[e][index] for e in (self.columns if keep is None else keep)}, self.weight[index])

    def groups(self, by: Iterable[Expr]) -> tuple[Array, int]:
        """A number from 0 for each distinct combination of values, and how many there are."""
        return distinct([self[expr] for expr in by], len(self))


def is_blank(expr: Expr, values: Array) -> Array:
    if not expr.type.finite:
        return np.asarray(values != values if values.ndim == 1 else (values != values).any(axis=1))
    return np.asarray(values == (expr.type.levels.index(BLANK) if BLANK in expr.type.levels else UNKNOWN))


def distinct(columns: Iterable[Array], length: int) -> tuple[Array, int]:
    """Memory follows the rows, however many combinations there could be."""
    codes, count = np.zeros(length, np.int64), 1
    if not length:
        return codes, 0
    for column in (c for values in columns for c in (values.T if values.ndim == 2 else [values])):
        if column.dtype.kind not in "biu":
            column = np.unique(column.astype(np.float64, copy=False), return_inverse=True)[1]
        column = column.astype(np.int64) - int(column.min())
        width = int(column.max()) + 1
        codes, count = codes * width + column, count * width
        if count > 4 * length + 1024:
            seen, codes = np.unique(codes, return_inverse=True)
            count = len(seen)
    used = np.bincount(codes, minlength=count) > 0
    return (np.cumsum(used) - 1)[codes], int(used.sum())


def first_of_each(codes: Array, count: int) -> Array:
    first = np.zeros(count, np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def totals(codes: Array, values: Array, count: int) -> Array:
    if values.dtype != object:
        return np.bincount(codes, values, count)
    sums = np.full(count, Fraction(0), object)
    np.add.at(sums, codes, values)
    return sums


def stack(parts: Sequence[Rows], keep: Iterable[Expr]) -> Rows:
    return Rows(
        {e: np.concatenate([part[e] for part in parts]) for e in keep},
        np.concatenate([p.weight for p in parts]),
    )


def share(top: Array, bottom: Array, otherwise: float = 0.0) -> Array:
    return np.asarray(
        np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, otherwise), where=bottom != 0)
    )


def tilt_design(terms: Iterable[Expr], rows: Rows) -> Array:
    """A constant and each term as columns; a finite term gives one for each level but its first."""
    columns = [np.ones(len(rows))]
    for term in terms:
        values = rows[term]
        columns += (
            [values == k for k in range(1, max(2, len(term.type.levels)))] if term.type.finite else [values]
        )
    return np.column_stack(columns).astype(float)


def every_combination(finite: Sequence[Expr]) -> Rows:
    sizes = [len(expr.type.levels) for expr in finite]
    grid = np.indices(sizes).reshape(len(sizes), -1) if sizes else np.zeros((0, 1), int)
    return Rows(dict(zip(finite, grid, strict=True)), np.ones(grid.shape[1]))


def shared_groups(first: Rows, second: Rows, by: Sequence[Expr]) -> tuple[Array, Array, int]:
    """Group numbers that mean the same in two sets of rows."""
    codes, count = distinct(
        [np.concatenate([first[expr], second[expr]]) for expr in by], len(first) + len(second)
    )
    return codes[: len(first)], codes[len(first) :], count


def pairs(left: Array, right: Array, count: int) -> tuple[Array, Array]:
    """The positions of every pair of rows in the same group."""
    order, sizes = np.argsort(right, kind="stable"), np.bincount(right, minlength=count)
    repeats = sizes[left]
    mine = np.repeat(np.arange(len(left)), repeats)
    offset = np.arange(len(mine)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    return mine, order[(np.cumsum(sizes) - sizes)[left][mine] + offset]


def merged(rows: Rows, keep: Iterable[Expr]) -> tuple[Rows, Array]:
    """One row for each distinct value of `keep`, and where each old row went."""
    kept = list(keep)
    codes, count = rows.groups(kept)
    return rows.take(first_of_each(codes, count), kept).weighted(totals(codes, rows.weight, count)), codes


def weighted_quantiles(values: Array, weight: Array, levels: Sequence[float] | Array) -> Array:
    known = ~np.isnan(values)
    order = np.argsort(values[known])
    reached = np.cumsum(weight[known][order])
    places = np.searchsorted(reached, np.asarray(levels) * reached[-1], side="right") if len(order) else []
    return np.unique(values[known][order][np.minimum(places, len(order) - 1).astype(int)])


def chunks(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def crossed(rows: Rows, options: Rows) -> Rows:
    """Each row with each option in turn."""
    left, right = np.divmod(np.arange(len(rows) * len(options)), len(options))
    return Rows(
        {**rows.take(left).columns, **options.take(right).columns}, rows.weight[left] * options.weight[right]
    )
