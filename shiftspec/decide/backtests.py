"""`backtest`: hold out each of the source's own sites or periods, and see how the estimate fares on it."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve

from shiftspec.decide.study import Study, remembered
from shiftspec.findings import Figure, HeldOut
from shiftspec.identify.questions import Question
from shiftspec.language.diagnostics import fault
from shiftspec.language.expr import equals
from shiftspec.language.printing import show
from shiftspec.law.sample import Sample
from shiftspec.plan import Observation

MOST_PARTS = 60


def held_out_parts(study: Study) -> list[tuple[str, Sample, Sample]]:
    """For each value: its name, the rest of the source, and the rows held out."""
    source = study.spec.source
    if source is None or source.split is None or source.name not in (study.samples or {}):
        return []
    sample, split = (study.samples or {})[source.name], source.split
    if "parts" not in sample.fits:
        codes = np.unique(sample.rows[split])
        if not 2 <= len(codes) <= MOST_PARTS:
            raise fault(
                "out-of-range",
                f"`backtest` needs from 2 to {MOST_PARTS} values, and {show(split)} has {len(codes):,}",
                source.span,
            )
        masks = {
            show(equals(split, int(code))) if code >= 0 else f"missing({show(split)})": sample.rows[split]
            == code
            for code in codes
        }
        sample.fits["parts"] = [
            (label, sample.subset(~mask).apart(), sample.subset(mask).apart())
            for label, mask in masks.items()
        ]
    parts: list[tuple[str, Sample, Sample]] = sample.fits["parts"]
    return parts


@remembered
def _rehearsals(study: Study) -> list[tuple[str, Study, Study]]:
    """For each value: a study that sees of it only what the real target shows, and one that sees it all."""
    setting, found = study.setting, []
    source = next((seen for seen in setting.observations if seen.name == setting.name_of("source")), None)
    shown = {
        v
        for seen in setting.observations
        if seen.role == "target"
        for v in seen.variables
        if v not in setting.outcomes
    }
    target = evolve(setting.target, facts=(), laws=(), supports=(), size=None)
    for label, rest, held in held_out_parts(study) if source and not source.selected_on else ():
        assert source is not None
        samples = {source.name: rest, target.name: evolve(held, name=target.name)}
        blind = Observation(
            target.name,
            "target",
            tuple(v for v in source.variables if v in shown or (not shown and v not in setting.outcomes)),
        )
        studies = [
            Study(
                evolve(setting, target=target, assumptions=assumed, observations=(source, seen)),
                samples,
                study.registry,
            )
            for seen, assumed in (
                (blind, setting.assumptions),
                (evolve(source, name=target.name, role="target"), ()),
            )
        ]
        found.append((label, studies[0], studies[1]))
    return found


def backtest(study: Study, question: Question) -> Iterator[HeldOut]:
    for label, blind, sighted in _rehearsals(study):
        actual = sighted.range_of(question)
        if actual and actual[0][0] == actual[0][1]:
            found = None if blind.checked.rejected else blind.range_of(question)
            verdict = (
                "refuted"
                if blind.checked.rejected
                else "undecided"
                if found is None
                else "identified"
                if found[0][0] == found[0][1]
                else "bounded"
            )
            yield HeldOut(label, verdict, found and found[1], Figure(actual[0][0], actual[1]))
