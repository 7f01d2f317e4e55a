"""Simulated transfers whose true answers are known."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, softmax

import shiftspec
import truths

POPULATION = 1_500_000


def whole_rows(rows, random):
    return rows


def unlabelled(rows, random):
    return {name: column for name, column in rows.items() if name != "y"}


def unscored(rows, random):
    return {name: column for name, column in rows.items() if name != "score"}


@dataclass
class Scenario:
    population: Callable  # (random, rows, is_target) -> columns, with `y` and the model's output
    assume: str
    declare: str = ""
    inputs: str = ""
    threshold: float = 0.4
    outcome: str = "binary"
    source: str = ""
    target: str = ""
    sample_source: Callable = whole_rows
    sample_target: Callable = unlabelled
    bounded: bool = False  # the true value is then one of many that the data allows
    sharp_accuracy_width: float | None = None
    further: dict = field(default_factory=dict)

    @cached_property
    def truth(self):
        draws = [self.in_a_population(seed) for seed in range(1, 1 + int(os.environ.get("POPULATIONS", 1)))]
        return {claim: np.mean([draw[claim] for draw in draws]) for claim in draws[0]}

    def in_a_population(self, seed):
        rows = self.population(np.random.default_rng(seed), POPULATION, True)
        weight = np.ones(len(rows["y"]))
        if self.outcome == "binary":
            return truths.binary(rows["y"], rows["score"], weight, self.threshold)
        if self.outcome == "real":
            return truths.real(rows["y"], rows["score"], weight)
        return truths.many_classes(rows["y"], np.column_stack([rows[f"p_{k}"] for k in range(3)]), weight)

    def text(self, claims, target=""):
        output = {"binary": f"threshold {self.threshold}", "real": ""}.get(self.outcome, 'columns "p_*"')
        return "\n".join(
            [
                self.declare,
                f"variable y: {self.outcome}",
                f"model score predicts y {{ {output}; {'inputs ' * bool(self.inputs)}{self.inputs} }}",
                f"source old {{ {self.source} }}",
                f"target new {{ {self.target}; {target} }}",
                *(f"assume {line}" for line in self.assume.splitlines()),
                *(f"claim {claim}" for claim in claims),
            ]
        )

    def draw(self, size, seed):
        random = np.random.default_rng([seed, size])
        data = {
            "old": self.sample_source(self.population(random, size, False), random),
            "new": self.sample_target(self.population(random, size, True), random),
        }
        return data | {
            name: self.population(random, max(40, int(size * part)), True)
            for name, part in self.further.items()
        }

    def run(self, size, seed, claims):
        data = self.draw(size, seed)
        return shiftspec.run(shiftspec.parse(self.text(claims)), data)


class Published(Scenario):
    """The target is known only by a paper's table."""

    def run(self, size, seed, claims):
        data = self.draw(size, seed)
        rows = data.pop("new")
        table = f"size {size}; " + "; ".join(
            f"E[{x}] = {rows[x].mean():.2f}; sd[{x}] = {rows[x].std():.2f}" for x in ("x0", "x1", "x2")
        )
        return shiftspec.run(shiftspec.parse(self.text(claims, table)), data)


class PublishedLevels(Scenario):
    """The same, with a rare level of high risk, whose share is rounded to a whole percent."""

    def run(self, size, seed, claims):
        data = self.draw(size, seed)
        rows = data.pop("new")
        table = f"size {size}; E[x0] = {rows['x0'].mean():.2f}; P(frail = 1) = {rows['frail'].mean():.0%}"
        return shiftspec.run(shiftspec.parse(self.text(claims, table)), data)


class Compared(Scenario):
    """A second model that differs a little: differences between the two and from the source, and a cost."""

    def in_a_population(self, seed):
        new, old = (self.population(np.random.default_rng(seed), POPULATION, side) for side in (True, False))
        first, second, before = (
            truths.binary(rows["y"], rows[model], np.ones(len(rows["y"])), self.threshold)
            for rows, model in ((new, "score"), (new, "other"), (old, "score"))
        )
        found = {}
        for metric in ("accuracy", "sensitivity", "ppv", "auroc", "brier", "log_loss", "net_benefit"):
            found[f"{metric}(score) - {metric}(other)"] = first[metric] - second[metric]
            found[f"{metric}(score) - source.{metric}(score)"] = first[metric] - before[metric]
        called = new["score"] >= self.threshold
        cost = f"E[5 * y * (score < {self.threshold}) + (1 - y) * (score >= {self.threshold})]"
        return found | {cost: np.mean(5 * new["y"] * ~called + (1 - new["y"]) * called)}

    def text(self, claims, target=""):
        settings = f"threshold {self.threshold}; {'inputs ' * bool(self.inputs)}{self.inputs}"
        return f"{super().text(claims, target)}\nmodel other predicts y {{ {settings} }}"


def with_another_model(population):
    def both(random, size, is_target):
        rows = population(random, size, is_target)
        change = rows["x1"] if "x1" in rows else random.normal(size=len(rows["y"])) + rows["y"] - 0.5
        return rows | {"other": expit(0.9 * logit(rows["score"]) + 0.25 * change)}

    return both


def columns(x, **others):
    return {f"x{k}": x[:, k] for k in range(x.shape[1])} | others


def coin(random, chances):
    return (random.uniform(size=len(chances)) < chances).astype(np.int64)


def linear(width=3, intercept=-0.5, shift=0.8):
    def population(random, size, is_target):
        x = random.normal(size=(size, width)) + is_target * shift / np.sqrt(width)
        signal = x @ np.resize([1.0, 0.7, -0.4], width) * np.sqrt(3 / width)
        return columns(
            x,
            score=expit(intercept + 0.8 * signal + 0.4 * x[:, 2]),
            y=coin(random, expit(intercept + 1.2 * signal)),
        )

    return population


def calibrated(random, size, is_target):
    rows = linear()(random, size, is_target)
    return rows | {"y": coin(random, rows["score"])}


def nonlinear(random, size, is_target):
    x = random.normal(size=(size, 3))
    if is_target:
        x = np.column_stack(
            [
                0.7 * x[:, 0] + 0.5,
                0.5 * x[:, 0] + 0.7 * x[:, 1],
                0.6 * x[:, 2] + random.choice([-0.8, 0.8], size),
            ]
        )
    margin = (
        1.5 * np.sin(1.5 * x[:, 0]) + 1.2 * x[:, 0] * x[:, 1] - 0.7 * x[:, 2] ** 2 + 0.8 * (x[:, 1] > 0.3)
    )
    return columns(x, score=expit(0.9 * x[:, 0] + 0.4 * x[:, 1] - 0.3), y=coin(random, expit(margin)))


def signs_agree(random, size, is_target):
    """No variable's own law differs, and neither matters to the outcome alone."""
    x = random.normal(size=(size, 4))
    x[:, 1] = (
        np.abs(x[:, 1])
        * np.sign(x[:, 0])
        * np.where(random.uniform(size=size) < 0.5 + 0.35 * is_target, 1, -1)
    )
    margin = 1.2 * np.sign(x[:, 0] * x[:, 1]) + x[:, 2]
    return columns(x, score=expit(x[:, 2] + 0.3 * x[:, 0]), y=coin(random, expit(margin)))


def common_factor(random, size, is_target):
    """Twelve covariates move together in the target, and the outcome follows many faint products of them."""
    x = random.normal(size=(size, 12))
    if is_target:
        x = 0.9 * x + 0.35 * random.normal(size=(size, 1))
    margin = x[:, 0] + x[:, :6].sum(axis=1) * x[:, 6:].sum(axis=1) / 8 - 0.5
    return columns(x, score=expit(x[:, 0] + 0.2 * x[:, 3]), y=coin(random, expit(margin)))


def by_rule(risk, referral):
    """A rule in several of six covariates sets the risk, and who is referred to the target."""

    def population(random, size, is_target):
        x = random.normal(size=(4 * size if is_target else size, 6))
        x = x[random.uniform(size=len(x)) < referral(x)][:size] if is_target else x
        return columns(x, score=expit(x[:, :4].sum(axis=1) / 2 - 1), y=coin(random, risk(x)))

    return population


def two_of_four(x):
    return (x[:, :4] > 0.5).sum(axis=1) >= 2


def past_a_cut_off(x):
    return x[:, :4] @ [0.5, -0.5, 0.4, 0.6] > 0.6


def hospital_stays(random, size, is_target):
    """Two dates that are all but equal. Their difference shifts, and sets the risk."""
    admitted, stay = random.integers(0, 1825, size), random.poisson(5 + 1.5 * is_target, size)
    x = np.column_stack([admitted, admitted + stay, random.normal(size=size)])
    return columns(x, score=expit(x[:, 2] - 0.7), y=coin(random, expit(x[:, 2] + 0.3 * stay - 2.5)))


def filled_in(random, size, is_target):
    """One value stands for "not measured", far more often in the target, and the risk differs there."""
    rows = linear(shift=0.4)(random, size, is_target)
    filled = random.uniform(size=size) < (0.3 if is_target else 0.08)
    x = np.where(filled, 0, rows["x0"].round(1))
    return rows | {
        "x0": x,
        "score": expit(x + rows["x1"]),
        "y": coin(random, expit(x + rows["x1"] - 1.5 * (x == 0))),
    }


def many_sites(random, size, is_target):
    effects = np.random.default_rng(5).normal(size=40)
    site, x = random.choice(40, size, p=softmax(0.6 * is_target * effects)), random.normal(size=(size, 1))
    return columns(x, site=site, score=expit(x[:, 0]), y=coin(random, expit(x[:, 0] + effects[site])))


def skewed_costs(random, size, is_target):
    x = random.normal(size=(size, 1)) + 0.4 * is_target
    return columns(
        x, score=np.exp(1 + 0.5 * x[:, 0]), y=np.exp(1 + 0.5 * x[:, 0] + 0.6 * random.normal(size=size))
    )


def mostly_zero_costs(random, size, is_target):
    rows = skewed_costs(random, size, is_target)
    return rows | {"score": rows["score"] / 5, "y": rows["y"] * coin(random, np.full(size, 0.2))}


def rare_level(random, size, is_target):
    x, frail = random.normal(size=(size, 1)), coin(random, np.full(size, 0.004 if is_target else 0.1))
    x += 0.3 * is_target
    return columns(x, frail=frail, score=expit(x[:, 0] - 3), y=coin(random, expit(x[:, 0] - 3.5 + 5 * frail)))


def thin_strata(random, size, is_target):
    site = random.integers(0, 40, size)
    y = coin(random, (0.08 if is_target else 0.04) * (0.5 + site / 39))
    return {"site": site, "score": expit(random.normal(size=size) + 2 * y + site / 40 - 2.5), "y": y}


def label_shift(before=0.4, after=0.2, separation=1.5):
    def population(random, size, is_target):
        y = coin(random, np.full(size, after if is_target else before))
        signal = random.normal(size=size) * (1 + 0.3 * y) + separation * y
        return {
            "score": expit(1.8 * signal + 0.15 * signal * np.abs(signal) - 1.6).clip(1e-9, 1 - 1e-9),
            "y": y,
        }

    return population


def stratified_label_shift(random, size, is_target):
    site = random.choice(3, size, p=[0.2, 0.3, 0.5] if is_target else [0.4, 0.35, 0.25])
    y = coin(random, np.array([0.15, 0.3, 0.5] if is_target else [0.4, 0.5, 0.3])[site])
    return {
        "site": site,
        "score": expit(random.normal(size=size) + np.array([2.2, 1.8, 1.6])[site] * y + 0.6 * site - 1.8),
        "y": y,
    }


def thin_strata_drifted(random, size, is_target):
    """Ten rows to a site at the smallest size, and odds that have tripled in every one."""
    site = random.integers(0, 20, size)
    margin = site / 10 - 2
    return {
        "site": site,
        "score": expit(margin + 0.7),
        "y": coin(random, expit(margin + is_target * np.log(3))),
    }


def second_cause(random, size, is_target):
    """`z` sways the outcome, and which source rows have one, and has the same law in both domains."""
    x, z = random.normal(size=(size, 1)) + 0.6 * is_target, random.normal(size=size)
    y = coin(random, expit(1.2 * (x[:, 0] + z) - 0.5))
    return columns(x, z=z, score=expit(x[:, 0] - 0.5), y=y)


def by_a_reference(rows, random):
    return unlabelled(rows, random) | {"recorded": coin(random, np.where(rows["y"], 0.9, 0.05))}


def smooth_label_shift(random, size, is_target):
    age = random.normal(size=size) + 0.3 * is_target
    y = coin(random, expit(-1 + 1.5 * np.sin(2 * age) + (age > 0.5) if is_target else age - 0.5))
    return {"age": age, "score": expit(random.normal(size=size) + 1.8 * y + 0.5 * age - 1), "y": y}


def reversed_trend(random, size, is_target):
    """Cases are old in the source and young in the target, where the source has hardly any."""
    age = random.normal(size=size)
    y = coin(random, expit(-0.3 - 1.5 * age if is_target else age - 2.2))
    return {"age": age, "score": expit(random.normal(size=size) + 1.2 * y + 0.5 * age - 1), "y": y}


# Each holds about a fifth of the target, in standard normal covariates.
REGIONS = {
    "past a risk score": lambda x: x[:, 1:].sum(axis=1) > 0.842 * np.sqrt(7),
    "a round hole": lambda x: np.hypot(x[:, 1] - 0.6, x[:, 3] + 0.3) < 0.75,
    "a ball": lambda x: (x[:, 1:4] ** 2).sum(axis=1) < 1.005,
    "a stripe": lambda x: np.abs(x[:, 1] - x[:, 2]) < 0.358,
    "two corners": lambda x: x[:, 1] * x[:, 2] > 0.517,
}


def without_region(name):
    """The source has no rows in the region, and there the model is mostly wrong."""

    def population(random, size, is_target):
        x = random.normal(size=(size if is_target else 2 * size, 8))
        x = x if is_target else x[~REGIONS[name](x)][:size]
        score = expit(1.8 * x[:, 0])
        return columns(x, score=score, y=coin(random, np.where(REGIONS[name](x), 1 - score, score)))

    return population


def with_gap(kind):
    """A fifth of the target is unseen, and there the model is mostly wrong."""

    def population(random, size, is_target):
        x = random.normal(size=(size, 3))
        outside = (random.uniform(size=size) < 0.2) & is_target
        if kind == "range":
            x[:, 1] = np.where(outside, random.uniform(2, 3, size), random.uniform(-2, 2, size))
        elif kind == "joint":
            quadrant = np.where(outside, 3, random.integers(0, 3, size))
            x[:, 1], x[:, 2] = (
                np.abs(x[:, 1]) * np.where(quadrant % 2, 1, -1),
                np.abs(x[:, 2]) * np.where(quadrant // 2, 1, -1),
            )
        elif kind == "oblique":
            across = np.where(outside, random.uniform(0.7, 1.5, size), random.uniform(-0.5, 0.5, size))
            x[:, 2] = x[:, 1] + across
        margin = 1.8 * x[:, 0] + 0.3 * x[:, 1]
        return columns(
            x,
            site=np.where(outside & (kind == "level"), 2, random.integers(0, 2, size)),
            score=expit(margin),
            y=coin(random, expit(np.where(outside, -2, 1) * margin)),
        )

    return population


def drifted_odds(random, size, is_target):
    rows = linear()(random, size, is_target)
    margin = -0.5 + 1.2 * (rows["x0"] + 0.7 * rows["x1"] - 0.4 * rows["x2"])
    # The worst case for accuracy: the odds move against every call.
    return rows | {
        "y": coin(random, expit(margin + is_target * np.log(1.5) * np.where(rows["score"] >= 0.4, -1, 1)))
    }


def drifted_scores(random, size, is_target):
    """Each class's scores are tilted by a factor between 1/1.3 and 1.3."""
    rows = label_shift()(random, 4 * size, is_target)
    kept = random.uniform(size=4 * size) < np.where(is_target & (rows["score"] < 0.4), 1 / 1.28, 1)
    return {name: column[kept][:size] for name, column in rows.items()}


def three_classes(shifted):
    def population(random, size, is_target):
        centres = np.array([[0, 0], [1.8, 0], [0.9, 1.6]])
        if shifted == "labels":
            y = random.choice(3, size, p=[0.2, 0.3, 0.5] if is_target else [0.4, 0.35, 0.25])
            x = random.normal(size=(size, 2)) + centres[y]
        else:
            x = random.normal(size=(size, 2)) * 1.3 + [0.8, 0.4] + is_target * np.array([0.5, 0.6])
            y = (x @ centres.T - (centres**2).sum(axis=1) / 2 + random.gumbel(size=(size, 3))).argmax(axis=1)
        chances = softmax(1.4 * (x @ centres.T - (centres**2).sum(axis=1) / 2) + [0.3, 0, 0], axis=1)
        return columns(x, y=y, **{f"p_{k}": chances[:, k] for k in range(3)})

    return population


def real_outcome(random, size, is_target):
    x = random.normal(size=(size, 3)) + is_target * 0.4
    y = x[:, 0] + 0.5 * x[:, 1] + 0.4 * x[:, 0] ** 2 + random.normal(size=size) * np.exp(0.2 * x[:, 2])
    return columns(x, score=1.1 * x[:, 0] + 0.5 * x[:, 1] + 0.4, y=y)


def real_label_shift(random, size, is_target):
    y = random.normal(size=size) * (0.8 if is_target else 1) + 0.5 * is_target
    return {"score": 0.8 * y + random.normal(size=size) * 0.5, "y": y}


def finite_strata(random, size, is_target):
    site = random.choice(4, size, p=[0.1, 0.2, 0.3, 0.4] if is_target else [0.4, 0.3, 0.2, 0.1])
    y = coin(random, np.array([0.2, 0.3, 0.45, 0.6])[site])
    return {"site": site, "score": expit(random.normal(size=size) + (2 - 0.3 * site) * y - 1), "y": y}


def chained(random, size, is_target):
    site = random.choice(4, size, p=[0.1, 0.2, 0.3, 0.4] if is_target else [0.4, 0.3, 0.2, 0.1])
    stage = coin(random, 0.2 + 0.15 * site)
    view = coin(random, 0.3 + 0.3 * stage + 0.25 * is_target)
    y = coin(random, 0.15 + 0.4 * stage + 0.04 * site)
    return {
        "site": site,
        "stage": stage,
        "view": view,
        "score": expit(random.normal(size=size) + (1 + view) * y - 1),
        "y": y,
    }


def clustered(random, size, is_target):
    patient = np.arange(size) // 5
    x = (
        0.8 * random.normal(size=(size // 5 + 1, 3))[patient]
        + 0.6 * random.normal(size=(size, 3))
        + is_target * 0.4
    )
    margin = -0.5 + 1.2 * x[:, 0] + 0.8 * x[:, 1] + 1.5 * random.normal(size=size // 5 + 1)[patient]
    return columns(
        x,
        patient=patient,
        score=expit(-0.4 + 0.9 * x[:, 0] + 0.5 * x[:, 1] + 0.2 * x[:, 2]),
        y=coin(random, expit(margin)),
    )


def kept_with(chance, weighted=False):
    def sample(rows, random):
        chances = chance(rows)
        kept = random.uniform(size=len(chances)) < chances
        return {
            name: column[kept] for name, column in (rows | ({"w": 1 / chances} if weighted else {})).items()
        }

    return sample


def verified_with(chance):
    return lambda rows, random: (
        rows | {"y": np.where(random.uniform(size=len(rows["y"])) < chance(rows), rows["y"], np.nan)}
    )


def imperfect_reference(random, size, is_target):
    rows = label_shift()(random, size, is_target)
    if is_target:
        rows["score"] = expit(logit(rows["score"]) - 0.7 * rows["y"])
    return rows | {"recorded": coin(random, np.where(rows["y"], 0.9, 0.05))}


def covariates(width, extra=""):
    names = ", ".join(f"x{k}" for k in range(width))
    return {
        "declare": f"variable {names}: real\n{extra and f'variable {extra}: category'}",
        "inputs": names,
        "assume": f"invariant P(y | {names}{extra and f', {extra}'})",
    }


def with_assumption(width, assume):
    return covariates(width) | {"assume": assume}


SCORES = "invariant P(score | y)"
SCENARIOS = {
    "linear": Scenario(linear(), **covariates(3)),
    "linear, 20 covariates": Scenario(linear(20), **covariates(20)),
    "linear, 64 covariates": Scenario(linear(64), **covariates(64)),
    "linear, rare outcome": Scenario(linear(intercept=-3.9), **covariates(3), threshold=0.05),
    "linear, calibrated model": Scenario(calibrated, **covariates(3)),
    "stable calibration": Scenario(calibrated, **with_assumption(3, "invariant P(y | score)")),
    "nonlinear": Scenario(nonlinear, **covariates(3)),
    "nonlinear, no scores in the source": Scenario(nonlinear, **covariates(3), sample_source=unscored),
    "nonlinear, signs agree": Scenario(signs_agree, **covariates(4)),
    "nonlinear, a common factor": Scenario(common_factor, **covariates(12)),
    "nonlinear, two of four signs": Scenario(
        by_rule(lambda x: 0.1 + 0.5 * two_of_four(x), lambda x: 0.25 + 0.75 * two_of_four(x)), **covariates(6)
    ),
    "nonlinear, the worst of six": Scenario(
        by_rule(lambda x: expit(2 * x.max(axis=1) - 3), lambda x: expit(3 * x.max(axis=1) - 4.5)),
        **covariates(6),
    ),
    "nonlinear, a score's cut-off": Scenario(
        by_rule(lambda x: 0.15 + 0.45 * past_a_cut_off(x), lambda x: 0.25 + 0.75 * past_a_cut_off(x)),
        **covariates(6),
    ),
    "near-duplicate columns": Scenario(hospital_stays, **covariates(3)),
    "a filled-in value": Scenario(filled_in, **covariates(3)),
    "40 sites": Scenario(many_sites, **covariates(1, "site")),
    "label shift": Scenario(label_shift(), SCORES),
    "label shift, rare outcome": Scenario(label_shift(0.1, 0.04, 2), SCORES),
    "label shift, rare in the source": Scenario(label_shift(0.04, 0.5), SCORES),
    "label shift, weak score": Scenario(label_shift(separation=0.4), SCORES),
    "label shift in strata": Scenario(
        stratified_label_shift, "invariant P(score | y, site)", "variable site: category"
    ),
    "label shift in thin strata": Scenario(
        thin_strata, "invariant P(score | y, site)", "variable site: category", threshold=0.3
    ),
    "label shift in real strata": Scenario(
        smooth_label_shift, "invariant P(score | y, age)", "variable age: real"
    ),
    "label shift, thin overlap in real strata": Scenario(
        reversed_trend, "invariant P(score | y, age)", "variable age: real"
    ),
    "gap: new level": Scenario(
        with_gap("level"), **covariates(3, "site"), bounded=True, sharp_accuracy_width=0.2
    ),
    "gap: new range": Scenario(with_gap("range"), **covariates(3), bounded=True, sharp_accuracy_width=0.2),
    "gap: joint only": Scenario(with_gap("joint"), **covariates(3), bounded=True, sharp_accuracy_width=0.2),
    "gap: oblique": Scenario(with_gap("oblique"), **covariates(3), bounded=True, sharp_accuracy_width=0.2),
    **{
        f"gap: {name}": Scenario(
            without_region(name), **covariates(8), bounded=True, sharp_accuracy_width=0.2
        )
        for name in REGIONS
    },
    "slack in odds": Scenario(
        drifted_odds, **with_assumption(3, "invariant P(y | x0, x1, x2) within odds 1.5"), bounded=True
    ),
    "slack in thin strata": Scenario(
        thin_strata_drifted,
        "invariant P(y | site) within odds 3",
        "variable site: category",
        inputs="site",
        bounded=True,
    ),
    "slack in label shift": Scenario(drifted_scores, f"{SCORES} within ratio 1.3", bounded=True),
    "finite strata": Scenario(finite_strata, "invariant P(y, score | site)", "variable site: category"),
    "chain": Scenario(
        chained,
        "invariant P(y, score | site, stage, view)\ninvariant P(stage | site)\nindependent(view, "
        "site | stage)",
        "variable site: category\nvariable stage, view: binary",
        target="observes site; P(view = 1 | stage = 0) = 0.55; P(view = 1 | stage = 1) = 0.85",
    ),
    "three classes": Scenario(three_classes("inputs"), **covariates(2), outcome="{0, 1, 2}"),
    "three classes, label shift": Scenario(three_classes("labels"), SCORES, outcome="{0, 1, 2}"),
    "real outcome": Scenario(real_outcome, **covariates(3), outcome="real"),
    "real outcome, skewed": Scenario(skewed_costs, **covariates(1), outcome="real"),
    "real outcome, mostly zero": Scenario(mostly_zero_costs, **covariates(1), outcome="real"),
    "real outcome, label shift": Scenario(real_label_shift, SCORES, outcome="real"),
    "comparisons": Compared(with_another_model(linear()), **covariates(3)),
    "comparisons, label shift": Compared(with_another_model(label_shift()), "invariant P(score, other | y)"),
    "comparisons over a gap": Compared(with_another_model(with_gap("range")), **covariates(3), bounded=True),
    "design: clusters": Scenario(
        clustered, **covariates(3), source="cluster patient", target="cluster patient"
    ),
    "design: survey weights": Scenario(
        linear(),
        **covariates(3),
        source="weight w",
        sample_source=kept_with(lambda r: 0.3 + 0.7 * r["y"], True),
    ),
    "design: two phases": Scenario(
        linear(intercept=-3),
        **with_assumption(3, ""),
        threshold=0.1,
        target="weight w",
        sample_target=kept_with(lambda r: np.where(r["score"] >= 0.1, 1, 0.1), True),
    ),
    "design: labels in the gap": Scenario(
        with_gap("level"),
        **covariates(3, "site")
        | {"assume": "invariant P(y | x0, x1, x2, site)\nmissing y at random given site for new"},
        sample_target=verified_with(lambda r: 0.8 * (r["site"] == 2)),
    ),
    "design: case-control": Scenario(
        label_shift(0.25),
        SCORES,
        source="selected on y",
        sample_source=kept_with(lambda r: 0.35 + 0.65 * r["y"]),
    ),
    "design: verified at random": Scenario(
        linear(),
        **with_assumption(3, "missing y at random given score for new"),
        sample_target=verified_with(lambda r: 0.3 + 0.6 * r["score"]),
    ),
    "design: few negatives verified": Scenario(
        linear(intercept=-2),
        **with_assumption(3, "missing y at random given score for new"),
        sample_target=verified_with(lambda r: np.where(r["score"] >= 0.4, 0.95, 0.1)),
    ),
    "design: verified, unexplained": Scenario(
        linear(),
        **with_assumption(3, ""),
        bounded=True,
        sample_target=verified_with(lambda r: 0.8 + 0.2 * r["y"]),
    ),
    "design: verified, with slack": Scenario(
        linear(),
        **with_assumption(3, "missing y at random given score within odds 2 for new"),
        bounded=True,
        sample_target=verified_with(lambda r: 0.5 + 1 / 6 * r["y"]),
    ),
    "design: imperfect reference": Scenario(
        imperfect_reference,
        "invariant P(recorded | y)\nindependent(recorded, score | y) for new",
        "variable recorded: binary",
    ),
    "design: stated reference": Scenario(
        imperfect_reference,
        "independent(recorded, score | y) for new",
        "variable recorded: binary",
        target="P(recorded = 1 | y = 1) = 0.9; P(recorded = 1 | y = 0) = 0.05",
    ),
    "design: blanks in the source": Scenario(
        second_cause,
        "invariant P(y | x0)\nmissing y at random given z for old",
        "variable x0, z: real",
        inputs="x0",
        sample_source=verified_with(lambda r: 0.3 + 0.6 * expit(2 * r["z"])),
    ),
    "design: reference in the source": Scenario(
        second_cause,
        "invariant P(y | x0)\nindependent(recorded, x0 | y) for old",
        "variable x0: real\nvariable recorded: binary",
        inputs="x0",
        source="P(recorded = 1 | y = 1) = 0.9; P(recorded = 1 | y = 0) = 0.05",
        sample_source=by_a_reference,
    ),
    "design: published table": Published(
        linear(), **with_assumption(3, "invariant P(y | x0, x1, x2)\ntilted by x0, x1, x2")
    ),
    "design: published rare level": PublishedLevels(
        rare_level,
        "invariant P(y | x0, frail)\ntilted by x0, frail",
        "variable x0: real\nvariable frail: binary",
        inputs="x0",
        threshold=0.08,
    ),
    "design: audit sample": Scenario(
        linear(), **with_assumption(3, ""), target="sample audit { }", further={"audit": 0.25}
    ),
}
