"""Cross-fitted chances, means and density ratios.

Fits use a bounded number of rows, and predict in batches.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, chunks, expit, share, weighted_quantiles
from shiftspec.law.sample import Law, Sample
from shiftspec.learn.balancing import balanced, bends_to_balance
from shiftspec.learn.bumps import on_bumps
from shiftspec.learn.encoding import Encoder
from shiftspec.learn.regression import Regression
from shiftspec.learn.ridge import NO_FOLD

FOLDS = 10
MANY_CLASSES = 8
FEW_ROWS, MOST_ROWS = 5000, 60_000  # every fit uses all of so few


def _usual_rows(sample: Sample) -> int:
    return min(MOST_ROWS, 20_000 + len(sample) // 40)


def draws_from(sample: Sample, seed: int, most: int | None = None) -> tuple[Array, Array]:
    """Some rows, and how many draws of each. A row that stands for many is thinned, never kept or dropped."""
    most, random = most or _usual_rows(sample), np.random.default_rng(seed)
    if len(sample) <= most or (sample.size > 2 * len(sample) and len(sample) <= 4 * most):
        return np.arange(len(sample)), sample.count
    if not sample.is_counted:
        rows = np.sort(random.choice(len(sample), most, replace=False, shuffle=False))
        return rows, sample.count[rows]
    taken = np.floor(sample.count * (most / sample.size) + random.uniform(size=len(sample)))
    return np.flatnonzero(taken), taken[taken > 0]


def thinned(sample: Sample, most: int | None = None) -> Sample:
    """As a sample of its own."""
    rows, taken = draws_from(sample, 0, most)
    if len(rows) == len(sample):
        return sample
    return sample.with_counts(np.bincount(rows, taken, len(sample))).apart()


def as_sample(law: Law) -> Sample:
    """A law as something to fit to: the sample that it is, if it is one."""
    for evidence in law.evidence:
        if evidence.sample.rows is law.rows:
            return evidence.sample
    weight = np.maximum(law.rows.weight, 0)
    sizes = (e.sample.effective_size(e.importance, by_cluster=True) for e in law.evidence)
    size = float(np.clip(min(sizes, default=1e4), 1, 1e7))
    weight = weight * size / weight.sum()
    count = np.maximum(weight, 1) if len(weight) < size / 2 else np.ones(len(weight))
    squares = weight**2 / count
    squares *= max(1, size / squares.sum())  # more rows than the evidence has are no surer than it is
    name = next((evidence.sample.name for evidence in law.evidence), "")
    return Sample(name, law.rows.weighted(weight), count, squares, origin=law)


@frozen(eq=False, slots=False)
class Training:
    """Rows of one or more samples, end to end."""

    samples: Sequence[Sample]
    encoder: Encoder
    seed: int
    most: int = MOST_ROWS  # of each sample

    @cached_property
    def draws(self) -> list[tuple[Array, Array]]:
        """Past ten times the smallest sample's rows, more of another's teach little."""
        enough = min(self.most, max(FEW_ROWS, 10 * round(min(sample.size for sample in self.samples))))
        return [draws_from(sample, self.seed, min(enough, _usual_rows(sample))) for sample in self.samples]

    @property
    def chosen(self) -> list[Array]:
        return [rows for rows, _ in self.draws]

    @cached_property
    def features(self) -> Array:
        return np.concatenate(
            [self.encoder(s.rows, rows) for s, rows in zip(self.samples, self.chosen, strict=True)], axis=1
        )

    @cached_property
    def repeats(self) -> list[float]:
        """Rows to a cluster, in each sample."""
        return [
            1 if sample.cluster is None else len(rows) / len(np.unique(sample.cluster[rows]))
            for sample, rows in zip(self.samples, self.chosen, strict=True)
        ]

    @cached_property
    def weight(self) -> Array:
        """Scaled so that a fit is about as sure of itself as the design warrants."""
        parts = []
        for sample, (rows, taken), repeats in zip(self.samples, self.draws, self.repeats, strict=True):
            weight = sample.weight[rows] * (part := taken / sample.count[rows])
            effective = 1e5 if sample.exact else weight.sum() ** 2 / (sample.squares[rows] @ part)
            parts.append(weight * min(effective / np.sqrt(repeats), 1e6) / weight.sum())
        return np.concatenate(parts)

    @cached_property
    def sides(self) -> Array:
        """Which sample each row is from."""
        return np.repeat(np.arange(len(self.chosen), dtype=float), [len(rows) for rows in self.chosen])

    def split(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(rows) for rows in self.chosen])[:-1])

    def folds(self, by: Sequence[Array | None]) -> Array:
        """A row of several draws is in none: without it, every case with its score could be gone."""
        parts = zip(self.samples, self.draws, by, strict=True)
        return np.concatenate(
            [
                np.where(taken < 2, sample.folds(FOLDS, self.seed, values, rows), NO_FOLD)
                for sample, (rows, taken), values in parts
            ]
        )

    def spread(self, effects: Array) -> list[Array]:
        """Each training row's effect on something, as derivatives in the weights of each sample's rows."""
        found = []
        for sample, rows, part in zip(
            self.samples,
            self.chosen,
            self.split(effects),
            strict=True,
        ):
            found.append(np.zeros(len(sample)))
            found[-1][rows] = share(part, sample.weight[rows]) - part.sum() / sample.weight[rows].sum()
        return found

    def regression(
        self, response: Array, logistic: bool = True, used: Array | None = None, adapt: bool = True
    ) -> Regression:
        return Regression(
            self.features,
            response,
            self.weight,
            logistic=logistic,
            is_hint=self.encoder.is_hint,
            is_real=self.encoder.is_real,
            used=used,
            adapt=adapt,
            likeness=max(self.repeats) ** 0.5,
        )


@frozen(eq=False, slots=False)
class Predictor:
    training: Training
    regressions: Sequence[Regression]
    folds: Array

    def batches(self, rows: Rows) -> Iterator[tuple[slice, Array]]:
        for part in chunks(len(rows), max(2048, 400_000 // (1 + len(self.training.features)))):
            yield part, self.training.encoder(rows, part)

    def margins(self, rows: Rows) -> Array:
        found = np.empty((len(rows), len(self.regressions)), np.float32)
        for part, features in self.batches(rows):
            for place, regression in enumerate(self.regressions):
                found[part, place] = regression.margins(features)
        return found

    @cached_property
    def held_out(self) -> list[Array]:
        whole = np.column_stack([regression.held_out(self.folds) for regression in self.regressions])
        return self.training.split(whole)

    def own_margins(self, place: int = 0) -> Array:
        """For a sample that it was trained on: no row's margin depends on that row's own response."""
        sample, rows = self.training.samples[place], self.training.chosen[place]
        found = (
            self.margins(sample.rows)
            if len(rows) < len(sample)
            else np.empty((len(sample), len(self.regressions)), np.float32)
        )
        found[rows] = self.held_out[place]
        return found


@frozen(eq=False)
class Classifier:
    predictor: Predictor
    seen: Array  # the classes that have a regression
    classes: int

    def chances(self, margins: Array) -> Array:
        found = np.zeros((len(margins), self.classes), np.float32)
        for part in chunks(len(margins), 500_000):
            fitted = np.clip(expit(np.clip(margins[part], -60, 60)), 1e-7, 1 - 1e-7)
            if self.classes == 2:
                found[part, 1], found[part, 0] = fitted[:, 0], 1 - fitted[:, 0]
            else:
                found[part, self.seen] = fitted / fitted.sum(axis=1, keepdims=True)
        return found

    def __call__(self, rows: Rows) -> Array:
        return self.chances(self.predictor.margins(rows))

    def own(self) -> Array:
        return self.chances(self.predictor.own_margins())


def classify(
    sample: Sample, labels: Array, classes: int, given: Sequence[Expr], hints: Sequence[Expr], seed: int
) -> Classifier:
    """Each class against the rest. With many, a class reads only its own column of a model's output."""
    training = Training([sample], Encoder(given, hints, [sample.rows]), seed)
    chosen = labels[training.chosen[0]]
    seen = np.array([1]) if classes == 2 else np.unique(chosen)
    owners = training.encoder.owners
    per_class = np.array([owner.type.vector and len(owner.type.levels) == classes for owner in owners], bool)
    component = np.array([place - owners.index(owner) for place, owner in enumerate(owners)], int)
    many = classes > MANY_CLASSES
    regressions = [
        training.regression(
            (chosen == k) * 1.0,
            used=np.flatnonzero(~per_class | (component == k)) if many else None,
            adapt=not many,
        )
        for k in seen
    ]
    return Classifier(Predictor(training, regressions, training.folds([chosen])), seen, classes)


def regress(
    sample: Sample, responses: Sequence[Array], given: Sequence[Expr], hints: Sequence[Expr], seed: int
) -> Predictor:
    training = Training([sample], Encoder(given, hints, [sample.rows]), seed)
    return Predictor(
        training,
        [training.regression(r[training.chosen[0]].astype(float), False) for r in responses],
        training.folds([None]),
    )


def discriminate(donor: Sample, upstream: Sample, given: Sequence[Expr], seed: int) -> Predictor:
    """Tells a donor's rows from an upstream sample's. Its odds are their density ratio, up to a constant.

    It never sees a model's output: beside its inputs, rounding alone would tell the samples apart.
    """
    key = "discriminator", donor, frozenset(given), seed
    if key not in upstream.fits:
        training = Training([donor, upstream], Encoder(given, (), [donor.rows, upstream.rows]), seed)
        upstream.fits[key] = Predictor(
            training, [training.regression(training.sides)], training.folds([None, None])
        )
    found: Predictor = upstream.fits[key]
    return found


def _highest_shown(predictor: Predictor) -> float:
    """A margin that hardly any upstream row reaches is extrapolated, and could take all the weight."""
    training = predictor.training
    size, weight = float(training.draws[1][1].sum()), training.split(training.weight)[1]
    level = max(0.8, 1 - max(5, size**0.5 / 3) / size)
    return float(weighted_quantiles(predictor.held_out[1][:, 0], weight, [level])[0])


def _log_ratios(predictor: Predictor) -> Array:
    training, held_out = predictor.training, [own[:, 0] for own in predictor.held_out]
    top = min(_highest_shown(predictor), float(held_out[0].max()))
    margins = np.minimum(predictor.own_margins()[:, 0].astype(np.float64), top)
    # Knots would fall between a counted row and its held-out equals. Ties are balanced as cells.
    if not any(sample.is_counted for sample in training.samples):
        capped = [np.minimum(own, top) for own in held_out]
        margins += np.interp(margins, *bends_to_balance(capped, training.split(training.weight)))
    return np.asarray(margins)


@frozen(eq=False)
class Ratio:
    """An upstream sample's density over a donor's, at the donor's rows, where its mean is 1."""

    smooth: Array
    balanced: Array
    fitted_part: Array  # what is left of it within the cells that are balanced exactly

    def for_residuals(self, leverage: float) -> Array:
        """Those held out from a fit with this `leverage` overstate what is left to balance by as much."""
        if self.balanced is self.smooth:
            return self.smooth
        return np.asarray(self.balanced + leverage * (self.smooth - self.balanced))


def density_ratio(donor: Sample, upstream: Sample, given: Sequence[Expr], seed: int) -> Ratio:
    key = "ratio", donor, frozenset(given), seed
    if key not in upstream.fits:
        predictor = discriminate(donor, upstream, given, seed)
        margins = _log_ratios(predictor)
        margins -= margins.max()
        odds = np.exp(margins, out=margins)
        odds *= donor.weight.sum() / np.einsum("i,i->", donor.weight, odds)
        training = predictor.training
        if len(donor) <= FEW_ROWS:
            odds = on_bumps(
                odds, training.features[training.encoder.is_real], *training.split(training.weight)
            )
        upstream.fits[key] = Ratio(odds, *balanced(odds, donor, upstream, given))
    found: Ratio = upstream.fits[key]
    return found
