"""Bounds over a gap when the outcome is a number, against hand derivations and brute force."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from helpers import run

X = np.tile([1.0, 2, 3], 800)
Y = X + np.repeat([-0.5, 0.5], 1200)
GAP = np.full(600, 6.0)  # a fifth of the target


def answer_to(claim, unit=1, limits="", new=None, said=""):
    return run(
        f"variable x: real; variable y: real {limits}; source old {{}}; target new {{ {said} }}\n"
        "model a predicts y { formula x }; model b predicts y { formula 1.1 * x }\n"
        f"assume invariant P(y | x); claim {claim}",
        old={"x": unit * X, "y": unit * Y},
        new={"x": unit * (np.append(X, GAP) if new is None else new)},
    ).claims[0]


@pytest.mark.parametrize("unit", [1e-15, 1, 1e6, 1e12])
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


@pytest.mark.parametrize("window", ["y > a + 1, y < a + 2", "log(y) in [2, 2.1]", "100 / y in [3, 4]"])
def test_a_window_between_two_tests_can_be_hit(window):
    assert answer_to(f"P({window})").bounds == pytest.approx((0, 0.2), abs=0.002)


def test_a_bin_is_filled_up_to_its_edge():
    answer = answer_to('E[y] where bins(y, 5) = "[4, 6)"', limits="in [0, 10]")
    assert answer.bounds == pytest.approx((4, 6))


@pytest.mark.parametrize("limits", ["", "in [-100, 1e6]"])
def test_a_ratio_of_two_losses_is_extreme_where_neither_is(limits):
    worlds, x = (np.append(Y, 0 * GAP + y) for y in np.linspace(0, 12, 601)), np.append(X, GAP)
    tried = [np.mean((y - x) ** 2) / np.mean((y - 1.1 * x) ** 2) for y in worlds]
    assert answer_to("mse(a) / mse(b)", limits=limits).bounds == pytest.approx(
        (min(tried), max(tried)), rel=0.01
    )


@pytest.mark.parametrize("limits", ["", "in [0, 1000]"])
def test_a_far_limit_does_not_trap_the_search_for_r2(limits):
    tried = [r2_score(np.append(Y, 0 * GAP + y), np.append(X, GAP)) for y in np.linspace(0, 12, 121)]
    assert answer_to("r2(a)", limits=limits).bounds == pytest.approx((min(tried), max(tried)), rel=0.03)


@pytest.mark.parametrize(
    ("claim", "bounds"),
    [
        ("E[y]", (-np.inf, np.inf)),
        ("E[y^2]", (0, np.inf)),
        ("E[y | y > 0]", (0, np.inf)),
        ("r2(a)", (-np.inf, 1)),
        ("sd[y]", (0, np.inf)),
    ],
)
def test_a_target_wholly_outside_shows_no_stand_in_for_infinity(claim, bounds):
    assert answer_to(claim, new=X + 100).bounds == pytest.approx(bounds, abs=1e-4)


def test_a_small_subgroup_is_bounded_as_it_would_be_alone():
    random = np.random.default_rng(0)
    a, b, y = random.normal(size=(3, 60_000))
    rows = {"a": a, "b": b, "y": np.where(np.arange(60_000) % 4, y, np.nan), "g": np.arange(60_000) < 24}
    text = (
        "variable y: real; variable g: binary; model a predicts y; model b predicts y; target new {}\n"
        "claim mse(a) / mse(b) where g = 1"
    )
    among, alone = (run(text, new={k: v[:size] for k, v in rows.items()}).claims[0] for size in (60_000, 30))
    assert among.bounds == pytest.approx(alone.bounds, rel=0.01)


@pytest.mark.parametrize("offset", [0, 1.7e9, -1.7e12])
def test_an_offset_hides_no_infinite_bound(offset):
    y = np.where(np.arange(len(Y)) % 10, Y, np.nan)
    mean, error = run(
        "variable y: real; model a predicts y; target new {}; claim E[y]; claim rmse",
        new={"a": X + offset, "y": y + offset},
    ).claims
    assert mean.bounds == (-np.inf, np.inf)
    assert error.bounds == pytest.approx((0.5 * np.sqrt(0.9), np.inf))


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("(y - a)^2 - 3 * abs(y - b)", lambda y, x: (y - x) ** 2 - 3 * np.abs(y - 1.1 * x)),
        ("min((y - a)^2 + (y - b)^2, 5)", lambda y, x: np.minimum((y - x) ** 2 + (y - 1.1 * x) ** 2, 5)),
    ],
)
def test_each_piece_of_a_loss_has_its_own_vertex(text, loss):
    least = 0.8 * loss(Y, X).mean() + 0.2 * loss(np.linspace(0, 12, 2401), 6).min()
    assert answer_to(f"E[{text}]").bounds[0] == pytest.approx(least, abs=0.002)


def test_a_smooth_loss_is_extreme_where_no_parabola_says():
    answer = answer_to("E[y * exp(-y)]", limits="in [0, 100]")
    assert answer.bounds[1] == pytest.approx(0.8 * np.mean(Y * np.exp(-Y)) + 0.2 / np.e, abs=1e-3)


def test_a_ratio_that_settles_at_zero_is_not_endless():
    assert answer_to("bias(a) / mae(a)").bounds == pytest.approx((-1, 1), abs=1e-4)


@pytest.mark.parametrize(("line", "worst"), [("y in [0, 10]", 36), ("abs(y - a) <= 3", 9)])
def test_a_stated_support_limits_the_gap(line, worst):
    answer = answer_to("mse(a)", said=f"support {line}")
    assert answer.bounds == pytest.approx((0.2, 0.2 + 0.2 * worst), rel=0.01)


def test_bounds_that_leave_out_a_fact_are_not_sharp_and_prove_nothing_impossible():
    assert answer_to("mse(a)", said="E[y] = 3").sharp is False
    assert answer_to("bias(a)", said="E[y] = 3").verdict == "undecided"
