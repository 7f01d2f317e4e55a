"""The donor's rows, reweighted by a density ratio."""

import numpy as np
from attrs import field, frozen, validators

from shiftspec.plugin import Array, Evidence, Influence, Law, Plan, Rows, Samples, as_sample, discriminate
from shiftspec_estimators.shapes import not_reweightable, two_sides

FITTED = "The interval trusts the form of the fitted density ratio; `doubly_robust` does not need to."


@frozen
class ImportanceWeighting:
    """Reweights the source's rows by a known or estimated density ratio."""

    ratio: str | None = field(default=None, validator=validators.optional(validators.instance_of(str)))
    normalize: bool = field(default=True, validator=validators.instance_of(bool))
    clip: float = field(default=np.inf, validator=validators.gt(0))

    def declines(self, plan: Plan) -> str | None:
        return not_reweightable(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        upstream, donor, step = two_sides(plan, samples)
        ratio, model = samples.known_ratio(step, self.ratio), None
        if ratio is None:
            model = discriminate(donor, as_sample(upstream), step.factor.given, seed)
            sides = [part.sum() for part in np.split(model.training.weight, [len(model.training.chosen[0])])]
            ratio = np.exp(model.margins(donor.rows)[:, 0].astype(np.float64)) * sides[0] / sides[1]
        clipped = ratio > self.clip
        ratio = np.minimum(ratio, self.clip)
        weight = donor.weight * ratio / donor.weight.sum()
        notes = [
            f"Weights were clipped at {self.clip:g} in {int(donor.count[clipped].sum()):,} rows. "
            "That biases the estimate, and the interval does not allow for it."
        ] * bool(clipped.any()) + [FITTED] * (model is not None)

        def pullback(gradient: Array, influence: Influence) -> None:
            influence.add(donor, (ratio * gradient - weight @ gradient) / donor.weight.sum())
            if model is not None:  # the ratio's coefficients were estimated too
                (regression,), tilt = model.regressions, weight * gradient * ~clipped
                pull = np.sum(
                    [regression.design_for(x) @ tilt[part] for part, x in model.batches(donor.rows)], axis=0
                )
                unshrunk = regression.hessian - np.diag(np.maximum(regression.penalty - 1, 0))
                worth = np.linalg.solve(unshrunk, pull)
                sway = (worth @ regression.design) * regression.residuals
                # The ridge draws the ratio towards 1, and so the estimate towards the source's.
                influence.unseen += float(worth @ (regression.penalty * regression.coefficients)) ** 2
                own, other = model.training.spread(sway)
                influence.add(donor, own)
                upstream.pull(
                    other * model.training.samples[1].weight.sum() / upstream.rows.weight.sum(), influence
                )

        rows = Rows(
            {expr: donor.rows[expr] for expr in plan.keep}, weight, total=None if self.normalize else 1.0
        )
        return Law(rows, pullback, (Evidence(donor, ratio),), notes=(*upstream.notes, *notes))
