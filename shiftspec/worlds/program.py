"""A bilinear program: linear rows, and products of a share with a linear form.

Column 0 stands for the number 1, so every row is homogeneous and a ratio is optimised by rescaling.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from attrs import Factory, define, evolve, frozen

from shiftspec.language.arithmetic import is_finite
from shiftspec.language.expr import Number
from shiftspec.law.rows import Array
from shiftspec.worlds.statements import Link

Linear: TypeAlias = Mapping[int, Number]
UNIT: Linear = {0: 1}


def combine(*parts: tuple[Number, Linear]) -> dict[int, Number]:
    total: dict[int, Number] = {}
    for factor, form in parts:
        if factor:
            for column, coefficient in form.items():
                total[column] = total.get(column, 0) + factor * coefficient
    return {column: coefficient for column, coefficient in total.items() if coefficient}


def mass(columns: Iterable[int]) -> dict[int, Number]:
    return dict.fromkeys(columns, 1)


def at(form: Linear, point: Array) -> float:
    return float(sum(float(coefficient) * point[column] for column, coefficient in form.items()))


@frozen(eq=False)
class Product:
    """`result = share * factor`."""

    result: Linear
    share: int
    factor: Linear
    is_mass: bool = True  # the factor is a probability


@frozen
class Box:
    """Ranges for the shares (by column) and for the products' factors (by position)."""

    shares: Mapping[int, tuple[Number, Number]]
    factors: Mapping[int, tuple[Number, Number]]

    def narrowed(
        self,
        shares: Mapping[int, tuple[Number, Number]] | None = None,
        factors: Mapping[int, tuple[Number, Number]] | None = None,
    ) -> "Box":
        return Box({**self.shares, **(shares or {})}, {**self.factors, **(factors or {})})

    def pinned(self, share: int) -> bool:
        return self.shares[share][0] == self.shares[share][1]


@define
class Program:
    cells: int  # columns 1 to `cells` are probabilities: the source's, then the target's
    columns: int
    equal_zero: list[Linear] = Factory(list)
    nonnegative: list[Linear] = Factory(list)
    positive: list[Linear] = Factory(list)
    products: list[Product] = Factory(list)
    ranges: dict[int, tuple[Number, Number]] = Factory(dict)
    # for each share that constrains worlds, the factor that it is part of
    blocks: dict[int, object] = Factory(dict)
    links: dict[int, Link] = Factory(dict)  # the link that each of those comes from
    whole: set[int] = Factory(set)  # shares that are 0 or 1

    def copy(self) -> "Program":
        return evolve(
            self,
            equal_zero=self.equal_zero[:],
            nonnegative=self.nonnegative[:],
            positive=self.positive[:],
            products=self.products[:],
            ranges=dict(self.ranges),
            blocks=dict(self.blocks),
        )

    def column(self) -> int:
        self.columns += 1
        return self.columns - 1

    def share(self, low: Number, high: Number, block: object = None) -> int:
        column = self.column()
        self.ranges[column] = low, high
        if block is not None:
            self.blocks[column] = block
        return column

    def times(self, share: int, factor: Linear, is_mass: bool = True) -> Linear:
        result = mass([self.column()])
        self.products.append(Product(result, share, factor, is_mass))
        return result

    def relaxation(self, box: Box, exact: bool) -> tuple[list[Linear], list[Linear]]:
        """The rows that stand in for the products: McCormick's, which are exact once either side is fixed."""
        if not exact:
            box = Box(
                *(
                    {k: (float(low), float(high)) for k, (low, high) in ends.items()}
                    for ends in (box.shares, box.factors)
                )
            )
        equal: list[Linear] = []
        at_least: list[Linear] = []
        for column, (low, high) in box.shares.items():
            ends = [(sign, end) for sign, end in ((1, low), (-1, high)) if is_finite(end)]
            rows: list[Linear] = [{column: sign, 0: -sign * end} for sign, end in ends]
            (equal if low == high else at_least).extend(rows[:1] if low == high else rows)
        for place, product in enumerate(self.products):
            (low, high), share = box.shares[product.share], mass([product.share])
            least, most = box.factors.get(place, (0, 1) if product.is_mass else (-math.inf, math.inf))
            if low == high:
                equal.append(combine((1, product.result), (-low, product.factor)))
            elif least == most:
                equal += [
                    combine((1, product.result), (-least, share)),
                    combine((1, product.factor), (-least, UNIT)),
                ]
            else:
                corners = ((1, low, least), (1, high, most), (-1, low, most), (-1, high, least))
                at_least += [
                    combine(
                        (sign, product.result),
                        (-sign * a, product.factor),
                        (-sign * b, share),
                        (sign * a * b, UNIT),
                    )
                    for sign, a, b in corners
                    if is_finite(a) and is_finite(b)
                ]
        return equal, at_least
