"""One source and one target, with or without their rows: the thing that questions are put to."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from attrs import evolve, field, frozen

from shiftspec.findings import Answer, AssumptionStatus, Ends, Undecided
from shiftspec.identify.implications import implications, status_before_testing
from shiftspec.identify.judge import Judge
from shiftspec.identify.planner import Planner
from shiftspec.identify.questions import Question
from shiftspec.language.expr import Expr, base_variables
from shiftspec.language.spec import Spec
from shiftspec.plan import Setting, setting_for, shaped_a_model
from shiftspec.worlds.budget import Allowance, Seconds

if TYPE_CHECKING:
    from shiftspec.estimate.answers import Answerer
    from shiftspec.estimate.checking import Checked
    from shiftspec.estimate.execution import Executor
    from shiftspec.estimate.registry import Registry
    from shiftspec.law.sample import Sample

P = ParamSpec("P")
T = TypeVar("T")


@frozen(eq=False, slots=False)
class Study:
    setting: Setting
    samples: "Mapping[str, Sample] | None" = None  # None for `check`
    registry: "Registry | None" = None
    part_of_risk: float = 1.0  # of the spec's allowance for false rejections
    group: Mapping[str, Any] = field(factory=dict)  # the value of `each`
    parent: "Study | None" = None  # whose tests of the assumptions stand for this one too
    memory: dict[object, Any] = field(factory=dict, init=False, repr=False)

    @property
    def spec(self) -> Spec:
        return self.setting.spec

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.setting)

    @cached_property
    def executor(self) -> "Executor":
        from shiftspec.estimate.execution import Executor
        from shiftspec.tables.demands import tests_of

        if self.parent and self.parent.samples is self.samples and self.parent.spec is self.spec:
            return self.parent.executor
        assert self.samples is not None and self.registry is not None
        return Executor(self.judge.setting, self.samples, self.registry, tests_of(self.spec))

    @cached_property
    def checked(self) -> "Checked":
        from shiftspec.estimate.checking import check_against_rows

        if self.parent:
            return self.parent.checked
        # A model looks better on the rows that shaped it, so they test nothing if their domain has others.
        setting = self.judge.setting
        fair = [seen for seen in setting.observations if not shaped_a_model(self.spec, seen)]
        kept = tuple(s for s in setting.observations if s in fair or all(s.role != f.role for f in fair))
        planner = (
            self.judge.planner
            if kept == setting.observations
            else Planner(evolve(setting, observations=kept))
        )
        return check_against_rows(self.executor, planner, self.part_of_risk)

    @cached_property
    def answerer(self) -> "Answerer":
        from shiftspec.estimate.answers import Answerer

        return Answerer(self.judge, self.executor, self.checked)

    @property
    def statuses(self) -> list[AssumptionStatus]:
        if self.samples is not None:
            return [evolve(status, group=self.group) for status in self.checked.statuses]
        implied = [] if self.judge.refuted else implications(self.judge.planner)
        return [
            status_before_testing(self.judge.planner, assumption, implied)
            for assumption in self.setting.assumptions
        ]

    def answer(self, question: Question) -> Answer:
        answer = self.judge.blank_answer(question, Undecided("the search reached its limit of work"))
        with Allowance(Seconds.CLAIM):
            answer = (self.judge if self.samples is None else self.answerer).answer(question)
        return evolve(answer, group={**self.group, **answer.group})

    def range_of(self, question: Question) -> tuple[Ends, Ends] | None:
        """Bounds and interval, for trying out variations."""
        return (self.judge if self.samples is None else self.answerer).range_of(question)

    def showing(self, role: str, exprs: Sequence[Expr], selection: Sequence[Expr] = ()) -> "Sample | None":
        """A sample that records these in every row, and was selected on nothing outside `selection`."""
        for seen in self.setting.observations:
            sample = (self.samples or {}).get(seen.name)
            complete = set(seen.blank).isdisjoint(base_variables(exprs)) and set(
                base_variables(exprs)
            ) <= set(base_variables(seen.variables))
            if (
                seen.role == role
                and sample is not None
                and complete
                and set(seen.selected_on) <= set(selection)
                and all(map(sample.rows.has, exprs))
            ):
                return sample
        return None

    def varied(
        self, setting: Setting | None = None, samples: "Mapping[str, Sample] | None" = None
    ) -> "Study":
        return evolve(
            self,
            setting=setting or self.setting,
            samples=self.samples if samples is None else samples,
            parent=self,
        )

    def respecified(self, spec: Spec, samples: "Mapping[str, Sample] | None" = None) -> "Study":
        """The same study of a spec that was resolved again."""
        target = next(domain for domain in spec.targets if domain.name == self.setting.target.name)
        return self.varied(setting_for(spec, target, self.setting.observations), samples)


def remembered(work: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate[Study, P], T]:
    """Kept on the study, so that the result goes when the study's rows do."""

    def recall(study: Study, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (work, args) not in study.memory:
            study.memory[work, args] = work(study, *args, **kwargs)
        found: T = study.memory[work, args]
        return found

    return recall
