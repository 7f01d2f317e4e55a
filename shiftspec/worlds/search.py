"""The extremes of a quantity over a program's worlds.

Bounds come from relaxations, tightened and split (spatial branch and bound), and so always hold. Worlds
come from fixing shares, which leaves a linear program. A bound is sharp when a world reaches it.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Number
from shiftspec.law.rows import Array
from shiftspec.worlds.budget import Budget, OverBudget, Unreliable
from shiftspec.worlds.program import UNIT, Box, Linear, Program, at, combine
from shiftspec.worlds.simplex import Cone, rational

SHARP = 5e-7
MOST_FACTORS_TIGHTENED = 400


@frozen(eq=False)
class Witness:
    """`edge` is a limit of worlds. Every point between it and the world `inner` is a world."""

    edge: Array
    inner: Array
    certain: bool = True  # otherwise it comes from a relaxation, and may only be close to a world

    def near_edge(self, step: float = 1e-10) -> Array:
        return (1 - step) * self.edge + step * self.inner


Appraise = Callable[[Witness], tuple[float, Witness] | None]


class Search:
    def __init__(
        self, program: Program, budget: Budget, box: Box | None = None, regular: bool = False
    ) -> None:
        """In `regular` worlds, whatever can occur does: overlap holds unless the spec rules it out."""
        self.program, self.budget, self.regular = program, budget, regular
        self.box = (
            Box(program.ranges, {}).narrowed(box.shares, box.factors) if box else Box(program.ranges, {})
        )

    def cone(self, box: Box | None = None) -> Cone:
        return Cone(self.program, box or self.box, self.budget)

    def loose_shares(self, box: Box | None = None) -> list[int]:
        """Those that make the set of worlds other than a polytope."""
        return [share for share in self.program.blocks if not (box or self.box).pinned(share)]

    def tightened(self, box: Box, only: Iterable[int] | None = None, rounds: int = 8) -> Box | None:
        """Narrow each share to the ratios that it must equal. None if no world is left."""
        chosen = box.shares.keys() if only is None else set(only)
        for _ in range(rounds):
            cone = self.cone(box)
            inside = cone.inside()
            if inside is None:
                return None
            ranges = self.share_ranges(cone, box, chosen, inside)
            if any(low > high + 1e-9 for low, high in ranges.values()):
                return None
            settled = all(
                box.shares[s][1] - box.shares[s][0] - (high - low) < 1e-3 and high - low > 1e-10
                for s, (low, high) in ranges.items()
            )
            box = box.narrowed(self.pins(cone, ranges, only is None))
            if settled:
                break
        loose = [
            (k, p)
            for k, p in enumerate(self.program.products)
            if p.share in chosen and not box.pinned(p.share)
        ]
        if loose and len(loose) <= MOST_FACTORS_TIGHTENED:
            cone, known = self.cone(box), {}
            for _, product in loose:
                if id(product.factor) not in known:
                    low, high = cone.range(
                        product.factor, known=(0, 1) if product.is_mass else (-math.inf, math.inf)
                    )
                    if low > high + 1e-9:
                        return None
                    known[id(product.factor)] = (
                        (rational(low),) * 2 if high - low < 1e-11 else (rational(low), rational(high))
                    )
            box = box.narrowed(factors={k: known[id(product.factor)] for k, product in loose})
        return box

    def share_ranges(
        self, cone: Cone, box: Box, chosen: Iterable[int], inside: Array
    ) -> dict[int, tuple[float, float]]:
        ranges = {s: (float(box.shares[s][0]), float(box.shares[s][1])) for s in chosen if not box.pinned(s)}
        occurs: dict[int, bool] = {}
        for product in self.program.products:
            low, high = ranges.get(product.share, (0, 0))
            if high - low <= 1e-10:
                continue
            factor = product.factor
            if id(factor) not in occurs:
                if product.is_mass:
                    occurs[id(factor)] = (
                        self.regular
                        or factor == UNIT
                        or factor in self.program.positive
                        or (at(factor, inside) > 1e-12 and cone.inside(zero=[factor]) is None)
                    )
                else:
                    occurs[id(factor)] = factor in self.program.positive or cone.range(factor)[0] > 1e-9
            if occurs[id(factor)]:
                least, most = cone.range(product.result, factor, (low, high))
                if least < math.inf:
                    ranges[product.share] = max(low, least), min(high, most)
        for share in ranges.keys() & self.program.whole:
            ranges[share] = math.ceil(ranges[share][0] - 1e-9), math.floor(ranges[share][1] + 1e-9)
        return ranges

    def pins(
        self, cone: Cone, ranges: Mapping[int, tuple[float, float]], exactly: bool
    ) -> dict[int, tuple[Number, Number]]:
        """A share left with one value gets it exactly, from a rational point."""
        found: dict[int, tuple[Number, Number]] = {
            s: (rational(float(low)), rational(float(high))) for s, (low, high) in ranges.items()
        }
        pinned = {s for s, (low, high) in ranges.items() if high - low <= 1e-10}
        found |= {s: (found[s][0],) * 2 for s in pinned}
        awkward = [
            p for p in self.program.products if p.share in pinned and isinstance(found[p.share][0], float)
        ]
        if awkward and exactly:
            spread, inside = cone.spread([p.factor for p in awkward if p.is_mass]), cone.inside()
            point = None if spread is None or inside is None else cone.exactly((spread + inside) / 2)
            for product in awkward if point else ():
                top, bottom = (
                    sum(k * point[c] for c, k in form.items())
                    for form in (product.result, product.factor)
                    if point
                )
                if bottom and math.fabs(top / bottom - found[product.share][0]) < 1e-10:
                    found[product.share] = (top / bottom,) * 2
        return found

    def guesses(self, point: Array, box: Box) -> Iterator[Box]:
        """Ways to fix the loose shares, as suggested by a point of the relaxation."""
        loose, tried = self.loose_shares(box), list[dict[int, float]]()
        products = [p for p in self.program.products if p.share in box.shares and p.share in set(loose)]
        ratios = [
            (p.share, at(p.result, point) / size)
            for p in products
            if abs(size := at(p.factor, point)) > 1e-11 and min(p.result, default=0) <= self.program.cells
        ]
        pinned = {s: box.shares[s] for s in self.program.blocks if box.pinned(s)}
        for suggested in (dict(reversed(ratios)), dict(ratios), {}):
            values = {
                s: float(min(max(suggested.get(s, point[s]), box.shares[s][0]), box.shares[s][1]))
                for s in loose
            }
            values |= {s: float(values[s] > 0.5) for s in values.keys() & self.program.whole}
            if not any(all(abs(values[s] - old[s]) < 1e-12 for s in values) for old in tried):
                tried.append(values)
                yield self.box.narrowed(pinned | {s: (value, value) for s, value in values.items()})

    def witnesses(
        self, point: Array, box: Box, top: Linear, bottom: Linear, inside: Array
    ) -> Iterator[Witness]:
        if not self.loose_shares(box):
            yield Witness(point, inside)
            return
        for fixed in self.guesses(point, box):
            cone = self.cone(fixed)
            if (inner := cone.inside()) is not None:
                edge = cone.maximum(top, bottom)[1]
                yield Witness(inner if edge is None else edge, inner)
        yield Witness(point, inside, certain=False)

    def halves(self, point: Array, box: Box) -> tuple[list[Box], list[int]]:
        """Split the product that the relaxation breaks most. Also the shares worth narrowing afterwards."""
        products = self.program.products
        errors = np.array(
            [
                0 if box.pinned(p.share) else abs(at(p.result, point) - point[p.share] * at(p.factor, point))
                for p in products
            ]
        )
        fractional = [s for s in self.program.whole if not box.pinned(s) and 1e-9 < point[s] < 1 - 1e-9]
        if fractional:
            return [box.narrowed({fractional[0]: (end, end)}) for end in (0, 1)], []
        if not len(errors) or errors.max() < 1e-11:
            return [], []
        worst = [int(k) for k in np.argsort(-errors)[:6] if errors[k] > 1e-11]
        product = products[worst[0]]
        options = [
            (box.shares[product.share], self.box.shares[product.share], point[product.share]),
            (
                box.factors.get(worst[0], (0, 0)),
                self.box.factors.get(worst[0], (0, 1)),
                at(product.factor, point),
            ),
        ]
        widths = [
            1.0 if high - low == math.inf else float(high - low) / min(float(most - least) or 1, 1e6)
            for (low, high), (least, most), _ in options
        ]
        split_share = widths[0] >= widths[1] or product.share in self.program.whole
        (low, high), _, value = options[not split_share]
        middle = (
            (float(low + high) / 2 + 3 * float(np.clip(value, float(low), float(high)))) / 4
            if high - low < math.inf
            else value + (1 + abs(value)) * (1 if high == math.inf else -1)
        )
        parts: list[tuple[Number, Number]] = (
            [(0, 0), (1, 1)] if product.share in self.program.whole else [(low, middle), (middle, high)]
        )
        same = [k for k, p in enumerate(products) if p.factor == product.factor]
        boxes = [
            box.narrowed({product.share: part})
            if split_share
            else box.narrowed(factors=dict.fromkeys(same, part))
            for part in parts
        ]
        return boxes, [products[k].share for k in worst]

    def maximise(
        self,
        top: Linear,
        bottom: Linear,
        appraise: Appraise,
        best: tuple[float, Witness] | None = None,
        ceiling: float = math.inf,
    ) -> tuple[float, tuple[float, Witness] | None]:
        """A bound on `top / bottom` (-inf if there is no world), and the best world found with its value."""
        order = count()
        queue: list[tuple[float, int, Box, Sequence[int]]] = [(-ceiling, next(order), self.box, ())]
        stuck = -math.inf

        def settled(bound: float) -> bool:
            return best is not None and bound <= best[0] + SHARP / 2 * max(1, abs(best[0]))

        with suppress(OverBudget):
            while queue:
                above, turn, parent, shares = queue[0]
                if turn and settled(-above):
                    break
                box = self.tightened(parent, shares, 1) if shares else parent
                cone = None if box is None else self.cone(box)
                inside = None if cone is None else cone.inside()
                if box is None or cone is None or inside is None:
                    if not turn and best:
                        raise Unreliable("the solver lost a world that is known to fit")
                    heapq.heappop(queue)
                    continue
                bound, point = cone.maximum(top, bottom)
                bound = min(bound, -above)
                for witness in self.witnesses(inside if point is None else point, box, top, bottom, inside):
                    if (
                        not settled(bound)
                        and (found := appraise(witness))
                        and (best is None or found[0] > best[0])
                    ):
                        best = found
                    if settled(bound):
                        break
                boxes, shares = ([], []) if point is None or settled(bound) else self.halves(point, box)
                heapq.heappop(queue)
                stuck = stuck if boxes else max(stuck, bound)
                for half in boxes:
                    heapq.heappush(queue, (-bound, -next(order), half, shares))
        return max(stuck, -queue[0][0] if queue else -math.inf, best[0] if best else -math.inf), best

    def shares_at(self, cells: Array) -> Array:
        """A world's point: its cells, with the shares that they imply."""
        point = np.concatenate([[1], cells, np.zeros(self.program.columns - len(cells) - 1)])
        weight = dict.fromkeys(self.program.ranges, 1e-300)
        for product in self.program.products:
            if (
                max([0, *product.result, *product.factor]) <= len(cells)
                and (size := at(product.factor, point)) > weight[product.share]
            ):
                weight[product.share], point[product.share] = size, at(product.result, point) / size
        return point

    def moves(self, point: Array) -> Iterator[Box]:
        """Linear slices of the set of worlds through one of them: no factor free, each in turn, then all."""
        loose = self.loose_shares()
        blocks = list(dict.fromkeys(self.program.blocks[s] for s in loose if s not in self.program.whole))
        known = {p.share for p in self.program.products if at(p.factor, point) > 1e-300}
        for free in [[], *([block] for block in blocks), *([blocks] if len(blocks) > 1 else [])]:
            fixed = {
                s: (point[s],) * 2
                for s in loose
                if (self.program.blocks[s] not in free or s in self.program.whole) and s in known
            }
            held = {
                k: (at(p.factor, point),) * 2
                for k, p in enumerate(self.program.products)
                if p.share in self.program.blocks and p.share not in fixed
            }
            yield self.box.narrowed(fixed, held)


def negated(form: Linear) -> Linear:
    return combine((-1, form))
