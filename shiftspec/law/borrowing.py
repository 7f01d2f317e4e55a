"""One law's rows, completed with a fitted model of a factor that another's rows show."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import Expr
from shiftspec.language.printing import show_all
from shiftspec.language.spec import Slack
from shiftspec.law.cells import cells_for
from shiftspec.law.rows import (
    Array,
    Rows,
    chunks,
    crossed,
    every_combination,
    merged,
    share,
    stack,
)
from shiftspec.law.sample import Evidence, Influence, Law, Sample
from shiftspec.law.slack import within_slack, worth

MOST_OUTCOMES = 1000
MOST_NEGATIVE = 0.01  # of a law's mass; dropping more would bias it


class Uncovered(Exception):
    """The samples cannot support this plan after all. The message says why."""


class Unsupported(Uncovered):
    """The plan holds, but not this way of carrying it out: so no claim is `impossible` for this reason."""


def unsigned(law: Law) -> Law:
    """A corrected law can have negative weights. Means allow that, but fits and slack do not."""
    if (negative := -np.minimum(law.rows.weight, 0).sum()) > MOST_NEGATIVE * law.rows.weight.sum():
        raise Unsupported(
            f"the law of {show_all(law.rows.columns)} is needed row by row, and known only in sum"
        )
    return law.reweighted(np.maximum(law.rows.weight, 0), law.pullback) if negative else law


def outcomes_of(donor: Rows, exprs: Sequence[Expr]) -> tuple[Rows, Array]:
    """Every joint value of these finite variables, seen or not, and which one each row has."""
    levels = every_combination(exprs)
    both = (
        stack([levels, donor.take(slice(None), exprs)], exprs)
        if any(donor[e].min() < 0 for e in exprs)
        else None
    )
    if both is not None:  # an unknown value is one more outcome here, and is bounded afterwards
        table, codes = merged(both, exprs)
        return table.weighted(np.ones(len(table))), codes[len(levels) :]
    codes = np.ravel_multi_index(
        [donor[e].astype(np.intp) for e in exprs], [len(e.type.levels) for e in exprs]
    )
    return levels, codes.astype(np.int16)


@frozen(eq=False)
class Conditional:
    """Fitted chances of each of the `outcomes`, for the rows to complete and for the donor's own."""

    outcomes: Rows
    observed: Array
    upstream: Array
    donor: Array
    ratio: Array  # the upstream law's density over the donor's, at the donor's rows
    doubt: Array | None = None  # the donor's chances kept off 0 and 1, for judging variance
    fitted_part: Array | None = None  # of the ratio: what a fit supplied, and may have got wrong
    unswayed: Array | None = None  # the donor's chances without a row's own cluster, for judging its error


@frozen(eq=False, slots=False)
class Augmented:
    """Each upstream row takes every outcome with its fitted chance; the donor's reweighted residuals correct
    the fit.

    The error is then the product of the errors in the chances and in the ratio (Robins, Rotnitzky and Zhao,
    1994).
    """

    upstream: Law
    donor: Sample
    fit: Conditional
    keep: Sequence[Expr]
    tests: Sequence[Expr]
    slack: Slack | None = None

    @cached_property
    def layout(self) -> tuple[Rows, Array, Array]:
        """Cells times outcomes, and the cell of each upstream and each donor row."""
        carried = [expr for expr in self.keep if expr not in self.fit.outcomes.columns]
        (mine, first), (theirs, second) = (
            cells_for(rows, carried, self.tests) for rows in (self.upstream.rows, self.donor.rows)
        )
        first, second = (
            np.arange(len(cells)) if index is None else index
            for cells, index in ((mine, first), (theirs, second))
        )
        return crossed(stack([mine, theirs], carried), self.fit.outcomes), first, second + len(mine)

    @cached_property
    def weights_by_outcome(self) -> Array | None:
        """What a row would have weighed with each outcome, if the outcome alone sets the weights."""
        donor, observed = self.donor, self.fit.observed
        if not donor.has_weights:
            return None
        each = share(donor.squares, donor.weight)
        found = np.full(len(self.fit.outcomes), each.max())
        found[observed] = each
        return found if np.allclose(found[observed], each, rtol=1e-3, atol=0) else None

    def pieces(
        self, chances: Array, cell: Array, gain: Array | None, wanted: Array | None = None
    ) -> Iterator[tuple[slice | Array, Array, Array | None]]:
        """The chances, moved within the slack if there is a gain to move for, and how they then respond.

        Rows outside the `wanted` cells may be left out.
        """
        some = None if wanted is None or wanted.mean() > 0.2 else np.flatnonzero(wanted[cell])
        for chunk in chunks(len(chances if some is None else some), max(1, 500_000 // chances.shape[1])):
            part = chunk if some is None else some[chunk]
            fitted = chances[part].astype(np.float64)
            if gain is None or self.slack is None:
                yield part, fitted, None
            else:
                yield part, *within_slack(fitted, gain[cell[part]], self.slack)

    def law(self, gain: Array | None = None) -> Law:
        (rows, mine, theirs), fit, donor = self.layout, self.fit, self.donor
        width, upstream = len(fit.outcomes), self.upstream.rows.weight
        total, lent = float(upstream.sum()), float(donor.weight @ fit.ratio) or 1.0
        gain = None if gain is None else gain.reshape(-1, width)
        weight = np.zeros(len(rows))

        def add(cell: Array, masses: Array) -> None:
            low = int(cell.min()) * width
            found = np.bincount(((cell * width - low)[:, None] + np.arange(width)).ravel(), masses.ravel())
            weight[low : low + len(found)] += found

        for part, chances, _ in self.pieces(fit.upstream, mine, gain):
            add(mine[part], chances * (upstream[part] / total)[:, None])
        for part, _, slopes in self.pieces(fit.donor, theirs, gain):
            residuals = (fit.observed[part, None] == np.arange(width)) - fit.donor[part].astype(np.float64)
            if slopes is not None:
                residuals *= np.nan_to_num(slopes)
                residuals[np.isnan(slopes)] = -residuals.sum(axis=1)
            add(theirs[part], residuals * (donor.weight[part] * fit.ratio[part] / lent)[:, None])

        def pullback(gradient: Array, influence: Influence) -> None:
            table, expected = gradient.reshape(-1, width), np.zeros(len(mine))
            wanted = np.zeros(len(table), bool)
            wanted[np.flatnonzero(gradient) // width] = True
            for part, chances, _ in self.pieces(fit.upstream, mine, gain, wanted):
                expected[part] = np.einsum("ij,ij->i", chances, table[mine[part]])
            expected -= np.einsum("i,i->", upstream, expected) / total
            expected /= total
            self.upstream.pull(expected, influence)
            errors, model_variance = np.zeros(len(theirs)), 0.0
            for part, _, slopes in self.pieces(fit.donor, theirs, gain, wanted):
                values = table[theirs[part]] if slopes is None else worth(table[theirs[part]], slopes)
                errors[part] = values[np.arange(len(values)), fit.observed[part]] - np.einsum(
                    "ij,ij->i", (fit.donor if fit.unswayed is None else fit.unswayed)[part], values
                )
                doubt = (fit.donor if fit.doubt is None else fit.doubt)[part]
                squares = (values - np.einsum("ij,ij->i", doubt, values)[:, None]) ** 2
                if (by_outcome := self.weights_by_outcome) is None:
                    spread = donor.squares[part] * np.einsum("ij,ij->i", doubt, squares)
                else:
                    spread = donor.weight[part] * ((doubt * squares) @ by_outcome)
                model_variance += float(fit.ratio[part] ** 2 @ spread) / lent**2
            if fit.fitted_part is not None:
                influence.correction += (
                    float(np.einsum("i,i,i->", donor.weight, fit.fitted_part, errors)) / lent
                )
            errors -= np.einsum("i,i,i->", donor.weight, fit.ratio, errors) / lent
            errors *= fit.ratio
            errors /= lent
            influence.add(donor, errors)
            if not donor.exact:
                influence.unseen += max(
                    0.0, model_variance - float(np.einsum("i,i,i->", donor.squares, errors, errors))
                )

        return Law(rows.weighted(weight), pullback, (Evidence(donor, fit.ratio),), notes=self.upstream.notes)

    def with_slack(self, slack: Slack) -> "Augmented":
        varied = evolve(self, slack=slack)
        vars(varied).update(layout=self.layout, centre=self.centre)
        return varied

    @cached_property
    def centre(self) -> Law:
        return evolve(self.law(), vary=self.with_slack)

    def best(self, gain: Array) -> Law:
        return self.law(gain)
