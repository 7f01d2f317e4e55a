"""What must be learnt from the rows before any claim can be read: unfamiliarity, and online models'
outputs.
"""

from collections.abc import Mapping

import numpy as np
from attrs import evolve

from shiftspec.language.diagnostics import fault
from shiftspec.language.expr import Op, walk
from shiftspec.language.printing import show, show_all
from shiftspec.language.resolve import refitted
from shiftspec.language.spec import Spec
from shiftspec.law.rows import Rows
from shiftspec.law.sample import Sample
from shiftspec.learn.corrections import online
from shiftspec.learn.familiarity import Unfamiliarity
from shiftspec.tables.demands import expressions_of
from shiftspec.tables.reading import Data


def _with_unfamiliarity(spec: Spec, samples: Mapping[str, Sample]) -> Spec:
    fitted = {}
    for part in walk(
        [*expressions_of(spec), *(m.abstains for m in spec.models.values() if m.abstains is not None)]
    ):
        if isinstance(part, Op) and part.name == "unfamiliarity":
            designs = [
                d
                for d in (spec.source.samples if spec.source else ())
                if d.name in samples and all(map(samples[d.name].rows.has, part.args))
            ]
            if not designs:
                raise fault(
                    "missing-column", f"`{show(part)}` needs a source table with {show_all(part.args)}"
                )
            fitted[show(part)] = Unfamiliarity(part.args, samples[designs[0].name])
    return refitted(spec, fitted) if fitted else spec


def prepared(data: Data) -> Data:
    spec, samples = _with_unfamiliarity(data.spec, data.samples), dict(data.samples)
    for model in spec.models.values():
        adaptation = model.adaptation
        for seen in data.observations if adaptation and adaptation.order else ():
            assert adaptation is not None and adaptation.order is not None
            if model.output in seen.variables and seen.name in samples:
                sample = samples[seen.name]
                if np.isnan(order := sample.rows[adaptation.order]).any():
                    raise fault(
                        "bad-value",
                        f"`{model.name}` learns in order of `{adaptation.order.name}`, "
                        f"which is blank in some rows of {seen.name}",
                        model.output.span,
                    )
                output = online(spec.models[adaptation.base or ""], order, sample)
                samples[seen.name] = evolve(
                    sample, rows=Rows({**sample.rows.columns, model.output: output}, sample.weight)
                )
    if spec is data.spec:
        return evolve(data, samples=samples)
    for name, sample in samples.items():  # what was computed before the fits is stale
        samples[name] = evolve(sample, rows=Rows(sample.rows.columns, sample.weight))
    return evolve(data, spec=spec, samples=samples)
