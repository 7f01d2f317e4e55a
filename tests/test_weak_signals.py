"""Unmixing and thresholds where the rows say little, against a known truth."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from helpers import run
from scenarios import coin, unlabelled

DOMAINS = "source old {}; target new {}\n"
BINARY, REAL = (f"variable y: {kind}; model score predicts y; {DOMAINS}" for kind in ("binary", "real"))


def answers(text, rows, runs):
    """`rows` takes a generator, and whether it is for the target."""
    return [
        run(text, old=rows(random, False), new=unlabelled(rows(random, True), random)).claims[0]
        for random in map(np.random.default_rng, range(runs))
    ]


def coverage(found, truth):
    return np.mean([answer.interval[0] <= truth <= answer.interval[1] for answer in found])


def test_real_strata_never_stand_in_for_a_signal_that_says_nothing():
    def rows(random, is_target):
        age = random.normal(size=5000)
        y = coin(random, np.full(5000, 0.1) if is_target else expit(2 * age))
        return {"age": age, "y": y, "score": expit(random.normal(size=5000) + age)}

    text = f"{BINARY}variable age: real; assume invariant P(score | y, age); claim prevalence"
    found = answers(text, rows, 8)
    assert coverage(found, 0.1) == 1
    assert "nearly singular" in " ".join(found[0].notes)


@pytest.mark.parametrize("strength", [0, 0.05, 0.15])
def test_a_weak_signal_of_a_real_outcome_gives_a_wide_interval(strength):
    def rows(random, is_target):
        y = random.normal(size=2000) + 0.6 * is_target
        return {"y": y, "score": strength * y + random.normal(size=2000)}

    assert coverage(answers(f"{REAL}assume invariant P(score | y); claim E[y]", rows, 20), 0.6) >= 0.9


def test_a_jagged_shift_of_a_real_outcome_is_followed():
    def rows(random, is_target):
        y = random.choice([1.0, 3, 5], 5000) if is_target else random.poisson(3, 5000) * 1.0
        return {"y": y, "score": y + 0.2 * random.normal(size=5000)}

    (answer,) = answers(f"{REAL}assume invariant P(score | y); claim E[y]", rows, 1)
    assert answer.interval == pytest.approx((2.93, 3.07), abs=0.06)


def classes(centres, shares):
    def rows(random, is_target):
        y = random.choice(len(centres), 5000, p=shares[is_target])
        x = centres[y] + random.normal(size=(5000, centres.shape[1]))
        chances = softmax(x @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
        return {"y": y, **{f"p_{k}": column for k, column in enumerate(chances.T)}}

    levels = ", ".join(map(str, range(len(centres))))
    text = f'variable y: {{{levels}}}; model score predicts y {{ columns "p_*" }}; {DOMAINS}'
    return f"{text}assume invariant P(score | y); claim P(y = 0)", rows


def test_two_classes_that_look_alike_leave_a_third_well_known():
    centres = np.array([[0, 0], [3, 0], [0, 3], [0.15, 3]])
    for answer in answers(*classes(centres, [[0.25] * 4, [0.2, 0.3, 0.4, 0.1]]), 3):
        assert answer.interval == pytest.approx((0.185, 0.215), abs=0.025)


def test_a_class_that_the_source_lacks_does_not_make_every_share_impossible():
    shares = [[1 / 29] * 29 + [0], [1 / 30] * 30]
    (answer,) = answers(*classes(6 * np.eye(30), shares), 1)
    assert answer.verdict == "undecided"


def test_tied_scores_at_the_asked_specificity_leave_both_cuts_open():
    def rows(random, is_target):
        y = random.integers(2, size=2000)
        cases, controls = (
            random.choice(4, 2000, p=p) for p in ([0.1, 0.15, 0.35, 0.4], [0.7, 0.203, 0.077, 0.02])
        )
        return {"y": y, "score": np.where(y, cases, controls) / 3}

    text = f"{BINARY}assume invariant P(score | y); claim sensitivity(specificity = 0.9)"
    assert coverage(answers(text, rows, 20), 0.75) >= 0.9


def test_a_clear_signal_may_call_for_a_strong_tilt():
    def rows(random, is_target):
        y = random.normal(size=1000) * (0.4 if is_target else 1)
        return {"y": y, "score": 2 * y + random.normal(size=1000)}

    assert coverage(answers(f"{REAL}assume invariant P(score | y); claim E[y^2]", rows, 10), 0.16) >= 0.8
