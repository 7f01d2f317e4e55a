"""The phases in a row: parse, resolve, bind, plan, and for `run` read, test and estimate. Nothing here prints."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from shiftspec.findings import Answer, AssumptionStatus, Findings, Refuted
from shiftspec.identify.implications import implications, status_before_testing
from shiftspec.identify.judge import Judge
from shiftspec.identify.questions import questions_of
from shiftspec.language.diagnostics import Diagnostic, SpecError
from shiftspec.language.expr import tests_in
from shiftspec.language.spec import Claim, Factor, Spec
from shiftspec.plan import Observation, setting_for
from shiftspec.tables.binding import bind, expected_observations

Progress = Callable[[str], None]


def evaluating(spec: Spec, claim: Claim, observations: Iterable[Observation]) -> tuple[Observation, ...]:
    """Rows that shaped a model cannot also evaluate it."""
    fitted = {spec.models[name].fitted_on for name in claim.models}
    return tuple(seen for seen in observations if seen.name not in fitted)


def _unused(spec: Spec, answers: Sequence[Answer]) -> Iterator[Diagnostic]:
    used = {
        name
        for answer in answers
        for name in (*answer.uses, *(n for other in answer.alternatives for n in other.uses))
    }
    settled = all(answer.verdict not in ("undecided", "refuted") for answer in answers)
    for assumption in spec.assumptions if answers and settled else ():
        if assumption.name not in used:
            yield Diagnostic(
                "unused-assumption", "no claim uses this assumption", assumption.span, severity="warning"
            )


def _in_order(
    spec: Spec,
    answers: Iterable[Answer],
    statuses: Iterable[AssumptionStatus],
    diagnostics: Iterable[Diagnostic],
    **rest: Any,
) -> Findings:
    found = tuple(answers)
    places = {assumption.name: place for place, assumption in enumerate(spec.assumptions)}
    refuted = {
        (a.name, answer.target)
        for answer in found
        if isinstance(answer.finding, Refuted)
        for a in answer.finding.assumptions
    }
    marked = [
        evolve(s, status="refuted") if (s.name, s.target) in refuted and not s.group else s for s in statuses
    ]
    notes = [*diagnostics, *_unused(spec, found)]
    if not spec.claims:
        notes.append(
            Diagnostic(
                "no-claims",
                "this spec makes no claim",
                hint="add one, as in `claim accuracy`",
                severity="warning",
            )
        )
    return Findings(
        spec.path,
        found,
        tuple(sorted(marked, key=lambda status: places[status.name])),
        tuple(dict.fromkeys(notes)),
        resolved=spec,
        **rest,
    )


def _refuse_fitted(spec: Spec, claim: Claim, whole: Judge, own: Judge) -> Iterator[Diagnostic]:
    for question in list(questions_of(claim, spec))[:1] if own is not whole else ():
        if (
            not isinstance(question.subject, Factor)
            and whole.planner.routes(question.subject)
            and not own.planner.routes(question.subject)
        ):
            model = next(spec.models[name] for name in claim.models if spec.models[name].fitted_on)
            yield Diagnostic(
                "fitted-on",
                f"this needs the rows of `{model.fitted_on}`, and `{model.name}` was fitted on them",
                claim.span,
                "evaluate on rows that were held out, as a `sample` of their own",
            )


def check(spec: Spec, data: Mapping[str, Any] | None = None, plugins: Iterable[object] = ()) -> Findings:
    observations = expected_observations(spec, bind(spec, data or {}))
    answers, statuses, diagnostics = [], [], list(_named_estimators(spec, plugins))
    for target in spec.targets:
        setting = setting_for(spec, target, observations)
        judges = {setting.observations: (whole := Judge(setting))}
        for claim in spec.claims:
            seen = evaluating(spec, claim, setting.observations)
            judge = judges.setdefault(seen, Judge(evolve(setting, observations=seen)))
            diagnostics += _refuse_fitted(spec, claim, whole, judge)
            answers += map(judge.answer, questions_of(claim, spec))
        implied = [] if whole.refuted else implications(whole.planner)
        statuses += (
            status_before_testing(whole.planner, assumption, implied) for assumption in setting.assumptions
        )
    return _in_order(spec, answers, statuses, diagnostics)


def _named_estimators(spec: Spec, plugins: Iterable[object]) -> Iterator[Diagnostic]:
    if any(claim.using for claim in spec.claims):
        from shiftspec.estimate.registry import discover

        registry = discover(plugins)
        yield from registry.problems
        for using in filter(None, (claim.using for claim in spec.claims)):
            try:
                registry.named(using)
            except SpecError as error:
                yield from error.diagnostics


def run(
    spec: Spec,
    data: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
    engine: str = "duckdb",
    progress: Progress | None = None,
) -> Findings:
    from shiftspec.estimate.answers import Answerer
    from shiftspec.estimate.checking import check_against_rows
    from shiftspec.estimate.execution import Executor
    from shiftspec.estimate.registry import discover
    from shiftspec.tables.reading import expressions_of, read

    tell = progress or (lambda _: None)
    registry = discover(plugins)
    rows = read(spec, bind(spec, data or {}, engine), progress)
    spec, tests = rows.spec, tests_in(expressions_of(rows.spec))
    answers, statuses, diagnostics = [], [], [*registry.problems, *rows.diagnostics]
    for target in spec.targets:
        setting = setting_for(spec, target, rows.observations)
        whole = Judge(setting)
        executor = Executor(whole.setting, rows.samples, registry, tests)
        tell(f"testing the assumptions for {target.name}")
        checked = check_against_rows(executor, whole.planner, 1 / len(spec.targets))
        answerers = {setting.observations: Answerer(whole, executor, checked)}
        for claim in spec.claims:
            tell(f"estimating {claim.name} for {target.name}")
            seen = evaluating(spec, claim, setting.observations)
            answerer = answerers.setdefault(
                seen, Answerer(Judge(evolve(setting, observations=seen)), executor, checked)
            )
            diagnostics += _refuse_fitted(spec, claim, whole, answerer.whole)
            answers += map(answerer.answer, questions_of(claim, spec))
        statuses += checked.statuses
        diagnostics += (diagnostic for answerer in answerers.values() for diagnostic in answerer.diagnostics)
    return _in_order(spec, answers, statuses, diagnostics, samples=rows.summaries)
