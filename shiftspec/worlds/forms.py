"""Quantities as forms in a program's columns. Arithmetic that is not linear adds shares and products."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from attrs import Factory, frozen

from shiftspec.language.arithmetic import EVERYTHING, Range, limits
from shiftspec.language.expr import Const, Curve, Expr, Mean, Number, Op, Role, terms
from shiftspec.law.rows import Array, Rows
from shiftspec.metrics.curves import CURVES, Undefined
from shiftspec.metrics.measure import NoRows, arithmetic_parts, conditions_of, score_order
from shiftspec.worlds.program import UNIT, Linear, Product, Program, combine, mass

PROPORTION: Range = (0, 1)


class NotAlgebraic(Exception):
    """No bilinear program describes this quantity."""


def is_algebraic(quantity: Expr) -> bool:
    """Whether a program can hold its curves."""
    return all(t.name in ("auroc", "average_precision") for t in terms(quantity) if isinstance(t, Curve))


@frozen(eq=False)
class Form:
    """`top / bottom`, where `bottom` is positive in every world that counts."""

    program: Program
    top: Linear
    bottom: Linear = UNIT
    ends: Range = EVERYTHING

    def lift(self, other: "Form | Number") -> "Form":
        return (
            other
            if isinstance(other, Form)
            else Form(self.program, combine((other, UNIT)), UNIT, (other, other))
        )

    @property
    def constant(self) -> Number | None:
        return self.top.get(0, 0) if self.bottom == UNIT and self.top.keys() <= {0} else None

    def as_share(self) -> int:
        for product in self.program.products:
            if (
                product.result == self.top
                and product.factor == self.bottom
                and product.share not in self.program.blocks
            ):
                return product.share
        share = self.program.share(*self.ends)
        is_mass = all(k == 1 and c <= self.program.cells for c, k in self.bottom.items())
        self.program.products.append(Product(self.top, share, self.bottom, is_mass))
        return share

    def linear(self) -> Linear:
        return self.top if self.bottom == UNIT else mass([self.as_share()])

    def __add__(self, other: "Form | Number") -> "Form":
        other = self.lift(other)
        if (constant := other.constant) is not None:
            return Form(self.program, combine((1, self.top), (constant, self.bottom)), self.bottom)
        if self.constant is not None:
            return other + self
        if self.bottom == other.bottom:
            return Form(self.program, combine((1, self.top), (1, other.top)), self.bottom)
        return Form(self.program, combine((1, self.linear()), (1, other.linear())))

    def __mul__(self, other: "Form | Number") -> "Form":
        other = self.lift(other)
        if (constant := other.constant) is not None:
            return Form(self.program, combine((constant, self.top)), self.bottom)
        if self.constant is not None:
            return other * self
        return Form(self.program, self.program.times(self.as_share(), other.linear(), is_mass=False))

    def __truediv__(self, other: "Form | Number") -> "Form":
        other = self.lift(other)
        if (constant := other.constant) is not None:
            if constant == 0:
                raise Undefined("it divides by 0")
            return self * (Fraction(1) / constant)
        top, bottom = (
            (self.top, other.top) if self.bottom == other.bottom else (self.linear(), other.linear())
        )
        if other.ends[0] >= 0 or all(k > 0 and c <= self.program.cells for c, k in bottom.items()):
            self.program.positive.append(bottom)
            return Form(self.program, top, bottom)
        share = self.program.share(*EVERYTHING)
        self.program.products.append(Product(top, share, bottom, is_mass=False))
        return Form(self.program, mass([share]))

    def __neg__(self) -> "Form":
        return self * -1

    def __sub__(self, other: "Form | Number") -> "Form":
        return self + -other

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> "Form":
        value, sign = self.linear(), self.program.share(-1, 1)
        size = self.program.times(sign, value, is_mass=False)
        self.program.nonnegative += [combine((1, size), (side, value)) for side in (1, -1)]
        return Form(self.program, size)

    def sqrt(self) -> "Form":
        root = self.program.share(0, math.sqrt(max(0, self.ends[1])))
        self.program.products.append(Product(self.linear(), root, mass([root]), is_mass=False))
        return Form(self.program, mass([root]))


@frozen
class Compiler:
    program: Program
    rows: Rows
    regions: Mapping[Any, tuple[Sequence[object], Array]] = Factory(dict)

    def columns(self, role: Role, inside: Array) -> list[int]:
        return list((np.flatnonzero(inside) + 1 + len(self.rows) * (role == "target")).tolist())

    def chance(self, role: Role, conditions: Sequence[Expr]) -> Linear:
        """The mass of an event, which must occur."""
        if not conditions:
            return UNIT
        form = mass(self.columns(role, self.rows.mask(conditions)))
        if not form:
            raise NoRows(conditions)
        if form not in self.program.positive:
            self.program.positive.append(form)
        return form

    def mean(self, term: Mean) -> Form:
        inside = self.rows.mask(term.given)
        values = self.rows.numbers(term.of)[inside]
        if not np.isfinite(values.astype(float)).all():
            raise NotAlgebraic
        top = {c: v for c, v in zip(self.columns(term.role, inside), values.tolist(), strict=True) if v}
        bottom = self.chance(term.role, term.given)
        return Form(self.program, top, bottom, (min(values), max(values)))

    def curve(self, term: Curve) -> Form:
        for conditions in conditions_of(term):
            self.chance(term.role, conditions)
        if not is_algebraic(term):
            raise NotAlgebraic
        inside, label = self.rows.mask(term.given), self.rows.mask([term.label])
        scores, place = score_order(term, self.rows)
        # Within a region, a stand-in's scores could be in any order: its pairs count anywhere from 0 to 1.
        lumped = term.name == "auroc" and term.score in self.regions
        place = self.regions[term.score][1] if lumped else place
        levels = np.unique(place[inside])
        positive, negative = (
            np.array(
                [
                    Form(self.program, mass(self.columns(term.role, inside & side & (place == k))))
                    for k in levels
                ],
                object,
            )
            for side in (label, ~label)
        )
        needed, shares = len(self.program.positive), set(self.program.ranges)
        value: Form = CURVES[term.name].value(scores[levels], positive, negative, term.setting)
        del self.program.positive[needed:]  # a score that nobody has takes no part
        if term.name == "auroc":
            self.tie_to_ranks(value, positive, negative)
        self.program.ranges |= dict.fromkeys(self.program.ranges.keys() - shares, PROPORTION)
        if lumped:
            tied = (positive / positive.sum() * (negative / negative.sum())).sum()
            value += Form(
                self.program,
                self.program.times(
                    self.program.share(Fraction(-1, 2), Fraction(1, 2)), tied.linear(), is_mass=False
                ),
            )
        return value

    def tie_to_ranks(self, auroc: Form, positive: Array, negative: Array) -> None:
        """Mann and Whitney's identity.

        It adds nothing true, but is linear once scores and prevalence are fixed.
        """
        both = positive + negative
        ranks, positives = np.cumsum(both) - both / 2, positive.sum()
        pairs = (ranks * positive).sum() - positives * positives / 2
        self.program.equal_zero.append((auroc * (positives * negative.sum()) - pairs).top)

    def form(self, quantity: Expr) -> Form:
        forms: dict[Expr, Form] = {}
        for part in arithmetic_parts(quantity):
            if isinstance(part, Const):
                forms[part] = Form(self.program, {}).lift(part.value)
            elif isinstance(part, Op):
                made = _operate(part.name, [forms[arg] for arg in part.args])
                forms[part] = Form(self.program, made.top, made.bottom, limits(part))
            elif isinstance(part, Mean | Curve):
                forms[part] = self.mean(part) if isinstance(part, Mean) else self.curve(part)
        return forms[quantity]


def _operate(name: str, args: Sequence[Form]) -> Form:
    first, last = args[0], args[-1]
    match name:
        case "+" | "total" | "average":
            return reduce(Form.__add__, args) / (len(args) if name == "average" else 1)
        case "min" | "max":
            return reduce(lambda a, b: (a + b + abs(a - b) * (1 if name == "max" else -1)) / 2, args)
        case "^" if last.constant in range(1, 9):
            return reduce(Form.__mul__, [first] * int(last.constant or 1))
    rules: dict[str, Any] = {
        "-": Form.__sub__,
        "*": Form.__mul__,
        "/": Form.__truediv__,
        "neg": Form.__neg__,
        "abs": Form.__abs__,
        "sqrt": Form.sqrt,
    }
    if name not in rules:
        raise NotAlgebraic
    result: Form = rules[name](*args)
    return result
