"""Extremes over an unknown number, which has only finitely many candidates, and stand-ins for infinity."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
from attrs import evolve

from shiftspec.estimate.completions import Completions
from shiftspec.estimate.extremes import Point, extreme, is_a_ratio, likely_corners
from shiftspec.language.expr import Expr, Op, Term, terms, walk
from shiftspec.law.candidates import Blend
from shiftspec.law.rows import Rows, share
from shiftspec.law.sample import Law, Only, Worlds
from shiftspec.law.unseen import is_unknown
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import arithmetic_parts

ROWS_TRIED, ROUNDS = 2000, 60


def _with_numbers(worlds: Mapping[Term, Worlds]) -> dict[Term, Completions]:
    return {t: among for t, among in worlds.items() if isinstance(among, Completions) and among.has_numbers}


def _changed(worlds: Mapping[Term, Worlds], change: Callable[[Completions], Worlds]) -> dict[Term, Worlds]:
    loose = _with_numbers(worlds)
    changed = {among: change(among) for among in dict.fromkeys(loose.values())}
    return {**worlds, **{term: changed[among] for term, among in loose.items()}}


def _thinned(among: Completions) -> Completions:
    """A draw from the rows that the terms can read, with no far candidate."""
    rows = among.inner.centre.rows
    if len(rows) <= ROWS_TRIED or not isinstance(among.inner, Only):
        return evolve(among, is_near=True)
    shared = set.intersection(*(set(term.given) for term in among.own_terms))
    known = (test for test in shared if set(among.unknown).isdisjoint(walk([test])))
    if not (size := np.abs(rows.weight) * rows.mask(known)).any():
        return among
    lacks = np.any([is_unknown(expr, rows[expr]) for expr in among.unknown], axis=0) * 1
    chances = share(size, np.bincount(lacks, size)[lacks])  # as many that lack a value as have one
    index = np.random.default_rng(0).choice(len(rows), ROWS_TRIED, p=(chances := chances / chances.sum()))
    some = rows.take(index).weighted(rows.weight[index] / chances[index] / ROWS_TRIED)
    return evolve(among, inner=Only(Law(some)), is_near=True)


def _best_blend(quantity: Expr, worlds: Mapping[Term, Worlds], sign: int) -> Blend:
    """Several losses can be extreme together where none is alone. Each round adds the vertex of their sum, as
    the last round's extreme prices them.
    """
    blends, best = list[Blend](), -np.inf
    with suppress(Undefined):
        for _ in range(ROUNDS):
            point = extreme(quantity, _changed(worlds, partial(evolve, blends=blends)), sign)
            if sign * point.value <= best + 1e-12 * abs(point.value):
                break
            slopes, best = point.measured.sensitivities(), sign * point.value
            masses = {
                term: law.rows.weight[law.rows.mask(term.given)].sum() for term, law in point.laws.items()
            }
            blends = [{term: sign * slopes[term] / mass for term, mass in masses.items() if mass}]
    return blends[0] if blends else {}


def suited_to(quantity: Expr, worlds: Mapping[Term, Worlds]) -> dict[Term, Worlds]:
    """The same worlds, with the candidates that this quantity needs."""
    own = _changed(
        worlds, lambda among: evolve(among, own_terms=[t for t in worlds if worlds[t] is among], blends=())
    )
    if len(_with_numbers(own)) < 2:
        return own
    thinned = _changed(own, _thinned)
    return _changed(own, partial(evolve, blends=[_best_blend(quantity, thinned, sign) for sign in (-1, 1)]))


def _can_divide_by_zero(point: Point, worlds: Mapping[Term, Worlds]) -> bool:
    for part in arithmetic_parts(point.quantity):
        if (
            isinstance(part, Op)
            and part.name == "/"
            and set(terms(part.args[1])) & set(_with_numbers(worlds))
        ):
            own = suited_to(part.args[1], {term: worlds[term] for term in terms(part.args[1])})
            low, high = (extreme(part.args[1], own, sign) for sign in (-1, 1))
            if low.value <= 1e-13 * low.size and high.value >= -1e-13 * high.size:
                return True
    return False


def _still_rises(point: Point, loose: Mapping[Term, Completions], sign: int, extreme_value: float) -> bool:
    """Two losses may each grow without end, and their difference or their ratio not."""
    laws = {term: Law(among.milder.weighted(point.laws[term].rows.weight)) for term, among in loose.items()}
    with suppress(Undefined):
        milder = Point(point.quantity, {**point.laws, **laws})
        scale = max(abs(point.value), abs(extreme_value))
        rises = sign * (point.value - milder.value) > 1e-6 * scale + 1e-14 * point.size
        return rises and abs(point.size - milder.size) > 1e-6 * point.size
    return False


def runs_away(point: Point, worlds: Mapping[Term, Worlds], sign: int) -> bool:
    """A loss that grows slowly may not lead the search, so each one's own corners are tried too."""
    if not (loose := _with_numbers(worlds)):
        return False
    slopes, is_ratio = point.measured.sensitivities(), is_a_ratio(point.quantity)
    for term, among in loose.items():
        values = among.losses(term, among.rows)[among.allowed]
        if (values == np.copysign(np.inf, sign * slopes[term]) if is_ratio else np.isinf(values)).any():
            return True
    tried = chain([point], likely_corners(point, worlds))
    return _can_divide_by_zero(point, worlds) or any(
        _still_rises(one, loose, sign, point.value) for one in tried
    )


def within_sight(point: Point, worlds: Mapping[Term, Worlds]) -> Point:
    """The same laws with each stand-in for infinity brought close enough to print, if that leaves a value."""
    laws = dict(point.laws)
    for term, among in _with_numbers(worlds).items():
        columns = dict(among.rows.columns)
        for expr, milder in among.layout.milder.items():
            far = np.abs(columns[expr]) > np.abs(milder)
            edge = 10 ** np.ceil(np.log10(1 + np.abs(milder[~far]).max(initial=0)) + 1)
            columns[expr] = columns[expr].clip(-edge, edge)
        laws[term] = Law(Rows(columns, laws[term].rows.weight))
    with suppress(Undefined):
        if np.isfinite((found := Point(point.quantity, laws)).value):
            return found
    return point
