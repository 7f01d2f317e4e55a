"""What an answer needed to know of the target."""

from collections.abc import Iterable

from shiftspec.identify.planner import Route
from shiftspec.language.expr import base_variables
from shiftspec.plan import Reweight, Setting, Take

KINDS = ("none", "stated facts", "unlabelled rows", "labels")


def most_information(kinds: Iterable[str]) -> str:
    return max(kinds, key=KINDS.index, default=KINDS[0])


def information_of(route: Route, setting: Setting) -> str:
    sampled, kinds = {seen.name for seen in setting.observations}, []
    for step in (step for plan in route.distinct_plans for step in plan.every_step()):
        if isinstance(step, Reweight):
            kinds.append("stated facts")
        elif isinstance(step, Take) and step.role == "target" and isinstance(step.origin, str):
            labelled = not setting.outcomes.isdisjoint(base_variables(step.factor.variables))
            kinds.append(
                "stated facts" if step.origin not in sampled else "labels" if labelled else "unlabelled rows"
            )
    return most_information(kinds)
