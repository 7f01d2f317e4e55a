"""Features that each work alone, used together, against a known truth."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from helpers import run
from scenarios import SCENARIOS, coin, label_shift, unlabelled

HEAD = "variable y: binary\nmodel score predicts y\nsource old {}\ntarget new {}\n"
SITES = "variable site: category\nsource old {}\ntarget new {}\n"


def covers(answer, truth):
    return answer.interval[0] <= truth <= answer.interval[1]


def blanked(rows, random, kept):
    return rows | {"y": np.where(random.uniform(size=len(rows["y"])) < kept, rows["y"], np.nan)}


def two_causes(random, size, shift):
    x, z = random.normal(size=(2, size))
    return {"x": x + shift, "z": z, "y": coin(random, expit(3 * (x + shift) + z - 4))}


def test_blanks_explained_by_what_the_invariance_ignores_leave_no_bias():
    random = np.random.default_rng(0)
    old, new = two_causes(random, 30_000, 0), two_causes(random, 30_000, 0.5)
    (answer,) = run(
        "variable x, z: real; variable y: binary; source old {}; target new {}\n"
        "assume invariant P(y | x); assume missing y at random given z for old; claim P(y = 1)",
        old=blanked(old, random, expit(old["z"] - 0.4)),
        new=unlabelled(new, random),
    ).claims
    assert answer.value == pytest.approx(new["y"].mean(), abs=0.012)
    assert answer.effective_n < 15_000


def half_labelled(size, invariance="", blanks=""):
    """The answer from a source with half its labels blank, with these slacks; and the truth."""
    random = np.random.default_rng(0)
    old, new = two_causes(random, size, 1), two_causes(random, size, 1.3)
    (answer,) = run(
        "variable x: real; variable y: binary; source old {}; target new {}\n"
        f"assume invariant P(y | x) {invariance}; assume missing y at random given x {blanks} for old\n"
        "claim P(y = 1)",
        old=blanked(old, random, 0.5),
        new=unlabelled(new, random),
    ).claims
    return answer, new["y"].mean()


def test_slack_in_why_source_labels_are_blank_narrows_the_bounds():
    answer, truth = half_labelled(4000, blanks="within odds 1.2")
    assert covers(answer, truth)
    assert 0 < answer.bounds[1] - answer.bounds[0] < 0.1
    assert answer.sharp is False


@pytest.mark.parametrize(
    ("slack", "side", "edge"),
    [
        ("odds 3", 1, lambda chance: expit(logit(chance) + np.log(3))),
        ("ratio 2", 1, lambda chance: 2 * chance),
        ("tv 0.15", 0, lambda chance: chance - 0.15),
    ],
)
def test_slack_over_thin_strata_reaches_its_edge(slack, side, edge):
    random, chances = np.random.default_rng(0), np.linspace(0.15, 0.4, 2000)
    site = np.repeat(np.arange(2000), 8)
    (answer,) = run(
        f"{SITES}variable y: binary; assume invariant P(y | site) within {slack}\nclaim P(y = 1)",
        old={"site": site, "y": coin(random, chances[site])},
        new={"site": site},
    ).claims
    assert answer.bounds[side] == pytest.approx(edge(chances).mean(), abs=0.015)


def test_slack_in_a_real_outcome_over_thin_strata_reaches_its_edge():
    site = np.repeat(np.arange(1000), 6)
    (answer,) = run(
        f"{SITES}variable y: real; assume invariant P(y | site) within ratio 2\nclaim E[y]",
        old={"site": site, "y": np.random.default_rng(0).normal(size=len(site))},
        new={"site": site},
    ).claims
    # The top third weighs double, and the rest half.
    assert answer.bounds[1] == pytest.approx(1.5 * norm.pdf(norm.ppf(1 / 3)), abs=0.035)


def test_slack_that_this_sample_cannot_feel_is_still_bounds():
    site = np.repeat([0, 1], 40)
    (answer,) = run(
        f"{SITES}variable y: binary; assume invariant P(y | site) within ratio 1.5\nclaim E[y | site = 1]",
        old={"site": site, "y": site},
        new={"site": site},
    ).claims
    assert answer.verdict == "bounded"


@pytest.mark.parametrize("excuse", ["", "assume missing y at random given score for old\n"])
@pytest.mark.parametrize(("drift", "is_refuted"), [(0, False), (-2, True)])
def test_a_few_blank_labels_do_not_switch_off_the_test_of_label_shift(excuse, drift, is_refuted):
    random = np.random.default_rng(0)
    old, new = (label_shift()(random, 3000, side) for side in (False, True))
    (answer,) = run(
        f"{HEAD}assume invariant P(score | y)\n{excuse}claim sensitivity",
        old=blanked(old, random, 0.98),
        new={"score": expit(logit(new["score"]) + drift)},
    ).claims
    assert (answer.verdict == "refuted") == is_refuted


def test_a_case_control_sample_lends_beside_a_random_one():
    random = np.random.default_rng(0)
    few, many = label_shift()(random, 60, False), label_shift(0.7)(random, 900, False)
    (answer,) = run(
        HEAD.replace("old {}", "old { sample cases { selected on y } }")
        + "assume invariant P(score | y); claim sensitivity",
        old=few,
        cases=many,
        new=unlabelled(label_shift()(random, 500, True), random),
    ).claims
    called = np.concatenate([rows["score"][rows["y"] == 1] >= 0.5 for rows in (few, many)])
    assert answer.value == pytest.approx(called.mean())
    error = called.std() / np.sqrt(len(called))
    assert answer.interval[1] - answer.interval[0] == pytest.approx(3.92 * error, rel=0.08)


def test_an_outcome_model_carries_over_the_outcomes_variance():
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 20_000)) * [[1], [0.8]] + [[0], [0.7]]
    (answer,) = run(
        "variable x, y: real; model score predicts y { formula x }; source old {}; target new {}\n"
        "assume invariant P(y | x); claim r2 using outcome_regression",
        old={"x": x[0], "y": x[0] + random.normal(size=20_000)},
        new={"x": x[1]},
    ).claims
    assert answer.value == pytest.approx(0.64 / 1.64, abs=0.02)


def test_a_chain_may_cross_two_source_samples():
    def rows(random, shift):
        a = random.normal(size=5000) + shift
        b = a + random.normal(size=5000)
        return {"a": a, "b": b, "y": coin(random, expit(1.5 * b))}

    random = np.random.default_rng(0)
    first, second, new = rows(random, 0), rows(random, 0), rows(random, 0.6)
    (answer,) = run(
        "variable a, b: real; variable y: binary; model score predicts y { formula expit(b) }\n"
        "source old { sample linked {} }; target new {}\n"
        "assume graph { a -> b; b -> y; stable b, y }; claim accuracy",
        old=unlabelled(first, random),
        linked={"b": second["b"], "y": second["y"]},
        new={"a": new["a"]},
    ).claims
    assert answer.value == pytest.approx(((new["b"] >= 0) == new["y"]).mean(), abs=0.025)


@pytest.mark.parametrize(("size", "lowest"), [(100, 0.9 * 2 / 3), (5000, 0.9)])
def test_a_class_with_no_rows_may_only_be_rare(size, lowest):
    y = np.arange(size) % 2
    (answer,) = run(
        "variable y: {0, 1, 2}; model call predicts y { output decision }; target new {}\n"
        "claim balanced_accuracy",
        new={"y": y, "call": np.where(np.arange(size) % 20 < 2, 1 - y, y)},
    ).claims
    assert answer.value == pytest.approx(0.9)
    assert lowest - 0.1 < answer.interval[0] < lowest


def with_reference(rows, random):
    return unlabelled(rows, random) | {"recorded": coin(random, 0.08 + 0.77 * rows["y"])}


@pytest.mark.parametrize("factor", ["y | x", "x | y"])
def test_an_imperfect_reference_in_the_source_is_corrected_whatever_is_borrowed(factor):
    random = np.random.default_rng(0)
    old, new = two_causes(random, 40_000, 1), two_causes(random, 40_000, 1.4 if factor == "y | x" else 1)
    both = run(
        "variable x: real; variable y, recorded: binary; target new {}\n"
        "source old { P(recorded = 1 | y = 1) = 0.85; P(recorded = 1 | y = 0) = 0.08 }\n"
        f"assume independent(recorded, x | y) for old; assume invariant P({factor})\n"
        "claim P(y = 1); claim P(y = 1 | x > 2)",
        old=with_reference(old, random),
        new={"x": new["x"]},
    ).claims
    truths = new["y"].mean(), new["y"][new["x"] > 2].mean()
    assert [answer.value for answer in both] == pytest.approx(truths, abs=0.015)


def test_slack_in_a_channel_that_was_corrected_for_blanks_gives_bounds():
    random = np.random.default_rng(0)
    old, new = (label_shift()(random, 8000, side) for side in (False, True))
    (answer,) = run(
        f"{HEAD}assume invariant P(score | y) within ratio 1.05\n"
        "assume missing y at random given score for old; claim prevalence",
        old=blanked(old, random, 0.2 + 0.8 * old["score"]),
        new=unlabelled(new, random),
    ).claims
    assert covers(answer, 0.2)
    assert 0.02 < answer.bounds[1] - answer.bounds[0] < 0.1


def test_rows_narrow_what_ranges_of_facts_allow():
    (answer,) = run(
        "variable y, a: binary; claim P(y = 1)\n"
        "target new { P(y = 1 | a = 1) in [0.8, 0.9]; P(y = 1 | a = 0) in [0.1, 0.2] }",
        new={"a": np.arange(4000) % 4 == 0},
    ).claims
    assert answer.bounds == pytest.approx((0.275, 0.375))


def test_a_law_from_a_stated_size_has_that_sampling_error():
    x = np.random.default_rng(0).normal(size=20_000)
    (answer,) = run(
        "variable x, y: real; source old {}; target new { x ~ normal(0.2, 0.8); size 64 }\n"
        "assume invariant P(y | x); claim E[y]",
        old={"x": x, "y": x},
    ).claims
    assert answer.interval[1] - answer.interval[0] == pytest.approx(3.92 * 0.8 / 8, rel=0.2)


@pytest.mark.parametrize(("stated", "verdict"), [(0.2, "refuted"), (0.5, "identified")])
def test_a_stated_outcome_is_tested_through_a_tilt(stated, verdict):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    (answer,) = run(
        "variable x: real; variable y: binary; model score predicts y { formula expit(x) }\n"
        f"source old {{}}; target new {{ E[x] = 0.5; P(y = 1) = {stated} }}\n"
        "assume invariant P(y | x); assume tilted by x; claim ppv",
        old={"x": x, "y": coin(random, expit(x - 0.5))},
    ).claims
    assert answer.verdict == verdict


@pytest.mark.parametrize(
    ("name", "distort"),
    [
        ("label shift in real strata", lambda score: expit(0.3 * logit(score))),
        ("real outcome, label shift", lambda score: 0.7 * np.sign(score) + 0.4 * score),
    ],
)
def test_label_shift_is_tested_where_nothing_can_be_counted(name, distort):
    scenario = SCENARIOS[name]
    data, text = scenario.draw(30_000, 0), scenario.text(["E[y]"])
    assert run(text, **data).assumptions[0].status == "not_rejected"
    data["new"]["score"] = distort(data["new"]["score"])
    assert run(text, **data).claims[0].verdict == "refuted"


def test_two_samples_of_one_size_are_two_counts():
    a = np.arange(4000) % 4 == 0
    (answer,) = run(
        "variable y, a, b: binary; claim P(y = 1)\n"
        "target new { sample again {}; P(y = 1 | a = 1) in [0.8, 0.9]; P(y = 1 | a = 0) in [0.1, 0.2] }",
        new={"a": a},
        again={"a": a, "b": ~a},
    ).claims
    assert answer.bounds == pytest.approx((0.275, 0.375))


def test_rows_that_shaped_a_model_neither_lend_nor_test():
    random = np.random.default_rng(0)
    old, new = (label_shift()(random, 3000, side) for side in (False, True))
    (answer,) = run(
        "variable y: binary; model score predicts y { fitted on train }\n"
        "source old { sample train {} }; target new {}; assume invariant P(score | y); claim prevalence",
        old=old,
        train=label_shift(separation=4)(random, 9000, False),
        new=unlabelled(new, random),
    ).claims
    assert covers(answer, 0.2)


def test_slack_in_an_invariance_leaves_the_blanks_explained():
    answer, truth = half_labelled(8000, invariance="within odds 1.01")
    assert answer.bounds == pytest.approx((truth, truth), abs=0.025)


def test_repeated_rows_of_a_cluster_do_not_thicken_a_stratum():
    site = np.repeat(np.arange(500), 8)
    patients = {"site": site, "y": coin(np.random.default_rng(0), np.full(4000, 0.3)), "id": np.arange(4000)}
    once, often = (
        run(
            SITES.replace("old {}", "old { cluster id }")
            + "variable y: binary; assume invariant P(y | site) within odds 3; claim P(y = 1)",
            old={name: np.repeat(column, visits) for name, column in patients.items()},
            new={"site": site},
        ).claims[0]
        for visits in (1, 4)
    )
    assert often.bounds == pytest.approx(once.bounds)


def test_weights_set_by_the_outcome_leave_no_bias_in_thin_strata():
    random, site = np.random.default_rng(0), np.repeat(np.arange(4000), 30)
    y = coin(random, np.full(len(site), 0.275))
    kept = (y == 1) | (random.uniform(size=len(y)) < 0.25)
    (answer,) = run(
        SITES.replace("old {}", "old { weight w }")
        + "variable y: binary; assume invariant P(y | site); claim P(y = 1)",
        old={"site": site[kept], "y": y[kept], "w": 4 - 3 * y[kept]},
        new={"site": site},
    ).claims
    assert answer.value == pytest.approx(0.275, abs=0.006)


def test_a_law_from_a_stated_size_is_tested_with_that_error():
    x = np.random.default_rng(0).normal(size=5000)
    text = "variable x: real; target new {{ x ~ normal(0.15, 1); {} }}; claim E[x^2]"
    assert run(text.format(""), new={"x": x}).claims[0].verdict == "refuted"
    assert run(text.format("size 100"), new={"x": x}).claims[0].verdict == "identified"


def test_slack_early_in_a_chain_from_one_sample_stays_small():
    def rows(random, shift):
        found = two_causes(random, 6000, shift)
        return found | {"score": expit(random.normal(size=6000) + 2 * found["y"] - 1)}

    random = np.random.default_rng(0)
    old, new = rows(random, 1), rows(random, 1.3)
    (answer,) = run(
        f"{HEAD}variable x: real; assume invariant P(y | x) within odds 1.01\n"
        "assume invariant P(score | y, x); claim ppv",
        old=old,
        new={"x": new["x"]},
    ).claims
    assert answer.bounds == pytest.approx((new["y"][new["score"] >= 0.5].mean(),) * 2, abs=0.03)


def test_one_cluster_to_a_stratum_still_shows_how_clusters_differ():
    site = np.repeat(np.arange(20), 50)
    (answer,) = run(
        SITES.replace("old {}", "old { cluster id }")
        + "variable y: binary; assume invariant P(y | site); claim P(y = 1)",
        old={"site": site, "id": site, "y": site % 2},
        new={"site": np.repeat(site, 20)},
    ).claims
    assert answer.interval == pytest.approx((0.27, 0.73), abs=0.06)  # as for 10 of 20


def test_a_claim_about_which_outcomes_are_blank_is_not_answered_from_filled_in_ones():
    random = np.random.default_rng(0)
    rows = blanked(label_shift()(random, 500, True), random, 0.7)
    (answer,) = run(
        "variable y: binary; model score predicts y; target new {}; claim P(missing(y))", new=rows
    ).claims
    assert answer.verdict == "undecided"
