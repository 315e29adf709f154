"""Small random models of every family, each with its optimum by enumeration. Nothing here uses spdsl."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space, solve_triangular
from scipy.optimize import linprog, lsq_linear, nnls


@dataclass
class Case:
    text: str
    data: dict
    optimum: float | None  # None if the model is infeasible, and -inf if it is unbounded
    feasible: object  # an independent check of the variables
    provable: bool = True  # whether plain solve must end with a proof
    names: tuple = ("x",)  # the variables that `feasible` takes


def subsets(count, most=None):
    for size in range(count + 1 if most is None else min(count, most) + 1):
        yield from map(list, itertools.combinations(range(count), size))


def awkward(random, rows, columns):
    """A matrix, often with ties, or with repeated, zero or unevenly scaled columns."""
    matrix = (
        random.normal(size=(rows, columns)) if random.random() < 0.6 else random.integers(-2, 3, (rows, columns)) * 1.0
    )
    if columns > 1 and random.random() < 0.25:
        matrix[:, -1] = matrix[:, 0] * random.choice([1, -1, 2])
    if columns > 2 and random.random() < 0.15:
        matrix[:, 1] = 0
    return matrix * (10 ** random.uniform(-1, 1, columns) if random.random() < 0.2 else 1)


def least_norm(equations, values, inequalities, limits):
    """The least-norm y with `equations y == values` and `inequalities y <= limits`, or None."""
    base = np.linalg.lstsq(equations, values)[0] if equations.size else np.zeros(equations.shape[1])
    if np.linalg.norm(equations @ base - values) > 1e-9 * (1 + np.linalg.norm(values)):
        return None
    basis = null_space(equations, 1e-10) if equations.size else np.eye(len(base))
    rows, room = inequalities @ basis, limits - inequalities @ base
    if (room >= -1e-10).all():
        return base
    stacked, goal = -np.vstack([rows.T, room]), np.eye(basis.shape[1] + 1)[-1]
    residual = stacked @ lsq_linear(stacked, goal, (0, np.inf), method="bvls", tol=1e-14).x - goal
    found = base - basis @ residual[:-1] / residual[-1] if abs(residual[-1]) > 1e-9 else None
    return found if found is not None and (inequalities @ found <= limits + 1e-7).all() else None


def best(values, pick=min):
    return pick((value for value in values if value is not None), default=None)


def counting(random, size):
    """A way to count: its text, its data, and each unknown's group."""
    if size > 2 and random.random() < 0.2:
        groups = np.unique(random.integers(0, 3, size), return_inverse=True)[1]
        return "card(x, g)", {"g": groups + 1}, groups
    return "card(x)", {"g": np.ones(size)}, np.arange(size)


def budget_and_penalty(random, size, scale):
    kind = random.random()
    budget = int(random.integers(0 if random.random() < 0.1 else 1, size + 2)) if kind < 0.7 else None
    return budget, float(scale * random.choice([0.02, 0.2, 0.6, 1.5])) if kind > 0.55 else 0.0


def supports(groups, budget):
    for chosen in subsets(groups.max() + 1, budget):
        yield np.flatnonzero(np.isin(groups, chosen)), len(chosen)


def count_of(x, groups):
    return len(set(groups[x != 0]))


def sparse_pca(random):
    size = int(random.integers(1, 7))
    factor = awkward(random, int(random.integers(1, 8)), size)
    matrix, spelling = factor.T @ factor, random.choice(["x' * S * x", "||F * x||_2^2"])
    if random.random() < 0.25:
        matrix, spelling = matrix - random.uniform(0.2, 1.5) * np.diag(random.random(size)) * matrix.max(), "x' * S * x"
    radius, ball = random.choice([1, 1, 0.3, 5]), random.random() < 0.35
    card, data, groups = counting(random, size)
    budget, penalty = budget_and_penalty(random, size, radius**2 * np.abs(matrix).max())
    side, v = random.choice(["", "", "x[1] == 0", "v' * x == 0", "x >= 0"]), awkward(random, 1, size)[0]
    normal = {"x[1] == 0": np.eye(size)[0], "v' * x == 0": v}.get(side, np.zeros(size))

    def on(support, count):
        basis = null_space(normal[None, support]) if len(support) else np.zeros((0, 0))
        if side == "x >= 0":
            faces = (
                np.linalg.eigh(matrix[np.ix_(support[face], support[face])]) for face in subsets(len(support)) if face
            )
            top = best(
                (
                    values[-1]
                    for values, vectors in faces
                    if abs(vectors[:, -1].sum()) >= np.abs(vectors[:, -1]).sum() - 1e-9
                ),
                max,
            )
        else:
            top = np.linalg.eigvalsh(basis.T @ matrix[np.ix_(support, support)] @ basis)[-1] if basis.size else None
        return None if top is None else radius**2 * top - penalty * count

    def feasible(x):
        length = np.linalg.norm(x) / radius
        in_place = (
            length <= 1 + 1e-6 and (ball or length >= 1 - 1e-6) and abs(normal @ x) <= 1e-6 * np.abs(normal) @ np.abs(x)
        )
        return in_place and (budget is None or count_of(x, groups) <= budget) and (side != "x >= 0" or x.min() >= 0)

    text = f"""param S[n, n]\nparam F[m, n]\nparam v[n]\nparam g[n]\nvar x[n]
        maximize {spelling} - {penalty!r} * {card}
        subject to ||x||_2 {"<=" if ball else "=="} {radius}
        {f"{card} <= {budget}" if budget is not None else ""}\n{side}"""
    optimum = best([*(on(*each) for each in supports(groups, budget)), 0.0 if ball else None], max)
    return Case(text, {**data, "S": matrix, "F": factor, "v": v}, optimum, feasible, provable=side != "x >= 0")


def least_squares(random):
    size, rows = int(random.integers(1, 8)), int(random.integers(2, 10))
    matrix = awkward(random, rows, size)
    target = matrix @ (random.normal(size=size) * (random.random(size) < 0.5)) + random.choice(
        [0, 0.3, 2]
    ) * random.normal(size=rows)
    ridge, intercept = random.choice([0, 0, 0.01, 1]), random.random() < 0.25
    card, data, groups = counting(random, size)
    budget, penalty = budget_and_penalty(random, size, 0.2 * target @ target)
    side, low, high = [
        ("", -np.inf, np.inf),
        ("", -np.inf, np.inf),
        ("x >= 0", 0, np.inf),
        ("-0.5 <= x <= 1", -0.5, 1),
    ][random.integers(4)]
    columns, goal = (matrix - matrix.mean(axis=0), target - target.mean()) if intercept else (matrix, target)

    def on(support, count):
        tall, padded = (
            np.vstack([columns[:, support], np.sqrt(ridge) * np.eye(len(support))]),
            np.pad(goal, (0, len(support))),
        )
        tall[np.abs(tall) < 1e-13] = 0
        x = np.zeros(0)
        if len(support):
            x = (
                nnls(tall, padded)[0]
                if low == 0
                else lsq_linear(tall, padded, (low, high), method="bvls", tol=1e-14).x
                if side
                else np.linalg.lstsq(tall, padded, rcond=1e-11)[0]
            )
        return np.sum((tall @ x - padded) ** 2) + penalty * count

    text = f"""param A[m, n]\nparam b[m]\nparam g[n]\nvar x[n], c
        minimize ||A * x {"+ c" * intercept} - b||_2^2 + {ridge} * sum_squares(x) + {penalty!r} * {card}
        subject to {side}\n{f"{card} <= {budget}" if budget is not None else ""}"""
    optimum = best(on(*each) for each in supports(groups, budget))
    return Case(
        text,
        {**data, "A": matrix, "b": target},
        optimum,
        lambda x: low <= x.min() and x.max() <= high and (budget is None or count_of(x, groups) <= budget),
    )


def sparsest(random):
    size, rows = int(random.integers(2, 8)), int(random.integers(1, 5))
    matrix, equal = awkward(random, rows, size), random.random() < 0.6
    planted = random.normal(size=size) * (random.random(size) < 0.5)
    target = matrix @ planted if random.random() < 0.8 else random.normal(size=rows)
    radius = (
        float(np.linalg.norm(planted) * random.choice([0.8, 1.05, 3, 1e3]) + 0.01) if random.random() < 0.65 else np.inf
    )
    limit = random.choice([np.inf, np.inf, 1.37])
    card, data, groups = counting(random, size)

    def on(support, count):
        box, none = (
            np.eye(len(support)) if limit < np.inf else np.zeros((0, len(support))),
            (np.zeros((0, len(support))), np.zeros(0)),
        )
        own, walls = (matrix[:, support], target), (np.vstack([box, -box]), np.full(2 * len(box), limit))
        equations, inequalities = (own, none) if equal else (none, own)
        x = least_norm(*equations, np.vstack([inequalities[0], walls[0]]), np.append(inequalities[1], walls[1]))
        return count if x is not None and np.linalg.norm(x) <= radius else None

    def feasible(x):
        excess = np.abs(matrix @ x - target) if equal else matrix @ x - target
        return (
            (excess <= 1e-6 * (np.abs(matrix) @ np.abs(x) + np.abs(target))).all()
            and np.linalg.norm(x) <= radius * (1 + 1e-6)
            and np.abs(x).max() <= limit
        )

    text = f"""param A[m, n]\nparam b[m]\nparam g[n]\nvar x[n]\nminimize {card}
        subject to A * x {"==" if equal else "<="} b
        {f"||x||_2 <= {radius!r}" if radius < np.inf else ""}
        {f"-{limit} <= x <= {limit}" if limit < np.inf else ""}"""
    return Case(text, {**data, "A": matrix, "b": target}, best(on(*each) for each in supports(groups, None)), feasible)


def portfolio(random):
    size = int(random.integers(2, 7))
    factor, means = awkward(random, 2, size), random.random(size)
    risk = factor.T @ factor + np.diag(random.uniform(0.05, 1, size))
    target, budget, split = random.uniform(0.2, 1), int(random.integers(1, size + 1)), random.random() < 0.3

    def on(support):
        root = solve_triangular(np.linalg.cholesky(risk[np.ix_(support, support)]).T, np.eye(len(support)))
        y = least_norm(
            root.sum(axis=0)[None],
            np.ones(1),
            -np.vstack([root, means[support] @ root]),
            np.append(np.zeros(len(support)), -target),
        )
        return None if y is None else y @ y

    text = f"""param S[n, n] psd\nparam mu[n]\nvar x[n] nonneg\nminimize x' * S * x
        subject to sum(x) == 1\nmu' * x >= {target!r}\ncard(x) <= {budget}\n{"card(x[1..2]) <= 1" * split}"""
    optimum = best(on(each) for each in subsets(size, budget) if each and not (split and each[:2] == [0, 1]))
    return Case(
        text,
        {"S": risk, "mu": means},
        optimum,
        lambda x: (
            x.min() >= 0 and abs(x.sum() - 1) < 2e-6 and means @ x > target - 2e-6 and np.count_nonzero(x) <= budget
        ),
    )


def discrete(random):
    size = int(random.integers(2, 7))
    values = [(-1, 1), (0, 1), (2, 5), (-1, 0, 1)][random.integers(4)]
    size = min(size, 4) if len(values) > 2 else size
    matrix, slope, row = (
        awkward(random, size, size) * (random.random() < 0.8),
        awkward(random, 1, size)[0],
        random.integers(-2, 4, size),
    )
    limit, penalty = random.integers(-3, 8) + 0.5, random.choice([0, 0, 0.7])
    points = [np.array(each) for each in itertools.product(values, repeat=size)]
    text = f"""param Q[n, n]\nparam c[n]\nparam a[n]\nvar x[n]\nmaximize x' * Q * x + c' * x - {penalty} * card(x)
        subject to x in {{{", ".join(map(str, values))}}}\na' * x <= {limit}"""
    optimum = best(
        (x @ matrix @ x + slope @ x - penalty * np.count_nonzero(x) for x in points if row @ x <= limit), max
    )
    return Case(
        text,
        {"Q": matrix, "c": slope, "a": row},
        optimum,
        lambda x: np.isin(x.round(9), values).all() and row @ x <= limit,
    )


def change_points(random):
    size = int(random.integers(2, 8))
    signal = np.cumsum(random.normal(size=size) * (random.random(size) < 0.5)) + 0.3 * random.normal(size=size)
    budget, penalty = budget_and_penalty(random, size - 1, 1.0)
    text = f"""param y[n]\nvar x[n]\nlet jumps = card(x[2..n] - x[1..n-1])
        minimize sum_squares(x - y) + {penalty!r} * jumps
        subject to {f"jumps <= {budget}" if budget is not None else ""}"""
    optimum = min(
        sum(np.var(part) * len(part) for part in np.split(signal, np.array(cuts, int) + 1)) + penalty * len(cuts)
        for cuts in subsets(size - 1, budget)
    )
    return Case(
        text,
        {"y": signal},
        optimum,
        lambda x: budget is None or (np.abs(np.diff(x)) > 1e-9 * (np.abs(x[1:]) + np.abs(x[:-1]))).sum() <= budget,
    )


def outliers(random):
    """Least absolute deviations in which k rows may be shifted at will; with or without limits."""
    rows, size = int(random.integers(3, 7)), int(random.integers(1, 3))
    matrix, target, budget, limit = (
        awkward(random, rows, size),
        3 * random.normal(size=rows),
        int(random.integers(0, 3)),
        random.choice([None, 4]),
    )

    def on(support):
        shifts = np.eye(rows)[:, support]
        joined = np.block([[matrix, shifts, -np.eye(rows)], [-matrix, -shifts, -np.eye(rows)]])
        bounds = [(None, None)] * size + [(limit and -limit, limit)] * len(support) + [(0, None)] * rows
        return (
            linprog(
                np.append(np.zeros(size + len(support)), np.ones(rows)),
                joined,
                np.append(target, -target),
                bounds=bounds,
            ).fun
            + 1
        )

    text = f"""param A[m, n]\nparam b[m]\nvar x[m], w[n]\nminimize 1 + ||A * w + x - b||_1
        subject to card(x) <= {budget}\n{f"||x||_inf <= {limit}" if limit else ""}"""
    return Case(
        text, {"A": matrix, "b": target}, min(map(on, subsets(rows, budget))), lambda x: np.count_nonzero(x) <= budget
    )


def shared_rows(random):
    """Two responses that must use the same few predictors."""
    size, rows = int(random.integers(2, 5)), int(random.integers(3, 8))
    matrix, targets, budget, ridge = (
        awkward(random, rows, size),
        random.normal(size=(rows, 2)),
        int(random.integers(1, 3)),
        random.choice([0.05, 1]),
    )

    def on(support):
        own = matrix[:, support]
        return np.trace(targets.T @ np.linalg.solve(np.eye(rows) + own @ own.T / ridge, targets))

    text = (
        f"param A[m, n]\nparam B[m, p]\nvar x[n, p]\nminimize ||A * x - B||_F^2 + {ridge} * sum_squares(x)\n"
        f"subject to card_rows(x) <= {budget}"
    )
    return Case(
        text, {"A": matrix, "B": targets}, min(map(on, subsets(size, budget))), lambda x: x.any(axis=1).sum() <= budget
    )


FAMILIES = (
    sparse_pca,
    least_squares,
    sparsest,
    portfolio,
    discrete,
    sparse_pca,
    least_squares,
    sparsest,
    change_points,
    outliers,
    shared_rows,
)


def case(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
