import numpy as np
import pytest
from scipy.special import softmax

import truths
from helpers import LABELLED, run, scored

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.uniform(0.2, 3, 600)


def agree(head, expected, rows):
    claims = "\n".join(f"claim {claim}" for claim in expected)
    report = run(f"{head}\ntarget new {{ weight w }}\n{claims}", new=rows | {"w": WEIGHT})
    assert {a.name: a.value for a in report.claims} == pytest.approx(expected, abs=1e-5)
    assert all(a.interval[0] <= a.value <= a.interval[1] > a.interval[0] for a in report.claims)


def test_binary_metrics_are_scikit_learns():
    rows = scored(600)
    expected = truths.binary(rows["y"], rows["risk"], WEIGHT, 0.4)
    agree("variable y: binary; model risk predicts y { threshold 0.4 }", expected, rows)


def test_many_class_metrics_are_scikit_learns_whatever_the_column_order():
    y = RANDOM.integers(0, 3, 600)
    chances = softmax(RANDOM.normal(size=(600, 3)) + np.eye(3)[y], axis=1)
    rows = {"y": y, **{f"p_{k}": chances[:, k] for k in (2, 0, 1)}}
    head = 'variable y: {0, 1, 2}; model m predicts y { columns "p_*" }'
    agree(head, truths.many_classes(y, chances, WEIGHT), rows)


def test_real_metrics_are_scikit_learns():
    y, noise = RANDOM.normal(size=(2, 600))
    agree("variable y: real; model m predicts y", truths.real(y, y + noise, WEIGHT), {"y": y, "m": y + noise})


def test_a_subgroup_with_no_positives():
    rows = {"y": [0] * 10 + [0, 1] * 5, "risk": [0.1, 0.9] * 10, "site": ["a"] * 10 + ["b"] * 10}
    text = "variable site: category; claim accuracy where site = a; claim sensitivity where site = a"
    accuracy, sensitivity = run(LABELLED + text, new=rows).claims
    assert accuracy.value == pytest.approx(0.5)
    assert (sensitivity.verdict, sensitivity.value) == ("undecided", None)
    assert "y = 1" in sensitivity.reason


def test_twenty_of_twenty():
    (answer,) = run(
        LABELLED + "claim accuracy >= 0.99", new={"y": [0, 1] * 10, "risk": [0.1, 0.9] * 10}
    ).claims
    assert answer.interval == pytest.approx((0.025 ** (1 / 20), 1), abs=0.01)
    assert answer.outcome == "open"


def test_blank_labels_give_bounds():
    (answer,) = run(
        LABELLED + "claim error", new={"y": [1] * 6 + [0, 0, None, None], "risk": [0.9] * 10}
    ).claims
    assert answer.bounds == pytest.approx((0.2, 0.4))


def test_the_scale_of_weights_does_not_matter():
    text = "variable y: binary; model risk predicts y; target new { weight w }; claim auroc"
    small, large = (run(text, new=scored(600) | {"w": WEIGHT * k}).claims[0] for k in (1, 1000))
    assert (small.value, *small.interval) == pytest.approx((large.value, *large.interval))


@pytest.mark.parametrize(("y", "expected"), [([1, 0, 0], 1), ([0, 0, 1], 0)])
def test_tiny_scores_are_not_ties(y, expected):
    (answer,) = run(LABELLED + "claim auroc", new={"y": y, "risk": [3e-13, 2e-13, 1e-13]}).claims
    assert answer.value == pytest.approx(expected)


def test_small_integers_do_not_overflow():
    rows = scored(140_000)
    rows["y"] = rows["y"].astype(np.int8)
    expected = truths.binary(rows["y"], rows["risk"], np.ones(140_000), 0.5)
    for answer in run(LABELLED + "claim auroc; claim sensitivity", new=rows).claims:
        assert answer.value == pytest.approx(expected[answer.name], abs=1e-4)
