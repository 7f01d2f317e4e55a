"""Reweight source rows by the target rows nearest to them."""

import numpy as np

from shiftspec.plugin import Encoder, Estimator, Law, Plan, Samples, Take, hookimpl


class NearestNeighbours:
    """Each target row hands its weight to its k nearest source rows."""

    def __init__(self, k: int = 5) -> None:  # set by `using nearest_neighbours(k = 10)`
        self.k = k

    def declines(self, plan: Plan) -> str | None:
        if plan.borrowed is None or all(expr.type.finite for expr in plan.borrowed.factor.given):
            return "it handles one factor that is borrowed on real covariates"
        return (
            None if set(plan.keep) <= plan.borrowed.shown else "it needs a source that shows all that is read"
        )

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        from scipy.spatial import KDTree  # imported here, so that finding plugins stays quick

        assert isinstance(plan.steps[0], Take) and plan.borrowed is not None
        target, source = samples[plan.steps[0]].rows, samples[plan.borrowed].rows
        encode = Encoder(plan.borrowed.factor.given, (), [source])
        _, nearest = KDTree(encode(source, slice(None)).T).query(encode(target, slice(None)).T, self.k)
        nearest = np.reshape(nearest, (-1, self.k))
        shares = source.weight[nearest]  # a row may be weighted, or stand for many
        handed = shares * (target.weight / shares.sum(axis=1))[:, None]
        weight = np.bincount(nearest.ravel(), handed.ravel(), len(source))
        return Law(source.weighted(weight))


@hookimpl
def shiftspec_estimators() -> dict[str, type[Estimator]]:
    return {"nearest_neighbours": NearestNeighbours}
