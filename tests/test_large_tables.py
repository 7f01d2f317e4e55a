"""A large table, counted into cells or held at half precision, must give the answers that its rows give."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from helpers import run
from scenarios import coin, unlabelled
from shiftspec.law.cells import FEW_ROWS
from shiftspec.law.rows import Rows
from shiftspec.law.sample import Sample

HEAD = "variable site: category; variable y: binary; model score predicts y; source old {}; target new {}\n"
TIES = {
    "points": lambda score, random: (np.round(6 * score) + 0.5) / 7,
    "a floor": lambda score, random: np.maximum(score, 0.2),
    "a filled-in value": lambda score, random: np.where(random.uniform(size=len(score)) < 0.3, 0.3, score),
}


def tied_rows(ties, shifted, size, shift, sites=4):
    random = np.random.default_rng([size, int(10 * shift)])
    site, y = random.integers(sites, size=size), coin(random, np.full(size, 0.3 + shift / 4))
    signal = random.normal(size=size) - 1.3 + (1.5 * y if shifted == "labels" else shift)
    score = TIES[ties](expit(signal), random)
    return {"site": site, "score": score, "y": y if shifted == "labels" else coin(random, score)}


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize(
    ("shifted", "factor", "sites"),
    [("scores", "y | score", 1), ("scores", "y | score, site", 25), ("labels", "score | y, site", 4)],
)
def test_one_more_row_changes_nothing(ties, shifted, factor, sites):
    old = tied_rows(ties, shifted, FEW_ROWS + 1, 0, sites)
    new = unlabelled(tied_rows(ties, shifted, 5000, 0.5, sites), None)
    spec = f"{HEAD}assume invariant P({factor}); claim prevalence; claim auroc"
    rows, cells = (
        run(spec, old={name: column[:size] for name, column in old.items()}, new=new).claims
        for size in (FEW_ROWS, FEW_ROWS + 1)
    )
    for plain, counted in zip(rows, cells, strict=True):
        assert counted.verdict == plain.verdict
        assert counted.interval == pytest.approx(plain.interval, abs=np.ptp(plain.interval) / 4)


def test_a_level_of_a_points_score_that_the_source_lacks_is_a_gap():
    old, new = (tied_rows("points", "scores", 2 * FEW_ROWS, shift) for shift in (0, 0.5))
    lacked = np.unique(old["score"])[2]
    (answer,) = run(
        f"{HEAD}assume invariant P(y | score); claim prevalence",
        old={name: column[old["score"] != lacked] for name, column in old.items()},
        new=unlabelled(new, None),
    ).claims
    assert answer.gap == pytest.approx(np.mean(new["score"] == lacked), abs=0.002)


def test_a_common_value_stays_tied_in_a_large_parquet_file(tmp_path):
    rows = tied_rows("a filled-in value", "scores", 10 * FEW_ROWS + 1, 0, sites=400)
    pq.write_table(pa.table(rows), tmp_path / "new.parquet")
    _, answer = run(
        f"{HEAD.replace('source old {};', '')}claim P(site = 0); claim auroc", new=tmp_path / "new.parquet"
    ).claims
    assert answer.value == pytest.approx(roc_auc_score(rows["y"], rows["score"]), abs=2e-4)


def test_the_jackknife_leaves_out_draws_and_not_whole_cells():
    count = np.array([70_000.0, 30_000.0])
    sample = Sample("old", Rows({}, count), count, count)
    shares = [part.weight[1] / part.weight.sum() for part in sample.without_each_fold(200, 0)]
    assert np.sqrt(199 * np.var(shares)) == pytest.approx(np.sqrt(0.3 * 0.7 / 100_000), rel=0.15)


def test_a_floor_stays_tied_with_the_other_table_past_a_million_rows():
    random = np.random.default_rng(0)
    old, new = (
        {"x": np.maximum(random.normal(size=size), 0.1), "z": random.normal(size=size)}
        for size in (1_600_000, 2000)
    )
    (answer,) = run(
        "variable x, z: real; variable y: binary; source old {}; target new {}\n"
        "assume invariant P(y | x, z); claim P(y = 1)",
        old=old | {"y": coin(random, np.full(1_600_000, 0.3))},
        new=new,
    ).claims
    assert answer.value == pytest.approx(0.3, abs=0.005)
