"""Stated facts in the form that estimators read."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from shiftspec.identify.counted import counted_facts, rows_behind, with_facts
from shiftspec.identify.stated import StatedFactor, stated_factors, stated_means
from shiftspec.language.expr import Expr, Number, terms
from shiftspec.language.spec import Fact
from shiftspec.law.rows import Array, Rows, share, shared_groups
from shiftspec.law.sample import Law, Sample, normalised
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting
from shiftspec.plugin import StatedMeans
from shiftspec.worlds.laws import distribution


def _sample_of(table: StatedFactor, setting: Setting) -> Sample:
    """A counted table is a sample of that many rows; rounding makes it worth a few less."""
    rows = Rows(table.rows.columns, table.rows.weight.astype(float))
    slices, count = rows.groups(table.observation.selected_on)
    own = next(domain for domain in setting.domains if domain.role == table.observation.role)
    sizes = np.full(count, float(own.size) if table.law and own.size else np.inf)
    for domain, fact in counted_facts(setting):
        stated = evolve(fact, quantity=expanded(fact.quantity, setting.spec.models))
        if domain.role == table.observation.role and stated in table.facts:
            conditions = [c for term in terms(stated.quantity) for c in term.given]
            whole = (
                rows_behind(setting, domain, fact)
                if fact.count or table.observation.selected_on
                else float(domain.size or 1)
            )
            spread = max(float(fact.low * (1 - fact.low)), 1 / whole)
            touched = np.unique(slices[rows.mask(conditions)])
            sizes[touched] = np.minimum(
                sizes[touched], 1 / (1 / whole + float(fact.rounding) ** 2 / (3 * spread))
            )
    counts = np.minimum(sizes, 1e12)[slices] * rows.weight / np.bincount(slices, rows.weight)[slices]
    return Sample(
        table.observation.name, rows.weighted(counts), counts, counts, exact=bool(np.isinf(sizes).all())
    )


def stated_samples(setting: Setting) -> dict[str, Sample]:
    return {table.observation.name: _sample_of(table, setting) for table in stated_factors(setting)}


def means_for_tilt(setting: Setting, tilt_terms: Sequence[Expr]) -> StatedMeans:
    values = np.array(stated_means(setting, tilt_terms), float)
    counted = [fact for domain, fact in counted_facts(setting) if domain.role == "target"]

    def nudged(rounded: Fact, step: Number) -> Sequence[Number] | None:
        moved = evolve(rounded, low=rounded.low + step, high=rounded.high + step)
        changed = with_facts(setting, lambda _, fact: moved if fact == rounded else fact)
        return stated_means(changed, tilt_terms)

    # A figure of 100% can only move down.
    shifted = (nudged(f, f.rounding) or nudged(f, -f.rounding) for f in counted if f.rounding)
    moves = [np.array(means, float) - values for means in shifted if means is not None]
    size = min((fact.count or setting.target.size or np.inf for fact in counted), default=np.inf)
    return StatedMeans(values, np.full(len(values), float(size)), np.array(moves).reshape(-1, len(values)))


def ratio_of_known_laws(setting: Setting, given: Sequence[Expr], rows: Rows) -> Array | None:
    """A joint density is known only for a single variable: margins are not a joint law."""
    laws = [law for domain in setting.domains for law in domain.laws if (law.variable,) == tuple(given)]
    if len(laws) != 2:
        return None
    source, target = (distribution(law).logpdf(rows[law.variable]) for law in laws)
    return np.asarray(
        np.exp(np.where(np.isfinite(source), target - np.where(np.isfinite(source), source, 0), -np.inf))
    )


class StatedRange:
    """A law whose margin may be any that some stated ranges allow, with all else as it is given that
    margin.
    """

    def __init__(self, law: Law, table: StatedFactor) -> None:
        self.centre, self.table = normalised(law), table
        own, self.cells, self.count = shared_groups(table.rows, law.rows, list(table.rows.columns))
        self.own, self.masses = own, np.bincount(self.cells, self.centre.rows.weight, self.count)

    def best(self, gain: Array) -> Law:
        assert self.table.best is not None
        weight = self.centre.rows.weight

        def means(values: Array) -> Array:
            return share(np.bincount(self.cells, weight * values, self.count), self.masses)

        ratio = share(np.bincount(self.own, self.table.best(means(gain)[self.own]), self.count), self.masses)[
            self.cells
        ]
        return self.centre.reweighted(
            weight * ratio,
            lambda g, influence: self.centre.pull(ratio * (g - means(g)[self.cells]), influence),
        )
