"""Simulated checks of the monitoring alarm and of the advice on how many rows to label.

python benchmarks/decisions.py
"""

import numpy as np

import shiftspec

HEAD = "variable y: binary; model risk predicts y\n"
ROWS_A_MONTH, MONTHS, CHANGE = 200, 12, np.datetime64("2025-07-01")


def with_errors(random, chances):
    return {"risk": np.full(len(chances), 0.9), "y": random.uniform(size=len(chances)) >= chances}


def alarms(later_error, runs):
    """Days from the change to the alarm, or None. Until the change, the error is right at its limit."""
    spec = shiftspec.parse(HEAD + "variable seen: date; target new { each month(seen) }; claim error <= 0.2")
    days = np.datetime64("2025-01-01") + np.linspace(0, 364.9, ROWS_A_MONTH * MONTHS).astype(int)
    for seed in range(runs):
        rows = with_errors(np.random.default_rng(seed), np.where(days < CHANGE, 0.2, later_error))
        alarm = shiftspec.run(spec, {"new": rows | {"seen": days}}).claims[-1].monitor.alarm
        yield alarm and int((np.datetime64(alarm) - CHANGE).astype(int))


def labels_decide(runs):
    """How often a fresh sample of the size advised settles the claim, if the planning value is true."""
    spec, random = shiftspec.parse(HEAD + "target new {}; claim error <= 0.25"), np.random.default_rng(0)
    pilot = {"risk": np.full(100, 0.9), "y": np.arange(100) >= 20}
    plan = shiftspec.run(spec, {"new": pilot}).claims[0].labels_needed
    samples = (with_errors(random, np.full(plan.labels, plan.if_value)) for _ in range(runs))
    return np.mean([shiftspec.run(spec, {"new": rows}).claims[0].outcome == "holds" for rows in samples])


def main():
    print("| Error after the change | Runs | Alarms | Median rows to the alarm |\n| --- | --- | --- | --- |")
    for error, runs in (0.2, 400), (0.25, 100), (0.3, 100), (0.4, 100):
        raised = [days for days in alarms(error, runs) if days is not None]
        delay = f"{np.median(raised) * ROWS_A_MONTH * MONTHS / 365:.0f}" if error > 0.2 else ""
        print(f"| {error} | {runs} | {len(raised) / runs:.1%} | {delay} |")
    print(f"\nThe number of labels advised decided the claim in {labels_decide(400):.0%} of 400 runs.")


if __name__ == "__main__":
    main()
