"""Limits on a search. Reaching one gives `undecided`, never a verdict."""

from attrs import define


class OverBudget(Exception):
    """The message says which limit was reached."""


class Unreliable(OverBudget):
    """One program could not be solved; others may be."""


@define
class Budget:
    """Counted in matrix entries, not seconds, so that the same spec always gets the same answer."""

    left: float

    def spend(self, entries: int) -> None:
        self.left -= 300 + entries
        if self.left < 0:
            raise OverBudget("the search reached its limit of linear programs")
