"""A world near a given start, found by fitting each statement in turn (iterative proportional fitting)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from shiftspec.language.expr import Expr, base_variables
from shiftspec.language.spec import Fact, KnownLaw
from shiftspec.law.rows import Array, distinct, first_of_each, share, tilt_design
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import measure
from shiftspec.worlds.budget import charge
from shiftspec.worlds.encode import Tie, law_masses, supported, ties_of
from shiftspec.worlds.space import Space
from shiftspec.worlds.statements import BOTH, Stated, Statement, Tilted

MOST_SWEEPS = 1500


def random_start(space: Space, seed: int) -> Array:
    """Strong low-order effects: those of a table filled cell by cell would average out."""
    random, rows = np.random.default_rng(seed), space.rows
    axes = list({(codes := rows.groups([v])[0]).tobytes(): codes for v in space.points}.values())[:12]
    cliques = [distinct(clique, space.size) for width in (1, 2) for clique in combinations(axes, width)]
    cliques.append((np.arange(space.size), space.size))
    strength = 2 / np.sqrt(len(cliques))
    world = np.exp(
        [sum(strength * random.normal(size=count)[codes] for codes, count in cliques) for _ in BOTH]
    )
    for function in space.functions:
        (inputs, _), (output, count) = rows.groups(function.given), rows.groups(function.of)
        # By parity at first, so that no single input decides which side of a threshold the output is on.
        ranks = np.arange(inputs.max() + 1)
        high = (
            np.bitwise_count(ranks) % 2
            if not seed
            else random.permutation(ranks % 3 == 0 if seed % 2 else ranks % 2)
        )
        turn = np.where(high, np.cumsum(high), np.cumsum(1 - high)) - 1
        choice = np.where(high, count - 1 - turn % max(1, count // 2), turn % ((count + 1) // 2))
        world *= output == choice[inputs]
    return np.asarray(world / world.sum(axis=1, keepdims=True))


def _fit_tie(tie: Tie, in_slice: Array, in_group: Array, says: Array, world: Array) -> None:
    """Each slice takes the law of its group, in which each cell has this much say."""
    flat = world.reshape(-1)
    chances = flat[tie.cells]

    def total(codes: Array, weight: Array) -> Array:
        return np.asarray(np.bincount(codes, weight)[codes])

    law = share(total(in_group, chances * says), total(tie.group, chances * says))
    flat[tie.cells] = chances * share(law * total(tie.slices, chances), total(in_slice, chances))


def _fit_fact(fact: Fact, side: int, space: Space, world: Array) -> None:
    chances = world[side]
    rows = space.rows.weighted(chances / chances.sum())
    measured = measure(fact.quantity, lambda _: rows)
    value, room = float(measured.value), min(float(fact.high - fact.low) / 20, 1e-3)
    miss = float(np.clip(value, float(fact.low) + room, float(fact.high) - room)) - value
    slope = sum((gradient for _, gradient in measured.term_gradients()), np.zeros(space.size))
    if miss and (spread := float(rows.weight @ slope**2)) > 0:
        step = miss * slope / spread
        chances *= np.exp(step / max(1, np.abs(step[chances > 0]).max()))


def _fit_law(masses: Sequence[tuple[Array, float]], side: int, world: Array) -> None:
    for inside, chance in masses:
        world[side, inside] *= float(chance) / (world[side, inside].sum() or 1)


def _fit_tilt(tilt_terms: Sequence[Expr], space: Space, world: Array) -> None:
    codes, count = space.rows.groups(base_variables(tilt_terms))
    source, target = (np.bincount(codes, chances, count) for chances in world)
    design = np.nan_to_num(tilt_design(tilt_terms, space.rows), posinf=0, neginf=0)[
        first_of_each(codes, count)
    ]
    both = (source > 0) & (target > 0)
    fitted = design @ np.linalg.lstsq(design[both], np.log(target[both] / source[both]), rcond=None)[0]
    world[1] *= share(source * np.exp(np.clip(fitted, -50, 50)), target)[codes]


def settle(
    start: Array, statements: Sequence[Statement], space: Space, source_leads: bool = False
) -> Array | None:
    """A slack is met by having none. Cells that start empty stay so.

    If the `source_leads`, only the target moves to meet an invariance.
    """
    fits: list[Callable[[Array], None]] = []
    world = np.maximum(start, 0) * supported(statements, space)
    for tie in ties_of(statements, space):
        in_slice, in_group = (
            distinct([codes, tie.outcome], len(codes))[0] for codes in (tie.slices, tie.group)
        )
        says = np.where(source_leads & (tie.cells >= space.size), 1e-30, 1.0)
        fits.append(partial(_fit_tie, tie, in_slice, in_group, says))
    for statement in statements:
        if isinstance(statement, Tilted):
            fits.append(partial(_fit_tilt, statement.terms, space))
        elif isinstance(statement, Stated):
            side, line = BOTH.index(statement.role), statement.line
            if isinstance(line, KnownLaw):
                fits.append(
                    partial(_fit_law, [(cells, float(p)) for cells, p in law_masses(line, space)], side)
                )
            elif isinstance(line, Fact):
                fits.append(partial(_fit_fact, line, side, space))
    for sweep in range(MOST_SWEEPS // (1 + len(fits) // 20)):
        charge(len(fits) * (150 + space.size // 10))
        moved = 0.0
        for fit in fits:
            before = world.copy()
            try:
                fit(world)
            except Undefined:
                return None
            if world.sum(axis=1).min() <= 0:
                return None
            world /= world.sum(axis=1, keepdims=True)
            moved = max(moved, np.abs(world - before).max())
        if moved > 10 ** (-3 - sweep / 150) and sweep > 100:
            break  # too slow to arrive
        if moved < 1e-13:
            return np.asarray(world / world.sum(axis=1, keepdims=True))
    return None
