"""Whether an extreme is infinite, when an unknown number has only finite stand-ins."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from shiftspec.estimate.completions import Completions
from shiftspec.estimate.extremes import Point, extreme, is_a_ratio
from shiftspec.language.expr import Op, Term, terms
from shiftspec.law.rows import Rows
from shiftspec.law.sample import Law, Worlds
from shiftspec.law.unseen import FAR
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import arithmetic_parts


def _with_numbers(worlds: Mapping[Term, Worlds]) -> dict[Term, Completions]:
    return {t: among for t, among in worlds.items() if isinstance(among, Completions) and among.has_numbers}


def _can_divide_by_zero(point: Point, worlds: Mapping[Term, Worlds]) -> bool:
    for part in arithmetic_parts(point.quantity):
        if (
            isinstance(part, Op)
            and part.name == "/"
            and set(terms(part.args[1])) & set(_with_numbers(worlds))
        ):
            centre = Point(part.args[1], {term: worlds[term].centre for term in terms(part.args[1])})
            if not centre.value:
                return True
            if extreme(part.args[1], worlds, -int(np.sign(centre.value))).value / centre.value < 1 / FAR:
                return True
    return False


def _still_rises(point: Point, loose: Mapping[Term, Completions], sign: int) -> bool:
    """Two losses may each grow without end, and their difference not."""
    laws = {term: Law(among.milder.weighted(point.laws[term].rows.weight)) for term, among in loose.items()}
    with suppress(Undefined):
        rounding = 1e-14 * max(abs(float(point.measured.values.get(term, 0))) for term in loose)
        rise = sign * (point.value - Point(point.quantity, {**point.laws, **laws}).value)
        return rise > 1e-6 * abs(point.value) + rounding
    return True


def runs_away(point: Point, worlds: Mapping[Term, Worlds], sign: int) -> bool:
    """Only a ratio's search is sure to find a loss that grows; elsewhere it is enough that one does."""
    if not (loose := _with_numbers(worlds)):
        return False
    slopes, is_exact = point.measured.sensitivities(), is_a_ratio(point.quantity)
    for term, among in loose.items():
        values, milder = (among.losses(term, rows) for rows in (among.rows, among.milder))
        if is_exact and (values == np.copysign(np.inf, sign * slopes[term])).any():
            return True
        if not is_exact and (np.isinf(values) | (np.abs(values) > 1.001 * np.abs(milder))).any():
            return True
    return _can_divide_by_zero(point, worlds) or (is_exact and _still_rises(point, loose, sign))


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
