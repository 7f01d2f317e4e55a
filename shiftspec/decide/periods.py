"""`each`: one target for each value."""

import gc
from collections.abc import Iterator, Mapping

import numpy as np
from attrs import evolve

from shiftspec.decide.study import Study
from shiftspec.identify.questions import plain_level
from shiftspec.language.diagnostics import fault
from shiftspec.language.printing import show
from shiftspec.law.rows import is_blank
from shiftspec.law.sample import Sample
from shiftspec.plan import Observation

MOST_PERIODS = 2000
ROWS_PER_SWEEP = 2_000_000


def as_recorded(seen: Observation, sample: Sample) -> Observation:
    """In part of a sample, an outcome with blanks may be complete, or absent."""
    blanks = {variable: is_blank(variable, sample.rows[variable]) for variable in seen.blank}
    return evolve(
        seen,
        variables=tuple(v for v in seen.variables if v not in blanks or not blanks[v].all()),
        blank=tuple(v for v, mask in blanks.items() if mask.any() and not mask.all()),
    )


def periods_of(study: Study) -> Iterator[Study]:
    """The source's sample is the same object throughout, so what is fitted to it is fitted once."""
    split, samples = study.setting.target.split, study.samples
    if split is None or samples is None:
        yield study
        return
    names = [design.name for design in study.setting.target.samples if design.name in samples]
    codes = sorted({int(code) for name in names for code in np.unique(samples[name].rows[split])})
    if len(codes) > MOST_PERIODS:
        raise fault(
            "too-large",
            f"`each {show(split)}` makes {len(codes):,} targets, and the limit is {MOST_PERIODS:,}",
            study.setting.target.span,
        )
    periods_per_sweep = max(1, ROWS_PER_SWEEP // sum(map(len, samples.values())))
    for place, code in enumerate(codes, 1):
        if place % periods_per_sweep == 0:
            gc.collect()  # a finished period's fits are few objects, in cycles, that hold large arrays
        masks = {name: samples[name].rows[split] == code for name in names}
        own: Mapping[str, Sample] = {
            name: samples[name].subset(mask).apart() for name, mask in masks.items() if mask.any()
        }
        observations = [
            as_recorded(seen, own[seen.name]) if seen.name in own else seen
            for seen in study.setting.observations
            if seen.name in own or seen.name not in names
        ]
        label = plain_level(split.type.levels[code]) if code >= 0 else None
        yield Study(
            evolve(study.setting, observations=tuple(observations)),
            {**{n: s for n, s in samples.items() if n not in names}, **own},
            study.registry,
            study.part_of_risk / len(codes),
            {show(split): label},
        )
    if not codes:
        yield study
