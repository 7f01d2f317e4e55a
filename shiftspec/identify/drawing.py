"""Worlds drawn at random from those that fit a spec."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
from attrs import frozen

from shiftspec.identify.numbers import bearing_on, classes_of
from shiftspec.language.expr import Expr, Role
from shiftspec.law.rows import Array, Rows
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.encode import supported
from shiftspec.worlds.problem import NoWorld, Problem
from shiftspec.worlds.settle import random_start, settle
from shiftspec.worlds.space import Space, space_for
from shiftspec.worlds.statements import BOTH, Link, Stated, Statement, statements_of
from shiftspec.worlds.verify import World, fits

MOST_CELLS = 1300
DRAWS = 3


@frozen(eq=False)
class Draw:
    """Two invariances can often be met by giving the source an independence that nobody assumed.

    Such a world can show that a claim varies. Only a generic one, whose source no invariance has moved and
    whose slack was not closed, can show that it does not.
    """

    cells: Array
    is_generic: bool


def world_on(space: Space, cells: Array) -> World:
    return {role: space.rows.weighted(chances) for role, chances in zip(BOTH, cells, strict=True)}


def _attempts(start: Array, statements: Sequence[Statement]) -> Iterator[tuple[Array, list[Statement], bool]]:
    """A slack is met by luck, by starting with the two domains close together, or by having none."""
    exact = [s for s in statements if not (isinstance(s, Link) and s.slack)]
    shared = start.all(axis=0)
    alone = start * start[0, shared].min(initial=1) / 10
    close = np.where(shared, [start[0], start[0] ** 0.97 * start[1] ** 0.03], alone)
    yield from ((start, exact, True), (close, exact, True), (start, list(statements), False))
    if len(exact) < len(statements):
        yield from ((start, exact, False), (close, exact, False))


def _settled(start: Array, statements: Sequence[Statement], space: Space, setting: Setting) -> Draw | None:
    for first, lines, source_leads in _attempts(start, statements):
        cells = settle(first, lines, space, source_leads)
        if cells is not None and cells[start > 0].min() > 1e-10 and fits(world_on(space, cells), setting):
            return Draw(cells, source_leads)
    return None


def draw(statements: Sequence[Statement], space: Space, setting: Setting, seed: int) -> Draw | None:
    start = random_start(space, seed) * supported(statements, space)
    found = _settled(start, statements, space, setting) if start.any(axis=1).all() else None
    for regular in (False, True) if any(isinstance(s, Stated) for s in statements) else ():
        if found is None:  # facts may force some cells to be empty, and finding which takes a search
            with suppress(*[NoWorld, OverBudget] * regular):
                possible = Problem(
                    statements, space, partial(fits, setting=setting), regular=regular
                ).possible
                found = None if possible.all() else _settled(start * possible, statements, space, setting)
    return found


@lru_cache(maxsize=64)
def _some_world(setting: Setting, exprs: tuple[Expr, ...]) -> World | None:
    statements = bearing_on(exprs, statements_of(setting))
    if len(frozenset().union(*(s.variables for s in statements))) > 3 * MOST_CELLS.bit_length():
        return None
    with suppress(OverBudget, NoWorld):
        space = space_for(statements, exprs, exprs, classes=classes_of(setting), most=MOST_CELLS)
        for seed in range(DRAWS):
            if found := draw(statements, space, setting, seed):
                return world_on(space, found.cells)
    return None


def random_law(setting: Setting, exprs: Sequence[Expr], role: Role) -> Rows | None:
    world = _some_world(setting, tuple(dict.fromkeys(exprs)))
    return world[role] if world else None
