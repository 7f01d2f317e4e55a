"""Everything that a world must obey, in a few uniform kinds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TypeAlias

from attrs import evolve, field, frozen

from shiftspec.language.diagnostics import Span
from shiftspec.language.expr import Expr, Mean, Op, Role, Variable, base_variables, causes, roots, walk
from shiftspec.language.spec import (
    Assumption,
    Diagram,
    Fact,
    Independence,
    Invariance,
    KnownLaw,
    Slack,
    Support,
    Tilt,
)
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting

BOTH: tuple[Role, ...] = ("source", "target")


class _About:
    @cached_property
    def variables(self) -> frozenset[Variable]:
        assert isinstance(self, Link | Stated | Tilted)
        return frozenset(roots(mentions(self)))


@frozen(slots=False)
class Link(_About):
    """The law of `of` depends on `given` alone: not on `across`, and not on which of `roles` it is in."""

    of: tuple[Expr, ...]
    given: tuple[Expr, ...]
    across: tuple[Expr, ...] = ()
    roles: tuple[Role, ...] = BOTH
    where: Expr | None = None
    slack: Slack | None = None
    origin: Assumption | None = field(default=None, eq=False)
    certain: bool = False  # `of` is a function of `given`


@frozen(slots=False)
class Stated(_About):
    role: Role
    line: Fact | Support | KnownLaw


@frozen(slots=False)
class Tilted(_About):
    terms: tuple[Expr, ...]
    origin: Assumption


Statement: TypeAlias = Link | Stated | Tilted
Line: TypeAlias = Assumption | Stated


def line_of(statement: Statement) -> Line | None:
    return statement if isinstance(statement, Stated) else statement.origin


def span_of(line: Line) -> Span:
    return line.line.span if isinstance(line, Stated) else line.span


def mentions(statement: Statement) -> tuple[Expr, ...]:
    match statement:
        case Link():
            return (
                *statement.of,
                *statement.given,
                *statement.across,
                *([] if statement.where is None else [statement.where]),
            )
        case Tilted():
            return statement.terms
    line = statement.line
    return (
        line.quantity
        if isinstance(line, Fact)
        else line.condition
        if isinstance(line, Support)
        else line.variable,
    )


def _linear(fact: Fact, others: Sequence[Fact]) -> Fact:
    """Beside a stated mean, a standard deviation is a plain fact about the mean square."""
    match fact.quantity:
        case Op("sqrt", (Op("-", (Mean() as square, Op("*", (mean, _)))),)):
            for centre in (
                other.low for other in others if other.quantity == mean and other.low == other.high
            ):
                return evolve(
                    fact,
                    quantity=square,
                    low=max(fact.low, 0) ** 2 + centre**2,
                    high=fact.high**2 + centre**2,
                )
    return fact


@lru_cache(maxsize=64)
def statements_of(setting: Setting) -> list[Statement]:
    found: list[Statement] = []
    for domain in setting.domains:
        facts = [evolve(fact, quantity=expanded(fact.quantity, setting.spec.models)) for fact in domain.facts]
        lines: list[Fact | Support | KnownLaw] = [
            *(_linear(fact, facts) for fact in facts),
            *domain.supports,
            *domain.laws,
        ]
        found += [Stated(domain.role, line) for line in lines]
    # Laws bind only the masses of regions, which would let the two domains differ inside each.
    laws = Counter((law.variable, law.family, law.parameters) for d in setting.domains for law in d.laws)
    found += [Link((variable,), ()) for (variable, _, _), count in laws.items() if count > 1]
    for assumption in setting.assumptions:
        found += meaning(assumption, setting.roles_of(assumption))
    return found


def meaning(assumption: Assumption, roles: Sequence[Role]) -> Iterator[Statement]:
    match body := assumption.body:
        case Invariance():
            yield Link(
                body.factor.of, body.factor.given, where=body.where, slack=body.slack, origin=assumption
            )
        case Independence():
            yield from (Link(body.left, body.given, body.right, (role,), origin=assumption) for role in roles)
        case Tilt():
            yield Tilted(body.terms, assumption)
        case Diagram():
            earlier: list[Variable] = []
            stable = set(body.stable)
            for variable, parents in body.parents:
                others = tuple(v for v in earlier if v not in parents)
                if variable in stable:
                    yield Link((variable,), parents, others, origin=assumption)
                elif others:
                    yield from (
                        Link((variable,), parents, others, (role,), origin=assumption)
                        for role in diagram_roles(body, roles)
                    )
                earlier.append(variable)


def diagram_roles(diagram: Diagram, roles: Sequence[Role]) -> Sequence[Role]:
    """A stable mechanism ties the source in, even when `for` names the target."""
    return BOTH if diagram.stable else roles


def blind_to(hidden: Iterable[Variable], statements: Iterable[Statement]) -> list[Statement]:
    """What is left when nothing is known about these variables."""
    unknown = set(hidden)

    def clear(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(expr for expr in exprs if unknown.isdisjoint(base_variables([expr])))

    trimmed = (
        evolve(s, of=clear(s.of), across=clear(s.across)) if isinstance(s, Link) else s for s in statements
    )
    return [
        s for s in trimmed if clear(mentions(s)) == mentions(s) and not (isinstance(s, Link) and not s.of)
    ]


def idle_variables(statements: Sequence[Statement], exprs: Iterable[Expr]) -> frozenset[Variable]:
    """Variables that can be constant in every world without changing what is possible for the others.

    Nothing asks about them, states anything of them, or conditions on them, and summing them out of a link
    keeps it.
    """
    links = [s for s in statements if isinstance(s, Link)]
    needed = set(
        walk([*exprs, *(e for s in statements if not isinstance(s, Link) for e in mentions(s))], causes)
    )
    pending = links
    while active := [
        link
        for link in pending
        if not needed.isdisjoint(walk(link.of, causes))
        and (len(link.roles) == 2 or not needed.isdisjoint(walk(link.across, causes)))
    ]:
        pending = [link for link in pending if not any(link is other for other in active)]
        for link in active:
            fragile = [
                e for e in (*link.of, *link.across) if causes(e) or (link.slack and link.slack.kind == "odds")
            ]
            needed |= set(
                walk([*link.given, *fragile, *([] if link.where is None else [link.where])], causes)
            )
    return frozenset(
        v
        for link in links
        for v in walk(mentions(link), causes)
        if isinstance(v, Variable) and v not in needed
    )
