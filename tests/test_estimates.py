"""Estimates against simulated truths. benchmarks/intervals.py runs the same scenarios at length."""

import numpy as np
import pytest
from scipy.special import expit

import gaps
from helpers import run, scored
from intervals import study
from scenarios import REGIONS, SCENARIOS, Compared
from shiftspec.estimate.hull import Hull
from shiftspec.tables import digest


@pytest.mark.parametrize("name", SCENARIOS)
def test_intervals_cover(name):
    scenario = SCENARIOS[name]
    claims = ["mse", "bias"] if scenario.outcome == "real" else ["accuracy", "brier"]
    if isinstance(scenario, Compared):
        claims = ["auroc(score) - auroc(other)", "accuracy(score) - source.accuracy(score)"]
    found, identified, refuted = study(name, 12_000 if "thin" in name else 1000, 12, claims)
    for claim, (coverage, _, width, answered) in found.items():
        assert coverage >= 0.75
        assert answered > 0.9
        assert width < (
            0.6 if scenario.bounded else max(1, 3 * scenario.truth[claim]) if "mse" in claims else 0.2
        )
    assert identified == 0 if scenario.bounded else identified > 0.8
    assert refuted < 0.1


@pytest.mark.parametrize(
    ("name", "region"),
    [("gap: new level", "site = 2"), ("gap: new range", "x1 > 2"), ("gap: joint only", "x2 >")],
)
def test_a_gap_is_named_and_bounded(name, region):
    (answer,) = SCENARIOS[name].run(4000, 0, ["accuracy"]).claims
    assert region in " ".join(answer.gap_regions).replace("1.99", "2")
    assert answer.gap == pytest.approx(0.2, abs=0.02)
    assert answer.bounds[1] - answer.bounds[0] == pytest.approx(answer.gap)


@pytest.mark.parametrize("name", REGIONS)
def test_a_gap_of_any_shape_is_found_whole_and_its_variables_named(name):
    scenario = SCENARIOS[f"gap: {name}"]
    rows = scenario.draw(3000, 0)["new"]
    inside = REGIONS[name](np.column_stack([rows[f"x{k}"] for k in range(8)]))
    (answer,) = scenario.run(3000, 0, ["accuracy"]).claims
    assert answer.gap == pytest.approx(inside.mean(), abs=0.015)
    assert "x1" in answer.gap_regions[0]
    assert "x0" not in answer.gap_regions[0]


@pytest.mark.parametrize("shape", ["past a plane in 3", "a box in 3", "a stripe in 2", "inside an oval in 3"])
def test_a_gap_in_a_few_of_many_variables_is_found_in_a_small_sample(shape):
    found, covered = gaps.study(shape, 250, range(15))
    assert min(found, covered) >= 0.8


def test_a_smooth_shift_is_seldom_taken_for_a_gap():
    assert np.mean([gaps.study(shift, 250, range(12))[0] for shift in gaps.SHIFTS]) <= 0.05


def test_two_like_models_are_compared_about_as_tightly_as_the_error_warrants():
    found = study("comparisons, label shift", 200, 80, ["brier(score) - brier(other)"])[0]
    ((coverage, width, _, _),) = found.values()
    assert coverage >= 0.9
    assert width < 1.35


def test_the_same_rows_twice_have_no_gap_and_full_weight():
    scenario = SCENARIOS["linear"]
    rows = scenario.draw(1000, 0)["old"]
    (answer,) = run(
        scenario.text(["accuracy"]), old=rows, new={k: v for k, v in rows.items() if k != "y"}
    ).claims
    assert (answer.verdict, answer.gap or 0) == ("identified", 0)
    assert answer.effective_n > 950
    assert answer.value == pytest.approx(answer.source.value, abs=0.005)


def test_a_false_assumption_is_refuted_and_the_slack_offered_fits():
    scenario = SCENARIOS["slack in label shift"]
    tables, text = scenario.draw(30_000, 0), scenario.text(["accuracy"])
    assumption = f"assume {scenario.assume}"
    (answer,) = run(text.replace(assumption, "assume invariant P(score | y)"), **tables).claims
    assert answer.verdict == "refuted"
    assert run(text.replace(assumption, answer.repairs[0]), **tables).claims[0].verdict == "bounded"


def test_counting_rows_into_cells_does_not_sway_a_test():
    """Every score occurs in both samples, in bins so heavy that one on the wrong side would refute."""
    random = np.random.default_rng(0)
    score, y = expit(random.normal(size=400_000)), np.arange(400_000) % 2
    seen = []

    def remembering(hull, exprs, count, binned=Hull.binned):
        bins = binned(hull, exprs, count)
        seen.append(
            [
                np.bincount(b, s.weight) / s.weight.sum()
                for b, s in zip(bins, (hull.first, hull.second), strict=True)
            ]
        )
        return bins

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hull, "binned", remembering)
        text = "variable y: binary; model risk predicts y; source old {}; target new {}\n"
        run(
            text + "assume invariant P(risk | y); claim accuracy",
            old={"risk": score, "y": y},
            new={"risk": score},
        )
    assert len(score) > digest.FEW_ROWS
    assert seen
    for source, target in seen:
        assert source == pytest.approx(target, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_unlabelled_rows_never_widen_an_audit(seed):
    head, audit = (
        "variable y: binary; model risk predicts y; claim brier; claim prevalence\n",
        scored(150, seed),
    )
    alone = run(head + "target new {}", new=audit)
    helped = run(head + "target new { sample audit {} }", new={"risk": scored(5000, 9)["risk"]}, audit=audit)
    widths = np.array([[np.ptp(answer.interval) for answer in report.claims] for report in (alone, helped)])
    assert (widths[1] <= widths[0] + 1e-9).all()
    assert widths[1, 1] < 0.95 * widths[0, 1]


def test_an_unreachable_published_mean_is_refuted():
    text = """variable y: binary; variable age: real; source old {}; target new { E[age] = 140 }
        assume invariant P(y | age); assume tilted by age; claim P(y = 1)"""
    assert run(text, old=scored(200) | {"age": np.linspace(20, 80, 200)}).claims[0].verdict == "refuted"


def test_twelve_margins_of_ten_levels_need_no_joint_table():
    random, names = np.random.default_rng(0), [f"x{k}" for k in range(12)]
    rows = {name: random.integers(0, 10, 3000) for name in names} | scored(3000)
    margins = "; ".join(f"P({name} = {k}) = 0.1" for name in names for k in range(10))
    text = f"""variable {", ".join(names)}: {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}; group x = {", ".join(names)}
        variable y: binary; source old {{}}; target new {{ {margins} }}
        assume invariant P(y | x); assume tilted by {", ".join(names)}; claim P(y = 1)"""
    assert run(text, old=rows).claims[0].value == pytest.approx(rows["y"].mean(), abs=0.01)


@pytest.mark.parametrize("claim", ["mse", "E[abs(y - 3 * x)]", "E[y^2 - 2 * x * y + x^2]"])
def test_in_a_gap_a_loss_may_be_zero_or_anything(claim):
    x = np.random.default_rng(0).uniform(size=400)
    text = f"""variable x, y: real; model m predicts y {{ formula 5 + 2 * x }}
        source old {{}}; target new {{}}; assume invariant P(y | x); claim {claim}"""
    (answer,) = run(
        text, old={"x": x, "y": x + np.resize([-1, 1], 400)}, new={"x": np.append(x, x + 9)}
    ).claims
    assert answer.bounds == (pytest.approx(answer.covered.value / 2, rel=0.02), np.inf)


def test_slack_in_tv_may_move_a_number_anywhere():
    text = """variable y: real in [-5, 5]; variable site: {a, b}; model m predicts y { formula 1 }
        source old {}; target new {}; assume invariant P(y | site) within tv 0.25; claim mse"""
    sites = ["a", "a", "b", "b"] * 100
    (answer,) = run(text, old={"site": sites, "y": [-1, 3] * 200}, new={"site": sites}).claims
    assert answer.bounds == pytest.approx((0.75 * 4, 0.75 * 4 + 0.25 * 36), rel=1 / 200)


@pytest.mark.parametrize(("noise", "status"), [(0.03, "not_rejected"), (0.09, "refuted")])
def test_a_change_in_an_accurate_models_errors_is_refuted(noise, status):
    random = np.random.default_rng(0)
    old, new = (
        {"x": (x := random.normal(shift, size=1500)), "risk": x, "y": x + random.normal(0, size, 1500)}
        for shift, size in ((0, 0.03), (0.5, noise))
    )
    report = run(
        "variable x, y: real; model risk predicts y { inputs x }; source old {}; target new {}\n"
        "assume invariant P(y | x); claim bias",
        old=old,
        new=new,
    )
    assert report.assumptions[0].status == status


def test_the_slack_offered_fits_when_it_leaves_fewer_tests():
    random = np.random.default_rng(0)
    old, new = (
        {"x": (x := random.normal(shift, size=1500)), "site": random.integers(3, size=1500), "risk": x}
        for shift in (0, 0.5)
    )
    head = (
        "variable x: real; variable site: category; variable y: binary; source old {}; target new {}\n"
        "model risk predicts y { inputs x; output logit }; claim accuracy\n"
    )
    old["y"] = (old["x"] > random.normal(size=1500)) * 1
    (refuted,) = run(head + "assume invariant P(x, y | site)", old=old, new=new).claims
    assert run(head + refuted.repairs[0], old=old, new=new).claims[0].verdict == "bounded"
