"""Real matrices, from the folder that SPDSL_TEST_DATA names, and random ones."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import spdsl

PROBLEMS = Path(__file__).parents[1] / "problems"
SEED = int(os.environ.get("SPDSL_BENCHMARK_SEED", "2027"))


def path(name):
    return Path(os.environ["SPDSL_TEST_DATA"], name)


@cache
def table(name):
    frame = pd.read_csv(path(name))
    return frame.drop(columns=["variable", "octane", "class", "oil_type", "train"], errors="ignore").to_numpy(float)


def generator():
    return np.random.default_rng(SEED)


def word_counts(documents, words, nonzeros):
    """Zipf's law, and five topics of 25 words that each run through a 25th of the documents."""
    from scipy.sparse import csr_array

    random, frequency = generator(), 1 / (np.arange(words) + 10.0)
    rows, columns = (
        [random.integers(documents, size=nonzeros)],
        [random.choice(words, nonzeros, p=frequency / frequency.sum())],
    )
    counts = [np.ones(nonzeros)]
    for strength in (1.0, 1.2, 1.4, 1.6, 1.8):
        rows.append(np.repeat(random.choice(documents, documents // 25, replace=False), 25))
        columns.append(np.tile(random.choice(3000, 25, replace=False), documents // 25))
        counts.append(random.poisson(strength, len(rows[-1])))
    return csr_array((np.concatenate(counts), (np.concatenate(rows), np.concatenate(columns))), (documents, words))


def solved(name, data, status=None, field="objective", **options):
    """Our side of a race: from the model's file and arrays in memory to a checked result."""

    def work():
        model = spdsl.parse(name, data) if "\n" in name else spdsl.load(PROBLEMS / f"{name}.spd", data)
        result = model.solve(**options)
        return getattr(result, field) if status in (None, result.status) else None

    return work


def regression(rows, columns, true=10):
    """Unit columns with correlation 0.1, and a signal-to-noise ratio of 5."""
    random = generator()
    matrix = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) / 3
    matrix -= matrix.mean(axis=0)
    matrix /= np.linalg.norm(matrix, axis=0)
    target = matrix[:, :: columns // true].sum(axis=1)
    target += random.normal(size=rows) * target.std() / 5**0.5
    target -= target.mean()
    return matrix, target / np.linalg.norm(target)


def two_classes(count):
    """The standardised breast cancer data; for more samples, its rows drawn again with noise."""
    data, random = table("twoclass/wdbc.csv"), generator()
    values, benign = (data[:, :-1] - data[:, :-1].mean(axis=0)) / data[:, :-1].std(axis=0, ddof=1), data[:, -1] == 1
    if count != len(values):
        drawn = random.integers(len(values), size=count)
        values, benign = values[drawn] + 0.3 * random.normal(size=(count, 30)), benign[drawn]
    return values[~benign], values[benign]


def portfolio(number, count):
    risk, means = table(f"portfolio/port{number}_cov.csv"), table(f"portfolio/port{number}_mean.csv")[:, 0]
    return {"Sigma": risk, "mu": means, "k": count, "target": (means.max() + means.mean()) / 2}


PORTFOLIO = """param Sigma[n, n] psd\nparam mu[n]\nparam k\nparam target\nvar w[n] nonneg
minimize w' * Sigma * w\nsubject to sum(w) == 1\nmu' * w >= target\ncard(w) <= k"""
RIDGE = """param A[m, n]\nparam b[m]\nparam ridge\nparam rho\nvar x[n]
minimize ||A * x - b||_2^2 + ridge * ||x||_2^2 + rho * card(x)"""
CLASSIFIER = """param X[N, n]\nparam Y[M, n]\nvar P[n, n] psd\nvar q[n], r\nvar u[N], v[M] nonneg
minimize lambda_max(P) + ||q||_2 + sum(u) + sum(v)\nsubject to
X[i]' * P * X[i] + q' * X[i] + r >= 1 - u[i] for i in 1..N
Y[j]' * P * Y[j] + q' * Y[j] + r <= -1 + v[j] for j in 1..M
lambda_max(P) <= 100 * lambda_min(P)"""
