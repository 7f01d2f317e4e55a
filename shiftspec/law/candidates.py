"""The values of an unknown number at which some terms may be extreme, row by row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import combinations, product

import numpy as np
from attrs import frozen

from shiftspec.language.expr import (
    COMPARISONS,
    KINKS,
    Const,
    Expr,
    Mean,
    Op,
    Term,
    base_variables,
    op,
    operands,
    walk,
)
from shiftspec.law.rows import Array, Rows

FAR, NEAR = 1e8, 1e3  # in spreads: a stand-in for an end of the line, and the reach of a search without one
HAIR = 1e-14  # of a number: enough to cross a test
DECADES = 10.0 ** np.arange(-9, 4)
OFFSETS, MOST_ANCHORS = 10.0 ** np.arange(-2, 2.1, 0.5), 10
STRAIGHT = "+", "-", "neg", "value", "if", *KINKS
Blend = Mapping[Term, float]  # what the sum of each term's values is worth


def _numbers(rows: Rows, expr: Expr) -> Array:
    return np.array([float(expr.value)]) if isinstance(expr, Const) else rows.numbers(expr)


def _differences(part: Expr) -> Iterator[Expr]:
    """What is 0 where this part has a kink, a pole or a step."""
    if not isinstance(part, Op):
        return
    if part.name in ("+", "-"):
        yield part
    elif part.name == "bins":
        yield from (op("-", part.args[0], edge) for edge in part.args[2:])
    elif part.name in ("min", "max", *COMPARISONS):
        yield from (op("-", *pair) for pair in combinations(part.args, 2))


@frozen(eq=False, slots=False)
class Candidates:
    rows: Rows
    expr: Expr
    terms: Sequence[Expr]  # and conditions that the number must meet
    blends: Sequence[Blend]

    def is_moved(self, part: Expr) -> bool:
        return self.expr in base_variables([part])

    @property
    def limits(self) -> list[float]:
        return [float(end) for end in self.expr.type.limits]

    @cached_property
    def lacking(self) -> Rows:
        others = [expr for expr in self.rows.columns if not self.is_moved(expr)]
        return self.rows.take(np.isnan(self.rows[self.expr]), others)

    @cached_property
    def moved(self) -> list[Expr]:
        """The parts of the terms that are computed row by row from the number, inner ones first."""
        return [part for part in walk(self.terms) if self.is_moved(part) and self.rows.has(part)]

    @cached_property
    def means(self) -> list[Mean]:
        return [term for term in self.terms if isinstance(term, Mean) and term.of in self.moved]

    @cached_property
    def others(self) -> list[Expr]:
        """The numbers that meet it there."""
        parts = dict.fromkeys(arg for part in self.moved if isinstance(part, Op) for arg in part.args)
        return [
            part
            for part in (*parts, *base_variables(self.moved))
            if not self.is_moved(part) and part.type.kind == "real" and not part.type.vector
        ]

    @cached_property
    def scale(self) -> tuple[float, float, float]:
        """The middle of those numbers, and their usual and largest distance from it."""
        columns, every = [e for e in self.others if not isinstance(e, Const)], self.others
        for exprs in (columns, every):  # a constant sets the scale only if nothing else does
            values = np.concatenate([_numbers(self.rows, expr) for expr in (self.expr, *exprs)])
            values, some = values[np.isfinite(values)], slice(None, None, 1 + len(values) // 5000)
            middle = float(np.median(values[some])) if len(values) else 0.0
            if len(apart := np.abs(values - middle)[values != middle]):
                return middle, float(np.median(apart[some])), float(apart.max())
        return middle, abs(middle) or 1.0, abs(middle) or 1.0

    def degree(self, part: Expr) -> float:
        """Of each piece of a part, as a polynomial in the number; infinite if it is none."""
        if part == self.expr or part.type.finite or not self.is_moved(part):
            return float(part == self.expr)
        degrees = list(map(self.degree, operands(part)))
        match part:
            case Op("*"):
                return sum(degrees)
            case Op("^", (_, Const(2))):
                return 2 * degrees[0]
            case Op("/") if not degrees[1]:
                return degrees[0]
            case Op(name) if name in STRAIGHT:
                return max(degrees)
        return np.inf if any(degrees) else 0

    def at(self, part: Expr, values: Array | float) -> Array:
        column = np.broadcast_to(values, len(self.lacking)).astype(float)
        return Rows({**self.lacking.columns, self.expr: column}, self.lacking.weight).numbers(part)

    def zeros(self, part: Expr, known: Sequence[Array]) -> Iterator[Array]:
        """Of a line, by two secant steps; otherwise the first and the last that a grid brackets."""
        centre, usual, largest = self.scale
        step = abs(centre) + largest
        left, middle, right = (self.at(part, k * step) for k in (-1.3, 0.4, 2.1))
        is_line = np.abs(left + right - 2 * middle) <= 1e-12 * (np.abs(left) + np.abs(right))
        if (is_line & (left != right)).any() and (is_line | np.isnan(middle)).all():
            slope = (right - left) / (3.4 * step)
            found = 0.4 * step - middle / slope
            yield np.where(np.abs(found) < NEAR**2 * step, found - self.at(part, found) / slope, np.nan)
            return
        shared = np.concatenate(
            [np.outer([step, -step], DECADES), centre + np.outer([usual, -usual], DECADES)]
        )
        some = (*known, *np.unique(shared.clip(self.limits[0], self.limits[1])))
        grid = np.sort(np.nan_to_num([np.broadcast_to(values, len(self.lacking)) for values in some]), axis=0)
        signs, each = np.array([np.sign(self.at(part, values)) for values in grid]), np.arange(grid.shape[1])
        crosses = signs[:-1] * signs[1:] <= 0
        for place in (crosses.argmax(axis=0), len(crosses) - 1 - crosses[::-1].argmax(axis=0)):
            low, high = grid[place, each], grid[place + 1, each]
            for _ in range(56 * bool(crosses.any())):
                is_before = np.sign(self.at(part, half := (low + high) / 2)) == signs[place, each]
                low, high = np.where(is_before, half, low), np.where(is_before, high, half)
            yield np.where(crosses.any(axis=0), low, np.nan)

    def vertices(self, value: Callable[[Array], Array], turns: Sequence[Array]) -> Iterator[Array]:
        """Of the parabolas through each piece between the turns: the lowest bottom, and the highest top."""
        (centre, usual, _), each = self.scale, np.arange(len(self.lacking))
        inner = np.sort(
            [np.broadcast_to(np.nan_to_num(turn, nan=centre), len(each)) for turn in turns], axis=0
        )
        ends = np.concatenate([inner[:1] - 4 * usual, inner, inner[-1:] + 4 * usual])
        middles, steps = (ends[1:] + ends[:-1]) / 2, np.diff(ends, axis=0) / 4
        one, two, three = (np.array(list(map(value, middles + k * steps))) for k in (-1, 0, 1))
        bends = one - 2 * two + three
        moves = (one - three) / (2 * bends)
        below, above = np.full((2, len(moves), 1), 2 - 1e-6)
        below[0] = above[-1] = NEAR**2
        is_inside = (-below < moves) & (moves < above) & (np.abs(bends) > 1e-10 * np.abs(two))
        for sign in (1, -1):
            heights = np.where(is_inside & (sign * bends > 0), sign * (two - bends * moves**2 / 2), np.inf)
            best = heights.argmin(axis=0), each
            yield np.where(heights[best] < np.inf, (middles + moves * steps)[best], np.nan)

    def summits(self, value: Callable[[Array], Array], turns: Sequence[Array]) -> Iterator[Array]:
        """Where any smooth loss is least and greatest: on every scale around each turn, then closer."""
        (centre, usual, _), (low, high) = self.scale, self.limits
        anchors = [np.broadcast_to(np.nan_to_num(turn, nan=centre), len(self.lacking)) for turn in turns]
        signs = np.array([[-1], [1]])
        best, places, steps = np.full((3, 2, len(self.lacking)), -np.inf)

        def move_to(tried: Array, step: Array | float) -> None:
            tried = np.broadcast_to(tried.clip(low, high), (len(tried), len(self.lacking)))
            heights = signs * np.array(list(map(value, tried)))
            is_better = np.isfinite(heights) & (heights > best)
            for kept, new in ((best, heights), (places, tried), (steps, step)):
                np.copyto(kept, new, where=is_better)

        for anchor, offset in product(anchors[:MOST_ANCHORS], usual * np.append(-OFFSETS, OFFSETS)):
            move_to(anchor[None] + offset, abs(offset))
        for _ in range(16):
            for side in (-1, 1):
                move_to(places + side * steps, steps)
            steps /= 2
        yield from places

    def blended(self, blend: Blend, value: Array) -> Array:
        total = np.zeros(len(self.lacking))
        for term in self.means:
            inside = self.lacking.mask(condition for condition in term.given if not self.is_moved(condition))
            total += np.where(inside, blend.get(term, 0) * self.at(term.of, value), 0)
        return total

    def turns(self) -> list[tuple[Array, bool]]:
        """Each with whether a test flips there."""
        found = [(_numbers(self.lacking, other), False) for other in self.others]
        found += [(np.array(value, float), False) for value in (0, *self.limits) if np.isfinite(value)]
        for part in self.moved:
            for difference in _differences(part):
                known = [values for values, _ in found[:12]]
                found += [(zero, part.type.finite) for zero in self.zeros(difference, known)]
        alone: list[Blend] = [{term: 1.0} for term in self.means]
        turns = [values for values, _ in found]
        extremes = self.vertices if all(self.degree(term.of) <= 2 for term in self.means) else self.summits
        for blend in (*alone, *self.blends):
            found += [(place, False) for place in extremes(partial(self.blended, blend), turns)]
        return found

    def pairs(self, is_near: bool) -> Array:
        """Rows by candidates by two: each value, and a milder one if it stands for a limit."""
        (low, high), (centre, usual, largest), found = self.limits, self.scale, list[Array]()
        if is_near:
            low, high = np.clip([centre - NEAR * largest, centre + NEAR * largest], low, high)

        def add(*pair: Array | float) -> None:
            new = np.column_stack([np.broadcast_to(v, len(self.lacking)) for v in pair]).clip(low, high)
            if not any(np.allclose(new, other, HAIR / 4, HAIR / 4 * usual) for other in found):
                found.append(new)

        with np.errstate(all="ignore"):
            turns = [
                (np.where(np.isfinite(v), v, centre), flips)
                for v, flips in self.turns()
                if np.isfinite(v).any()
            ]
        far = FAR * largest + 4 * max(np.abs(values).max() for values, _ in turns)
        for values, flips in turns:
            add(values, values)
            hair = HAIR * (np.abs(values) + usual)
            is_singular = not all(np.isfinite(self.at(term.of, values)).all() for term in self.means)
            for step in (-hair, hair) if flips or is_singular else ():
                add(values + step, values + step * (1 + is_singular))
        for end in (end for end in self.limits if np.isinf(end)):
            add(np.sign(end) * far, np.sign(end) * far / 2)
        return np.stack(found, axis=1)
