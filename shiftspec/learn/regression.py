"""Ridge regression, linear or logistic, that adds the bends and products that its residuals call for.

Every variable enters linearly, shrunk by a penalty that the data choose (MacKay, 1992). Further terms are
products of bends and steps, as in Friedman's adaptive splines (1991). One is added when its score statistic
passes what the largest of so many would reach by chance.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, compress

import numpy as np

from shiftspec.law.rows import Array, expit, share
from shiftspec.learn.edges import Edges
from shiftspec.learn.rules import Trees, triples
from shiftspec.learn.terms import Edge, Term, choices_in, features_of, term_values

KNOTS = (0.08, 0.25, 0.5, 0.75, 0.92)
ROUNDS, TERMS_PER_ROUND, MOST_BENT, MOST_PAIRED, SHORTLIST = 5, 10, 24, 40, 40
FEWEST_PRODUCTS, MOST_CROSSED = 10, 20
SCREENING_ROWS = 12_000
ROWS_FOR_RULES = 100, 5000  # the fewest, and the most at which they are sought with no sign of a bend
RULE_ROUNDS, MOST_IN_RULES, RULE_BAR, EDGE_PRICE = 3, 12, 11, 2.5
FREE_PENALTY = 0.3
NO_FOLD = -1


def _gram(left: Array, weight: Array, right: Array | None = None) -> Array:
    if right is None:
        scaled = left * np.sqrt(weight).astype(np.float32)
        return np.asarray(scaled @ scaled.T, np.float64)
    return np.asarray((left * weight.astype(np.float32)) @ right.T, np.float64)


class Regression:
    def __init__(
        self,
        features: Array,
        response: Array,
        weight: Array,
        *,
        logistic: bool,
        is_hint: Array,
        is_real: Array,
        used: Array | None = None,
        adapt: bool = True,
        likeness: float = 1.0,
    ) -> None:
        """`features` has one row for each feature; `used` picks some of them.

        `likeness` is how many times `weight` overstates the evidence, if a cluster's rows are all alike.
        """
        self.used = np.arange(len(features)) if used is None else used
        self.features, self.is_real = features if used is None else features[used], is_real[self.used]
        self.weight, self.logistic = weight, logistic
        self.shift = 0.0 if logistic else float(np.average(response, weights=weight))
        self.scale = (
            1.0 if logistic else math.sqrt(np.average((response - self.shift) ** 2, weights=weight)) or 1.0
        )
        self.response = (response - self.shift) / self.scale
        self.terms: list[Term | Edge] = []
        self.design = np.concatenate([np.ones((1, len(weight)), np.float32), self.features])
        self.shrunk = np.concatenate([[False], ~is_hint[self.used]])
        self.ridge, self.dispersion = 3.0, 1.0
        self.coefficients = np.zeros(len(self.design))
        if logistic:
            self.coefficients[0] = math.log((weight @ response + 0.5) / (weight @ (1 - response) + 0.5))
        self.solve()
        for _ in range(ROUNDS * adapt * (len(self.features) > 0)):
            if not self.extend():
                break
            self.solve()
        if adapt:
            self.add_rules(likeness)
            self.add_edges(likeness)

    @property
    def penalty(self) -> Array:
        penalty = np.where(self.shrunk, self.ridge, FREE_PENALTY)
        penalty[0] = 0.03
        return penalty * self.dispersion

    def state(self, coefficients: Array) -> tuple[Array, Array, float]:
        """Weighted residuals, curvatures, and the penalised loss."""
        margins = (coefficients.astype(np.float32) @ self.design).astype(np.float64)
        fitted = expit(margins) if self.logistic else margins
        losses = (
            np.maximum(margins, 0) - np.log(np.maximum(fitted, 1 - fitted)) - self.response * margins
            if self.logistic
            else (self.response - fitted) ** 2 / 2
        )
        curvature = self.weight * fitted * (1 - fitted) if self.logistic else self.weight
        return (
            self.weight * (self.response - fitted),
            curvature,
            float(self.weight @ losses + self.penalty @ coefficients**2 / 2),
        )

    def solve(self) -> None:
        self.residuals, self.curvature, loss = self.state(self.coefficients)
        for turn in range(25):
            if self.logistic or not turn:
                self.gram = _gram(self.design, self.curvature)
            pull = (self.design @ self.residuals.astype(np.float32)).astype(
                np.float64
            ) + self.gram @ self.coefficients
            before = self.penalty
            if turn < 4:
                self.choose_ridge(pull, loss)
            loss += float((self.penalty - before) @ self.coefficients**2 / 2)
            step = np.linalg.solve(self.hessian, pull) - self.coefficients
            for _ in range(12):
                residuals, curvature, after = self.state(self.coefficients + step)
                if after <= loss + 1e-6 * abs(loss):
                    break
                step /= 2
            self.coefficients = self.coefficients + step
            self.residuals, self.curvature, gained, loss = residuals, curvature, loss - after, after
            if gained < 0.3 * self.dispersion and turn:
                break

    @property
    def hessian(self) -> Array:
        return np.asarray(self.gram + np.diag(self.penalty + 1e-6 * np.diag(self.gram)))

    @cached_property
    def leverage(self) -> float:
        """The part of its own response that a typical row's fitted value follows."""
        return float(np.trace(np.linalg.solve(self.hessian, self.gram))) / max(
            len(self.weight), self.weight.sum()
        )

    @property
    def evidence(self) -> float:
        """The log of a logistic fit's marginal likelihood, by Laplace's method."""
        room = np.linalg.slogdet(self.hessian)[1] - np.log(self.penalty).sum()
        return -self.state(self.coefficients)[2] - float(room) / 2

    def choose_ridge(self, pull: Array, loss: float) -> None:
        self.dispersion = 1.0 if self.logistic else max(2 * loss / self.weight.sum(), 1e-6)
        for _ in range(3 if self.shrunk.any() else 0):
            inverse = np.linalg.inv(self.hessian)
            freedom = (1 - self.penalty * np.diag(inverse))[self.shrunk].sum()
            self.ridge = float(
                np.clip(freedom / (((inverse @ pull)[self.shrunk] ** 2).sum() + 1e-12), FREE_PENALTY, 1e4)
            )

    @cached_property
    def order(self) -> list[int]:
        """The features, strongest first."""
        sample = self.features[:, :: max(1, self.features.shape[1] // 3000)]
        strength = np.abs(self.coefficients[1 : 1 + len(sample)]) * sample.std(axis=1)
        if len(sample) > MOST_BENT:
            strength += (
                np.abs((self.features**2 - (sample**2).mean(axis=1)[:, None]) @ self.residuals)
                / self.weight.sum()
            )
        return [int(feature) for feature in np.argsort(-strength, kind="stable")]

    @cached_property
    def bends(self) -> tuple[list[Term], list[Term]]:
        """Candidate terms in one variable, and those of them that are tried in products."""
        sample, order = self.features[:, :: max(1, self.features.shape[1] // 3000)], self.order
        singles: list[Term] = [
            ((feature, "line", 0.0),) for feature in order[:200] if self.shrunk[feature + 1]
        ]
        partners: list[Term] = [((feature, "line", 0.0),) for feature in order[:MOST_PAIRED]]
        for rank, feature in enumerate([feature for feature in order if self.is_real[feature]][:MOST_BENT]):
            knots = np.quantile(sample[feature], KNOTS, method="lower").tolist()
            singles += [
                ((feature, shape, knot),)
                for knot in dict.fromkeys(knots)
                for shape in ("above" if knot >= knots[2] else "below", "step")
            ]
            partners += [((feature, shape, knots[2]),) for shape in ("step", "above")] * (rank < 12)
        return singles, partners

    @cached_property
    def screened(self) -> tuple[slice, Array]:
        """The rows on which candidates are first tried, and their features."""
        some = slice(None, None, max(1, len(self.weight) // SCREENING_ROWS))
        return some, np.ascontiguousarray(self.features[:, some])

    @property
    def may_have_rules(self) -> bool:
        """In a large sample, a rule in several variables would already have called for some bend."""
        return bool(self.picked) or min(len(self.weight), self.weight.sum()) < ROWS_FOR_RULES[1]

    def leading(self, first: Sequence[int] = ()) -> list[int]:
        """The features that a rule may join, if there are the rows for one."""
        found = [feature for feature in dict.fromkeys([*first, *self.order]) if self.shrunk[feature + 1]]
        has_rows = min(len(self.weight), self.weight.sum()) >= ROWS_FOR_RULES[0]
        return found[:MOST_IN_RULES] if has_rows and len(found) > 1 else []

    def add_rules(self, likeness: float) -> None:
        if not (leading := self.leading()):
            return
        some, features = self.screened
        noise = self.dispersion * self.curvature[some]
        options = triples(features, leading, self.residuals[some], noise, RULE_BAR)
        trees = Trees(features, leading, self.weight[some]) if self.may_have_rules else None
        if trees:
            options += [*trees.tally(self.response[some]), *trees.nodes(self.response[some])]
        price = 0.8 + 1.3 * math.log(len(features))
        for _ in range(RULE_ROUNDS):
            left = trees.nodes(share(self.residuals, self.weight)[some]) if trees else ()
            if not self.add_best([*options, *left], likeness * RULE_BAR, likeness * price):
                break
            self.solve()

    def add_edges(self, likeness: float) -> None:
        leading = self.leading([feature for term in self.picked for feature in features_of(term)])
        if self.is_real[leading].sum() < 2 or not self.may_have_rules:
            return
        some, features = self.screened

        def test(values: Array) -> tuple[Array, Array]:
            scores, covariance, _ = self.score_test(values, some)
            return scores / self.dispersion, covariance / self.dispersion

        edges = Edges(features, leading, self.response[some], self.weight[some])
        for _ in range(RULE_ROUNDS):
            if not self.add_best(list(edges.best(test)), likeness * RULE_BAR, likeness * EDGE_PRICE):
                break
            self.solve()

    def extend(self) -> bool:
        singles, partners = self.bends
        partners = list(dict.fromkeys([*partners, *(term for term in self.picked if len(term) < 3)]))
        some, features = self.screened
        residuals, curvature = self.residuals[some], self.curvature[some]
        values = term_values(partners, features)
        values -= (values @ curvature / curvature.sum())[:, None].astype(np.float32)
        spread = _gram(values**2, curvature) - _gram(values, curvature) ** 2 / curvature.sum()
        promise = np.triu(_gram(values, residuals, values) ** 2 / np.maximum(spread, 1e-3))
        bar = 2 * math.log(len(singles) + len(partners) ** 2 / 2) + 1
        if self.logistic and (many := self.faint_products(partners, promise, bar)):
            self.add(many, term_values(many, self.features), is_shrunk=True)
            return True
        best = zip(*np.unravel_index(np.argsort(-promise, axis=None)[:SHORTLIST], promise.shape), strict=True)
        products = [tuple(sorted(partners[a] + partners[b])) for a, b in best if a <= b]
        return self.add_best([*singles, *products, *partners], bar)

    def add_best(self, candidates: Sequence[Term | Edge], bar: float, price: float = 0) -> bool:
        """A term pays the `price` for each of its parts, which were chosen on these rows."""
        picked, (some, features) = set(self.picked), self.screened
        if not (options := [term for term in dict.fromkeys(candidates) if term not in picked]):
            return False
        if some.step > 1:  # screen on some rows, decide on all
            scores, covariance, _ = self.score_test(term_values(options, features), some)
            options = [options[k] for k in np.argsort(-(scores**2) / np.diag(covariance))[:SHORTLIST]]
        values = term_values(options, self.features)
        scores, covariance, explained = self.score_test(values, slice(None))
        chosen: list[int] = []
        bars = bar + price * np.array([choices_in(term) for term in options])
        noise = np.full(len(values), self.dispersion)
        if not self.logistic:
            noise = np.maximum(noise, self.noise_under(values - explained.astype(np.float32) @ self.design))
        for _ in range(TERMS_PER_ROUND):
            statistics = scores**2 / np.maximum(np.diag(covariance), 1e-9) / noise - bars
            if statistics[pick := int(statistics.argmax())] < 0:
                break
            chosen.append(pick)
            loading = covariance[:, pick] / covariance[pick, pick]
            scores, covariance = (
                scores - loading * scores[pick],
                covariance - np.outer(loading, covariance[pick]),
            )
        self.add([options[pick] for pick in chosen], values[chosen], is_shrunk=False)
        return bool(chosen)

    def added(self, is_shrunk: bool) -> list[Term]:
        own = compress(self.terms, self.shrunk[1 + len(self.features) :] == is_shrunk)
        return [term for term in own if not isinstance(term, Edge)]

    @property
    def picked(self) -> list[Term]:
        """The products and rules that were chosen one by one."""
        return self.added(is_shrunk=False)

    @property
    def faint(self) -> list[Term]:
        """The products that came in together."""
        return self.added(is_shrunk=True)

    def add(self, terms: Sequence[Term | Edge], values: Array, is_shrunk: bool) -> None:
        self.terms += terms
        self.design = np.concatenate([self.design, values])
        self.shrunk = np.append(self.shrunk, np.full(len(terms), is_shrunk))
        self.coefficients = np.append(self.coefficients, np.zeros(len(terms)))

    def faint_products(self, partners: Sequence[Term], statistics: Array, bar: float) -> list[Term]:
        """Every product of two leading variables, if together they show what none shows alone.

        A common factor that varies more in one sample shows a little in each pair.
        """
        lines = [k for k, term in enumerate(partners) if len(term) == 1 and term[0][1] == "line"]
        pairs = list(combinations(lines[:MOST_CROSSED], 2))
        if len(pairs) < FEWEST_PRODUCTS or self.faint:
            return []
        excess = sum(min(statistics[pair], bar / 2) - 1 for pair in pairs) / math.sqrt(2 * len(pairs))
        return [tuple(sorted(partners[a] + partners[b])) for a, b in pairs] if excess > 3 else []

    def noise_under(self, novel: Array) -> Array:
        """The variance of the response where each candidate is large, with each row held out from its fit.

        Costs vary most where they are highest, and the overall variance would take that noise for bends
        (MacKinnon and White, 1985).
        """
        weight = self.weight.astype(np.float32)
        errors, squares = share(self.residuals, self.weight).astype(np.float32), novel**2
        sizes = (squares @ weight + np.float32(1e-9))[:, None]
        left = errors - novel * ((novel @ (weight * errors))[:, None] / sizes)
        left /= np.maximum(1 - squares * np.minimum(weight, 1) / sizes, 0.05)
        return np.asarray((squares * left**2) @ weight / sizes[:, 0])

    def score_test(self, values: Array, some: slice) -> tuple[Array, Array, Array]:
        """The candidates' scores and their covariance, net of their regression on the present terms; and that
        regression.
        """
        design, curvature, residuals = (
            self.design[:, some],
            self.curvature[some],
            self.residuals[some].astype(np.float32),
        )
        part = len(curvature) / len(self.weight)
        hessian = self.hessian if part == 1 else _gram(design, curvature) + part * (self.hessian - self.gram)
        shared, own = _gram(values, curvature, design), _gram(values, curvature)
        explained = np.linalg.solve(hessian, shared.T).T
        scores = values @ residuals - explained @ (
            design @ residuals - part * self.penalty * self.coefficients
        )
        ridge = np.diag(FREE_PENALTY * self.dispersion + 1e-4 * np.diag(own))
        return scores, own - explained @ shared.T + ridge, explained

    def design_for(self, features: Array) -> Array:
        features = features[self.used]
        return np.concatenate(
            [np.ones((1, features.shape[1]), np.float32), features, term_values(self.terms, features)]
        )

    def margins(self, features: Array) -> Array:
        features, coefficients = (
            features if len(features) == len(self.used) else features[self.used],
            self.coefficients.astype(np.float32),
        )
        found = (
            coefficients[0]
            + coefficients[1 : 1 + len(features)] @ features
            + coefficients[1 + len(features) :] @ term_values(self.terms, features)
        )
        return np.asarray(found * self.scale + self.shift)

    def held_out(self, folds: Array) -> Array:
        """Each row's margin from the other folds' rows alone, by a Newton step from the full fit."""
        margins = (self.coefficients.astype(np.float32) @ self.design).astype(np.float64)
        slope = self.design @ self.residuals.astype(np.float32) - self.penalty * self.coefficients
        hessian = _gram(self.design, self.curvature) + self.hessian - self.gram
        for fold in np.unique(folds[folds != NO_FOLD]):
            rows = np.flatnonzero(folds == fold)
            design = self.design[:, rows]
            step = np.linalg.solve(
                hessian - _gram(design, self.curvature[rows]), slope - design @ self.residuals[rows]
            )
            margins[rows] = (self.coefficients + step) @ design
        return np.asarray(margins * self.scale + self.shift)
