"""Numbers as people read them."""

import math
from fractions import Fraction

from shiftspec.findings import Answer, Ends


def digits_for(*values: float | None, width: float | None = None) -> int:
    """Three decimals or three digits, and enough to tell the ends of a narrow range apart."""
    size = max((abs(v) for v in values if v is not None and math.isfinite(v)), default=1)
    digits = 3 if 0.01 <= size < 10 or not size else max(0, 2 - math.floor(math.log10(size)))
    return min(
        12, max(digits, math.ceil(-math.log10(width)) + (width < 0.003) if width and width < math.inf else 0)
    )


def decimal(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "unbounded" if value > 0 else "-unbounded"
    return f"{value:.3g}" if abs(value) >= 1e7 else f"{round(value, digits) + 0.0:.{digits}f}"


def span(ends: Ends, digits: int | None = None) -> str:
    digits = digits_for(*ends, width=ends[1] - ends[0]) if digits is None else digits
    if not all(map(math.isfinite, ends)):
        return (
            "any value"
            if not any(map(math.isfinite, ends))
            else f"{decimal(ends[0], digits)} or more"
            if math.isfinite(ends[0])
            else f"{decimal(ends[1], digits)} or less"
        )
    return f"{decimal(ends[0], digits)} to {decimal(ends[1], digits)}"


def fraction(value: float) -> str:
    """Exact figures read better as fractions, when they are simple ones."""
    near = Fraction(value).limit_denominator(1000) if math.isfinite(value) else None
    return str(near) if near is not None and abs(near - value) < 1e-12 else f"{value:.6g}"


def answer_digits(answer: Answer) -> int:
    ends = answer.interval or answer.bounds
    return digits_for(answer.value, *(ends or ()), width=ends and ends[1] - ends[0])


def headline(answer: Answer) -> str:
    """The target's figure, or its range."""
    digits, from_facts = answer_digits(answer), answer.estimator is None and not answer.interval
    if answer.exact and len(answer.exact) <= 13 and answer.value is not None:
        return answer.exact if "/" not in answer.exact else f"{answer.exact} = {answer.value:.4g}"
    if answer.value is not None:
        return f"{answer.value:.6g}" if from_facts else decimal(answer.value, digits)
    if answer.bounds and from_facts and all(map(math.isfinite, answer.bounds)):
        return " to ".join(map(fraction, answer.bounds))
    return span(answer.bounds, digits) if answer.bounds else ""


def title(answer: Answer) -> str:
    claim = answer.claim
    return claim.text if claim.name == claim.text else f"{claim.name}: {claim.text}"


def group_label(answer: Answer) -> str:
    return ", ".join(
        f"{name} = {'(blank)' if value is None else value}" for name, value in answer.group.items()
    )
