"""Bounds over a gap when the outcome is a number, against hand derivations and brute force."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from helpers import run

X = np.tile([1.0, 2, 3], 800)
Y = X + np.repeat([-0.5, 0.5], 1200)
GAP = np.full(600, 6.0)  # a fifth of the target


def answer_to(claim, unit=1, limits="", new=None):
    return run(
        f"variable x: real; variable y: real {limits}; source old {{}}; target new {{}}\n"
        "model a predicts y { formula x }; model b predicts y { formula 1.1 * x }\n"
        f"assume invariant P(y | x); claim {claim}",
        old={"x": unit * X, "y": unit * Y},
        new={"x": unit * (np.append(X, GAP) if new is None else new)},
    ).claims[0]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6, 1e12])
def test_bounds_do_not_depend_on_the_unit(unit):
    assert np.array(answer_to("mae(a)", unit).bounds) / unit == pytest.approx([0.4, np.inf], rel=0.01)
    assert answer_to("bias(a)", unit).bounds == (-np.inf, np.inf)
    # Outside the gap the two errors are equal in the mean; inside, the models are 0.6 apart.
    difference = np.array(answer_to("mae(a) - mae(b)", unit).bounds) / unit
    assert difference == pytest.approx([-0.12, 0.12], abs=0.003)


@pytest.mark.parametrize(
    ("loss", "least"),
    [
        ("abs(y - a) / abs(y)", np.abs(Y - X) / Y),
        ("(log(1 + y) - log(1 + a))^2", (np.log1p(Y) - np.log1p(X)) ** 2),
        ("exp(y - a) - (y - a) - 1", np.expm1(Y - X) - (Y - X)),
    ],
)
def test_a_loss_that_grows_slowly_or_has_a_pole_is_unbounded(loss, least):
    assert answer_to(f"E[{loss}]").bounds == pytest.approx((0.8 * least.mean(), np.inf), rel=0.02)


def test_a_window_between_two_tests_can_be_hit():
    assert answer_to("P(y > a + 1, y < a + 2)").bounds == pytest.approx((0, 0.2), abs=0.002)


def test_a_far_limit_does_not_trap_the_search_for_r2():
    tried = [r2_score(np.append(Y, 0 * GAP + y), np.append(X, GAP)) for y in np.linspace(0, 12, 121)]
    assert answer_to("r2(a)", limits="in [0, 1000]").bounds == pytest.approx(
        (min(tried), max(tried)), rel=0.03
    )


@pytest.mark.parametrize(
    ("claim", "bounds"),
    [
        ("E[y]", (-np.inf, np.inf)),
        ("E[y^2]", (0, np.inf)),
        ("E[y | y > 0]", (0, np.inf)),
        ("r2(a)", (-np.inf, 1)),
    ],
)
def test_a_target_wholly_outside_shows_no_stand_in_for_infinity(claim, bounds):
    assert answer_to(claim, new=X + 100).bounds == pytest.approx(bounds, abs=1e-4)
