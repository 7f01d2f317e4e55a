"""Specs that no world fits: the lines that conflict, and the least slack that would reconcile them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from attrs import evolve

from shiftspec.findings import Refuted
from shiftspec.identify.numbers import components, problem_for
from shiftspec.identify.slackening import Kind, kinds_for, least, with_slack
from shiftspec.language.expr import Number, roots
from shiftspec.language.printing import number
from shiftspec.language.spec import Assumption, Fact, Invariance, Slack
from shiftspec.plan import Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld
from shiftspec.worlds.regions import only_means_matter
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


def is_impossible(setting: Setting, statements: Sequence[Statement]) -> bool:
    """True only on proof. With stand-ins, that takes two unrelated ones that both fail."""
    trusting = Setting(
        evolve(setting.spec, source=None), evolve(setting.target, facts=(), supports=()), (), ()
    )
    for variant in (0, 1):
        try:
            problem = problem_for(trusting, statements, (), variant)
            problem.any_world(trusting=True)
        except NoWorld:
            if all(
                v.type.finite and not v.type.open
                for v in roots(e for s in statements for e in mentions(s)) - idle_variables(statements, ())
            ):
                return True
            continue
        except OverBudget:
            pass
        return False
    return only_means_matter([e for s in statements for e in mentions(s)])


def _pieces(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Each component, then, for ones too large to solve whole, the lines within each statement's
    variables.
    """
    for _, part in components(statements):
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


def refutation(setting: Setting, explain: bool = True) -> Refuted | None:
    for statements in _pieces(statements_of(setting)):
        if is_impossible(setting, statements):
            if not explain:
                return Refuted("", (), ())
            conflict = list(dict.fromkeys(line for s in statements if (line := line_of(s)) is not None))
            for line in sorted(conflict, key=lambda line: (isinstance(line, Stated), span_of(line).text)):
                fewer = [other for other in conflict if other != line]
                if is_impossible(setting, [s for s in statements if line_of(s) in fewer]):
                    conflict = fewer
            return Refuted(
                "no world fits these lines together",
                tuple(sorted(dict.fromkeys(map(span_of, conflict)), key=lambda span: span.start)),
                tuple(line for line in conflict if isinstance(line, Assumption)),
                tuple(_reconciliations(setting, statements, conflict)),
            )
    return None
