"""A sample is its own estimate."""

from collections.abc import Sequence
from functools import partial

from attrs import evolve, frozen

from shiftspec.plugin import (
    Expr,
    Law,
    Plan,
    Reweighting,
    Samples,
    Slack,
    Take,
    Worlds,
    condensed,
    normalised,
    padded,
    unsigned,
)
from shiftspec_estimators.shapes import opening


def reweightings(law: Law, step: Take, slack: Slack, fixed: Sequence[Expr] = ()) -> Worlds:
    """Slack lets the rows at each value of what is given trade weight. What is `fixed` takes no new value."""
    law = unsigned(law)
    law = padded(law, [*step.factor.given, *fixed]) if slack.kind == "tv" else law
    return Reweighting(law, law.rows.groups(step.factor.given)[0], slack)


def whole_factor(law: Law, step: Take, plan: Plan) -> Law:
    """Slack limits the odds of whole values, so those must stay apart."""
    finite = [expr for expr in step.factor.variables if expr.type.finite]
    law = normalised(condensed(law, list(dict.fromkeys([*plan.keep, *finite])), plan.tests))
    return evolve(
        law, vary=partial(reweightings, law, step) if set(step.factor.given) <= set(finite) else None
    )


@frozen
class Direct:
    """Reads everything from one sample."""

    def declines(self, plan: Plan) -> str | None:
        only = plan.steps[0] if len(plan.steps) == 1 and not plan.partial else None
        return (
            None
            if isinstance(only, Take) and isinstance(only.origin, str)
            else "it needs one sample that shows all that the claim reads"
        )

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        (step,) = plan.steps
        assert isinstance(step, Take)
        return whole_factor(opening(plan, samples[step].law), step, plan)
