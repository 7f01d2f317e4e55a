"""Repairs, refutations and large specs."""

import numpy as np
import pytest
from scipy.special import expit

from helpers import check
from large_specs import large_specs

OPEN = """variable y: binary; variable site: {a, b}; model risk predicts y { inputs site }
source old { observes y, site, risk }
target new { observes site, risk }
claim accuracy
"""


def test_each_repair_works_when_pasted():
    (answer,) = check(OPEN).claims
    kinds = [repair.kind for repair in answer.finding.repairs]
    assert kinds == sorted(kinds, key=["label", "record", "look up", "assume"].index)
    assert {"label", "assume"} <= set(kinds)
    for repair in answer.finding.repairs:
        block = f"{repair.place} {{"
        text = OPEN.replace(block, f"{block} {repair.line};") if repair.place else OPEN + repair.line
        assert check(text).claims[0].verdict == "identified"


def test_a_refutation_gives_the_least_slack():
    text = (
        "variable y: binary; source old { P(y = 1) = 0.2 }; target new { P(y = 1) = 0.5 }; claim P(y = 1)\n"
    )
    (answer,) = check(text + "assume invariant P(y)").claims
    assert answer.verdict == "refuted"
    assert "within odds 4" in answer.repairs[0]  # from 1:4 to 1:1
    assert check(text + answer.repairs[0]).claims[0].exact == "1/2"


@pytest.mark.parametrize("name", large_specs(3))
def test_two_hundred_variables(name):
    text, verdicts = large_specs(200)[name]
    (answer,) = check(text).claims
    assert answer.verdict in verdicts
    assert answer.verdict == "identified" or answer.worlds[0].value < answer.worlds[1].value


def test_all_levels_of_an_outcome_are_written_as_the_outcome():
    text = """variable y: {a, b, c}; model m predicts y; assume invariant P(y | m); claim auroc
        source old { observes y, m }; target new { observes m }"""
    assert "P_old(y | m)" in check(text).claims[0].reasoning.formulas[0]


@pytest.mark.parametrize(
    ("said", "claim", "value"),
    [
        ("support abs(y - a) < 3", "mse", None),
        ("P(abs(y - a) < 3) = 0.8", "P(abs(y - a) < 1)", None),
        ("P(abs(y - a) < 3) = 0.8; P(abs(y - a) < 1) = 0.5", "P(abs(y - a) < 2)", None),
        ("P(y > a) = 0.8", "P(y > a + 1)", None),
        ("P(y > a) = 0.8", "P(y <= a)", pytest.approx(0.2)),
    ],
)
def test_a_few_points_do_not_stand_for_every_distance_between_two_numbers(said, claim, value):
    (answer,) = check(f"variable y: real; model a predicts y; target new {{ {said} }}; claim {claim}").claims
    assert answer.value == value
    assert answer.verdict != "refuted"


def answer_from(variable, said, claim):
    return check(f"variable {variable}; target new {{ {said} }}; claim {claim}").claims[0]


def test_a_mean_may_come_from_a_rare_part():
    said = "support cost >= 0; E[cost] = 1000; P(cost > 0)"
    assert answer_from("cost: real", f"{said} = 0.05", "E[cost | cost > 0]").value == 20_000
    assert answer_from("cost: real", f"{said} in [0.02, 0.5]", "E[cost | cost > 0]").bounds == (2000, 50_000)


def test_a_curved_function_is_extreme_between_the_stated_points():
    ages = np.linspace(60, 100, 2001)[1:]  # a world has each of these, and 18
    part = (60 - 18) / (ages - 18)
    most = (part * expit(0.12 * ages - 9) + (1 - part) * expit(0.12 * 18 - 9)).max()
    answer = answer_from("age: real in [18, 100]", "E[age] = 60", "E[expit(0.12 * age - 9)]")
    assert most <= answer.bounds[1] < most + 0.01


def test_an_end_that_only_settles_is_not_infinite():
    assert answer_from("x: real", "support x > 0; E[x] = 5", "E[min(x, 3)]").verdict == "bounded"


def test_a_confidence_may_equal_its_cut():
    said = "variable y: {a, b, c}; model m predicts y; target new { P(confidence(m) > 0.9) = 0.5 }"
    assert check(f"{said}; claim P(confidence(m) >= 0.9)").claims[0].verdict != "identified"


BMI = "variable w: real in [40, 150]; variable h: real in [1.4, 2.1]; let bmi = w / h^2"


@pytest.mark.parametrize(
    ("declared", "old", "new", "assumed", "claim", "value"),
    [
        (BMI, "E[w] = 70", "", "P(bmi)", "E[w]", None),
        (BMI, "P(w > 80) = 0.3", "P(w > 80) = 0.5", "P(bmi)", "P(w > 80)", 0.5),
        ("variable x: real in [0, 100]", "E[x] = 60", "", "P(min(x, 90))", "E[x]", None),
        ("variable x: real in [0, 100]", "P(x > 9) = 0.25", "", "P(log(1 + x))", "P(x > 9)", 0.25),
        ("variable x: real", "P(x > 50) = 0.3", "P(x > 50) = 0.375", "P(bins(x, 4))", "P(x > 50)", 0.375),
    ],
)
def test_an_invariant_formula_fixes_its_inputs_only_if_it_is_one_to_one(
    declared, old, new, assumed, claim, value
):
    (answer,) = check(
        f"{declared}; source old {{ {old} }}; target new {{ {new} }}\n"
        f"assume invariant {assumed}; claim {claim}"
    ).claims
    assert answer.value == value
    assert answer.verdict != "refuted"


def test_a_models_output_may_fall_with_its_input():
    (answer,) = check(
        "variable x: real in [0, 100]; variable y: binary; model m predicts y { inputs x }\n"
        "target new { E[x | m >= 0.5] in [30, 35]; E[x | m < 0.5] in [60, 65] }; claim E[x]"
    ).claims
    assert answer.bounds == pytest.approx((30, 65))


def test_a_real_condition_can_explain_any_dependence():
    said = "; ".join(f"P(a = {level}, b = {level}) = 0.25" for level in "pqru")
    (answer,) = check(
        f"variable a, b: {{p, q, r, u}}; variable x: real; target new {{ {said} }}\n"
        "assume independent(a, b | x); claim P(a = p)"
    ).claims
    assert answer.verdict != "refuted"
