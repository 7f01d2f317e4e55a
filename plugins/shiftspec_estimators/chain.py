"""A product of factors, taken one at a time. Each step's uncertainty flows back through those before it."""

from attrs import evolve, frozen

from shiftspec.plugin import Law, Plan, Samples, Take, Unsupported, matched, show_all
from shiftspec_estimators.doubly_robust import doubly_robust
from shiftspec_estimators.shapes import is_small, not_shared, opening
from shiftspec_estimators.stratified import by_cells


@frozen
class Chain:
    """Multiplies any number of observed, stated, borrowed and unmixed factors."""

    def declines(self, plan: Plan) -> str | None:
        if plan.partial or (
            len(plan.steps) == 1
            and not (isinstance(plan.steps[0], Take) and isinstance(plan.steps[0].origin, Plan))
        ):
            return "it needs a product of several factors"
        for step in plan.steps[1:]:
            real = [expr for expr in step.factor.given if not expr.type.finite]
            if real and not (
                isinstance(step, Take) and (is_small(step.factor.of) or not not_shared(step, step.keep))
            ):
                return (
                    f"it cannot condition {show_all(step.factor.of)} on {show_all(real)}, "
                    "which is not finite, here"
                )
        return None

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        law: Law | None = None
        for place, step in enumerate(plan.steps):
            here = plan if place == len(plan.steps) - 1 else evolve(plan, keep=step.keep)
            if law is not None and isinstance(step, Take):
                law = self.borrow(law, step, here, samples, seed)
                continue
            if isinstance(step, Take):
                own = (
                    samples.law(evolve(step.origin, lends=plan.lends))
                    if isinstance(step.origin, Plan)
                    else samples[step].law
                )
            else:
                own = samples.law(
                    Plan(plan.role, (step,), step.factor.given, step.factor.variables, plan.tests)
                )
            law = opening(plan, own) if law is None else matched(law, own, step.factor, here.keep, plan.tests)
        assert law is not None
        return law

    def borrow(self, law: Law, step: Take, plan: Plan, samples: Samples, seed: int) -> Law:
        donor = samples[step]
        step = evolve(step, hints=tuple(hint for hint in step.hints if law.rows.has(hint)))
        if all(expr.type.finite for expr in step.factor.given):
            return by_cells(law, donor, step, plan)
        if regions := samples.gap_regions(law, donor, step.factor.given):
            raise Unsupported(f"support gap: {donor.name} has no rows where {regions[0]}")
        return doubly_robust(law, donor, step, plan, seed)
