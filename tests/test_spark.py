import json
import os
import shutil
import sys
from importlib.util import find_spec

import pandas as pd
import pytest

import shiftspec
from helpers import cli, faults, needs
from scenarios import SCENARIOS
from speed import CLAIMS, written

pytestmark = [needs(find_spec("pyspark") and shutil.which("java"), "pyspark and Java")]


def figures(record):
    return [number for claim in record["claims"] for number in (claim["value"], *claim["interval"])]


def test_spark_gives_duckdbs_answers(tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setattr("shiftspec.tables.spark.BATCH_VALUES", 3000)  # so that rows come in several parts
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.ui.enabled": False,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        for name, rows in ("label shift in strata", 300_000), ("linear", 2000):
            spec = written(tmp_path, SCENARIOS[name], rows, CLAIMS)
            expected = pytest.approx(figures(shiftspec.run(spec).to_dict()), abs=2e-4)
            assert figures(json.loads(cli("run", spec, "--json", "--engine", "spark").stdout)) == expected
        frame = session.read.parquet(str(tmp_path / "new.parquet"))
        assert figures(shiftspec.run(spec, {"new": frame}).to_dict()) == expected
        pd.read_parquet(tmp_path / "new.parquet").to_csv(tmp_path / "new.csv", index=False)
        spec.write_text(spec.read_text().replace("new.parquet", "new.csv"))
        assert figures(shiftspec.run(spec, engine="spark").to_dict()) == expected
        damaged = frame.withColumn("score", frame.score + 1)
        assert "not a probability" in str(faults(shiftspec.run, spec, {"new": damaged}))
