import json
import shutil

import jsonschema
import pandas as pd
import pytest

import shiftspec
from helpers import EXAMPLE, ROOT, cli, process, scored


def test_the_real_example_holds_the_truth():
    result = process("run", EXAMPLE, "--json")
    accuracy = json.loads(result.stdout)["claims"][0]
    folder = EXAMPLE.parent
    rows = pd.read_csv(folder / "target.csv").merge(pd.read_csv(folder / "target_labels.csv"))
    low, high = accuracy["interval"]
    assert low < ((rows.score >= 0.2) == rows.y).mean() < high < low + 0.12
    assert (result.returncode, result.stdout) == (0, shiftspec.run(EXAMPLE).to_json() + "\n")


def test_the_terminal_text_fits_eighty_columns():
    lines = cli("run", EXAMPLE, "--explain").output.splitlines()
    assert max(map(len, lines[1:])) <= 80
    assert any("same_risk (covariate shift)" in line for line in lines)


@pytest.mark.parametrize(
    ("claim", "status"),
    [("P(y = 1) <= 0.5", 0), ("P(y = 1) >= 0.5", 1), ("P(z = 1)", 2), ("P(y = 1) <= 0.25", 3)],
)
def test_exit_statuses(tmp_path, claim, status):
    (path := tmp_path / "a.shift").write_text(
        f"variable y: binary; target t {{ P(y = 1) in [0.2, 0.3] }}; claim {claim}"
    )
    result = cli("check", path, "--json")
    assert result.exit_code == status
    assert json.loads(result.stdout)["format"] == 1


def test_a_missing_file_is_named(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    result = cli("run", tmp_path / EXAMPLE.name)
    assert (result.exit_code, "source.csv" in result.output) == (2, True)


def test_results_follow_the_schema():
    schema, gallery = json.loads(cli("schema").output), ROOT / "specs" / "gallery"
    specs = [
        gallery / f"{name}.shift" for name in ("two_worlds", "support_gap", "too_many_positives", "slack")
    ]
    lines = cli("run", EXAMPLE, *specs, "--json").stdout.splitlines()
    assert len(lines) == 5
    for line in lines:
        jsonschema.validate(json.loads(line), schema)


@pytest.mark.parametrize(("form", "start"), [("mermaid", "flowchart"), ("dot", "digraph")])
def test_the_graph(form, start):
    text = cli("graph", EXAMPLE, "--format", form).output
    assert text.startswith(start)
    assert all(word in text for word in ("same_risk", "finds_most", "diabetes"))


def test_init_writes_a_worked_example_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("init").exit_code == 0
    (spec,) = tmp_path.glob("*.shift")
    assert shiftspec.run(spec).claims[0].verdict == "identified"
    assert cli("init").exit_code == 2


def test_init_drafts_a_spec_that_checks_and_assumes_nothing(tmp_path):
    tables = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for seed, path in enumerate(tables):
        rows = pd.DataFrame(scored(300, seed)).assign(
            ward=path.stem, **{'Age "years"': scored(300, 5)["risk"] * 90}
        )
        rows.drop(columns=["y"] * seed).to_csv(path, index_label="id")
    text = cli("init", *tables).stdout
    spec = shiftspec.parse(text)
    assert not spec.assumptions
    assert not {"id", "ward"} & set(spec.variables)
    assert shiftspec.run(spec).claims[0].verdict == "impossible"
    assumed = shiftspec.parse(text.replace("# assume same_risk", "assume same_risk"))
    assert shiftspec.run(assumed).claims[0].verdict == "identified"
