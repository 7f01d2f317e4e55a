"""A stream of raw batches to checked, typed rows, counted into cells when there are many."""

import math
import mmap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, define, frozen

from shiftspec.language.diagnostics import Span, SpecError, choices, fault
from shiftspec.language.expr import BINARY, Expr, Op, Variable, base_variables, walk
from shiftspec.language.printing import level, number, show
from shiftspec.language.scope import canonical_level
from shiftspec.language.spec import Design, Model
from shiftspec.law.cells import FEW_ROWS, can_be_binned, into_cells
from shiftspec.law.rows import UNKNOWN, Array, Rows, is_blank
from shiftspec.tables import values
from shiftspec.tables.table import Batch, Table
from shiftspec.tables.values import BadValue

MOST_LEVELS = 10_000
HALVE_PRECISION_PAST = 1_000_000
_TRUTH = {"0": 0, "false": 0, "no": 0, "f": 0, "n": 0, "1": 1, "true": 1, "yes": 1, "t": 1, "y": 1}


@frozen(eq=False)
class Lookup:
    """A joined table: its keys, and its variables already typed."""

    label: str
    key_columns: Sequence[str]
    keys: Any
    rows: Rows
    labels: Mapping[Variable, list[str]]
    others: Batch  # its weight and cluster columns, still raw


@define(eq=False)
class Digest:
    """Finite values are codes into `labels`, or UNKNOWN when blank."""

    parts: list[tuple[Rows, Array, Array]] = Factory(list)  # rows, counts, sums of squared weights
    labels: dict[Variable, list[str]] = Factory(dict)
    clusters: list[Any] = Factory(list)
    positions: list[Array] = Factory(list)  # of the rows that a filter kept
    tally: Counter[str] = Factory(Counter)
    matched: dict[str, Array] = Factory(dict)

    @property
    def length(self) -> int:
        return sum(len(rows) for rows, _, _ in self.parts)

    def joined_up(self) -> tuple[Rows, Array, Array]:
        """Column by column, freeing each as it goes."""
        if len(self.parts) > 1:
            columns = [dict(rows.columns) for rows, _, _ in self.parts]
            weight, count, squares = (
                _join_weights(arrays)
                for arrays in zip(*((r.weight, c, s) for r, c, s in self.parts), strict=True)
            )
            self.parts.clear()
            whole = {v: _join([part.pop(v) for part in columns]) for v in list(columns[0])}
            self.parts.append((Rows(whole, weight), count, squares))
        return self.parts[0]

    def compress(self, tests: Sequence[Expr]) -> None:
        rows, count, squares = self.joined_up()
        self.parts = [_counted(rows, count, squares, tests)]


def _own_copy(values: Array, dtype: Any) -> Array:
    """A view would keep its whole batch alive, and the heap would not give a freed copy back."""
    pages = mmap.mmap(-1, values.size * np.dtype(dtype).itemsize)
    copy: Array = np.ndarray(values.shape, dtype, pages)
    copy[...] = values
    return copy


def _can_be_halved(values: Array) -> bool:
    """Not if ties with another table would break, or if the numbers are far from 0 for their spread."""
    look = values[:: 1 + len(values) // 4000].ravel()
    look = look[np.isfinite(look)]
    return len(look) == len(np.unique(look)) > 0 and bool(np.abs(look).mean() < 16 * look.std())


def _join(arrays: Sequence[Array]) -> Array:
    whole = [array for array in arrays if array.dtype != np.float32]
    is_halved = len(whole) < len(arrays) and all(map(_can_be_halved, whole))
    return np.concatenate(arrays, dtype=np.float32 if is_halved else None)


def _join_weights(arrays: Sequence[Array]) -> Array:
    return (
        ones(sum(map(len, arrays)))
        if all(array.strides == (0,) for array in arrays)
        else np.concatenate(arrays)
    )


def ones(length: int) -> Array:
    """Takes no memory."""
    return np.broadcast_to(1.0, length)


def _counted(rows: Rows, count: Array, squares: Array, tests: Sequence[Expr]) -> tuple[Rows, Array, Array]:
    cells, codes = into_cells(rows, list(rows.columns), tests)
    if count.strides == squares.strides == (0,):
        return cells, cells.weight, cells.weight
    return cells, np.bincount(codes, count, len(cells)), np.bincount(codes, squares, len(cells))


@frozen(eq=False)
class Recipe:
    """All that it takes to digest one sample's table. It travels to wherever the rows are."""

    design: Design
    columns: Mapping[Variable, Mapping[str, str]]
    models: Sequence[Model] = ()
    tests: Sequence[Expr] = ()
    measured: frozenset[Variable] = frozenset()  # the others only steer fitted models
    lookups: Sequence[Lookup] = ()
    progress: Callable[[int], None] | None = None
    may_shrink: bool = True

    @property
    def variables(self) -> list[Variable]:
        return [*self.columns, *(v for lookup in self.lookups for v in lookup.labels)]

    @property
    def shrinks(self) -> bool:
        return self.may_shrink and not self.design.cluster and can_be_binned(self.variables)

    @property
    def headers(self) -> list[str]:
        own = [
            name
            for name in (*self.design.cluster, self.design.weight)
            if name and not any(name in lookup.others for lookup in self.lookups)
        ]
        return list(
            dict.fromkeys(
                [
                    *(name for parts in self.columns.values() for name in parts.values()),
                    *own,
                    *(key for lookup in self.lookups for key in lookup.key_columns),
                ]
            )
        )


class Digester:
    def __init__(self, recipe: Recipe, table: Table, actual: Mapping[str, str]) -> None:
        self.recipe, self.design, self.table, self.actual = recipe, recipe.design, table, actual
        self.digest = Digest(labels={v: list(v.type.known_levels) for v in recipe.columns})
        self.digest.labels |= {v: labels for lookup in recipe.lookups for v, labels in lookup.labels.items()}
        self.blanks = {canonical_level(text) for text in self.design.blanks}
        self.dates = {v: values.DateReader(self.blanks) for v in recipe.columns if v.type.kind == "date"}
        self.positions: Array = np.arange(0)

    def fault(self, column: str, error: BadValue, span: Span, code: str = "bad-value") -> SpecError:
        place = self.table.place(int(self.positions[error.position]))
        return fault(
            code,
            f"{self.table.label}, column `{self.actual.get(column, column).strip()}`, {place}: "
            f"{error.problem}",
            span,
            error.hint,
        )

    def codes(self, variable: Variable, texts: Sequence[str]) -> list[int]:
        labels, kind = self.digest.labels[variable], variable.type
        known = {label.casefold(): code for code, label in enumerate(labels)} | {
            label: code for code, label in enumerate(labels)
        }
        found = []
        for place, text in enumerate(texts):
            label = canonical_level(
                text.replace(",", ".")
                if text.replace(",", "", 1).lstrip("-").isdecimal() and self.table.decimal_comma
                else text
            )
            code = UNKNOWN if label in self.blanks else known.get(label, known.get(label.casefold()))
            if code is None and values.is_blank(text, self.blanks):
                code = UNKNOWN
            elif code is None and kind.binary and all(level.casefold() in _TRUTH for level in labels):
                code = _TRUTH.get(label.casefold().replace(",0", ""))
            elif code is None and kind.open and len(labels) < MOST_LEVELS:
                code = known[label.casefold()] = len(labels)
                labels.append(label)
            if code is None:
                raise BadValue(place, *self.not_a_level(variable, text[:60], texts))
            found.append(code)
        return found

    def not_a_level(self, variable: Variable, text: str, texts: Sequence[str]) -> tuple[str, str]:
        if variable.type.open:
            return (
                f"this has more than the limit of {MOST_LEVELS:,} levels",
                "an identifier needs no declaration, and a number is `real`",
            )
        if variable.type.known_levels == BINARY.levels:
            seen = sorted({level(canonical_level(t)) for t in texts if not values.is_blank(t, self.blanks)})
            declare = (
                f"say which level is positive: `variable {variable.name}: {{{', '.join(seen)}}} positive ...`"
            )
            return f"`{text}` is not 0 or 1", declare if len(
                seen
            ) == 2 else f'if it means blank, add `na "{text}"`'
        return f"`{text}` is not a level of `{variable.name}`", choices(text, variable.type.known_levels)

    def typed(self, variable: Variable, column: str, raw: Any) -> Array:
        try:
            if variable.type.finite:
                return values.by_text(raw, lambda texts: self.codes(variable, texts), np.int16)
            if variable.type.kind == "date":
                return self.dates[variable](raw)
            found = values.numbers(raw, self.blanks, self.table.decimal_comma)
            low, high = variable.type.limits
            if (outside := (found < float(low)) | (found > float(high))).any():
                is_output = any(model.output == variable for model in self.recipe.models)
                what = "a probability" if is_output else f"between {number(low)} and {number(high)}"
                raise BadValue(
                    int(outside.argmax()),
                    f"`{found[outside.argmax()]:.12g}` is not {what}",
                    "if the model gives something else, say `output logit` or `output score`" * is_output,
                )
            return found
        except BadValue as error:
            raise self.fault(column, error, variable.span) from None

    def read(self, variable: Variable, batch: Batch) -> Array:
        parts = [
            self.typed(variable, column, batch[column]) for column in self.recipe.columns[variable].values()
        ]
        return np.column_stack(parts) if variable.type.vector else parts[0]

    def looked_up(self, batch: dict[str, Any]) -> dict[Expr, Array]:
        columns: dict[Expr, Array] = {}
        for lookup in self.recipe.lookups:
            found = pc.index_in(
                values.keys([batch[key] for key in lookup.key_columns]), lookup.keys, skip_nulls=True
            )
            index = values.as_numpy(found, np.int32, -1)
            self.digest.matched.setdefault(lookup.label, np.zeros(len(lookup.keys), bool))[
                index[index >= 0]
            ] = True
            batch |= {name: raw.take(found) for name, raw in lookup.others.items()}
            for variable, column in lookup.rows.columns.items():
                columns[variable] = column[index]
                columns[variable][index < 0] = UNKNOWN if variable.type.finite else math.nan
        return columns

    def weights(self, batch: Batch) -> Array:
        if self.design.weight is None:
            return ones(len(self.positions))
        try:
            weight = values.numbers(batch[self.design.weight], self.blanks, self.table.decimal_comma)
            if (bad := ~(weight >= 0)).any():
                raise BadValue(
                    int(bad.argmax()),
                    "the weight is blank" if np.isnan(weight[bad.argmax()]) else "the weight is negative",
                )
        except BadValue as error:
            raise self.fault(self.design.weight, error, self.design.span) from None
        return weight

    def check_outputs(self, rows: Rows) -> None:
        for model in (model for model in self.recipe.models if rows.has(model.output)):
            output, problem = rows[model.output], "the model's output is blank"
            excused = (
                rows.mask([model.abstains])
                if model.abstains is not None and rows.has(model.abstains)
                else False
            )
            bad = is_blank(model.output, output)
            if model.scale == "probability" and not (bad & ~np.asarray(excused)).any():
                sums = output.sum(axis=1) if output.ndim == 2 else np.clip(output, 0, 1)
                bad = np.abs(sums - (1 if output.ndim == 2 else output)) > (
                    0.011 + 0.005 * output.shape[1] if output.ndim == 2 else 0
                )
                problem = (
                    "the probabilities do not add up to 1"
                    if output.ndim == 2
                    else "the formula does not give a probability"
                )
            if (bad := bad & ~np.asarray(excused)).any():
                column = next(iter(self.recipe.columns.get(model.output, {"": model.name}).values()))
                hint = (
                    "if the model declines such cases, say `abstains when ...`" if "blank" in problem else ""
                )
                raise self.fault(column, BadValue(int(bad.argmax()), problem, hint), model.output.span)

    def filtered(self, batch: dict[str, Any], columns: dict[Expr, Array], condition: Expr) -> None:
        for variable in base_variables([condition]):
            if variable not in columns:
                columns[variable] = self.read(variable, batch)
        rows = Rows(columns, ones(len(self.positions)))
        kept = rows.mask([condition])
        unclear = rows.blank_in(base_variables([condition]))
        if not any(isinstance(part, Op) and part.name == "missing" for part in walk([condition])):
            kept = kept & ~unclear
            self.digest.tally[f"are left out, because a blank leaves `{show(condition)}` unknown"] += int(
                unclear.sum()
            )
        index = np.flatnonzero(kept)
        chosen = pa.Array.from_buffers(pa.int64(), len(index), [None, pa.py_buffer(index)])
        batch |= {name: values.simple(raw).take(chosen) for name, raw in batch.items()}
        columns |= {variable: column[index] for variable, column in columns.items()}
        self.positions = self.positions[index]

    def take(self, batch: dict[str, Any]) -> None:
        columns = self.looked_up(batch)
        if self.design.filter is not None:
            self.filtered(batch, columns, self.design.filter)
        if not len(self.positions):
            return
        columns |= {
            variable: self.read(variable, batch)
            for variable in self.recipe.columns
            if variable not in columns
        }
        weight = self.weights(batch)
        self.check_outputs(Rows(columns, weight))
        if self.design.cluster:
            self.digest.clusters.append(
                clusters := values.keys([batch[name] for name in self.design.cluster])
            )
            if clusters.null_count:
                raise self.fault(
                    self.design.cluster[0],
                    BadValue(pc.index(pc.is_null(clusters), True).as_py(), "the cluster is blank"),
                    self.design.span,
                )
        if self.digest.length and not self.recipe.shrinks:
            many = self.digest.length > HALVE_PRECISION_PAST
            steering = {
                v
                for v, column in columns.items()
                if many and v.type.kind == "real" and v not in self.recipe.measured and _can_be_halved(column)
            }
            columns = {v: _own_copy(c, np.float32 if v in steering else c.dtype) for v, c in columns.items()}
        self.digest.parts.append(
            (Rows(columns, weight), ones(len(weight)), weight if self.design.weight is None else weight**2)
        )
        self.digest.tally["rows"] += len(weight)
        self.digest.positions += [self.positions] * (not self.recipe.may_shrink)
        if self.recipe.shrinks and self.digest.tally["rows"] > FEW_ROWS:
            self.digest.parts[-1] = _counted(*self.digest.parts[-1], self.recipe.tests)
            if self.digest.length > 2 * max(FEW_ROWS, len(self.digest.parts[0][0])):
                self.digest.compress(self.recipe.tests)


def digested(recipe: Recipe, actual: Mapping[str, str], table: Table, batches: Iterable[Batch]) -> Digest:
    """`actual` gives this table's own spelling of each column."""
    digester, done = Digester(recipe, table, actual), 0
    for batch in batches:
        length = len(next(iter(batch.values())))
        digester.positions = np.arange(done, done + length)
        digester.take({name: batch[header] for name, header in actual.items()})
        done += length
        digester.digest.tally["read"] = done
        if recipe.progress:
            recipe.progress(done)
    if recipe.shrinks and digester.digest.tally["rows"] > FEW_ROWS and len(digester.digest.parts) > 1:
        digester.digest.compress(recipe.tests)
    return digester.digest
