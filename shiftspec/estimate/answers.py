"""The answer to a question once the rows have been read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product

from attrs import evolve

from shiftspec.estimate.blanks import without_blanks
from shiftspec.estimate.checking import Checked
from shiftspec.estimate.evaluation import NO_ESTIMATE, Estimate, Refusal, estimate
from shiftspec.estimate.execution import Executor, Fit
from shiftspec.estimate.powered import with_unlabelled_rows
from shiftspec.estimate.registry import Choice, PluginFault
from shiftspec.estimate.routeless import outer_range, reads_only_levels, without_a_route
from shiftspec.estimate.unidentified import as_bounds, leaves_out_a_line
from shiftspec.findings import (
    Alternative,
    Answer,
    Bounded,
    Ends,
    Figure,
    Identified,
    Refuted,
    Undecided,
    outcome_of,
)
from shiftspec.identify.carrying import proof_for_a_rate
from shiftspec.identify.explain import reasoning
from shiftspec.identify.judge import Judge
from shiftspec.identify.knowledge import RANGES
from shiftspec.identify.planner import Route
from shiftspec.identify.questions import Question
from shiftspec.identify.repairs import repairs_for
from shiftspec.language.diagnostics import Diagnostic, SpecError, listing
from shiftspec.language.expr import BLANK, Const, Expr, Mean, Op, base_variables, tests_in
from shiftspec.language.spec import Assumption, Factor
from shiftspec.law.borrowing import Uncovered
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.metrics.measure import NoRows
from shiftspec.plugin import Unreachable
from shiftspec.worlds.budget import Allowance

MOST_ROUTES = 4
SURE = 0.999
LEFT_OUT = "the rows leave it free, and no estimator can join them to what is stated of the outcome"


def _plainly(quantity: Expr) -> Expr:
    """`P(y = 1)` is the mean of `y`."""
    match quantity:
        case Mean(of=Op("=", (subject, Const(1)))) if subject.type.binary:
            return evolve(quantity, of=subject)
    return quantity


def _width(found: Estimate) -> float:
    return found.interval[1] - found.interval[0]


def _room(answer: Answer) -> float:
    ends = answer.verdict != "undecided" and (answer.interval or answer.bounds)
    return ends[1] - ends[0] if ends else math.inf


class Answerer:
    """For one target.

    `whole` judges the spec as written; `judge` uses only samples with rows, and no rejected assumption.
    """

    def __init__(self, whole: Judge, executor: Executor, checked: Checked) -> None:
        self.whole, self.executor, self.checked = whole, executor, checked
        self.rejected = {assumption for refusal in checked.rejected for assumption in refusal.assumptions}
        self.diagnostics: list[Diagnostic] = []
        self.allowances: dict[str, Allowance] = {}
        # Of the latest question alone: each estimate holds arrays as long as the samples.
        self.estimates: dict[Question, tuple[Route, Estimate]] = {}

    @cached_property
    def judge(self) -> Judge:
        setting = self.whole.stated
        drawn = tuple(seen for seen in setting.observations if seen.name in self.executor.drawn)
        if not self.rejected and len(drawn) == len(setting.observations):
            return self.whole
        return Judge(evolve(setting.without(self.rejected), observations=drawn))

    def refusal_of(self, assumptions: Sequence[Assumption]) -> Refuted | None:
        return next(
            (found for found in self.checked.rejected if not set(found.assumptions).isdisjoint(assumptions)),
            None,
        )

    def answer(self, question: Question) -> Answer:
        blank = self.whole.blank_answer
        if refuted := self.whole.refuted or self.checked.contradiction:
            return blank(question, refuted)
        using = question.claim.using
        try:
            choice = self.executor.registry.named(using) if using else None
            if isinstance(question.subject, Factor):
                from shiftspec.estimate.carrying import factor_answer

                return factor_answer(self, question, question.subject)
            answer = self.quantity_answer(question, question.subject, choice)
        except SpecError as error:
            self.diagnostics += error.diagnostics
            return blank(question, Undecided(error.diagnostics[0].message))
        except Refusal as refusal:
            assert using is not None
            message = f"`{using.name}` does not fit this claim: {refusal}"
            self.diagnostics.append(
                Diagnostic(
                    "unsuitable-estimator",
                    message,
                    using.span,
                    "leave out `using`, and the planner will choose",
                )
            )
            return blank(question, Undecided(message))
        except PluginFault as error:
            self.diagnostics.append(
                Diagnostic(
                    "broken-plugin",
                    str(error),
                    using.span if using else question.claim.span,
                    severity="warning",
                )
            )
            return blank(question, Undecided(str(error)))
        answer = self.within_stated_range(question.subject, answer)
        answer = evolve(answer, notes=(*answer.notes, *self.notes_on_blanks(question.subject, answer)))
        ends = answer.interval or answer.bounds
        if (
            question.requirement
            and ends
            and answer.verdict != "undecided"
            and (answer.outcome is None or answer.interval)
        ):
            answer = evolve(answer, outcome=outcome_of(question.requirement, *ends))
        if answer.outcome == "open" and not answer.gap:
            proof = proof_for_a_rate(self.judge.planner, question)
            if proof and set(proof.reasoning.uses) <= set(answer.reasoning.uses):
                answer = evolve(answer, outcome="holds", notes=(*answer.notes, *proof.reasoning.steps))
        return evolve(answer, source=answer.source or self.figure(question.in_source, question.conditions))

    def within_stated_range(self, quantity: Expr, answer: Answer) -> Answer:
        """A range that the spec states for this very quantity is exact, so no interval need leave it."""
        for fact in (
            fact
            for domain in self.whole.stated.domains
            if not domain.size
            for fact in domain.facts
            if fact.low < fact.high
        ):
            if (
                answer.interval
                and _plainly(expanded(fact.quantity, self.whole.stated.spec.models)) == _plainly(quantity)
                and answer.interval[0] < fact.high
                and answer.interval[1] > fact.low
            ):
                low, high = (
                    max(answer.interval[0], float(fact.low)),
                    min(answer.interval[1], float(fact.high)),
                )
                finding = answer.finding
                if isinstance(finding, Identified) and finding.value is not None:
                    finding = evolve(finding, value=min(max(finding.value, low), high))
                elif isinstance(finding, Bounded) and finding.bounds:
                    finding = evolve(
                        finding,
                        bounds=(
                            min(max(finding.bounds[0], low), high),
                            max(min(finding.bounds[1], high), low),
                        ),
                    )
                answer = evolve(answer, finding=finding, interval=(low, high))
        return answer

    def notes_on_blanks(self, quantity: Expr, answer: Answer) -> Iterator[str]:
        yield from (note for uses, note in self.checked.doubts if set(uses) <= set(answer.reasoning.uses))
        for variable in base_variables(tests_in([quantity])) if answer.estimator else ():
            if (
                BLANK in (self.whole.stated.spec.found or {}).get(variable.name, ())
                and not variable.type.finite
            ):
                yield f"Where {variable.name} is blank, a comparison with it counts as false."

    def figure(self, quantity: Expr | None, conditions: Sequence[Expr]) -> Figure | None:
        for route in self.judge.planner.routes(quantity)[:1] if quantity is not None else ():
            with suppress(*NO_ESTIMATE):
                if (found := estimate(self.executor, route, conditions)).is_point:
                    return Figure(found.bounds[0], found.interval)
        return None

    def fits_for(self, quantity: Expr, loose: bool) -> Iterator[tuple[Route, Fit]]:
        """Of a quantity that needs one law, by each route that the samples can bear."""
        for route in self.judge.planner.routes(quantity, loose):
            with suppress(*NO_ESTIMATE):
                yield route, self.executor.fit(route.distinct_plans[0])

    def range_of(self, question: Question) -> tuple[Ends, Ends] | None:
        """The bounds and the interval alone, with no account of them."""
        quantity = question.subject
        if isinstance(quantity, Factor):
            return None
        if isinstance(self.judge.settled_by_facts(quantity, quickly=True), Identified):
            return self.judge.range_of(question)
        choice = question.claim.using and self.executor.registry.named(question.claim.using)
        found: dict[object, tuple[Ends, Ends]] = {}
        routes = self.judge.planner.routes(quantity, loose=True)[:MOST_ROUTES]
        for route, chosen in product(routes, dict.fromkeys([choice, None])):
            with suppress(*NO_ESTIMATE, Refusal):
                if route.uses not in found:
                    estimated = self.attempt(question, route, chosen)
                    estimated = self.with_gap_patched(question, route, estimated, routes, chosen)[1]
                    found[route.uses] = estimated.bounds, estimated.interval
        narrowest = min(found.values(), key=lambda ends: ends[1][1] - ends[1][0], default=None)
        return narrowest or outer_range(self, question, quantity)

    def attempt(self, question: Question, route: Route, choice: Choice | None) -> Estimate:
        found = estimate(self.executor, route, question.conditions, choice)
        found.point(0).value  # noqa: B018 (raises if the quantity is undefined)
        return found if choice else with_unlabelled_rows(self.executor, route, found)

    def with_gap_patched(
        self,
        question: Question,
        route: Route,
        found: Estimate,
        others: Sequence[Route],
        choice: Choice | None,
    ) -> tuple[Route, Estimate]:
        """Where one route has no rows to borrow, another may: an audit of the gap, or labels within it.

        The route that covers more is the one patched.
        """
        for other in others if 0 < (found.gap or 0) <= 0.5 and not found.is_point else ():
            patches = [plan for plan in other.distinct_plans if plan.role == "target"]
            if other is not route and not other.weaknesses and len(patches) == 1:
                with suppress(*NO_ESTIMATE):
                    whole = estimate(self.executor, route, question.conditions, choice, patches[0])
                    if whole.bounds[1] - whole.bounds[0] < found.bounds[1] - found.bounds[0]:
                        return evolve(route, uses=tuple(dict.fromkeys([*route.uses, *other.uses]))), whole
        return route, found

    def quantity_answer(self, question: Question, quantity: Expr, choice: Choice | None) -> Answer:
        judge, planner = self.judge, self.judge.planner
        if settled := judge.settled_by_facts(quantity):
            return judge.with_numbers(question, quantity, settled)
        routes = [
            *planner.routes(quantity),
            *(route for route in planner.routes(quantity, loose=True) if route.weaknesses),
        ]
        if (
            self.judge is not self.whole
            and not any(not route.weaknesses for route in routes)
            and (lacking := self.needs_what_is_gone(question, quantity, bool(routes)))
        ):
            return lacking
        found: list[tuple[Route, Estimate]] = []
        obstacle: Exception | None = None

        def candidates() -> Iterator[Route]:
            yield from routes[:MOST_ROUTES]
            if choice or obstacle:  # a joint law can be within reach where a conditional one is not
                yield from planner.routes(quantity, loose=True, whole=True)[:MOST_ROUTES]

        for route in candidates():
            if (route.weaknesses and route.uses and any(e.is_point for _, e in found)) or any(
                route.uses == other.uses and set(other.weaknesses) <= set(route.weaknesses)
                for other, _ in found
            ):
                continue
            try:
                estimated = self.attempt(question, route, choice)
                found.append(self.with_gap_patched(question, route, estimated, routes[:MOST_ROUTES], choice))
            except Unreachable as error:
                return judge.blank_answer(
                    question, Refuted(str(error), tuple(a.span for a in route.uses), route.uses)
                )
            except (Undefined, Uncovered, Refusal) as error:
                obstacle = error if obstacle is None or isinstance(obstacle, Refusal) else obstacle
        if not found:
            if isinstance(obstacle, Refusal) and choice and choice.name != "linear_program":
                raise obstacle
            if isinstance(obstacle, Undefined) and not (
                isinstance(obstacle, NoRows) and self.only_the_lender_lacks(question, routes[0])
            ):
                return judge.blank_answer(
                    question, Undecided(f"it has no value in these samples: {obstacle}")
                )
            return self.around_blanks(question, quantity) or without_a_route(
                self, question, quantity, choice, obstacle
            )
        answer = self.best_of(question, found)
        if not isinstance(answer.finding, Bounded):
            return answer
        route, best = self.estimates[question]
        has_rows = any(seen.role == "target" for seen in self.judge.setting.observations)
        if RANGES in route.weaknesses:
            return self.narrowed_by_counts(question, quantity, answer) if has_rows and not choice else answer
        on_rows = all(name in self.executor.drawn for plan in route.distinct_plans for name in plan.samples)
        if not on_rows or not leaves_out_a_line(best):
            return answer
        if reads_only_levels(quantity) and not choice:
            return self.narrowed_by_counts(question, quantity, answer)
        finding = (
            Undecided(LEFT_OUT) if answer.verdict == "impossible" else evolve(answer.finding, sharp=False)
        )
        return evolve(answer, finding=finding)

    def narrowed_by_counts(self, question: Question, quantity: Expr, stated: Answer) -> Answer:
        """A formula gives a range, which the facts or rows that it cannot use may still narrow."""
        assert isinstance(stated.finding, Bounded)
        counted = without_a_route(self, question, quantity, None, None)
        if counted.verdict == "refuted" or stated.verdict == "impossible" or _room(counted) < _room(stated):
            self.estimates = {}
            return counted
        return stated if counted.sharp else evolve(stated, finding=evolve(stated.finding, sharp=False))

    @cached_property
    def on_complete_rows(self) -> "tuple[Answerer, str] | None":
        old = self.executor
        if (found := without_blanks(self.judge.setting, old.drawn)) is None:
            return None
        executor = Executor(found.setting, found.samples, old.registry, old.tests)
        return Answerer(Judge(found.setting), executor, self.checked), found.cause

    def around_blanks(self, question: Question, quantity: Expr) -> Answer | None:
        """Outer bounds, where the only obstacle is blanks in what a factor is conditioned on."""
        other, cause = self.on_complete_rows or (self, "")
        for route in other.judge.planner.routes(quantity, loose=True) if cause else ():
            with suppress(*NO_ESTIMATE):
                answer = other.best_of(question, [(route, other.attempt(question, route, None))])
                if route.uses and isinstance(finding := answer.finding, Bounded):
                    setting, names = self.judge.setting, answer.uses
                    why = evolve(
                        finding.reasoning, uses=tuple(a for a in setting.assumptions if a.name in names)
                    )
                    repairs = repairs_for(setting, quantity, (), self.judge.identifies(quantity))
                    return evolve(
                        answer,
                        finding=evolve(finding, cause=cause, reasoning=why, sharp=False, repairs=repairs),
                    )
        return None

    def only_the_lender_lacks(self, question: Question, route: Route) -> bool:
        """No rows to borrow from is a gap. No rows to speak about leaves nothing to say."""
        own = [
            self.executor.drawn[seen.name] for seen in self.judge.stated.observations if seen.role == "target"
        ]
        absent = any(not s.rows.mask(c for c in question.conditions if s.rows.has(c)).any() for s in own)
        return not absent and any(
            len(plan.steps) == 1 and getattr(plan.steps[0], "role", plan.role) != plan.role
            for plan in route.distinct_plans
        )

    def needs_what_is_gone(self, question: Question, quantity: Expr, has_bounds: bool) -> Answer | None:
        """The claim rests on a rejected assumption, or on a sample that is still to be collected."""
        planner = self.whole.planner
        settled = self.whole.settled_by_facts(quantity)
        strict = planner.routes(quantity)
        needs = (
            [settled.reasoning.uses]
            if isinstance(settled, Identified)
            else [route.uses for route in strict or planner.routes(quantity, loose=True)]
        )
        if strict and (clean := next((route for route in strict if not self.refusal_of(route.uses)), None)):
            waiting = [
                name
                for plan in clean.distinct_plans
                for name in plan.samples
                if name not in self.executor.samples
            ]
            if not has_bounds:
                return evolve(
                    self.whole.answer(question),
                    notes=(f"There is no number yet: {listing(dict.fromkeys(waiting))} has no data.",),
                )
        if not needs and self.rejected:
            from shiftspec.identify.solving import assumptions_bearing

            needs = [tuple(assumptions_bearing(self.whole.setting, quantity))]
        refusals = [self.refusal_of(uses) for uses in needs]
        if refusals and refusals[0] and (strict or not has_bounds):
            return evolve(
                self.whole.blank_answer(question, refusals[0]),
                source=self.figure(question.in_source, question.conditions),
            )
        return None

    def best_of(self, question: Question, found: Sequence[tuple[Route, Estimate]]) -> Answer:
        """The first route that gives one value, or else the narrowest; but no assumption is better, if
        it says as much.
        """
        route, best = min(
            found, key=lambda pair: 0 if pair[1].is_point else 1 + _width(pair[1]) + len(pair[0].uses) / 1e6
        )
        route, best = next(
            ((r, e) for r, e in found if not r.uses and _width(e) < _width(best)), (route, best)
        )
        for other, rival in found:
            if (
                rival is not best
                and (route.uses or other.uses)
                and any(a.limit(0, SURE) > b.limit(1, SURE) for a, b in ((best, rival), (rival, best)))
            ):
                uses = tuple(dict.fromkeys([*route.uses, *other.uses]))
                clash = (
                    f"the data rejects {listing(f'`{a.name}`' for a in uses)}: "
                    "two routes give answers that cannot both be right"
                )
                return self.judge.blank_answer(question, Refuted(clash, tuple(a.span for a in uses), uses))
        self.estimates = {question: (route, best)}
        why = reasoning(route, self.judge.setting)
        others = tuple(
            Alternative(tuple(a.name for a in r.uses), e.bounds[0], e.interval)
            for r, e in found
            if e is not best and e.is_point
        )
        answer = (
            self.judge.blank_answer(question, Identified(why, float(best.bounds[0]), others))
            if best.is_point
            and not (best.effective_n and any(plan.has_slack for plan in route.distinct_plans))
            else as_bounds(self, question, best, why, route.weaknesses)
        )
        exact = best.is_point and best.interval[0] == best.interval[1] and best.effective_n is None
        return evolve(
            answer,
            interval=None if exact else best.interval,
            outcome=outcome_of(question.requirement, *best.interval) if question.requirement else None,
            gap=best.gap,
            effective_n=best.effective_n,
            estimator=best.main.choice.name,
            estimator_reason=best.main.choice.reason,
            notes=(*answer.notes, *best.notes, *self.judge.notes_on_laws(route.uses)),
        )
