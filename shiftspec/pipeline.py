"""The phases in a row: bind, plan, and for `run` read, test, estimate and advise. Nothing here prints."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from shiftspec.decide.claims import answers_to, on_unfitted_rows
from shiftspec.decide.study import Study
from shiftspec.findings import Answer, AssumptionStatus, Comparison, Findings, Refuted
from shiftspec.identify.questions import questions_of
from shiftspec.language.diagnostics import Diagnostic, SpecError, choices, fault
from shiftspec.language.printing import show
from shiftspec.language.spec import Spec
from shiftspec.plan import setting_for
from shiftspec.tables.binding import Binding, bind, expected_observations

if TYPE_CHECKING:
    from shiftspec.tables.reading import Data

Tables = Mapping[str, Any] | None
Progress = Callable[[str], None]


def _unused(spec: Spec, answers: Sequence[Answer]) -> Iterator[Diagnostic]:
    used = {
        name
        for answer in answers
        for name in (
            *answer.uses,
            *answer.adapted_by,
            *(n for other in answer.alternatives for n in other.uses),
        )
    }
    settled = all(answer.verdict not in ("undecided", "refuted") for answer in answers)
    for assumption in spec.assumptions if answers and settled else ():
        if assumption.name not in used:
            yield Diagnostic(
                "unused-assumption", "no claim uses this assumption", assumption.span, severity="warning"
            )
    if not spec.claims:
        yield Diagnostic(
            "no-claims",
            "this spec makes no claim",
            hint="add one, as in `claim accuracy`",
            severity="warning",
        )


def _findings(
    spec: Spec, studies: Iterable[Study], diagnostics: list[Diagnostic], progress: Progress | None = None
) -> Findings:
    """Each study is done with before the next is made, so that many periods need no more memory than one."""
    answers: list[Answer] = []
    statuses: list[AssumptionStatus] = []
    shifts: list[Comparison] = []
    for study in studies:
        place = " ".join(map(str, [study.setting.target.name, *study.group.values()]))
        for claim in spec.claims:
            if progress:
                progress(f"estimating {claim.name} for {place}")
            answers += answers_to(study, claim, diagnostics)
        statuses += study.statuses
        if study.samples is not None:
            from shiftspec.decide.changes import comparison

            shifts += filter(None, [comparison(study)])
    targets = {domain.name: place for place, domain in enumerate(spec.targets)}
    claims = {claim.name: place for place, claim in enumerate(spec.claims)}
    assumptions = {assumption.name: place for place, assumption in enumerate(spec.assumptions)}
    answers.sort(key=lambda answer: (targets[answer.target], claims[answer.name]))
    refuted = {
        (a.name, answer.target)
        for answer in answers
        if isinstance(answer.finding, Refuted)
        for a in answer.finding.assumptions
    }
    statuses = [
        evolve(s, status="refuted") if (s.name, s.target) in refuted and not s.group else s for s in statuses
    ]
    return Findings(
        spec.path,
        tuple(answers),
        tuple(sorted(statuses, key=lambda status: assumptions[status.name])),
        tuple(dict.fromkeys([*diagnostics, *_unused(spec, answers)])),
        shifts=tuple(shifts),
        resolved=spec,
    )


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


def check(spec: Spec, data: Tables = None, plugins: Iterable[object] = ()) -> Findings:
    observations = expected_observations(spec, bind(spec, data or {}))
    return _findings(
        spec,
        [Study(setting_for(spec, target, observations)) for target in spec.targets],
        list(_named_estimators(spec, plugins)),
    )


def _studies(
    spec: Spec,
    bindings: Sequence[Binding],
    plugins: Iterable[object],
    progress: Progress | None,
    row_by_row: bool,
) -> "tuple[Data, list[Study], list[Diagnostic]]":
    from shiftspec.decide.pooling import pooled
    from shiftspec.decide.preparing import prepared
    from shiftspec.estimate.registry import discover
    from shiftspec.tables.overlap import leaks
    from shiftspec.tables.reading import read

    registry = discover(plugins)
    is_for_export = row_by_row
    row_by_row |= any(
        model.fitted_on or (model.adaptation and model.adaptation.kind != "updates")
        for model in spec.models.values()
    )
    rows = read(spec, bindings, progress, may_shrink=not row_by_row)
    if shared := list(leaks(bindings, rows)):
        raise SpecError(*shared)
    rows = prepared(rows if is_for_export else pooled(rows))
    studies = [
        Study(
            setting_for(rows.spec, target, rows.observations), rows.samples, registry, 1 / len(spec.targets)
        )
        for target in rows.spec.targets
    ]
    return rows, studies, [*registry.problems, *rows.diagnostics]


def _monitored(studies: Sequence[Study], answers: Sequence[Answer]) -> Iterator[Answer]:
    from shiftspec.decide.monitoring import monitors

    watched: dict[tuple[str, str], tuple[str, Mapping[object, Any]]] = {}
    for study in (study for study in studies if study.setting.target.split is not None):
        target = study.setting.target
        for claim in (
            claim
            for claim in study.spec.claims
            if not claim.by
            and all(
                (a := study.spec.models[m].adaptation) is None or a.kind == "updates" for m in claim.models
            )
        ):
            question = next(questions_of(claim, study.spec))
            source = next((a.source.interval for a in answers if a.name == claim.name and a.source), None)
            watched[target.name, claim.name] = (
                show(target.split or question.conditions[0]),
                monitors(study, question, source),
            )
    for answer in answers:
        split, by_period = watched.get((answer.target, answer.name), ("", {}))
        yield evolve(answer, monitor=by_period.get(answer.group.get(split)))


def run(
    spec: Spec,
    data: Tables = None,
    plugins: Iterable[object] = (),
    engine: str = "duckdb",
    progress: Progress | None = None,
    profiles: bool = False,
) -> Findings:
    from shiftspec.decide.periods import periods_of

    rows, studies, diagnostics = _studies(
        spec, bind(spec, data or {}, engine), plugins, progress, row_by_row=False
    )
    periods = (period for study in studies for period in periods_of(study))
    findings = _findings(rows.spec, periods, diagnostics, progress)
    findings = evolve(
        findings,
        claims=tuple(_monitored(studies, findings.claims)),
        samples=rows.summaries,
    )
    if not profiles:
        return findings
    from shiftspec.decide.profiling import profile_of

    models = [
        model
        for model in rows.spec.models.values()
        if not model.adaptation and not any(d.code == "fitted-on" for d in findings.diagnostics)
    ]
    return evolve(
        findings,
        profiles=tuple(
            profile_of(on_unfitted_rows(study, [model]), model) for study in studies for model in models
        ),
    )


def export(
    spec: Spec,
    data: Tables = None,
    *,
    target: str | None = None,
    labels: int = 100,
    keep: Sequence[str] = (),
    progress: Progress | None = None,
) -> Any:
    """An Arrow table with one row for each row of the source's and one target's samples."""
    import numpy as np

    from shiftspec.decide.exporting import row_results
    from shiftspec.tables.streaming import raw_columns
    from shiftspec.tables.writing import joined_table

    names = [domain.name for domain in spec.targets]
    if (target or names[0]) not in names or (target is None and len(names) > 1):
        raise fault("wrong-call", "say which target to export for", hint=choices(target or "", names))
    bindings = bind(spec, data or {})
    for name in keep:
        if not any(
            binding.tables and binding.tables[0].find(name, binding.design.span) for binding in bindings
        ):
            raise fault(
                "missing-column",
                f"no table has a column `{name}` to keep",
                hint=choices(name, {h for b in bindings for h in b.headers}),
            )
    rows, studies, _ = _studies(spec, bindings, (), progress, row_by_row=True)
    results, parts = row_results(studies[names.index(target or names[0])], labels), []
    for binding in (binding for binding in bindings if binding.design.name in results):
        design, positions = binding.design, rows.positions[binding.design.name]
        wanted = dict.fromkeys(
            keep or ["id", *design.cluster, *(key for join in design.joins for key in join.keys)]
        )
        raw = raw_columns(
            binding.tables, [name for name in wanted if binding.tables[0].find(name, design.span)], design
        )
        own = {"sample": np.full(len(positions), design.name), "row": positions + 1}
        parts.append(
            {
                **own,
                **{
                    f"{name} (input)" if name in own | results[design.name] else name: column.take(positions)
                    for name, column in raw.items()
                },
                **results[design.name],
            }
        )
    if not parts:
        raise fault("wrong-call", "this spec has no rows to export", hint="give a domain a `data` line")
    return joined_table(parts)
