"""The least and the greatest value of a quantity over sets of laws."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from heapq import nlargest
from itertools import chain

import numpy as np
from attrs import frozen

from shiftspec.estimate.completions import Completions
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Const, Curve, Expr, Mean, Op, Term, terms
from shiftspec.law.rows import Array
from shiftspec.law.sample import Law, Only, Worlds, blend
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import (
    Measured,
    arithmetic_parts,
    conditions_of,
    is_kinked,
    measure,
    score_order,
)

SWEEP = (0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
MOST_CUTS = 60


@frozen(eq=False, slots=False)
class Point:
    """A quantity under one law for each of its terms."""

    quantity: Expr
    laws: Mapping[Term, Law]

    @cached_property
    def measured(self) -> Measured:
        return measure(self.quantity, lambda term: self.laws[term].rows)

    @property
    def value(self) -> float:
        return float(self.measured.value)

    @cached_property
    def size(self) -> float:
        """Of the numbers that make it up, in its own unit; 1 for a share. Rounding is judged against this."""
        if all(limits(term) == (0, 1) for term in self.laws):
            return 1.0
        slopes, values = self.measured.sensitivities(), self.measured.values
        return sum(abs(slopes[term] * float(values[term])) for term in self.laws if term in values)

    def gradients(self, of: Expr | None = None) -> dict[Law, Array]:
        found: dict[Law, Array] = {}
        for term, gradient in self.measured.term_gradients(of):
            law = self.laws[term]
            found[law] = found[law] + gradient if law in found else gradient
        return found

    def towards(self, other: "Point", part: float) -> "Point":
        blends = {
            pair: blend(*pair, part) for pair in {(law, other.laws[term]) for term, law in self.laws.items()}
        }
        return Point(self.quantity, {term: blends[law, other.laws[term]] for term, law in self.laws.items()})


def is_a_ratio(quantity: Expr) -> bool:
    """Whether it rises with one linear function of the weights over another, so that its extremes are
    at corners.
    """
    if isinstance(quantity, Op) and quantity.name == "sqrt":
        return is_a_ratio(quantity.args[0])
    parts = arithmetic_parts(quantity)
    quotient = (
        isinstance(quantity, Op)
        and quantity.name == "/"
        and all(isinstance(arg, Mean) for arg in quantity.args)
    )
    linear = all(
        part.name in ("+", "-", "neg", "total", "average")
        or (part.name in "*/" and isinstance(part.args[1], Const))
        for part in parts
        if isinstance(part, Op)
    )
    wanted = terms(quantity)
    return (
        (quotient or linear)
        and all(isinstance(t, Mean) for t in wanted)
        and len({(t.role, t.given) for t in wanted}) == len({t.role for t in wanted})
    )


@frozen(eq=False)
class _Climb:
    quantity: Expr
    worlds: Mapping[Term, Worlds]
    sign: int

    def height(self, point: Point) -> float:
        with suppress(Undefined):
            return self.sign * point.value
        return -np.inf

    def corner(self, gains: Mapping[Worlds, Array], fallback: Point) -> Point:
        best = {worlds: worlds.best(gain) for worlds, gain in gains.items()}
        return Point(
            self.quantity, {term: best.get(self.worlds[term], law) for term, law in fallback.laws.items()}
        )

    def gains(self, point: Point) -> dict[Worlds, Array]:
        gradients = point.gradients()
        return {
            self.worlds[term]: self.sign * gradients[law]
            for term, law in point.laws.items()
            if law in gradients and not isinstance(self.worlds[term], Only)
        }

    def ascend(self, point: Point, corners_suffice: bool) -> Point:
        """Frank and Wolfe's method. For a ratio it takes whole steps, and is then Dinkelbach's."""
        for _ in range(25):
            corner = self.corner(self.gains(point), point)
            steps = (
                (1.0,)
                if self.height(corner) > -np.inf and corners_suffice
                else (1.0, 0.999, 0.7, 0.4, 0.15, 0.04)
            )
            trials = (point.towards(corner, step) for step in steps)
            best = (
                max(trials, key=self.height)
                if not self.height(corner) > self.height(point) + 1e-4
                else corner
            )
            gained = self.height(best) - self.height(point)
            if gained >= 0:
                point = best
            if gained <= (1e-10 if corners_suffice else 1e-6) * max(min(1, point.size), abs(point.value)):
                break
        return point

    def by_cuts(self, centre: Point, gains: Mapping[Worlds, Array]) -> Iterator[Point]:
        """No gradient sees a threshold jump over tied scores. So sort the outcomes around each cut."""
        for term, law in centre.laws.items():
            if (
                isinstance(term, Curve)
                and term.name == "recall_at"
                and (worlds := self.worlds[term]) in gains
            ):
                scores, place = score_order(term, law.rows)
                label, inside = law.rows.mask([term.label]), law.rows.mask(term.given)
                sign = self.sign * centre.measured.sensitivities()[term]
                for cut in range(len(scores) + 1) if len(scores) <= MOST_CUTS else ():
                    yield self.corner({**gains, worlds: sign * inside * (label == (place >= cut))}, centre)

    def starts(self, centre: Point) -> Iterator[Point]:
        """Corners across the range of each denominator: with that fixed, what is left is close to linear."""
        gains = self.gains(centre)
        yield from self.by_cuts(centre, gains)
        events = dict.fromkeys(
            (self.worlds[t], event)
            for t in centre.laws
            if self.worlds[t] in gains
            for event in conditions_of(t)[:1]
            if event
        )
        for worlds, event in list(events)[:4]:
            inside, gain = worlds.centre.rows.mask(event), gains[worlds]
            if isinstance(worlds, Completions):
                stakes = np.maximum.reduceat(np.where(inside, gain, -np.inf), worlds.starts)
                stakes = (
                    stakes[np.isfinite(stakes)]
                    - np.maximum.reduceat(np.where(inside, -np.inf, gain), worlds.starts)[np.isfinite(stakes)]
                )
            else:
                stakes = np.array([-1, 1]) * np.ptp(gain)
            if len(stakes := stakes[np.isfinite(stakes)]):
                for price in np.unique([*np.quantile(stakes, SWEEP), stakes.min() - 1, stakes.max() + 1]):
                    yield self.corner({**gains, worlds: gain - price * inside}, centre)

    def summit(self) -> Point:
        centre = Point(self.quantity, {term: self.worlds[term].centre for term in terms(self.quantity)})
        is_ratio = is_a_ratio(self.quantity)
        starts = chain(likely_corners(centre, self.worlds), () if is_ratio else self.starts(centre))
        best = [start for start in nlargest(2, starts, key=self.height) if self.height(start) > -np.inf]
        has_blends = any(isinstance(among, Completions) and among.blends for among in self.worlds.values())
        tried = best[:1] if best and has_blends else [centre, *best]
        return max((self.ascend(start, is_ratio) for start in tried), key=self.height)


def likely_corners(point: Point, worlds: Mapping[Term, Worlds]) -> Iterator[Point]:
    for among in dict.fromkeys(worlds[term] for term in point.laws):
        for law in among.likely_laws() if isinstance(among, Completions) else ():
            yield Point(
                point.quantity, {t: law if worlds[t] is among else own for t, own in point.laws.items()}
            )


def extreme(quantity: Expr, worlds: Mapping[Term, Worlds], sign: int) -> Point:
    """Across a kink each branch is pushed on its own, which can only widen the range."""
    if not isinstance(quantity, Op) or not is_kinked(quantity):
        return _Climb(quantity, worlds, sign).summit()
    if quantity.name == "abs":
        low, high = (extreme(quantity.args[0], worlds, side) for side in (-1, 1))
        if sign < 0 and low.value < 0 < high.value:
            for _ in range(1 if is_a_ratio(quantity.args[0]) and not terms(quantity)[0].given else 8):
                middle = low.towards(high, low.value / (low.value - high.value))
                low, high = (middle, high) if middle.value < 0 else (low, middle)
        return Point(quantity, max(low, high, key=lambda point: sign * abs(point.value)).laws)
    centre = Point(quantity, {term: worlds[term].centre for term in terms(quantity)})
    slopes = centre.measured.sensitivities()
    laws: dict[Term, Law] = {}
    for arg in filter(terms, quantity.args):
        if not laws.keys().isdisjoint(terms(arg)):
            raise Undefined(
                "its bounds cannot be worked out, because one term stands on both sides of `abs`, "
                "`min` or `max`"
            )
        laws |= extreme(arg, worlds, -sign if slopes[arg] < 0 else sign).laws
    return Point(quantity, laws)
