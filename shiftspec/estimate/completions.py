"""Laws in which some rows' values are unknown: a gap, or a blank outcome."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import Curve, Expr, Mean, Term, Variable, base_variables
from shiftspec.law.candidates import Blend, Candidates
from shiftspec.law.cells import condensed
from shiftspec.law.rows import UNKNOWN, Array, Rows, first_of_each
from shiftspec.law.sample import Influence, Law, Only, Sample, Worlds, blend, normalised
from shiftspec.law.unseen import every_level, is_unknown, unknown_column


def is_a_number(expr: Expr) -> bool:
    return not expr.type.finite and not expr.type.vector


@frozen(eq=False)
class Layout:
    rows: Rows
    parent: Array
    milder: Mapping[Expr, Array]  # each number, with whatever stands for a limit moved back from it

    def with_values(self, expr: Expr, pairs: Array) -> "Layout":
        """`pairs` is as `Candidates` gives them, for each row that lacks a value or for all alike."""
        lacking = is_unknown(expr, self.rows[expr])
        index = np.repeat(np.arange(len(lacking)), np.where(lacking, pairs.shape[1], 1))
        pairs = np.broadcast_to(pairs, (lacking.sum(), *pairs.shape[1:])).reshape(-1, *pairs.shape[2:])
        columns, milder = dict(self.rows.take(index).columns), {e: c[index] for e, c in self.milder.items()}
        for place, own in enumerate((columns, milder)[: pairs.shape[1]]):
            own[expr] = self.rows[expr][index].astype(np.int16 if expr.type.finite else np.float64)
            own[expr][lacking[index]] = pairs[:, place]
        return Layout(Rows(columns, self.rows.weight[index]), self.parent[index], milder)


@frozen(eq=False, slots=False)
class Completions:
    """Each row with an unknown value becomes one row for each candidate, and a world picks among them."""

    inner: Worlds
    unknown: Sequence[Expr]
    supports: Sequence[Expr] = ()  # what the domain says of every row
    own_terms: Sequence[Term] = ()  # a number's candidates depend on what is asked of it
    blends: Sequence[Blend] = ()
    is_near: bool = False  # with no candidate far from the numbers at hand

    @property
    def has_numbers(self) -> bool:
        return any(map(is_a_number, self.unknown))

    @cached_property
    def layout(self) -> Layout:
        found = Layout(rows := self.inner.centre.rows, np.arange(len(rows)), {})
        for expr in sorted(self.unknown, key=is_a_number):
            found = found.with_values(
                expr,
                Candidates(found.rows, expr, [*self.own_terms, *self.supports], self.blends).pairs(
                    self.is_near
                )
                if is_a_number(expr)
                else every_level(expr)[None, :, None],
            )
        return found

    @property
    def rows(self) -> Rows:
        return self.layout.rows

    @property
    def parent(self) -> Array:
        return self.layout.parent

    @property
    def count(self) -> int:
        return len(self.inner.centre.rows)

    @cached_property
    def starts(self) -> Array:
        return first_of_each(self.parent, self.count)

    @cached_property
    def milder(self) -> Rows:
        return Rows({**self.rows.columns, **self.layout.milder}, self.rows.weight)

    def losses(self, term: Term, rows: Rows) -> Array:
        assert isinstance(term, Mean | Curve)
        return np.where(
            rows.mask(term.given), rows.numbers(term.of if isinstance(term, Mean) else term.score), 0
        )

    def at_most(self, prices: Blend) -> Law:
        losses = (np.nan_to_num(self.losses(term, self.rows), posinf=0, neginf=0) for term in self.own_terms)
        worths = (prices.get(term, 0) * own for term, own in zip(self.own_terms, losses, strict=True))
        return self.best(sum(worths, np.zeros(len(self.rows))))

    def likely_laws(self) -> Iterator[Law]:
        """Where to start a search: a far limit traps one from the centre, and a variance needs both ends."""
        yield from map(self.at_most, self.blends)
        for term in self.own_terms if len(self.own_terms) > 1 else ():
            low, high = (self.at_most({term: sign}) for sign in (-1, 1))
            yield from (low, high, blend(low, high, 0.5))

    def unless_none(self, wanted: Array) -> Array:
        return np.asarray(wanted | (np.bincount(self.parent, wanted) == 0)[self.parent])

    @cached_property
    def allowed(self) -> Array:
        return self.unless_none(self.rows.mask(self.supports))

    @cached_property
    def defined(self) -> Array:
        """A world in which a loss has no value does not count."""
        found = self.allowed.copy()
        for term in self.own_terms:
            found &= np.isfinite(self.losses(term, self.rows))
        return self.unless_none(found) if self.own_terms else found

    @cached_property
    def centre(self) -> Law:
        near = self.defined.copy()
        for expr, milder in self.layout.milder.items():
            near &= self.rows[expr] == milder
        near = (self.unless_none(near) & self.defined) * 1.0
        return self.spread(self.inner.centre, near / np.bincount(self.parent, near)[self.parent])

    def spread(self, law: Law, chances: Array) -> Law:
        def pullback(gradient: Array, influence: Influence) -> None:
            law.pull(np.bincount(self.parent, gradient * chances, self.count), influence)

        extremes = tuple(
            Law(self.rows.weighted(far.rows.weight[self.parent] * chances)) for far in law.extremes
        )
        return Law(
            self.rows.weighted(law.rows.weight[self.parent] * chances),
            pullback,
            law.evidence,
            extremes=extremes,
            notes=law.notes,
        )

    def best(self, gain: Array) -> Law:
        gain = np.where(self.defined, gain, -np.inf) if self.own_terms or self.supports else gain
        most = np.maximum.reduceat(gain, self.starts)
        winners = np.flatnonzero(gain >= most[self.parent])
        chances = np.zeros(len(gain))
        chances[winners[first_of_each(self.parent[winners], self.count)]] = 1
        return self.spread(self.inner.best(most), chances)


def with_unknowns(sample: Sample, exprs: Iterable[Expr], blank: Collection[Variable]) -> Sample:
    """What is computed from an unknown value is unknown."""
    rows, columns = sample.rows, {}
    for expr in (expr for expr in exprs if expr not in rows.columns and rows.has(expr)):
        if lacking := [v for v in base_variables([expr]) if v in blank]:
            columns[expr] = np.where(
                rows.blank_in(lacking), UNKNOWN if expr.type.finite else np.nan, rows[expr]
            )
    return sample.with_columns(columns) if columns else sample


def as_they_are(
    sample: Sample, keep: Sequence[Expr], blank: Collection[Variable], tests: Sequence[Expr]
) -> Only:
    """These rows with whatever they record, and the rest unknown."""
    shown = [expr for expr in keep if sample.rows.has(expr)]
    law = normalised(condensed(with_unknowns(sample, shown, blank).law, shown, tests))
    columns = {e: law.rows[e] if e in shown else unknown_column(e, len(law.rows)) for e in keep}
    known = not any(is_unknown(expr, column).all() for expr, column in columns.items())
    return Only(evolve(law, rows=Rows(columns, law.rows.weight), evidence=law.evidence if known else ()))
