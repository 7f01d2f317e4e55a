import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import shiftspec
from shiftspec.cli import main

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "specs" / "nhanes_hba1c" / "diabetes.shift"
LABELLED = "variable y: binary; model risk predicts y; target new {}\n"


def run(text, **tables):
    return shiftspec.run(shiftspec.parse(text), tables)


def check(text):
    return shiftspec.check(shiftspec.parse(text))


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def process(*arguments, **options):
    command = [sys.executable, "-m", "shiftspec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def faults(action, *arguments, **tables):
    with pytest.raises(shiftspec.SpecError) as caught:
        action(*arguments, **tables)
    return caught.value


def scored(size, seed=0):
    """Rows from a calibrated model."""
    random = np.random.default_rng(seed)
    risk = random.uniform(0.02, 0.98, size).round(3)
    return {"risk": risk, "y": (random.uniform(size=size) < risk) * 1}


def needs(present, what):
    """CI installs everything, so there nothing may be skipped."""
    return pytest.mark.skipif(
        not present and not os.environ.get("SHIFTSPEC_TEST_EVERYTHING"), reason=f"needs {what}"
    )
