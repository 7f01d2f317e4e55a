"""A spec after resolution: every name looked up, every expression typed."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, TypeAlias

from attrs import evolve, field, frozen

from shiftspec.language.diagnostics import NOWHERE, Span
from shiftspec.language.expr import PROBABILITY, Const, Expr, Number, Op, Role, Variable, op
from shiftspec.language.parser import Syntax
from shiftspec.language.printing import number, show, show_all


@frozen
class Factor:
    of: tuple[Expr, ...]
    given: tuple[Expr, ...] = ()

    @property
    def variables(self) -> tuple[Expr, ...]:
        return (*self.of, *self.given)

    def written(self, symbol: str = "P") -> str:
        return f"{symbol}({show_all(self.of)}{' | ' if self.given else ''}{show_all(self.given)})"


@frozen
class Slack:
    kind: Literal["ratio", "odds", "tv"]
    size: Number

    @property
    def distance(self) -> Number:
        """A bound on the total variation that this slack allows."""
        return self.size if self.kind == "tv" else (self.size - 1) / (self.size + 1)

    @property
    def merged(self) -> "Slack":
        """What is left when values are merged: odds do not survive that, and the ratio they imply does."""
        return Slack("ratio", self.size) if self.kind == "odds" else self

    def __str__(self) -> str:
        return f"within {self.kind} {number(self.size)}"


@frozen
class Adaptation:
    """`recalibrates` and `updates` correct a `base` model; `minimizing` picks the threshold for a
    `quantity`.
    """

    kind: Literal["recalibrates", "updates", "minimizing"]
    base: str | None = None
    order: Variable | None = None
    quantity: Expr | None = None


@frozen
class Model:
    output: Variable
    outcome: Variable
    scale: Literal["probability", "logit", "score", "decision", "number"]
    threshold: Number | None
    abstains: Expr | None = None
    fitted_on: str | None = None
    adaptation: Adaptation | None = None

    @property
    def name(self) -> str:
        return self.output.name

    def score(self, level: int = 1) -> Expr:
        """What ranks rows for one class."""
        if self.output.type.vector:
            whole = Op("softmax", (self.output,), self.output.type) if self.scale == "logit" else self.output
            position = Const(Fraction(level), self.outcome.type.levels[level])
            return Op(
                "component",
                (whole, position),
                PROBABILITY if self.scale == "logit" else evolve(self.output.type, vector=False, levels=()),
            )
        if self.scale == "decision":
            return op("=", self.output, Const(Fraction(level), self.outcome.type.levels[level]))
        return self.output if level else op("neg", self.output)

    def probability(self, level: int = 1) -> Expr:
        if self.output.type.vector or self.scale == "decision":
            return self.score(level)
        positive = Op("expit", (self.output,), PROBABILITY) if self.scale == "logit" else self.output
        return positive if level else Op("-", (Const(Fraction(1)), positive), PROBABILITY)

    def decision(self, threshold: Number | None = None) -> Expr:
        threshold = self.threshold if threshold is None else threshold
        if self.scale == "decision":
            return self.output
        if threshold is None:
            return Op("decision", (self.output,), self.outcome.type)
        return Op(">=", (self.score(), Const(threshold)), self.outcome.type)

    def confidence(self) -> Expr:
        if self.outcome.type.binary:
            return Op("if", (self.decision(), self.probability(1), self.probability(0)), PROBABILITY)
        levels = range(len(self.outcome.type.known_levels))
        return Op("max", tuple(self.probability(level) for level in levels), PROBABILITY)


@frozen
class Join:
    path: str
    keys: tuple[str, ...]
    span: Span = field(eq=False)


@frozen
class Design:
    """How one sample was, or will be, collected."""

    name: str
    span: Span = field(default=NOWHERE, eq=False)
    path: str | None = None
    filter: Expr | None = None
    joins: tuple[Join, ...] = ()
    observes: tuple[Variable, ...] | None = None
    columns: tuple[tuple[str, str], ...] = ()
    blanks: tuple[str, ...] = ()
    selected_on: tuple[Variable, ...] = ()
    cluster: tuple[str, ...] = ()
    weight: str | None = None


@frozen
class Fact:
    """`low <= quantity <= high`."""

    quantity: Expr
    low: Number
    high: Number
    span: Span = field(default=NOWHERE, eq=False)
    count: int | None = None  # how many rows it was counted on
    rounding: Number = 0  # half a unit in the last digit written
    strict: bool = False
    subject: str = field(default="", eq=False)  # the quantity as it was written


@frozen
class Support:
    condition: Expr
    span: Span = field(eq=False)


@frozen
class KnownLaw:
    variable: Variable
    family: str
    parameters: tuple[Number, ...]
    span: Span = field(eq=False)


@frozen
class Domain:
    name: str
    role: Role
    span: Span = field(default=NOWHERE, eq=False)
    samples: tuple[Design, ...] = ()
    facts: tuple[Fact, ...] = ()
    supports: tuple[Support, ...] = ()
    laws: tuple[KnownLaw, ...] = ()
    size: int | None = None
    split: Expr | None = None  # `each` in a target, `backtest` in the source

    @property
    def is_counted(self) -> bool:
        return bool(self.size) or any(fact.count for fact in self.facts)


@frozen
class Invariance:
    factor: Factor
    where: Expr | None = None
    slack: Slack | None = None

    def __str__(self) -> str:
        where = "" if self.where is None else f" where {show(self.where)}"
        return f"invariant {self.factor.written()}{where}{f' {self.slack}' if self.slack else ''}"


@frozen
class Independence:
    left: tuple[Expr, ...]
    right: tuple[Expr, ...]
    given: tuple[Expr, ...] = ()


@frozen
class MissingAtRandom:
    variable: Variable
    given: tuple[Expr, ...]
    slack: Slack | None

    def __str__(self) -> str:
        given = f" given {show_all(self.given)}" if self.given else ""
        return f"missing {self.variable.name} at random{given}{f' {self.slack}' if self.slack else ''}"


@frozen
class Tilt:
    terms: tuple[Expr, ...]


@frozen
class Diagram:
    parents: tuple[tuple[Variable, tuple[Variable, ...]], ...]  # parents come before their children
    stable: tuple[Variable, ...]


Body: TypeAlias = Invariance | Independence | MissingAtRandom | Tilt | Diagram


@frozen(cache_hash=True)
class Assumption:
    name: str
    body: Body = field(eq=False)
    about: str | None = None
    reason: str = field(default="", eq=False)
    span: Span = field(default=NOWHERE, eq=False)


@frozen
class Requirement:
    """What a claim asks of its quantity."""

    low: Number
    high: Number
    strict: bool = False
    negated: bool = False


@frozen
class Using:
    name: str
    options: tuple[tuple[str, int | float | str | bool], ...]
    span: Span = field(eq=False)


@frozen
class Claim:
    name: str
    text: str
    subject: Expr | Factor  # of two compared quantities: their difference
    span: Span = field(default=NOWHERE, eq=False)
    requirement: Requirement | None = None
    carries_over: bool = False  # `claim invariant ...`
    slack: Slack | None = None
    where: tuple[Expr, ...] = ()
    by: tuple[Expr, ...] = ()
    using: Using | None = None
    models: tuple[str, ...] = ()


@frozen(eq=False)
class Spec:
    syntax: Syntax = field(repr=False)
    folder: Path
    variables: Mapping[str, Variable]
    models: Mapping[str, Model]
    source: Domain | None
    targets: tuple[Domain, ...]
    assumptions: tuple[Assumption, ...]
    claims: tuple[Claim, ...]
    confidence: float
    groups: Mapping[str, tuple[Variable, ...]]
    found: Mapping[str, tuple[Any, ...]] | None  # what its rows showed, once they were read
    fitted: Mapping[str, Any]

    def short(self, exprs: Iterable[Expr]) -> str:
        """A list of variables, with any whole group under the group's name."""
        left, names = list(exprs), list[str]()
        for name, members in sorted(self.groups.items(), key=lambda group: -len(group[1])):
            if len(members) > 1 and set(members) <= set(left):
                left, names = [expr for expr in left if expr not in members], [*names, name]
        return ", ".join([*names, *map(show, left)])

    @property
    def path(self) -> str:
        return self.syntax.source.path

    @property
    def domains(self) -> tuple[Domain, ...]:
        return (self.source, *self.targets) if self.source else self.targets
