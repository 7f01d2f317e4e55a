"""How unfamiliar a row is: the share of the source's rows that lie where the source is denser."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, chunks
from shiftspec.law.sample import Sample
from shiftspec.learn.encoding import Encoder

CENTRES, REFERENCES = 600, 5000
LEVELS_APART = 3.0  # bandwidths, so that one level hardly counts as another


class Unfamiliarity:
    """A Gaussian kernel density on standardised values, with Scott's bandwidth."""

    def __init__(self, variables: Sequence[Expr], source: Sample) -> None:
        self.variables = variables
        self.encoder = Encoder(variables, (), [source.rows], every_level=True)
        random, chances = np.random.default_rng(0), source.weight / source.weight.sum()
        centres, references = (
            np.arange(len(source)) if len(source) <= most else random.choice(len(source), most, p=chances)
            for most in (CENTRES, REFERENCES)
        )
        reals = int(self.encoder.is_real.sum())
        self.scale = np.where(self.encoder.is_real, len(centres) ** (1 / (reals + 4)), LEVELS_APART).astype(
            np.float32
        )[:, None]
        self.centres = self.encoder(source.rows, centres) * self.scale
        self.masses = (source.weight if len(source) <= CENTRES else np.ones(CENTRES)).astype(np.float32)
        self.one_row = float(self.masses.sum() / source.size) if len(source) <= CENTRES else 1.0
        densities = self.log_density(source.rows.take(references, variables))
        order = np.argsort(densities)
        weights = source.weight[order] if len(source) <= REFERENCES else np.ones(REFERENCES)
        self.densities, self.denser = (
            densities[order],
            np.append(np.cumsum(weights[::-1])[::-1], 0) / weights.sum(),
        )

    def log_density(self, rows: Rows) -> Array:
        found = np.empty(len(rows))
        for part in chunks(len(rows), 2000):
            points = self.encoder(rows, part) * self.scale
            closeness = (
                points.T @ self.centres
                - (points**2).sum(axis=0)[:, None] / 2
                - (self.centres**2).sum(axis=0) / 2
            )
            masses = np.broadcast_to(self.masses, closeness.shape)
            if self.encoder.is_real.any():  # a source row is not its own neighbour
                own = np.flatnonzero(closeness.max(axis=1) > -1e-6 * (1 + (points**2).sum(axis=0)))
                masses = masses.copy()
                masses[own, closeness[own].argmax(axis=1)] -= np.minimum(
                    self.one_row, masses[own, closeness[own].argmax(axis=1)]
                )
            closeness[masses <= 0] = -1e30
            nearest = closeness.max(axis=1)
            found[part] = nearest + np.log(
                np.einsum("ij,ij->i", np.exp(closeness - nearest[:, None]), masses) + 1e-30
            )
        return found.round(4)

    def __call__(self, *columns: Array) -> Array:
        rows = Rows(
            {
                v: c if v.type.finite else c.astype(float)
                for v, c in zip(self.variables, columns, strict=True)
            },
            np.ones(len(columns[0])),
        )
        return np.asarray(self.denser[np.searchsorted(self.densities, self.log_density(rows), side="right")])
