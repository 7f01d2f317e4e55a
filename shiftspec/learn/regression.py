"""A ridge regression that adds the bends, products, rules and edges that its residuals call for.

The first are as in Friedman's adaptive splines (1991). A term is added when its score statistic passes what
the largest of so many would reach by chance.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, compress

import numpy as np

from shiftspec.law.rows import Array, share
from shiftspec.learn.edges import Edges
from shiftspec.learn.ridge import Ridge, weighted_gram
from shiftspec.learn.rules import Trees, triples
from shiftspec.learn.terms import Edge, Term, choices_in, features_of, term_values

KNOTS = (0.08, 0.25, 0.5, 0.75, 0.92)
ROUNDS, TERMS_PER_ROUND, MOST_BENT, MOST_PAIRED, SHORTLIST = 5, 10, 24, 40, 40
FEWEST_PRODUCTS, MOST_CROSSED = 10, 20
SCREENING_ROWS = 12_000
ROWS_FOR_RULES = 100, 5000  # the fewest, and the most at which they are sought with no sign of a bend
RULE_ROUNDS, MOST_IN_RULES, RULE_BAR, EDGE_PRICE = 3, 12, 11, 2.5


class Regression(Ridge):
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
        """`likeness` is how many times `weight` overstates the evidence, if a cluster's rows are alike."""
        super().__init__(features, response, weight, logistic=logistic, is_hint=is_hint, used=used)
        self.is_real = is_real[self.used]
        for _ in range(ROUNDS * adapt * (len(self.features) > 0)):
            if not self.extend():
                break
            self.solve()
        if adapt:
            self.add_rules(likeness)
            self.add_edges(likeness)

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
        spread = weighted_gram(values**2, curvature) - weighted_gram(values, curvature) ** 2 / curvature.sum()
        promise = np.triu(weighted_gram(values, residuals, values) ** 2 / np.maximum(spread, 1e-3))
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
