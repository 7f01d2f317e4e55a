"""The rows that a plan starts from, in parts: those that borrow, those in a gap, and those that need not."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.support import SEED, Gap, find_gap
from shiftspec.language.expr import Expr
from shiftspec.language.printing import show
from shiftspec.law.borrowing import Uncovered
from shiftspec.law.rows import first_of_each, is_blank
from shiftspec.law.sample import Sample
from shiftspec.plan import Take


@frozen(eq=False, slots=False)
class Partition:
    whole: Sample
    known: Sample | None  # rows that have the value, where it is borrowed from their own sample
    rest: Sample
    gap: Gap  # among the rest

    @cached_property
    def outside(self) -> Sample | None:
        return self.rest.subset(self.gap.mask) if self.gap.mask.any() else None

    @cached_property
    def covered(self) -> Sample | None:
        return None if self.gap.mask.all() else self.rest.subset(~self.gap.mask)

    @cached_property
    def with_fringe(self) -> "Partition":
        """For a subgroup that lies mostly where the source has thinned out."""
        old = self.gap
        regions = (*old.regions, "beyond the source's range")
        return evolve(self, gap=Gap(old.mask | old.fringe, np.zeros_like(old.mask), old.fringe, regions))

    def within(self, part: Sample) -> "Partition":
        """The same parts of some of the rows, with no new search for a gap."""
        gap, mask = self.gap, np.isin(self.rest.places, part.places)
        return Partition(
            part,
            self.known and part.subset(np.isin(part.places, self.known.places)),
            part.subset(np.isin(part.places, self.rest.places)),
            Gap(gap.mask[mask], gap.strays[mask], gap.fringe[mask], gap.regions),
        )


def _with_site(gap: Gap, rows: Sample, step: Take, given: Sequence[Expr], lender: Sample) -> Gap:
    if step.where is not None:
        if not rows.rows.has(step.where):
            raise Uncovered(f"the rows of {rows.name} do not show where {show(step.where)}")
        elsewhere = ~rows.rows.mask([step.where])
        gap = evolve(gap, mask=gap.mask | elsewhere, regions=(*gap.regions, f"not ({show(step.where)})"))
    here, rest = [expr for expr in given if rows.rows.has(expr) and lender.rows.has(expr)], ~gap.mask
    if not here or not rest.any():
        return gap
    found = find_gap(rows.subset(rest), lender, here, SEED)
    for mine, theirs in ((gap.mask, found.mask), (gap.strays, found.strays), (gap.fringe, found.fringe)):
        mine[rest] |= theirs
    return evolve(gap, regions=(*gap.regions, *found.regions))


def _with_every_value(lender: Sample, strata: Sequence[Expr], hidden: Sequence[Expr]) -> Sample:
    """A stratum that lacks a hidden value cannot be unmixed, and is as good as empty."""
    if not strata or not hidden or not all(e.type.finite and lender.rows.has(e) for e in (*strata, *hidden)):
        return lender
    (places, count), pairs = (
        lender.rows.groups(strata),
        first_of_each(*lender.rows.groups([*strata, *hidden])),
    )
    whole = np.bincount(places[pairs], minlength=count)[places] == lender.rows.groups(hidden)[1]
    return lender.subset(whole) if whole.any() else lender


def partition(
    whole: Sample, sites: Sequence[tuple[Take, Sequence[Expr], Sample]], hidden: Sequence[Expr]
) -> Partition:
    """Each site is a step, the variables at whose values it lends, and its rows."""
    own = np.zeros(len(whole), bool)
    for step, _, _ in sites:
        if step.origin == whole.name and step.complete:
            own |= ~is_blank(step.complete[0], whole.rows[step.complete[0]])
    rest = whole.subset(~own)
    nowhere = np.zeros((3, len(rest)), bool)
    gap = Gap(nowhere[0], nowhere[1], nowhere[2], ())
    for step, given, lender in sites:
        gap = _with_site(gap, rest, step, given, _with_every_value(lender, given, hidden))
    return Partition(whole, whole.subset(own) if own.any() else None, rest, gap)
