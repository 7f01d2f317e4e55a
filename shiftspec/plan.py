"""What is known about one source and one target, and the steps that build a law from it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from attrs import evolve, field, frozen

from shiftspec.language.expr import Expr, Role, Variable, base_variables
from shiftspec.language.spec import (
    Assumption,
    Domain,
    Factor,
    Independence,
    Invariance,
    MissingAtRandom,
    Slack,
    Spec,
    Tilt,
)


@frozen
class Observation:
    """The law of `variables` given `selected_on`, as one sample shows it."""

    name: str
    role: Role
    variables: tuple[Expr, ...]
    selected_on: tuple[Expr, ...] = ()
    blank: tuple[Variable, ...] = ()  # outcomes that some rows lack
    is_range: bool = False  # stated facts that limit the law without fixing it


@frozen(eq=False)
class Setting:
    spec: Spec
    target: Domain
    assumptions: tuple[Assumption, ...]
    observations: tuple[Observation, ...]

    @property
    def domains(self) -> tuple[Domain, ...]:
        return (self.spec.source, self.target) if self.spec.source else (self.target,)

    @property
    def states_numbers(self) -> bool:
        return any(domain.facts or domain.laws or domain.supports for domain in self.domains)

    @property
    def outcomes(self) -> frozenset[Variable]:
        return frozenset(base_variables(model.outcome for model in self.spec.models.values()))

    @property
    def blank(self) -> frozenset[Variable]:
        return frozenset(variable for seen in self.observations for variable in seen.blank)

    def name_of(self, role: Role) -> str:
        return self.spec.source.name if role == "source" and self.spec.source else self.target.name

    def roles_of(self, assumption: Assumption) -> tuple[Role, ...]:
        return tuple(domain.role for domain in self.domains if assumption.about in (None, domain.name))

    def with_domains(self, change: Callable[[Domain], Domain]) -> "Setting":
        source = self.spec.source and change(self.spec.source)
        return evolve(self, spec=evolve(self.spec, source=source), target=change(self.target))

    def without(self, assumptions: Iterable[Assumption]) -> "Setting":
        dropped = set(assumptions)
        return evolve(self, assumptions=tuple(a for a in self.assumptions if a not in dropped))


def shaped_a_model(spec: Spec, seen: Observation) -> bool:
    return any(model.fitted_on == seen.name for model in spec.models.values())


def setting_for(spec: Spec, target: Domain, observations: Iterable[Observation]) -> Setting:
    names = {None, target.name, spec.source and spec.source.name}
    samples = {design.name for domain in (spec.source, target) if domain for design in domain.samples}
    # In order of name, so that the order of statements decides nothing.
    assumptions = sorted((a for a in spec.assumptions if a.about in names), key=lambda a: a.name)
    return Setting(spec, target, tuple(assumptions), tuple(o for o in observations if o.name in samples))


@frozen
class Take:
    """Read a factor from a sample or from stated facts, or work it out by a plan of its own.

    It is borrowed when `role` is not the role of the plan that it stands in.
    """

    factor: Factor
    role: Role
    origin: "str | Plan"
    assumption: Assumption | None = field(default=None, eq=False)
    hints: tuple[Expr, ...] = ()  # functions of what is given, such as a model's output
    slack: Slack | None = None
    where: Expr | None = None  # elsewhere the factor is unknown
    complete: tuple[Variable, ...] = ()  # only the rows that record these
    keep: tuple[Expr, ...] = field(default=(), eq=False)  # what later steps and the claim need
    shown: frozenset[Expr] = field(default=frozenset(), eq=False)  # all that this origin's rows can speak for


@frozen
class Equation:
    """`seen` is a mixture of `channel` over the hidden values."""

    signal: tuple[Expr, ...]
    channel: "Plan"
    seen: "Plan"


@frozen
class Unmix:
    """Solve for the law of `hidden` within each value of `strata`."""

    hidden: tuple[Expr, ...]
    strata: tuple[Expr, ...]
    equations: tuple[Equation, ...]
    factor: Factor = field(eq=False)
    keep: tuple[Expr, ...] = field(default=(), eq=False)

    @property
    def has_one_channel(self) -> bool:
        """Whether a finite signal comes through the same channel in every stratum."""
        equation = self.equations[0]
        read = base_variables(e for part in equation.channel.steps for e in part.factor.variables)
        is_finite = all(expr.type.finite for expr in (*self.hidden, *equation.signal))
        return is_finite and set(read).isdisjoint(base_variables(self.strata))


@frozen
class Reweight:
    """Tilt a source sample until it has the target's means of `terms`."""

    terms: tuple[Expr, ...]
    sample: str
    factor: Factor = field(eq=False)
    keep: tuple[Expr, ...] = field(default=(), eq=False)


Step: TypeAlias = Take | Unmix | Reweight


@frozen
class Plan:
    """Steps that give one domain's law of `keep`, given `given`. Any margin will do for `given`."""

    role: Role
    steps: tuple[Step, ...]
    given: tuple[Expr, ...] = ()
    keep: tuple[Expr, ...] = ()
    tests: tuple[Expr, ...] = field(default=(), eq=False)  # cuts that merging similar rows must respect
    partial: bool = False  # the steps only list what the samples show: no formula builds the law from them
    lends: bool = False  # another plan will borrow from its rows, so no weight should be negative

    def every_step(self) -> Iterator[Step]:
        for step in self.steps:
            if isinstance(step, Unmix):
                for equation in step.equations:
                    yield from equation.channel.every_step()
                    yield from equation.seen.every_step()
            elif isinstance(step, Take) and isinstance(step.origin, Plan):
                yield from step.origin.every_step()
            yield step

    @property
    def samples(self) -> tuple[str, ...]:
        origins = (
            s.origin if isinstance(s, Take) else s.sample
            for s in self.every_step()
            if not isinstance(s, Unmix)
        )
        return tuple(dict.fromkeys(origin for origin in origins if isinstance(origin, str)))

    @property
    def has_slack(self) -> bool:
        return any(isinstance(step, Take) and step.slack for step in self.every_step())

    @property
    def borrowed(self) -> Take | None:
        """The second step, if the plan is one sample's rows completed by one factor from another."""
        if (
            len(self.steps) == 2
            and isinstance(self.steps[0], Take)
            and isinstance(self.steps[0].origin, str)
            and isinstance(self.steps[1], Take)
        ):
            return self.steps[1]
        return None


def variables_of(assumption: Assumption) -> tuple[Expr, ...]:
    match body := assumption.body:
        case Invariance():
            return (*body.factor.variables, *([] if body.where is None else [body.where]))
        case Independence():
            return (*body.left, *body.right, *body.given)
        case MissingAtRandom():
            return (body.variable, *body.given)
        case Tilt():
            return body.terms
    return tuple(variable for variable, _ in body.parents)
