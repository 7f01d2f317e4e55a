"""Specs that no world fits: the lines that conflict, and the least slack that would reconcile them."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property, partial

from attrs import evolve, frozen

from shiftspec.findings import Refuted
from shiftspec.identify.drawing import random_law
from shiftspec.identify.numbers import classes_of, components, is_small
from shiftspec.identify.slackening import Kind, kinds_for, least, with_slack
from shiftspec.language.expr import Number, base_variables, roots
from shiftspec.language.printing import number
from shiftspec.language.spec import Assumption, Fact, Invariance, Slack, Support
from shiftspec.plan import Setting
from shiftspec.worlds.budget import Allowance, OverBudget, Seconds
from shiftspec.worlds.problem import NoWorld, Problem
from shiftspec.worlds.program import Box
from shiftspec.worlds.regions import only_means_matter
from shiftspec.worlds.space import Shape, Space, space_for
from shiftspec.worlds.statements import (
    Line,
    Link,
    Stated,
    Statement,
    idle_variables,
    line_of,
    mentions,
    span_of,
    statements_of,
)

QUICK_LOOK = 2e4
FARTHER = 50  # times the first stand-ins' reach, before a conflict is believed


def _is_finite(statements: Sequence[Statement]) -> bool:
    varied = frozenset().union(*(s.variables for s in statements)) - idle_variables(statements, ())
    return all(v.type.finite and not v.type.open for v in varied)


def _has_a_world(statements: Sequence[Statement], space: Space, was_drawn: Callable[[], bool]) -> bool | None:
    """Tightening costs far more than the first few programs, or a draw, and those usually settle it."""
    try:
        loose = Problem(statements, space, lambda _: True, box=Box({}, {}))
        found = loose.any_world(trusting=True, budget=QUICK_LOOK) or was_drawn()
        return True if found or Problem(statements, space, lambda _: True).any_world(trusting=True) else None
    except NoWorld:
        return False


def some_world_fits(
    setting: Setting, statements: Sequence[Statement], was_drawn: Callable[[], bool] = lambda: False
) -> bool | None:
    """None if the search cannot tell.

    With stand-ins, a conflict takes two unrelated ones that both fail, and facts that they could be sure to
    meet. `clash` looks at the other facts.
    """
    exprs, idle = [e for s in statements for e in mentions(s)], idle_variables(statements, ())
    shapes = Shape(idle=idle), Shape(1, idle=idle, stretch=FARTHER)
    for shape in shapes[: 1 if _is_finite(statements) else 2]:
        try:
            space = space_for(statements, (), shape=shape, classes=classes_of(setting))
            found = _has_a_world(statements, space, was_drawn)
        except OverBudget:
            return None
        if found is not False:
            return found
    stated = [s for s in statements if isinstance(s, Stated)]
    if space.rough and len(stated) < len(statements):
        return some_world_fits(setting, stated)
    return space.rough or not only_means_matter(exprs)


def is_impossible(setting: Setting, statements: Sequence[Statement]) -> bool:
    return some_world_fits(setting, statements) is False


def _pieces(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Each component, then, for ones too large to solve whole, the lines within each statement's
    variables.
    """
    idle = idle_variables(statements, ())
    has_supports = any(isinstance(s, Stated) and isinstance(s.line, Support) for s in statements)
    binding = [
        s
        for s in statements
        if (not roots(s.of) <= idle if isinstance(s, Link) else isinstance(s, Stated) or has_supports)
    ]
    for _, part in components(binding):
        if any(isinstance(s, Stated) for s in part):
            yield part
            scopes = [s.variables for s in part]
            if len(frozenset().union(*scopes)) > 4:
                for scope in dict.fromkeys(scopes):
                    local = [s for s, own in zip(part, scopes, strict=True) if own <= scope]
                    if sum(isinstance(s, Stated) for s in local) > 1 and len(local) < len(part):
                        yield local


def _reconciliations(
    setting: Setting, statements: Sequence[Statement], conflict: Sequence[Line]
) -> Iterator[str]:
    for assumption in conflict:
        if isinstance(assumption, Assumption) and isinstance(assumption.body, Invariance):
            for kind in kinds_for(assumption.body):

                def fits(size: float, kind: Kind = kind, loosened: Assumption = assumption) -> bool:
                    return not is_impossible(
                        setting,
                        [
                            evolve(s, slack=Slack(kind, Fraction(size)))
                            if isinstance(s, Link) and s.origin == loosened
                            else s
                            for s in statements
                        ],
                    )

                if (size := least(fits, kind)) is not None:
                    yield with_slack(assumption, Slack(kind, size))
                    break
    if not any(isinstance(line, Assumption) for line in conflict):
        facts = [line for line in conflict if isinstance(line, Stated) and isinstance(line.line, Fact)]

        def widened(line: Stated, by: Number) -> Stated:
            assert isinstance(line.line, Fact)
            return evolve(line, line=evolve(line.line, low=line.line.low - by, high=line.line.high + by))

        size = least(
            lambda by: (
                not is_impossible(
                    setting,
                    [
                        widened(s, Fraction(by)) if s in facts and isinstance(s, Stated) else s
                        for s in statements
                    ],
                )
            ),
            "plain",
        )
        for line in facts if size is not None else ():
            fact = widened(line, size or 0).line
            assert isinstance(fact, Fact)
            subject = fact.subject or "this quantity"
            yield f"{subject} in [{number(max(fact.low, -1e9))}, {number(min(fact.high, 1e9))}]"


def _explained(setting: Setting, statements: Sequence[Statement]) -> Refuted:
    conflict = list(dict.fromkeys(line for s in statements if (line := line_of(s)) is not None))
    with Allowance(Seconds.PARING_A_CONFLICT):
        for line in sorted(conflict, key=lambda line: (isinstance(line, Stated), span_of(line).text)):
            fewer = [other for other in conflict if other != line]
            if is_impossible(setting, [s for s in statements if line_of(s) in fewer]):
                conflict = fewer
    reconciliations: list[str] = []
    with Allowance(Seconds.RECONCILING):
        reconciliations.extend(_reconciliations(setting, statements, conflict))
    return Refuted(
        "no world fits these lines together",
        tuple(sorted(dict.fromkeys(map(span_of, conflict)), key=lambda span: span.start)),
        tuple(line for line in conflict if isinstance(line, Assumption)),
        tuple(reconciliations),
    )


@frozen(eq=False, slots=False)
class Consistency:
    """Whether the lines of a setting fit together."""

    setting: Setting
    conflicting: Sequence[Statement]
    is_sure: bool  # false if no conflict was found only because a search gave out

    @cached_property
    def refuted(self) -> Refuted | None:
        return _explained(self.setting, self.conflicting) if self.conflicting else None


def _was_drawn(setting: Setting, statements: Sequence[Statement]) -> bool:
    variables = base_variables(e for s in statements if isinstance(s, Stated) for e in mentions(s))
    return random_law(setting, variables, "target") is not None


def consistency(setting: Setting) -> Consistency:
    is_sure = True
    for statements in _pieces(statements_of(setting)):
        fits = some_world_fits(setting, statements, partial(_was_drawn, setting, statements))
        if fits is False:
            return Consistency(setting, statements, True)
        is_sure &= fits is not None or not (_is_finite(statements) and is_small(setting, statements, ()))
    return Consistency(setting, (), is_sure)
