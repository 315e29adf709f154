"""Seeded completion models, each with a judge and local solves that share no code with spdsl."""

from dataclasses import dataclass

import numpy as np

HEAD = "param K[m, n] partial\nvar X[m, n]\n"


def planted(rows, columns, rank, share, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    whole = random.normal(size=(rows, rank)) @ random.normal(size=(rank, columns))
    return whole, np.where(random.random(whole.shape) < share, whole + noise * random.normal(size=whole.shape), np.nan)


def alternating(known, rank, ridge=0.0, weights=1.0, start=None, sweeps=100):
    """Alternating least squares, from a truncated SVD unless a right factor is given."""
    weights, targets = weights * ~np.isnan(known), np.nan_to_num(known)
    right = np.linalg.svd(targets, full_matrices=False)[2][:rank].T if start is None else start

    def fitted(other, weights, targets):
        other = np.linalg.qr(other)[0]
        grams = (weights[:, :, None] * other).swapaxes(1, 2) @ other + (ridge + 1e-12 * weights.max()) * np.eye(rank)
        return np.linalg.solve(grams, ((weights * targets) @ other)[:, :, None])[:, :, 0], other

    for _ in range(sweeps):
        right, left = fitted(fitted(right, weights, targets)[0], weights.T, targets.T)
    return left @ right.T


def awkward(seed):
    """Known entries, a rank and a ridge. Half have ill-conditioned factors, and half have nearly empty rows."""
    random = np.random.default_rng(seed)
    (rows, columns), rank = random.integers(8, 50, 2), int(random.integers(1, 6))
    left, right = random.normal(size=(rows, rank)), random.normal(size=(columns, rank))
    if seed % 2:
        left *= np.logspace(0, -random.uniform(1, 4), rank)
        right *= random.lognormal(0, random.choice([0, 1]), (columns, 1))
    values = left @ right.T + random.choice([0, 0.001, 0.1, 0.5]) * random.normal(size=(rows, columns))
    known = random.random(values.shape) < random.uniform(0.25, 0.8)
    for row in random.choice(rows, rows // 4) if seed % 4 > 1 else ():
        known[row] = np.isin(np.arange(columns), random.choice(columns, random.integers(3)))
    return np.where(known, values, np.nan), max(1, rank + int(random.integers(-1, 2))), random.choice([0, 0, 0.01])


@dataclass
class Completion:
    text: str
    data: dict
    objective: object  # of a matrix
    feasible: object
    best: float  # among the planted matrix and many local solves; infinite if none of them is feasible


def completion(seed, largest=7):
    random = np.random.default_rng(seed)
    attribute = random.choice(["", "", "", "symmetric", "psd"])
    (rows, columns), rank = random.integers(2, largest + 1, 2), int(random.integers(1, 3))
    columns, unit = rows if attribute else columns, random.choice([1, 1, 1, 1e-6, 1e6])
    left = random.normal(size=(rows, rank)) * random.lognormal(0, random.choice([0, 0, 2]), (rows, 1))
    if seed % 7 == 0:  # tied singular values
        left = np.linalg.qr(left)[0]
    signs = np.ones(rank) if attribute == "psd" else random.choice([-1, 1], rank)
    right = left * signs if attribute else np.linalg.qr(random.normal(size=(max(columns, rank), rank)))[0][:columns]
    whole = unit * (left @ right.T + random.choice([0, 0, 0, 100]))
    rank = np.linalg.matrix_rank(whole)
    fit = random.choice(["squares", "squares", "squares", "norm", "exact", "ball", "box"])
    noise = unit * random.normal(size=whole.shape) * (0 if fit == "exact" else random.choice([0.01, 0.3]))
    is_known = random.random(whole.shape) < random.choice([0.6, 0.85, 1.0])
    is_known[-1] &= seed % 5 > 0
    is_known[0, 0] = True
    known = np.where(is_known, whole + noise, np.nan)
    weights = (
        random.lognormal(0, random.choice([0, 0, 2]), whole.shape) if fit in ("squares", "ball") else 1 + 0 * whole
    )

    def misfit(matrix):
        return np.nansum((weights * (matrix - known)) ** 2)

    def spectrum(matrix):
        return np.linalg.svd(matrix, compute_uv=False)

    def rank_of(matrix):
        return int((spectrum(matrix) > 1e-8 * max(unit, np.abs(matrix).max())).sum())

    residual, slack = "known(W .* (X - K))", 1 + 1e-5
    radius, reach = 1.1 * np.sqrt(misfit(whole)), 1.2 * np.abs(noise).max()
    terms = {
        "squares": [(f"sum_squares({residual})", misfit)],
        "norm": [(f"||{residual}||_2", lambda matrix: np.sqrt(misfit(matrix)))],
    }.get(fit, [])
    limits = {
        "exact": [
            ("known(X - K) == 0", lambda matrix: np.nanmax(np.abs(matrix - known)) <= 1e-11 * np.abs(whole).max())
        ],
        "ball": [(f"||{residual}||_2 <= {radius:.17g}", lambda matrix: np.sqrt(misfit(matrix)) <= radius * slack)],
        "box": [
            (f"abs(known(X - K)) <= {reach:.17g}", lambda matrix: np.nanmax(np.abs(matrix - known)) <= reach * slack)
        ],
    }.get(fit, [])
    spectral, ridge = random.choice(["budget", "price", "nuclear"]), random.choice([0, 0.01, 1]) * (fit != "norm")
    budget, price = max(1, rank - int(random.random() < 0.3)), random.choice([0.01, 1]) * unit**2
    if spectral == "budget" or fit == "norm":
        limits.append((f"rank(X) <= {budget}", lambda matrix: rank_of(matrix) <= budget))
    elif spectral == "price":
        terms.append((f"{price:.17g} * rank(X)", lambda matrix: price * rank_of(matrix)))
    else:
        terms.append((f"{price / unit:.17g} * ||X||_*", lambda matrix: price / unit * spectrum(matrix).sum()))
    terms += [(f"{ridge} * ||X||_F^2", lambda matrix: ridge * np.sum(matrix**2))] if ridge else []
    tightness = random.choice([0.7, 1.01, 3])
    name, measure = [
        ("max(abs(X))", lambda matrix: np.abs(matrix).max()),
        ("||X||_F", np.linalg.norm),
        ("||X||_2", lambda matrix: spectrum(matrix)[0]),
        ("||X||_*", lambda matrix: spectrum(matrix).sum()),
        ("X[1, 1] + X[2, 2]", lambda matrix: matrix[0, 0] + matrix[1, 1]),
    ][random.integers(5)]
    if random.random() < 0.4:
        most = tightness * abs(measure(whole))
        limits.append((f"{name} <= {most:.17g}", lambda matrix: measure(matrix) <= most * slack))

    def objective(matrix):
        return sum(term(matrix) for _, term in terms)

    def feasible(matrix):
        is_symmetric = not attribute or np.array_equal(matrix, matrix.T)
        in_cone = attribute != "psd" or np.linalg.eigvalsh(matrix)[0] >= -1e-6 * np.trace(matrix)
        return is_symmetric and in_cone and all(holds(matrix) for _, holds in limits)

    points = [whole, 0.7 * whole, 0 * whole]
    for width in range(1, min(4, rows, columns) + 1):
        for start in [None, *random.normal(size=(2, columns, width))]:
            points.append(alternating(known, width, ridge, weights**2, start, sweeps=15))
    points = [(each + each.T) / 2 if attribute else each for each in points]
    text = f"param K[m, n] partial\nparam W[m, n]\nvar X[m, n] {attribute}\n"
    text += f"minimize {' + '.join(words for words, _ in terms)}\n" * bool(terms)
    text += "subject to\n" * bool(limits) + "\n".join(words for words, _ in limits)
    best = min((objective(each) for each in points if feasible(each)), default=np.inf)
    return Completion(text, {"K": known, "W": weights}, objective, feasible, best)
