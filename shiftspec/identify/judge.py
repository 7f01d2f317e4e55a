"""The verdict on a quantity from the spec alone: a proof if there is one, else numbers, else two worlds."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import evolve

from shiftspec.findings import (
    Alternative,
    Answer,
    Bounded,
    Ends,
    Figure,
    Identified,
    Reasoning,
    Refuted,
    Undecided,
    Verdict,
    outcome_of,
)
from shiftspec.identify.carrying import proof_for_a_rate, proof_of
from shiftspec.identify.explain import reasoning, shift_of
from shiftspec.identify.planner import Planner, Route
from shiftspec.identify.questions import Question, thresholds_of
from shiftspec.identify.substitution import Substituted, constant_value, substituted
from shiftspec.language.expr import Expr, Op, Variable, base_variables, walk
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Factor, Invariance
from shiftspec.plan import Setting
from shiftspec.worlds.budget import Allowance, Seconds

if TYPE_CHECKING:
    from shiftspec.identify.refutation import Consistency


def _asked_if_blank(quantity: Expr) -> list[Variable]:
    return base_variables(
        part for part in walk([quantity]) if isinstance(part, Op) and part.name == "missing"
    )


class Judge:
    """Numerical libraries are imported only when a proof is not enough, so that most checks are instant."""

    def __init__(self, setting: Setting) -> None:
        self.stated = setting
        self.has_counts = any(domain.is_counted for domain in setting.domains)

    @cached_property
    def consistency(self) -> "Consistency":
        from shiftspec.identify.counted import generously
        from shiftspec.identify.refutation import consistency

        return consistency(generously(self.stated) if self.has_counts else self.stated)

    @cached_property
    def refuted(self) -> Refuted | None:
        if not self.stated.states_numbers:
            return None
        from shiftspec.identify.clashes import clash

        return self.consistency.refuted or clash(
            self.consistency.setting, lambda other, quantity: Judge(other).facts_allow(quantity)
        )

    @cached_property
    def setting(self) -> Setting:
        if not self.has_counts:
            return self.stated
        from shiftspec.identify.counted import reconciled
        from shiftspec.identify.refutation import consistency

        is_reconcilable = consistency(self.stated).conflicting and not self.consistency.conflicting
        return reconciled(self.stated) if is_reconcilable else self.stated

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.setting)

    def by_cancelling(self, quantity: Expr) -> tuple[Substituted, Identified | None]:
        simpler = substituted(self.planner, quantity)
        value = constant_value(simpler.quantity)
        how = (
            "Its terms carry over from the source, where they are known or cancel."
            if simpler.uses
            else "It follows from the stated laws and figures."
        )
        why = Reasoning(
            simpler.uses, simpler.conditions, (how,), (how,), shift_of(simpler.uses, self.setting)
        )
        return simpler, None if value is None else Identified(why, value)

    def by_route(self, routes: Sequence[Route]) -> Identified:
        return Identified(
            reasoning(routes[0], self.setting),
            None,
            tuple(Alternative(tuple(a.name for a in r.uses)) for r in routes[1:]),
        )

    def settled_by_facts(self, quantity: Expr, quickly: bool = False) -> Identified | Undecided | None:
        """An answer that no sample could change."""
        if self.setting.states_numbers:
            from shiftspec.identify.supports import never_met

            if event := never_met(self.setting, quantity):
                return Undecided(f"it is undefined in every world: nothing can have {event}")
        if not self.setting.blank.isdisjoint(_asked_if_blank(quantity)):
            return Undecided(
                "it asks which outcomes are blank, and a claim is about their true values; to judge the "
                "labelled rows alone, filter the `data` line with `where not missing(...)`"
            )
        simpler, constant = self.by_cancelling(quantity)
        if constant or not self.setting.states_numbers or _asked_if_blank(quantity):
            return constant
        from shiftspec.identify.solving import one_value

        return one_value(self.planner, quantity, simpler, quickly)

    def verdict(self, quantity: Expr, with_repairs: bool = True) -> Verdict:
        if self.refuted:
            return self.refuted
        if settled := self.settled_by_facts(quantity):
            return settled
        if routes := self.planner.routes(quantity):
            return self.by_route(routes)
        if _asked_if_blank(quantity):
            return Undecided("it is about blanks, which only a sample's rows can show")
        from shiftspec.identify.unproved import without_proof

        return without_proof(
            self.planner,
            quantity,
            self.by_cancelling(quantity)[0],
            self.identifies(quantity) if with_repairs else None,
        )

    def range_of(self, question: Question) -> tuple[Ends, Ends] | None:
        """What the facts alone allow: the bounds, and the same widened for any counts."""
        if isinstance(quantity := question.subject, Factor):
            return None
        ends = self.facts_allow(quantity)
        if ends is None or not self.has_counts:
            return ends and (ends, ends)
        from shiftspec.identify.counted import counted_interval

        return ends, counted_interval(self.stated, quantity, ends, self.setting is self.stated) or ends

    def facts_allow(self, quantity: Expr) -> Ends | None:
        simpler, constant = self.by_cancelling(quantity)
        if constant and constant.value is not None:
            return float(constant.value), float(constant.value)
        from shiftspec.identify.solving import facts_range

        return facts_range(self.planner, simpler.quantity)

    def identifies(self, quantity: Expr) -> Callable[[Setting], bool]:
        def test(changed: Setting) -> bool:
            judge = Judge(changed)
            with Allowance(Seconds.REPAIR):
                found = bool(judge.planner.routes(quantity)) or isinstance(
                    judge.settled_by_facts(quantity, quickly=True), Identified
                )
                return found and not (changed.states_numbers and judge.consistency.conflicting)
            return False

        return test

    def notes_on_laws(self, uses: Sequence[Assumption]) -> list[str]:
        laws = [{law.variable: law for law in domain.laws} for domain in self.stated.domains]
        given = [
            e
            for a in uses
            if isinstance(a.body, Invariance)
            for e in a.body.factor.given
            if len(laws) == 2 and e in laws[0] and e in laws[1]
        ]
        if not given:
            return []
        from shiftspec.worlds.laws import ratio_has_infinite_variance

        return [
            f"The known density ratio of {show(e)} has infinite variance: "
            "weighted estimates converge slowly, and rest on a few rows."
            for e in dict.fromkeys(given)
            if isinstance(e, Variable) and ratio_has_infinite_variance(laws[0][e], laws[1][e])
        ]

    def blank_answer(self, question: Question, finding: Verdict) -> Answer:
        return Answer(
            question.claim,
            self.stated.target.name,
            question.group,
            finding,
            thresholds=thresholds_of(question.claim, self.stated.spec),
        )

    def answer(self, question: Question) -> Answer:
        if self.refuted:
            return self.blank_answer(question, self.refuted)
        if isinstance(question.subject, Factor):
            if not self.setting.states_numbers and (
                proof := proof_of(self.planner, question, question.subject)
            ):
                return evolve(self.blank_answer(question, proof), outcome="holds")
            from shiftspec.identify.comparing import factor_answer

            return factor_answer(self, question, question.subject)
        if proof := proof_for_a_rate(self.planner, question):
            return evolve(self.blank_answer(question, proof), outcome="holds")
        return self.with_numbers(question, question.subject, self.verdict(question.subject))

    def with_numbers(self, question: Question, quantity: Expr, finding: Verdict) -> Answer:
        if isinstance(finding, Identified) and self.stated.states_numbers and not self.consistency.is_sure:
            finding = Undecided("the search could not tell whether the stated facts fit together")
        answer = self.blank_answer(question, finding)
        answer = evolve(answer, notes=tuple(self.notes_on_laws(answer.reasoning.uses)))
        value = finding.value if isinstance(finding, Identified) else None
        exact = answer.bounds if value is None else (value, value)
        interval: Ends | None = None
        if exact and self.has_counts:
            from shiftspec.identify.counted import counted_interval

            interval = counted_interval(
                self.stated, quantity, (float(exact[0]), float(exact[1])), self.setting is self.stated
            )
            interval = interval and (min(interval[0], float(exact[0])), max(interval[1], float(exact[1])))
            interval = interval if interval and interval[0] < interval[1] else None
            if self.setting is not self.stated and isinstance(finding, Identified | Bounded):
                note = (
                    "The counts disagree by chance, "
                    "and were moved to nearby ones that agree under the assumptions."
                )
                why = evolve(finding.reasoning, uses=self.stated.assumptions)
                answer = evolve(answer, finding=evolve(finding, reasoning=why), notes=(*answer.notes, note))
        if self.setting.states_numbers and not isinstance(finding, Undecided):
            from shiftspec.identify.stated_gaps import with_stated_gap

            answer = with_stated_gap(self.setting, question, answer)
            beside = (
                None
                if question.in_source is None
                else self.settled_by_facts(question.in_source, quickly=True)
            )
            if isinstance(beside, Identified) and beside.value is not None:
                answer = evolve(answer, source=Figure(float(beside.value)))
        if question.requirement and (ends := interval or exact):
            return evolve(answer, interval=interval, outcome=outcome_of(question.requirement, *ends))
        return evolve(answer, interval=interval, outcome="open" if question.claim.carries_over else None)
