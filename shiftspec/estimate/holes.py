"""Spaces between the source's values of one number that hold target rows."""

import math
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.law.rows import Array

NARROWEST_HOLE, SMALLEST_HOLE = 0.25, 0.01  # in standard deviations; or else, of the target
NEIGHBOURS, FEWEST_IN_A_HOLE = 10, 10
MOSTLY_SEEN, TIMES_EXPECTED, LEAST_IN_ALL = 0.4, 12, 0.02


@frozen(eq=False, slots=False)
class Holes:
    lent: Array  # the source's draws, sorted
    wanted: Array  # the target's

    @cached_property
    def edges(self) -> Array:
        return np.unique(self.lent)

    @cached_property
    def held(self) -> Array:
        """The target's draws in each space."""
        ends = (
            np.searchsorted(self.wanted, self.edges[1:]),
            np.searchsorted(self.wanted, self.edges[:-1], "right"),
        )
        return np.asarray(ends[0] - ends[1])

    @cached_property
    def stands_out(self) -> Array:
        """Wider than its neighbours together."""
        padded = np.pad(self.edges, NEIGHBOURS, constant_values=np.nan)
        return np.asarray(
            2 * np.diff(self.edges) > padded[2 * NEIGHBOURS + 1 :] - padded[: -2 * NEIGHBOURS - 1]
        )

    def fullest(self) -> list[float]:
        """The ends of a space that is wide for the whole variable or, in a skewed one, for its neighbourhood.

        The space between rounded values is neither.
        """
        widths = np.diff(self.edges)
        usual = 3 * np.median(widths) if len(widths) >= 8 else 0
        is_wide = widths > max(NARROWEST_HOLE * self.lent.std(), usual)
        held = self.held * (is_wide | (self.stands_out & (self.held > SMALLEST_HOLE * len(self.wanted))))
        return self.edges[held.argmax() :][:2].tolist() if held.max(initial=0) >= FEWEST_IN_A_HOLE else []

    @property
    def skips_values(self) -> bool:
        """Both tables repeat the same values, and the target has far more besides than the source's lone
        values would suggest (Good, 1953).
        """
        repeats = [np.unique(values, return_counts=True)[1] for values in (self.lent, self.wanted)]
        lone = [((own == 1).sum() + 1) / own.sum() for own in repeats]
        unseen = self.held.sum() / len(self.wanted)
        is_shared = np.isin(self.wanted, self.edges).mean() > MOSTLY_SEEN
        return bool(is_shared and unseen > TIMES_EXPECTED * lone[0] and unseen > 2 * lone[1])

    def scattered(self) -> Array:
        """Which spaces are holes that are each small, as every night or every weekend is."""
        too_many = math.log(100 * len(self.edges)) / math.log1p(len(self.lent) / len(self.wanted))
        found = self.stands_out & (self.held >= too_many)
        if self.held.sum() >= too_many and 2 * len(self.edges) < len(self.lent) and self.skips_values:
            found = self.held > 0
        return np.asarray(
            found & (found.sum() > 2) & (self.held[found].sum() > LEAST_IN_ALL * len(self.wanted))
        )

    def inside(self, spaces: Array, lent: Array, wanted: Array) -> Array:
        """Which of all the target's values are in these spaces, where none of all the source's is."""

        def space_of(values: Array) -> Array:
            return np.searchsorted(self.edges, values) * ~np.isin(values, self.edges)

        empty = np.pad(spaces, 1) & (np.bincount(space_of(lent), minlength=len(spaces) + 2) == 0)
        return np.asarray(empty[space_of(wanted)])
