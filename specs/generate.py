"""Write the generated tables in gallbladder/ and temperature/. No row is a real patient or a real day."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

HERE = Path(__file__).parent


def scans(random, patients, first_id, referred, scanners):
    """Two images for each patient. Given disease and scanner, images look alike at both sites."""
    referral = random.choice(["screening", "symptoms"], patients, p=[1 - referred, referred])
    disease = random.uniform(size=patients) < np.where(referral == "symptoms", 0.45, 0.12)
    scanner = random.choice(["cart", "portable", "handheld"], patients, p=scanners)
    rows = pd.DataFrame(
        {
            "patient": first_id + np.arange(patients),
            "operator": first_id + random.integers(0, 12, patients),
            "referral": referral,
            "scanner": scanner,
            "disease": disease * 1,
            "risk": np.where(scanner == "cart", 3.4, 2.6) * disease - 2 + random.normal(0, 0.8, patients),
        }
    ).loc[np.repeat(np.arange(patients), 2)]
    return rows.assign(risk=expit(rows.risk + random.normal(0, 0.7, len(rows))).round(4))


def gallbladder(random, folder):
    hospital, clinic = (
        scans(random, 700, 1000, 0.7, [0.6, 0.4, 0]),
        scans(random, 600, 5000, 0.3, [0.3, 0.6, 0.1]),
    )
    hospital.to_csv(folder / "hospital.csv", index=False)
    clinic.drop(columns="disease").to_csv(folder / "clinic.csv", index=False)
    verified = random.uniform(size=len(clinic)) < np.where(clinic.risk >= 0.3, 0.9, 0.3)
    clinic.assign(disease=clinic.disease.where(verified).astype("Int8")).to_csv(
        folder / "later.csv", index=False
    )
    for name, agreement in ("hospital", 0.92), ("clinic", 0.7):
        on_lesion = random.uniform(size=300) < 0.8
        marked = on_lesion == (random.uniform(size=300) < agreement)
        audit = pd.DataFrame({"on_lesion": on_lesion * 1, "marked_on_lesion": marked * 1})
        audit.to_csv(folder / f"{name}_audit.csv", index=False)


def temperature(random, folder):
    for season, (low, high) in {"summer": (6, 18), "winter": (-14, 9)}.items():
        tmin = random.uniform(low, high, 90).round(1)
        tmax = tmin + 4 + 0.35 * np.clip(tmin, 0, 12) + random.normal(0, 2, 90)
        days = pd.DataFrame({"tmin": tmin, "tmax": tmax.round(1)})
        days[["tmin", "tmax"] if season == "summer" else ["tmin"]].to_csv(
            folder / f"{season}.csv", index=False
        )


if __name__ == "__main__":
    gallbladder(np.random.default_rng(0), HERE / "gallbladder")
    temperature(np.random.default_rng(0), HERE / "temperature")
