"""Limits on a search, and on a task made of many. Reaching one never gives a verdict.

Work is counted in matrix entries, not seconds, so that the same spec always gets the same answer.
"""

from contextvars import ContextVar
from enum import IntEnum

from attrs import define

SECOND = 2.5e6  # entries that take about that long


class Seconds(IntEnum):
    """The work that each kind of task is allowed."""

    CLAIM = 60
    PARING_A_CONFLICT = 15
    RECONCILING = 10
    TIPPING_POINT = 8
    BOUNDS_FROM_COUNTS = 6
    INTERVAL_FROM_FACTS = 4
    REPAIR = 1


class OverBudget(Exception):
    """The message says which limit was reached."""


class Unreliable(OverBudget):
    """One program could not be solved; others may be."""


@define(eq=False)
class Budget:
    left: float

    def spend(self, entries: int) -> None:
        charge(300 + entries)
        self.left -= 300 + entries
        if self.left < 0:
            raise OverBudget("the search reached its limit of linear programs")


class _Spent(BaseException):
    """Not an `Exception`, so that no search on the way takes it for an answer."""


_allowances: ContextVar[tuple[Budget, ...]] = ContextVar("allowances", default=())


def charge(entries: int) -> None:
    for budget in _allowances.get():
        budget.left -= entries
        if budget.left < 0:
            raise _Spent(budget)


class Allowance:
    """Abandons its block once the searches in it have done about so many seconds' work."""

    def __init__(self, seconds: float) -> None:
        self.budget = Budget(seconds * SECOND)

    def __enter__(self) -> None:
        self.token = _allowances.set((*_allowances.get(), self.budget))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        _allowances.reset(self.token)
        return isinstance(error, _Spent) and error.args[0] is self.budget
