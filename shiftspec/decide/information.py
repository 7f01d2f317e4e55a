"""What an answer needed to know of the target."""

from collections.abc import Iterable

from shiftspec.decide.study import Study
from shiftspec.findings import Answer, Bounded, Identified
from shiftspec.identify.planner import Route
from shiftspec.identify.questions import Question
from shiftspec.language.expr import base_variables
from shiftspec.language.spec import Factor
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


def information_behind(study: Study, question: Question, answer: Answer) -> str:
    setting, quantity = study.setting, question.subject
    if isinstance(quantity, Factor) or not isinstance(answer.finding, Identified | Bounded):
        return "none"
    if study.samples is not None and question in study.answerer.estimates:
        route, found = study.answerer.estimates[question]
        gap, laws = found.main.gap, found.point(0).laws.values()
        has_labels_in_gap = gap and gap.mask.any() and any(law.evidence[1:] for law in laws)
        return "labels" if has_labels_in_gap else information_of(route, setting)
    own = [seen for seen in setting.observations if seen.role == "target"]
    stated = ["stated facts"] * bool(setting.target.facts or setting.target.laws)
    has_numbers = answer.value is not None or answer.bounds is not None
    if answer.estimator is None and has_numbers and setting.states_numbers:
        return most_information(stated)
    if answer.estimator is None and isinstance(answer.finding, Identified):
        routes = [] if has_numbers else study.judge.planner.routes(quantity)[:1]
        return most_information(information_of(route, setting) for route in routes)
    kinds = ["labels" if setting.outcomes & set(seen.variables) else "unlabelled rows" for seen in own]
    return most_information([*kinds, *stated])
