"""Metrics written as arithmetic over means and curves."""

import sys
from collections.abc import Callable, Mapping
from fractions import Fraction

from attrs import evolve, frozen

from shiftspec.language.arithmetic import SCALAR
from shiftspec.language.expr import (
    ONE,
    PROBABILITY,
    REAL,
    ZERO,
    Const,
    Curve,
    Expr,
    Mean,
    Metric,
    Number,
    Op,
    Type,
    equals,
    level_of,
    op,
    replace_terms,
    terms,
    variance,
)
from shiftspec.language.quantities import SIGNATURES
from shiftspec.language.spec import Model

TWO = Const(Fraction(2))
TINY = Const(sys.float_info.epsilon)  # scikit-learn's floor under a probability whose logarithm is taken


@frozen
class Subject:
    """One use of a metric: the model, the class and the rows that it is about."""

    metric: Metric
    model: Model
    options: Mapping[str, Number]

    @property
    def level(self) -> int | None:
        outcome = self.model.outcome.type
        default = (
            outcome.positive if outcome.binary or not SIGNATURES[self.metric.name].many_classes else None
        )
        return int(self.options["class"]) if "class" in self.options else default

    @property
    def given(self) -> tuple[Expr, ...]:
        return self.metric.given + (() if self.model.abstains is None else (op("not", self.model.abstains),))

    def each_class(self) -> list["Subject"]:
        levels = range(len(self.model.outcome.type.known_levels))
        return [evolve(self, options={**self.options, "class": level}) for level in levels]

    def _is(self, value: Expr) -> Expr:
        assert self.level is not None
        if self.model.outcome.type.binary:
            return value if self.level else op("not", value)
        return equals(value, self.level)

    @property
    def actual(self) -> Expr:
        return self._is(self.model.outcome)

    @property
    def called(self) -> Expr:
        threshold = self.options.get("threshold")
        if threshold is not None and not self.model.outcome.type.binary:
            return op(">=", self.score, Const(threshold))
        return self._is(self.model.decision(threshold))

    @property
    def score(self) -> Expr:
        return self.model.score(1 if self.level is None else self.level)

    @property
    def probability(self) -> Expr:
        return self.model.probability(1 if self.level is None else self.level)

    @property
    def correct(self) -> Expr:
        model = self.model
        if (
            self.options.get("top", 0) >= len(model.outcome.type.known_levels) > 0
            and not model.outcome.type.open
        ):
            return ONE
        if "top" in self.options:
            return op("<", op("rank", model.output, model.outcome), Const(self.options["top"]))
        if self.level is None or model.outcome.type.binary:
            return op("=", model.decision(self.options.get("threshold")), model.outcome)
        return op("=", self.called, self.actual)

    @property
    def probability_of_truth(self) -> Expr:
        if self.level is not None:
            return Op("if", (self.actual, self.probability, op("-", ONE, self.probability)), PROBABILITY)
        return Op("component", (self.probabilities, self.model.outcome), PROBABILITY)

    @property
    def probabilities(self) -> Expr:
        first = self.model.score(0)
        assert isinstance(first, Op)
        return first.args[0]

    @property
    def residual(self) -> Expr:
        return op("-", self.model.output, self.model.outcome)

    def mean(self, of: Expr, *given: Expr) -> Expr:
        return Mean(of, (*given, *self.given), self.metric.role)

    def curve(self, name: str, score: Expr, setting: Number = 0, kind: Type = PROBABILITY) -> Expr:
        return Curve(name, score, self.actual, self.given, self.metric.role, setting, kind)


def _within(expr: Op, low: Number, high: Number) -> Expr:
    return evolve(expr, type=Type("real", limits=(low, high)))


def _macro(define: Callable[[Subject], Expr]) -> Callable[[Subject], Expr]:
    """Classes for which a metric is undefined are left out of its average, as in scikit-learn."""
    return lambda s: define(s) if s.level is not None else op("average", *map(define, s.each_class()))


def _sensitivity(s: Subject) -> Expr:
    if "specificity" in s.options:
        return s.curve("recall_at", s.score, s.options["specificity"])
    return s.mean(s.called, s.actual)


def _specificity(s: Subject) -> Expr:
    if "sensitivity" in s.options:
        return Curve(
            "recall_at",
            op("neg", s.score),
            op("not", s.actual),
            s.given,
            s.metric.role,
            s.options["sensitivity"],
            PROBABILITY,
        )
    return s.mean(op("not", s.called), op("not", s.actual))


def _balanced_accuracy(s: Subject) -> Expr:
    if s.level is None:
        return _macro(_sensitivity)(s)
    return op("/", op("+", _sensitivity(s), _specificity(s)), TWO)


def _f1(s: Subject) -> Expr:
    hits = s.mean(op("*", TWO, op("and", s.called, s.actual)))
    return _within(op("/", hits, s.mean(op("+", s.called, s.actual))), 0, 1)


def _net_benefit(s: Subject) -> Expr:
    threshold = s.options.get("threshold", s.model.threshold)
    assert threshold is not None
    risk = (
        SCALAR["expit"](threshold)
        if s.model.scale == "logit" and not s.model.output.type.vector
        else threshold
    )
    risk = 1 - risk if s.model.outcome.type.binary and not s.level else risk
    return s.mean(op("if", s.called, op("if", s.actual, ONE, Const(-risk / (1 - risk))), ZERO))


def _brier(s: Subject) -> Expr:
    if s.level is not None:
        return s.mean(op("^", op("-", s.probability, s.actual), TWO))
    if s.model.scale == "decision":
        return s.mean(op("*", TWO, op("not", s.correct)))
    loss = op("+", op("-", op("squared_length", s.probabilities), op("*", TWO, s.probability_of_truth)), ONE)
    return s.mean(_within(loss, 0, 2))


def _log_loss(s: Subject) -> Expr:
    if s.model.scale == "logit" and not s.model.output.type.vector:  # a logit needs no floor
        against = op("if", s.model.outcome, op("neg", s.model.output), s.model.output)
        return s.mean(
            op(
                "+",
                op("max", against, ZERO),
                op("log", op("+", ONE, op("exp", op("neg", op("abs", against))))),
            )
        )
    return s.mean(op("neg", op("log", op("max", s.probability_of_truth, TINY))))


def _ece(s: Subject) -> Expr:
    many = s.level is None
    stated = (ONE if s.model.scale == "decision" else s.model.confidence()) if many else s.probability
    miss = op("-", s.correct if many else s.actual, stated)
    count = int(s.options.get("bins", 10))
    edges = (Const(Fraction(k, count)) for k in range(1, count))
    bins = Op("bins", (stated, Const(Fraction(count)), *edges), Type("finite", tuple(map(str, range(count)))))
    parts = (s.mean(op("if", op("=", bins, level_of(bins, k)), miss, ZERO)) for k in range(count))
    return _within(op("total", *(op("abs", part) for part in parts)), 0, 1)


def _mse(s: Subject) -> Expr:
    return s.mean(op("^", s.residual, TWO))


def _r2(s: Subject) -> Expr:
    return op("-", ONE, op("/", _mse(s), variance(s.model.outcome, s.given, s.metric.role)))


def _coverage(s: Subject) -> Expr:
    return ONE if s.model.abstains is None else Mean(s.given[-1], s.metric.given, s.metric.role)


DEFINITIONS: dict[str, Callable[[Subject], Expr]] = {
    "prevalence": lambda s: s.mean(s.actual),
    "accuracy": lambda s: s.mean(s.correct),
    "error": lambda s: s.mean(op("not", s.correct)),
    "balanced_accuracy": _balanced_accuracy,
    "sensitivity": _sensitivity,
    "specificity": _specificity,
    "ppv": lambda s: s.mean(s.actual, s.called),
    "npv": lambda s: s.mean(op("not", s.actual), op("not", s.called)),
    "f1": _macro(_f1),
    "net_benefit": _net_benefit,
    "auroc": _macro(lambda s: s.curve("auroc", s.score)),
    "average_precision": lambda s: s.curve("average_precision", s.score),
    "brier": _brier,
    "log_loss": _log_loss,
    "observed_expected": lambda s: op("/", s.mean(s.actual), s.mean(s.probability)),
    "calibration_slope": lambda s: s.curve("calibration_slope", s.probability, kind=REAL),
    "ece": _ece,
    "mse": _mse,
    "rmse": lambda s: op("sqrt", _mse(s)),
    "mae": lambda s: s.mean(op("abs", s.residual)),
    "bias": lambda s: s.mean(s.residual),
    "r2": _r2,
    "coverage": _coverage,
}


def expanded(quantity: Expr, models: Mapping[str, Model]) -> Expr:
    """The same quantity with no named metric left in it."""
    return replace_terms(
        quantity,
        {
            term: DEFINITIONS[term.name](Subject(term, models[term.model], dict(term.options)))
            for term in terms(quantity)
            if isinstance(term, Metric)
        },
    )
