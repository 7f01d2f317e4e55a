"""One claim, answered in full: the verdict, and around it what a decision needs."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from shiftspec.decide.information import information_behind, most_information
from shiftspec.decide.study import Study
from shiftspec.decide.tipping import with_tipping_points
from shiftspec.findings import Answer, Bounded, Identified, Undecided
from shiftspec.identify.questions import Question, questions_of
from shiftspec.language.diagnostics import Diagnostic
from shiftspec.language.spec import Claim, Factor, Model


def _with_advice(study: Study, question: Question, answer: Answer) -> Answer:
    answer = evolve(answer, target_information=information_behind(study, question, answer))
    if answer.outcome == "holds" and answer.reasoning.uses and not question.claim.carries_over:
        answer = with_tipping_points(study, question, answer)
    if (
        study.samples is None
        or isinstance(question.subject, Factor)
        or not isinstance(answer.finding, Identified | Bounded)
    ):
        return answer
    from shiftspec.decide.backtests import backtest
    from shiftspec.decide.changes import change_in
    from shiftspec.decide.labelling import labels_needed
    from shiftspec.decide.yardsticks import with_yardsticks

    whole = not question.claim.by
    return evolve(
        answer,
        tipping_points=tuple(with_yardsticks(study, point) for point in answer.tipping_points),
        labels_needed=labels_needed(study, question, answer)
        if answer.outcome == "open" and not question.claim.carries_over
        else None,
        backtest=tuple(backtest(study, question))
        if whole and answer.reasoning.uses and not study.group and study.parent is None
        else (),
        change=change_in(study, question) if whole else None,
    )


def on_unfitted_rows(study: Study, models: Sequence[Model]) -> Study:
    """Rows that shaped a model cannot also evaluate it."""
    bases = [
        study.spec.models[model.adaptation.base]
        for model in models
        if model.adaptation and model.adaptation.base
    ]
    kept = tuple(
        seen
        for seen in study.setting.observations
        if all(seen.name != model.fitted_on for model in (*models, *bases))
    )
    return (
        study
        if len(kept) == len(study.setting.observations)
        else study.varied(evolve(study.setting, observations=kept))
    )


def _refusals(whole: Study, own: Study, claim: Claim) -> Iterator[Diagnostic]:
    subject = next(questions_of(claim, whole.spec)).subject
    if (
        own is not whole
        and not isinstance(subject, Factor)
        and whole.judge.planner.routes(subject)
        and not own.judge.planner.routes(subject, loose=True)
    ):
        name = next(seen.name for seen in whole.setting.observations if seen not in own.setting.observations)
        yield Diagnostic(
            "fitted-on",
            f"this needs the rows of `{name}`, and its model was fitted on them",
            claim.span,
            "evaluate on rows that were held out, as a `sample` of their own",
        )


def answers_to(study: Study, claim: Claim, diagnostics: list[Diagnostic]) -> Iterator[Answer]:
    whole, study = study, on_unfitted_rows(study, [study.spec.models[name] for name in claim.models])
    refusals = list(_refusals(whole, study, claim))
    diagnostics += refusals
    adapting = tuple(
        name for name in claim.models if (a := study.spec.models[name].adaptation) and a.kind != "updates"
    )
    online = [
        f"`{name}` is judged on each row before it learns from that row's label."
        for name in claim.models
        if name not in adapting and study.spec.models[name].adaptation
    ]
    obstacle, made = refusals[0].message if refusals else "", None
    if adapting and not obstacle and not study.judge.refuted:
        from shiftspec.decide.adapting import CannotAdapt, adapted

        try:
            made = adapted(study, adapting)
            study, claim = (
                made.study,
                next(same for same in made.study.spec.claims if same.name == claim.name),
            )
        except CannotAdapt as reason:
            obstacle = f"the model cannot be adapted: {reason}"
    for question in questions_of(claim, study.spec):
        if obstacle:
            yield evolve(
                study.judge.blank_answer(question, Undecided(obstacle)),
                group={**study.group, **question.group},
                thresholds={},
            )
            continue
        answer = _with_advice(study, question, study.answer(question))
        kinds = [answer.target_information, *(made.information if made else ()), *["labels"] * bool(online)]
        thresholds = {
            name: value
            for name, value in answer.thresholds.items()
            if made is None or made.is_settled or name not in adapting
        }
        yield evolve(
            answer,
            notes=(*answer.notes, *(made.notes if made else ()), *online),
            target_information=most_information(kinds),
            thresholds=thresholds,
            adapted_by=tuple(a.name for a in made.uses) if made else (),
        )
    if study.samples is not None:
        diagnostics += study.answerer.diagnostics
