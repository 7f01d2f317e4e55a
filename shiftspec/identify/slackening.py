"""The least slack that fits, as a line to paste."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from attrs import evolve

from shiftspec.language.expr import Number
from shiftspec.language.printing import quoted
from shiftspec.language.spec import Assumption, Invariance, MissingAtRandom, Slack

Kind = Literal["ratio", "odds", "tv"]


def least(fits: Callable[[float], bool], kind: str, digits: int = 4) -> Number | None:
    """The smallest slack that fits, rounded up to so many digits of its excess over none."""
    low, high = (1.0, 1e6) if kind in ("ratio", "odds") else (0.0, 1.0 if kind == "tv" else 1e6)
    if not fits(high * (1 - 1e-4)):
        return None
    floor = low
    while high - low > 0.02 * 10.0**-digits * (high - floor) + 1e-9:
        middle = (low + high) / 2 if high < 4 * max(low, 1) else math.sqrt(max(low, 1) * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    step = Fraction(10) ** (math.floor(math.log10(max(high - floor, 1e-6))) - digits + 1)
    rounded = math.ceil(low / step) * step
    return rounded if rounded > floor and fits(float(rounded)) else rounded + step


def with_slack(assumption: Assumption, slack: Slack) -> str:
    """The line to paste in place of this assumption."""
    body = assumption.body
    assert isinstance(body, Invariance | MissingAtRandom)
    label = f"{assumption.name}: " if assumption.name.isidentifier() else ""
    about = f" for {assumption.about}" if assumption.about else ""
    reason = f" because {quoted(assumption.reason)}" if assumption.reason else ""
    return f"assume {label}{evolve(body, slack=slack)}{about}{reason}"


def kinds_for(body: Invariance) -> list[Kind]:
    preferred: list[Kind] = (
        [body.slack.kind]
        if body.slack
        else ["odds" if all(v.type.binary for v in body.factor.of) and len(body.factor.of) == 1 else "ratio"]
    )
    return list(dict.fromkeys([*preferred, "tv"]))
