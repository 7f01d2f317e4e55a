"""Files as people save them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import shiftspec
from helpers import cli, faults, run, scored
from shiftspec.language.printing import quoted
from shiftspec.tables import counting
from shiftspec.tables.formats import ParquetTable

FRAME = pd.DataFrame(scored(60) | {"site": ["Z\u00fcrich", "Malm\u00f6", "Z\u00fcrich"] * 20})
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEAD = "variable y: binary; variable site: category; model risk predicts y; claim brier by site\n"


def figures(report):
    return [(a.group, pytest.approx((a.value, *a.interval))) for a in report.claims]


def spec_for(folder, name, lines=""):
    (folder / "a.shift").write_text(f"{HEAD}target new {{ data {quoted(name)}; {lines} }}", encoding="utf-8")
    return folder / "a.shift"


@pytest.fixture(scope="module")
def expected():
    report = run(HEAD + "target new {}", new=FRAME)
    by_hand = ((FRAME.risk - FRAME.y) ** 2).groupby(FRAME.site).mean()
    assert {a.group["site"]: a.value for a in report.claims} == pytest.approx(by_hand.to_dict())
    return [(a.group, (a.value, *a.interval)) for a in report.claims]


def relabelled(no, yes):
    return FRAME.assign(y=np.where(FRAME.y, yes, no)).to_csv(index=False).encode()


SAVED = {
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "title": f"Export of results\n\n{CLEAN}".encode(),
    "padded title": f"Export of results,,\n,,\n{CLEAN}".encode(),
    "blank rows": (CLEAN.replace("\n", "\n\n,,\n", 3) + ",,\n\n").encode(),
    "case and spaces": CLEAN.replace("risk,y,site", " Risk , Y,SITE ").replace(",Z", ", Z").encode(),
    "yes and no": relabelled("no", "Yes"),
    "true and false": relabelled("FALSE", "TRUE"),
    "floats": relabelled("0.0", "1.0"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_the_same_answer_however_it_was_saved(tmp_path, expected, kind):
    (tmp_path / "t.csv").write_bytes(SAVED[kind])
    assert figures(shiftspec.run(spec_for(tmp_path, "t.csv"))) == expected


def test_other_formats_globs_and_joins(tmp_path, expected):
    FRAME.to_excel(tmp_path / "t.xlsx", index=False)
    FRAME.to_parquet(tmp_path / "it's; a.parquet")
    FRAME[:25].to_parquet(tmp_path / "part1.parquet")
    FRAME[25:].to_parquet(tmp_path / "part2.parquet")
    FRAME[["risk", "site"]].to_csv(tmp_path / "scores.csv", index_label="id")
    FRAME[["y"]].set_axis(FRAME.index * 1.0)[::-1].to_csv(tmp_path / "labels.csv", index_label="id")
    for arguments in (
        ["t.xlsx"],
        ["it's; a.parquet"],
        ["part*.parquet"],
        ["scores.csv", 'join "labels.csv" on id'],
    ):
        assert figures(shiftspec.run(spec_for(tmp_path, *arguments))) == expected


def test_frames_are_read_and_never_modified(expected):
    indexed = FRAME.set_axis([7] * 60)
    before = indexed.copy()
    for frame in indexed, pl.DataFrame(FRAME.to_dict("list")), pa.table(FRAME):
        assert figures(run(HEAD + "target new {}", new=frame)) == expected
    pd.testing.assert_frame_equal(indexed, before)


DAMAGED = {
    "labels 1 and 2": ("risk,y,site\n0.1,1,a\n0.2,2,a\n", ["`y`", "positive"]),
    "not a probability": ("risk,y,site\n0.1,1,a\n1.7,0,a\n", ["`risk`", " 3", "1.7"]),
    "a late word": ("risk,y,site\n" + "0.1,1,a\n" * 50_000 + "high,0,a\n", ["`risk`", "50002", "high"]),
    "ragged": ("risk,y,site\n0.1,1,a\n0.2,0,a,b\n0.3,1,a\n", [" 3"]),
    "repeated column": ("risk,y,y,site\n0.1,1,0,a\n", ["`y`"]),
    "no rows": ("risk,y,site\n", ["no rows"]),
    "missing column": ("rsk,y,site\n0.1,1,a\n", ["risk"]),
    "blank output": ("risk,y,site\n0.1,1,a\nNA,0,a\n", ["`risk`", " 3", "blank"]),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damage_is_named(tmp_path, kind):
    text, words = DAMAGED[kind]
    (tmp_path / "t.csv").write_text(text)
    result = cli("run", spec_for(tmp_path, "t.csv"))
    assert result.exit_code == 2
    said = " ".join(result.output.replace("50,002", "50002").split())
    assert [word for word in ["t.csv", *words] if word not in said] == []


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("id,risk,site\n1,0.1,a\n2,0.2,a\n")
    (tmp_path / "l.csv").write_text("id,y\n1,0\n1,1\n")
    assert "l.csv" in str(faults(shiftspec.run, spec_for(tmp_path, "t.csv", 'join "l.csv" on id')))


def test_day_and_month_that_could_swap_are_refused():
    text = "variable seen: date; variable y: binary; target new { each month(seen) }; claim P(y = 1)"
    assert (
        "month"
        in faults(run, text, new={"seen": ["03/04/2026", "05/04/2026"], "y": [0, 1]}).diagnostics[0].message
    )


def test_rows_that_shaped_the_model_cannot_evaluate_it():
    text = """variable y: binary; model risk predicts y { fitted on old }
        source old { cluster patient }; target new { cluster patient }; claim accuracy"""
    old = scored(100) | {"patient": np.arange(100)}
    assert run(text, old=old, new=scored(100, 1) | {"patient": np.arange(100, 200)}).exit_status == 0
    assert "shares 10 clusters" in str(
        faults(run, text, old=old, new=scored(100, 1) | {"patient": np.arange(90, 190)})
    )


@pytest.fixture(scope="module")
def large():
    random, size = np.random.default_rng(0), 1_100_000
    risk = np.where(np.arange(size) % 50 == 0, 0.3, random.beta(2, 3, size))
    risk[:3] = 0, 1, np.nextafter(0.3, 0)
    site = random.choice(["a", "B ", "c"], size)
    return pd.DataFrame({"risk": risk, "y": (random.uniform(size=size) < risk) * 1.0, "site": site})


def counted_in_engine(monkeypatch, path, claims):
    """The answers, and whether no row of the file reached Python."""
    scans = []
    monkeypatch.setattr(counting, "ROWS_AT_ONCE", 900_000)
    monkeypatch.setattr(
        ParquetTable, "batches", lambda *args, read=ParquetTable.batches: scans.append(1) or read(*args)
    )
    text = f"""variable y: binary; variable site: category; model risk predicts y {{ threshold 0.3 }}
        target new {{ data "{path}" where site != "c" }}; {claims}"""
    return [answer.value for answer in run(text).claims], not scans


@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_the_engine_counts_what_the_rows_hold(large, tmp_path, monkeypatch, kind):
    large.astype({"risk": kind}).to_parquet(tmp_path / "t.parquet")
    claims = "claim accuracy; claim P(risk > 0.3); claim brier; claim auroc; claim ece"
    found, in_engine = counted_in_engine(monkeypatch, tmp_path / "t.parquet", claims)
    rows = large[large.site != "c"]
    risk = rows.risk.astype(kind)
    expected = [((risk >= 0.3) == rows.y).mean(), (risk > 0.3).mean(), ((risk - rows.y) ** 2).mean()]
    assert in_engine
    assert found[:2] == pytest.approx(expected[:2], abs=1e-12)
    assert found[2:4] == pytest.approx([expected[2], roc_auc_score(rows.y, risk)], abs=1e-5)


def test_a_test_inside_a_cell_or_a_fault_sends_for_the_rows(large, tmp_path, monkeypatch):
    large.to_parquet(path := tmp_path / "t.parquet")
    found, in_engine = counted_in_engine(monkeypatch, path, "claim P(risk^2 > 0.2)")
    assert not in_engine
    assert found == pytest.approx([(large.risk[large.site != "c"] ** 2 > 0.2).mean()], abs=1e-12)
    large.assign(risk=np.where(large.index == 1_000_000, 1.7, large.risk), site="a").to_parquet(path)
    assert "row 1000001: `1.7`" in " ".join(
        str(faults(counted_in_engine, monkeypatch, path, "claim brier")).split()
    )


def test_a_time_keeps_its_zone_in_a_file(tmp_path):
    frame = pd.DataFrame({"y": [0, 1], "seen": pd.Timestamp("2026-02-01 05:00", tz="Asia/Tokyo")})
    frame.to_parquet(tmp_path / "t.parquet")
    text = "variable y: binary; variable seen: date; target new {}; claim P(y = 1) by month(seen)"
    assert run(text, new=tmp_path / "t.parquet").claims[0].group == {"month(seen)": "2026-02"}
