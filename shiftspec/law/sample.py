"""Samples, laws estimated from them, and how each sampled row sways an estimate."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from attrs import Factory, define, evolve, field, frozen

from shiftspec.language.expr import Expr
from shiftspec.language.spec import Slack
from shiftspec.law.rows import Array, Rows, stack


@frozen(eq=False, slots=False)
class Sample:
    """Rows as they were drawn. In a large sample one row may stand for `count` alike."""

    name: str
    rows: Rows
    count: Array
    squares: Array  # the sum of the squared weights of those that it stands for
    cluster: Array | None = None
    exact: bool = False  # stated, not drawn
    whole: "Sample | None" = field(default=None, repr=False)
    index: Array | None = field(default=None, repr=False)  # its rows' places in `whole`
    origin: "Law | None" = field(default=None, repr=False)  # the law that it stands for, if it was not drawn
    fits: dict[object, Any] = field(factory=dict, init=False, repr=False)  # models fitted to it, for reuse

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weight(self) -> Array:
        return self.rows.weight

    @cached_property
    def size(self) -> float:
        return float(self.count.sum())

    @cached_property
    def is_counted(self) -> bool:
        return not self.exact and self.size > len(self) + 0.5

    @cached_property
    def has_weights(self) -> bool:
        return not self.exact and not np.allclose(self.weight, self.count)

    @property
    def places(self) -> Array:
        return np.arange(len(self)) if self.index is None else self.index

    def subset(self, mask: Array) -> "Sample":
        if mask.all():
            return self
        index = np.flatnonzero(mask)
        return Sample(
            self.name,
            self.rows.take(index),
            self.count[index],
            self.squares[index],
            None if self.cluster is None else self.cluster[index],
            self.exact,
            self.whole or self,
            index if self.index is None else self.index[index],
        )

    def apart(self) -> "Sample":
        """As a sample in its own right."""
        return evolve(self, whole=None, index=None, origin=None)

    def with_counts(self, count: Array) -> "Sample":
        """So many of each row's draws."""
        part = count / self.count
        rows = self.rows.weighted(self.weight * part)
        whole = self.whole or self
        return evolve(self, rows=rows, count=count, squares=self.squares * part, whole=whole).subset(
            count > 0
        )

    def glance(self, most: int) -> Array | slice:
        """About so many evenly spaced draws, for a rough look. A row that stands for many comes up often."""
        if not self.is_counted:
            return slice(None, None, max(1, len(self) // most))
        return np.searchsorted(self.count.cumsum(), np.arange(0.5, self.size, max(1, self.size / most)))

    def with_columns(self, columns: Mapping[Expr, Array]) -> "Sample":
        """The same draw, so that a row's influence through either adds up."""
        rows = Rows({**self.rows.columns, **columns}, self.weight)
        return evolve(self, rows=rows, whole=self.whole or self)

    def folds(self, count: int, seed: int, by: Array | None = None, rows: Array | None = None) -> Array:
        """A fold for each of `rows`, or of all.

        A cluster stays together; otherwise each value of `by` is spread evenly.
        """
        random, rows = np.random.default_rng(seed), np.arange(len(self)) if rows is None else rows
        if self.cluster is not None:
            clusters, which = np.unique(self.cluster[rows], return_inverse=True)
            return np.asarray(random.permutation(len(clusters))[which] % count)
        order = random.permutation(len(rows))
        order = order if by is None else order[np.argsort(by[order], kind="stable")]
        folds = np.empty(len(rows), np.int8)
        folds[order] = np.arange(len(rows)) % count
        return folds

    def without_each_fold(self, count: int, seed: int) -> Iterator["Sample"]:
        """Draws are left out, not rows: a row can stand for all the cases that have one score."""
        folds, random, left = self.folds(count, seed), np.random.default_rng(seed), self.count
        for fold in range(count):
            if self.is_counted:
                own = random.binomial(left.astype(np.int64), 1 / (count - fold))
                left = left - own
            yield self.with_counts(self.count - own) if self.is_counted else self.subset(folds != fold)

    def variance(self, slopes: Array) -> tuple[float, float]:
        """Of an estimate with these derivatives in the rows' weights, and its degrees of freedom."""
        if self.exact:
            return 0.0, np.inf
        if self.cluster is None:
            return float(np.einsum("i,i,i->", self.squares, slopes, slopes)) * self.size / max(
                self.size - 1, 1
            ), np.inf
        sums, sizes = (np.bincount(self.cluster, self.weight * values) for values in (slopes, slopes != 0))
        clusters = sizes.sum() ** 2 / max((sizes**2).sum(), 1e-300)
        # Large clusters pull the estimate towards themselves, and so hide their own spread (Bell and
        # McCaffrey, 2002).
        return float((sums**2 / np.maximum(1 - sizes / max(sizes.sum(), 1e-300), 1e-9)).sum()), max(
            clusters - 1, 0
        )

    def effective_size(self, importance: Array, by_cluster: bool = False) -> float:
        """Kish's, for rows that each count in proportion to weight times importance."""
        total = float(np.einsum("i,i->", self.weight, importance))
        spread = (
            np.einsum("i,i,i->", self.squares, importance, importance)
            if self.cluster is None or not by_cluster
            else (np.bincount(self.cluster, self.weight * importance) ** 2).sum()
        )
        return np.inf if self.exact else total**2 / float(spread) if total > 0 else 0.0

    @cached_property
    def law(self) -> "Law":
        return Law(
            self.rows,
            lambda gradient, influence: influence.add(self, gradient),
            (Evidence(self, np.broadcast_to(1.0, len(self))),),
        )


@define
class Influence:
    """An estimate's derivative in the weight of every sampled row."""

    slopes: dict[Sample, Array] = Factory(dict)
    unseen: float = 0.0  # variance that a fitted model expects and these rows happen not to show
    correction: float = 0.0  # how far fitted weights moved the estimate from an outcome model's
    is_additive: bool = False  # the error does not shrink towards the end of a range, as that of a count does

    def add(self, sample: Sample, slopes: Array) -> None:
        whole = sample.whole or sample
        if whole.origin is not None:
            spread = slopes if sample.index is None else np.bincount(sample.index, slopes, len(whole))
            whole.origin.pull(spread * whole.weight.sum() / whole.origin.rows.weight.sum(), self)
            return
        if sample.index is not None:
            slopes, own = np.zeros(len(whole)), slopes
            slopes[sample.index] = own
        self.slopes[whole] = self.slopes[whole] + slopes if whole in self.slopes else slopes

    def largest(self) -> list[Array]:
        """The strongest pulls of single rows on the estimate, in falling order: down, and up."""
        pulls = np.concatenate(
            [
                [0.0],
                *(
                    slopes * s.weight / np.maximum(s.count, 1)
                    for s, slopes in self.slopes.items()
                    if not s.exact
                ),
            ]
        )
        few = math.isqrt(int(np.count_nonzero(pulls)) // 2) + 1
        return [np.maximum(-np.sort(np.partition(side, few - 1)[:few]), 0) for side in (pulls, -pulls)]

    def variance(self) -> tuple[float, float]:
        """With Satterthwaite's degrees of freedom."""
        parts = [sample.variance(slopes) for sample, slopes in self.slopes.items()]
        total = sum(variance for variance, _ in parts) + self.unseen
        if any(
            freedom < 1e-6 and self.slopes[sample].any()
            for sample, (_, freedom) in zip(self.slopes, parts, strict=True)
        ):
            return np.inf, 1  # one cluster shows nothing of how clusters differ
        doubt = sum((variance / total) ** 2 / freedom for variance, freedom in parts if variance)
        return total, 1 / doubt if doubt > 0 else np.inf


Pullback: TypeAlias = Callable[[Array, Influence], None]


@frozen(eq=False)
class Evidence:
    """The rows whose outcomes a law rests on, and how much each counts."""

    sample: Sample
    importance: Array
    sizes: dict[object, float] = field(factory=dict, init=False, repr=False)


@frozen(eq=False)
class Law:
    """An estimate of a domain's law. `pullback` takes a gradient in the rows' weights back to the samples."""

    rows: Rows
    pullback: Pullback | None = None
    evidence: tuple[Evidence, ...] = ()
    vary: "Callable[[Slack], Worlds] | None" = None  # the laws that slack in the borrowed factor allows
    extremes: "tuple[Law, ...]" = ()  # plausible laws too far away for a gradient to reach
    notes: tuple[str, ...] = ()

    @property
    def effective_size(self) -> float:
        """The sampled rows that it is worth; infinitely many if it was stated."""
        return sum(e.sample.effective_size(e.importance) for e in self.evidence) or np.inf

    def pull(self, gradient: Array, influence: Influence) -> None:
        assert self.pullback is not None
        self.pullback(gradient, influence)

    def extended(self, more: Rows) -> "Law":
        """With further rows, on which no sampled row has any influence."""
        return Law(
            stack([self.rows, more], self.rows.columns),
            lambda gradient, influence: self.pull(gradient[: len(self.rows)], influence),
            self.evidence,
            notes=self.notes,
        )

    def reweighted(self, weight: Array, pullback: Pullback | None) -> "Law":
        return Law(self.rows.weighted(weight), pullback, self.evidence, notes=self.notes)


def rows_meeting(law: Law, conditions: tuple[Expr, ...], by_cluster: bool = False) -> float:
    """The effective number of sampled rows behind a law, among those that meet the conditions."""
    total = 0.0
    for evidence in law.evidence:
        sample = evidence.sample
        shown = tuple(condition for condition in conditions if sample.rows.has(condition))
        key = "rows", shown, by_cluster
        if key not in evidence.sizes:
            evidence.sizes[key] = sample.effective_size(
                evidence.importance * sample.rows.mask(shown) if shown else evidence.importance, by_cluster
            )
        weight = np.abs(law.rows.weight)
        total += evidence.sizes[key] * (
            1
            if len(shown) == len(conditions)
            else weight[law.rows.mask(conditions)].sum() / (weight[law.rows.mask(shown)].sum() or 1)
        )
    return total if law.evidence else np.inf


class Worlds(Protocol):
    """A convex set of laws on the same rows, each of total weight 1."""

    @property
    def centre(self) -> Law: ...

    def best(self, gain: Array) -> Law:
        """The law with the largest mean gain."""


@frozen(eq=False)
class Only:
    centre: Law

    def best(self, gain: Array) -> Law:
        return self.centre


def with_unmatched(law: Law, part: float) -> Law:
    """A `part` of the population had nothing to borrow, and was taken to be like the rest.

    That is as uncertain as one row of that weight.
    """

    def pullback(gradient: Array, influence: Influence) -> None:
        law.pull(gradient, influence)
        weight = law.rows.weight
        influence.unseen += part**2 * float(np.abs(weight) @ (gradient - gradient @ weight) ** 2)

    vary = law.vary
    varied = None if vary is None else lambda slack: _WithUnmatched(vary(slack), part)
    return evolve(law, pullback=pullback, vary=varied) if part else law


@frozen(eq=False, slots=False)
class _WithUnmatched:
    worlds: Worlds
    part: float

    @cached_property
    def centre(self) -> Law:
        return with_unmatched(self.worlds.centre, self.part)

    def best(self, gain: Array) -> Law:
        return with_unmatched(self.worlds.best(gain), self.part)


def normalised(law: Law) -> Law:
    total = law.rows.weight.sum()
    weight = law.rows.weight / total
    extremes = tuple(Law(far.rows.weighted(far.rows.weight / far.rows.weight.sum())) for far in law.extremes)
    return evolve(
        law,
        rows=law.rows.weighted(weight),
        extremes=extremes,
        pullback=lambda g, influence: law.pull((g - g @ weight) / total, influence),
    )


def blend(first: Law, second: Law, part: float) -> Law:
    """`part` of the way from one law to another on the same rows."""
    if part in (0, 1):
        return second if part else first

    def pullback(gradient: Array, influence: Influence) -> None:
        first.pull((1 - part) * gradient, influence)
        second.pull(part * gradient, influence)

    return first.reweighted((1 - part) * first.rows.weight + part * second.rows.weight, pullback)


class Mixture:
    """Each part of one sample has its own set of laws; together they weigh as the parts do."""

    def __init__(self, parts: Sequence[tuple[Sample, Worlds]], keep: Iterable[Expr]) -> None:
        self.parts = parts
        self.total = sum(float(sample.weight.sum()) for sample, _ in parts)
        self.rows = stack([worlds.centre.rows for _, worlds in parts], keep)
        self.ends = np.cumsum([len(worlds.centre.rows) for _, worlds in parts])[:-1]
        centres = [worlds.centre for _, worlds in parts]
        extremes = [
            self.mix([*centres[:k], law, *centres[k + 1 :]])
            for k, centre in enumerate(centres)
            for law in centre.extremes
        ]
        self.centre = evolve(self.mix(centres), extremes=tuple(extremes))

    def best(self, gain: Array) -> Law:
        return self.mix(
            [
                worlds.best(part)
                for (_, worlds), part in zip(self.parts, np.split(gain, self.ends), strict=True)
            ]
        )

    def mix(self, laws: Sequence[Law]) -> Law:
        shares = [sample.weight.sum() / self.total for sample, _ in self.parts]
        weight = np.concatenate([part * law.rows.weight for part, law in zip(shares, laws, strict=True)])

        def pullback(gradient: Array, influence: Influence) -> None:
            for (sample, _), part, law, slopes in zip(
                self.parts, shares, laws, np.split(gradient, self.ends), strict=True
            ):
                law.pull(part * slopes, influence)
                influence.add(
                    sample, np.full(len(sample), (slopes @ law.rows.weight - gradient @ weight) / self.total)
                )

        return Law(
            self.rows.weighted(weight),
            pullback,
            tuple(e for law in laws for e in law.evidence),
            notes=tuple(note for law in laws for note in law.notes),
        )
