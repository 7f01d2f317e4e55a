"""How often a gap of a random shape is found, and how often a smooth shift is taken for one.

    python benchmarks/gaps.py [--sizes 200:200,500:60,2000:30] [--seed N]

Each run draws a new world: 4 to 20 covariates, some correlated or skewed, a shift of up to half a standard
deviation, and a region that holds a fifth of the target and none of the source. There the model is mostly
wrong.
"""

import argparse
import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit

from scenarios import Scenario, coin, columns, covariates


def flat(x, slopes):
    return x @ slopes


def far(x, slopes):
    return x**2 @ np.abs(slopes)


def box(x, slopes):
    return (x * np.sign(slopes)).min(axis=1)


# The variables that shape a region, and an index whose top fifth it is.
SHAPES = {
    "past a line in 2": (2, flat),
    "past a plane in 3": (3, flat),
    "past a plane in 5": (5, flat),
    "past a curve in 2": (2, lambda x, slopes: np.column_stack([x[:, 0], x[:, 1] ** 2 / 2]) @ slopes),
    "a box in 2": (2, box),
    "a box in 3": (3, box),
    "two corners in 2": (2, lambda x, slopes: (x * slopes).prod(axis=1)),
    "a stripe in 2": (2, lambda x, slopes: -np.abs(flat(x, slopes))),
    "inside an oval in 2": (2, lambda x, slopes: -far(x, slopes)),
    "inside an oval in 3": (3, lambda x, slopes: -far(x, slopes)),
    "outside an oval in 2": (2, far),
    "outside an oval in 3": (3, far),
}
# What else happens to the target's covariates, given a strength from 0.5 to 1.
SHIFTS = {
    "no gap": lambda z, random, strength: z,
    "no gap, shifted further": lambda z, random, strength: z + strength / np.sqrt(2 * z.shape[1]),
    "no gap, wider": lambda z, random, strength: z * (1 + 0.45 * strength / np.sqrt(z.shape[1])),
    "no gap, narrower": lambda z, random, strength: (
        z * np.where(np.arange(z.shape[1]) < 2, 0.8 * strength, 1)
    ),
    "no gap, a common factor": lambda z, random, strength: (
        z + strength * random.normal(size=(len(z), 1)) / np.sqrt(z.shape[1])
    ),
}


def world(name, seed):
    """A scenario, and its true accuracy."""
    chosen = np.random.default_rng([seed, *name.encode()])
    count, index = SHAPES.get(name, (1, lambda x, slopes: np.zeros(len(x))))
    width = int(chosen.choice([width for width in (4, 6, 8, 12, 20) if width > count]))
    loadings = chosen.normal(size=width) * chosen.choice([0, 0.4, 0.7])
    is_skewed = chosen.uniform(size=width) < chosen.choice([0, 0.4])
    shift, strength = chosen.normal(size=width), chosen.uniform(0.5, 1)
    shift *= chosen.uniform(0, 0.5) / np.linalg.norm(shift)
    own, centre = 1 + chosen.permutation(width - 1)[:count], 0.3 * chosen.normal(size=count)
    slopes = chosen.uniform(0.5, 1.5, count) * chosen.choice([-1, 1], count)

    def draw(random, size, is_target):
        z = random.normal(size=(size, width))
        z = SHIFTS.get(name, SHIFTS["no gap"])(z, random, strength) + shift if is_target else z
        z = (z + loadings * random.normal(size=(size, 1))) / np.sqrt(1 + loadings**2)
        x = np.where(is_skewed, 2 * np.expm1(z / 2), z)
        return x, index(x[:, own] - centre, slopes)

    edge = np.quantile(draw(chosen, 20_000, True)[1], 0.8)

    def population(random, size, is_target):
        x, depth = draw(random, 2 * size, is_target)
        kept = np.flatnonzero(is_target | (depth <= edge))[:size]
        score = expit(1.8 * x[kept, 0])
        return columns(x[kept], score=score, y=coin(random, np.where(depth[kept] > edge, 1 - score, score)))

    scenario, rows = Scenario(population, **covariates(width)), population(chosen, 50_000, True)
    return scenario, np.mean((rows["score"] >= scenario.threshold) == rows["y"])


def study(name, size, seeds):
    """The shares of runs that report a gap, and that cover the true accuracy."""
    found = []
    for seed in seeds:
        scenario, truth = world(name, seed)
        (answer,) = scenario.run(size, seed, ["accuracy"]).claims
        found.append((answer.verdict != "identified", answer.interval[0] <= truth <= answer.interval[1]))
    return np.mean(found, axis=0)


def row_for(name, sizes, seed):
    shares = np.array([study(name, size, range(seed, seed + runs)) for size, runs in sizes]).T
    return f"| {name} | {' | '.join(' / '.join(f'{100 * part:.0f}' for part in own) for own in shares)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default="200:200,500:60,2000:30")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    sizes = [tuple(map(int, size.split(":"))) for size in options.sizes.split(",")]
    print("| Region, in so many variables | Gap reported, % | Accuracy covered, % |\n| --- | --- | --- |")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(row_for, sizes=sizes, seed=options.seed), [*SHAPES, *SHIFTS]):
            print(row, flush=True)


if __name__ == "__main__":
    main()
