"""Arithmetic on single numbers, exact where it can be, and on their ranges."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from shiftspec.language.expr import Const, Curve, Expr, Mean, Number, Op, Variable, operands, walk

Range: TypeAlias = tuple[Number, Number]
EVERYTHING: Range = (-math.inf, math.inf)
LARGEST_BITS = 1000


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        bits = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
        if bits * abs(exponent) > LARGEST_BITS:
            raise OverflowError
        return base**exponent.numerator
    return math.pow(base, exponent)


def _sqrt(value: Number) -> Number:
    if isinstance(value, Fraction) and value >= 0:
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(value)


SCALAR: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "^": _power,
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": _sqrt,
    "log": math.log,
    "exp": math.exp,
    "logit": lambda p: math.log(p / (1 - p)),
    "expit": lambda x: (1 + math.tanh(x / 2)) / 2,
    "average": lambda *parts: sum(parts[1:], parts[0]) / len(parts),
    "total": lambda *parts: sum(parts[1:], parts[0]),
}
_INCREASING: dict[str, tuple[Range, Range]] = {  # domain, image
    "sqrt": ((0, math.inf), (0, math.inf)),
    "log": ((0, math.inf), EVERYTHING),
    "exp": ((-700, 700), (0, math.inf)),
    "logit": ((0, 1), EVERYTHING),
    "expit": (EVERYTHING, (0, 1)),
}


def _times(left: Range, right: Range) -> Range:
    products = [a * b if a and b else 0 for a in left for b in right]
    return min(products), max(products)


def _inverse(ends: Range) -> Range:
    low, high = ends
    if low < 0 < high or low == high == 0:
        return EVERYTHING
    return 1 / high if high else -math.inf, 1 / low if low else math.inf


def _magnitude(ends: Range) -> Range:
    return max(0, ends[0], -ends[1]), max(ends[1], -ends[0])


def range_of_operation(name: str, parts: Sequence[Range]) -> Range:
    lows, highs = [part[0] for part in parts], [part[1] for part in parts]
    match name:
        case "+" | "total" | "average" | "min" | "max":
            return SCALAR[name](*lows), SCALAR[name](*highs)
        case "-":
            return lows[0] - highs[1], highs[0] - lows[1]
        case "neg":
            return -highs[0], -lows[0]
        case "*":
            return _times(parts[0], parts[1])
        case "/":
            return _times(parts[0], _inverse(parts[1]))
        case "abs":
            return _magnitude(parts[0])
        case "if" | "value":
            return min(lows[1:]), max(highs[1:])
        case "^" if lows[1] == highs[1] and 0 < lows[1] <= 16 and (lows[1] % 2 == 0 or lows[0] >= 0):
            low, high = (float(end) if end < 1e15 else math.inf for end in _magnitude(parts[0]))
            return min(low, 1e15) ** float(lows[1]), high ** float(lows[1])
    if name in _INCREASING:
        (first, last), (least, most) = _INCREASING[name]
        ends = [least if end <= first else most if end >= last else SCALAR[name](end) for end in parts[0]]
        return ends[0], ends[1]
    return EVERYTHING


def is_finite(value: Number) -> bool:
    return -math.inf < value < math.inf


def limits(expr: Expr) -> Range:
    """A range that holds every value that this can take, in any world."""
    known: dict[Expr, Range] = {}
    for part in walk([expr]):
        inner = [known[operand] for operand in operands(part)]
        found = EVERYTHING
        if isinstance(part, Const):
            found = part.value, part.value
        elif part.type.finite:
            found = 0, max(0, len(part.type.levels) - 1)
        elif isinstance(part, Op):
            found = range_of_operation(part.name, inner)
        elif isinstance(part, Mean | Variable) and inner and not isinstance(part, Curve):
            found = inner[0]
        known[part] = max(found[0], part.type.limits[0]), min(found[1], part.type.limits[1])
    return known[expr]
