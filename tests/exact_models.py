"""Small models on hard numbers, each solved in rational arithmetic. Nothing here uses spdsl."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from random_models import subsets

ROW_TOLERANCE = Fraction(1, 10**6)  # of a row's largest coefficient


@dataclass
class ExactCase:
    text: str
    data: dict
    optimum: Fraction | None  # of a minimisation; None if the model is infeasible
    value: object  # the objective at the variables, or None if they break a constraint
    scale: float = 0.0  # of the data in the objective: an optimum may be lost in its rounding
    rounding: float = 0.0  # how far the objective may be from `value`, where it rests on slacks


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, dtype=float))


def eliminated(matrix, pivots):
    """Gaussian elimination on the first `pivots` columns. Gives the rows that no pivot came from."""
    rows = [list(row) for row in matrix]
    for column in range(pivots):
        if (at := next((at for at, row in enumerate(rows) if row[column]), None)) is not None:
            pivot = rows.pop(at)
            rows = [[a - row[column] / pivot[column] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
    return rows


def least_squares(gram, columns):
    """The least squared error of the Gram matrix's last column on the chosen ones."""
    kept = [*columns, len(gram) - 1]
    return eliminated(gram[np.ix_(kept, kept)], len(columns))[-1][-1]


def solvable(matrix, values):
    return not any(row[-1] for row in eliminated(np.column_stack([matrix, values]), matrix.shape[1]))


def meets(matrix, point, values):
    scale = np.maximum(np.abs(matrix).max(axis=1), np.abs(values))
    rounding = np.abs(matrix) @ np.abs(point) / 2**50  # no floating-point numbers come closer to a distant solution
    return (np.abs(matrix @ point - values) <= ROW_TOLERANCE * scale + rounding).all()


def regression(random, matrix, target):
    """Best subset on these data, with or without an intercept, in one of the ways that people write it."""
    size, intercept = matrix.shape[1], random.random() < 0.7
    budget, ridge = int(random.integers(1, size)), random.choice([0, 0, 0, 1e-9, 1e-3])
    penalty = float(np.var(target) * 10 ** random.uniform(-6, 0)) if random.random() < 0.3 else 0.0
    residual = "A * x + c - y" if intercept else "A * x - y"
    head, loss, rows = [
        ("", f"||{residual}||_2^2", ""),
        (f"let r = {residual}\n", "r' * r", ""),
        ("", f"sum(({residual}).^2)", ""),
        (f"let r = {residual}\n", "sum(r .* r)", ""),
        (f"let r = {residual}\n", "sum(r[i]^2 for i in 1..m)", ""),
        ("var r[m]\n", "sum_squares(r)", f"\nr == {residual}"),
    ][random.integers(6)]
    text = (
        f"param A[m, n]\nparam y[m]\nparam ridge\nparam rho\nvar x[n]{', c' if intercept else ''}\n{head}"
        f"minimize {loss} + ridge * ||x||_2^2 + rho * card(x)\nsubject to card(x) <= {budget}{rows}"
    )
    table = exact(np.column_stack([matrix, np.ones(len(target)), target]))
    gram = table.T @ table
    gram[range(size), range(size)] += Fraction(ridge)
    optimum = min(
        least_squares(gram, [*support, size] if intercept else support) + Fraction(penalty) * len(support)
        for support in subsets(size, budget)
    )

    def value(found):
        x = exact(found["x"])
        errors = table @ np.array([*x, Fraction(float(found["c"])) if intercept else 0, -1])
        count = np.count_nonzero(x)
        return errors @ errors + Fraction(ridge) * (x @ x) + Fraction(penalty) * count if count <= budget else None

    return ExactCase(text, {"A": matrix, "y": target, "ridge": ridge, "rho": penalty}, optimum, value, target @ target)


def within_a_ball(random, matrix, target):
    """The fewest columns that fit to within a limit, which lies between what two counts can reach."""
    size, table = matrix.shape[1], exact(np.column_stack([matrix, np.ones(len(target)), target]))
    gram = table.T @ table
    errors = {tuple(support): least_squares(gram, [*support, size]) for support in subsets(size)}
    least = [min(error for support, error in errors.items() if len(support) == count) for count in range(size + 1)]
    count = random.choice([count for count in range(1, size + 1) if least[count] < 0.9 * least[count - 1]] or [0])
    limit = float(least[count] * 1.05) ** 0.5
    rule = random.choice(
        ["||A * x + c - y||_2 <= e", "sum_squares(A * x + c - y) <= e^2", "||r||_2 <= e\nr == y - c - A * x"]
    )
    text = (
        f"param A[m, n]\nparam y[m]\nparam e\nvar x[n], c{', r[m]' if 'r ==' in rule else ''}\n"
        f"minimize card(x)\nsubject to {rule}"
    )

    def value(found):
        residuals = table @ np.array([*exact(found["x"]), Fraction(float(found["c"])), -1])
        return Fraction(np.count_nonzero(found["x"])) if residuals @ residuals <= 1.01 * limit**2 else None

    optimum = next(Fraction(count) for count in range(size + 1) if least[count] <= Fraction(limit) ** 2)
    return ExactCase(text, {"A": matrix, "y": target, "e": limit}, optimum, value)


def least_deviations(random, matrix, target):
    """The 1-norm of the residual. Some best fit passes through as many samples as it has columns."""
    matrix, target, budget = matrix[:7, :3], target[:7], int(random.integers(1, 3))
    table = exact(np.column_stack([matrix, np.ones(len(target)), target]))

    def through(samples, columns):
        kept = table[:, [*columns, 3, 4]]
        if eliminated(kept[samples, :-1], len(samples)):
            return None
        return sum(abs(row[-1]) for row in eliminated([*kept[samples], *kept], len(samples)))

    fits = [
        through(list(samples), support)
        for support in subsets(3, budget)
        for samples in itertools.combinations(range(len(target)), len(support) + 1)
    ]
    head, loss, rows = [
        ("", "||A * x + c - y||_1", ""),
        ("var t[m]\n", "sum(t)", "\n-t <= A * x + c - y <= t"),
        ("var p[m] nonneg\nvar q[m] nonneg\n", "sum(p + q)", "\nA * x + c + p - q == y"),
    ][random.integers(3)]
    text = f"param A[m, n]\nparam y[m]\nvar x[n], c\n{head}minimize {loss}\nsubject to card(x) <= {budget}{rows}"

    def value(found):
        residuals = table @ np.array([*exact(found["x"]), Fraction(float(found["c"])), -1])
        return np.abs(residuals).sum() if np.count_nonzero(found["x"]) <= budget else None

    optimum = min(each for each in fits if each is not None)
    rounding = 1e-14 * (np.abs(matrix).max() + np.abs(target).max())  # an intercept is held no closer than this
    return ExactCase(text, {"A": matrix, "y": target}, optimum, value, np.abs(target).sum(), rounding)


def fitting(random, matrix, target):
    return [regression, regression, regression, within_a_ball, least_deviations][random.integers(5)](
        random, matrix, target
    )


def planted(random, matrix):
    coefficients = random.normal(size=matrix.shape[1]) * (random.random(matrix.shape[1]) < 0.5)
    signal = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0) @ coefficients
    return signal + 10 ** random.uniform(-4, 0) * random.normal(size=len(matrix))


def offsets(random):
    matrix = random.normal(size=(random.integers(8, 14), random.integers(3, 7)))
    target = planted(random, matrix) + 10 ** random.uniform(0, 9) * random.choice([0, 1, -1])
    shifts = 10 ** random.uniform(0, 9, matrix.shape[1]) * (random.random(matrix.shape[1]) < 0.6)
    return fitting(random, matrix + shifts, target)


def polynomial_basis(random):
    times = random.choice([0.1, 1, 20, 1990]) + np.arange(random.integers(10, 20)) * random.choice([0.05, 1.0])
    matrix = times[:, None] ** np.arange(1, random.integers(4, 8))
    phases = np.linspace(0, random.uniform(1, 6), len(times))
    return fitting(random, matrix, np.sin(phases) + 10 ** random.uniform(-3, -1) * random.normal(size=len(times)))


def nearly_dependent(random):
    matrix = random.normal(size=(random.integers(8, 14), random.integers(4, 7)))
    difference = random.normal(size=len(matrix))
    distance = 10 ** random.uniform(-11, -4)  # any nearer, and rounding the data could make them dependent
    matrix[:, -1] = matrix[:, :2] @ [1, random.choice([0, 1])] + distance * difference
    target = planted(random, matrix) + random.choice([0, 1, 3]) * difference
    return fitting(random, matrix * 10 ** (random.uniform(-6, 6, matrix.shape[1]) * random.integers(2)), target)


def large_members(random):
    """The nearest point on a set with large members, under a row that some choices miss by 1."""
    size, large = int(random.integers(2, 5)), int(10 ** random.uniform(4, 9))
    members = [0, 1, large, large + 1, 2 * large][: random.integers(3, 6)]
    aim = random.choice(members, size) + random.uniform(-0.9, 0.9, size)
    weights = random.integers(1, 4, size)
    limit = int(weights @ np.abs(aim - np.array(members)[:, None]).argmin(axis=0).choose(members) - random.integers(2))
    penalty = random.choice([0, 0.25])
    listed = ", ".join(map(str, members))
    loss = random.choice(["sum_squares(x - a)", "(x - a)' * (x - a)", "sum((x[i] - a[i])^2 for i in 1..n)"])
    within = random.choice([f"x in {{{listed}}}", f"x[i] in {{{listed}}} for i in 1..n"])
    text = (
        f"param a[n]\nparam w[n]\nvar x[n]\nminimize {loss} + {penalty} * card(x)\n"
        f"subject to {within}\nw' * x <= {limit}"
    )

    def value(found):
        x = exact(found["x"])
        if any(entry not in members for entry in x) or exact(weights) @ x > limit:
            return None
        return (x - exact(aim)) @ (x - exact(aim)) + Fraction(penalty) * np.count_nonzero(x)

    values = [value({"x": x}) for x in itertools.product(members, repeat=size)]
    optimum = min((each for each in values if each is not None), default=None)
    return ExactCase(text, {"a": aim, "w": weights}, optimum, value)


def expanded_squares(random):
    """Squares about distant centres, multiplied out. All the coefficients are whole numbers, and exact."""
    size, budget = int(random.integers(2, 5)), int(random.integers(1, 5))
    centres, weights = random.integers(1, 10 ** random.integers(2, 8), size), random.integers(1, 8, size)
    constant = int(weights @ centres**2 + random.integers(1, 9))
    box = random.choice(["", "\n-1e8 <= x <= 1e8"])
    text = (
        f"param w[n]\nparam g[n]\nvar x[n]\nminimize w' * x.^2 - g' * x + {constant}\n"
        f"subject to card(x) <= {budget}{box}"
    )

    def value(found):
        x = exact(found["x"])
        return exact(weights) @ (x * (x - 2 * exact(centres))) + constant if np.count_nonzero(x) <= budget else None

    optimum = constant - int(np.sort(weights * centres**2)[::-1][:budget].sum())
    return ExactCase(text, {"w": weights, "g": 2 * weights * centres}, Fraction(optimum), value)


def knapsack(random):
    """Binaries whose best set overloads, or just fits, by 1 in millions."""
    size = int(random.integers(3, 7))
    weights = random.integers(1, 10, size) * int(10 ** random.uniform(5, 9)) + random.integers(0, 3, size)
    gains, limit = random.integers(1, 9, size), int(weights @ (random.random(size) < 0.6) - random.integers(2))
    declared, rule = [("binary", ""), ("integer", "\n0 <= x <= 1"), ("", "\nx in {0, 1}")][random.integers(3)]
    text = f"param w[n]\nparam g[n]\nvar x[n] {declared}\nminimize -g' * x\nsubject to w' * x <= {limit}{rule}"

    def value(found):
        x = exact(found["x"])
        return -exact(gains) @ x if set(x) <= {0, 1} and exact(weights) @ x <= limit else None

    values = [value({"x": x}) for x in itertools.product([0, 1], repeat=size)]
    optimum = min((each for each in values if each is not None), default=None)
    return ExactCase(text, {"w": weights, "g": gains}, optimum, value)


def unstable_recurrence(random):
    """x[t + 1] = a x[t] + u[t] from 1, with few inputs. The end is left free, or must come back to 0."""
    steps, growth = int(random.integers(10, 70)), random.choice([1.25, 1.5, 2.0, -1.5, 3.0])
    budget, returns = int(random.integers(1, 3)), random.random() < 0.5
    rule = random.choice(
        [f"x[i + 1] == a * x[i] + u[i] for i in 1..{steps}", f"x[2..{steps + 1}] - a * x[1..{steps}] == u"]
    )
    text = (
        f"param a\nvar x[{steps + 1}], u[{steps}]\nminimize sum_squares(u) + 1\nsubject to x[1] == 1\n{rule}\n"
        f"card(u) <= {budget}" + (f"\nx[{steps + 1}] == 0" if returns else "")
    )
    a = Fraction(growth)
    optimum = 1 + (1 / sum(a ** (-2 * step) for step in range(1, budget + 1)) if returns else Fraction(0))

    def value(found):
        x, u = exact(found["x"]), exact(found["u"])
        room = ROW_TOLERANCE * abs(a) + np.abs(x[1:]) / 10**12  # the states may be too large to hold any closer
        ends = abs(x[0] - 1) <= ROW_TOLERANCE and not (returns and abs(x[-1]) > ROW_TOLERANCE)
        held = ends and (np.abs(x[1:] - a * x[:-1] - u) <= room).all() and np.count_nonzero(u) <= budget
        return u @ u + 1 if held else None

    return ExactCase(text, {"a": growth}, optimum, value)


def free_system(random):
    """Equations in free unknowns, with a row that the others imply, contradict, or nearly repeat."""
    rows, size = int(random.integers(2, 4)), int(random.integers(4, 7))
    matrix = random.integers(-4, 5, (rows, size)) * 1.0
    values = matrix @ (random.integers(-3, 4, size) * (random.random(size) < 0.5))
    mix = random.integers(1, 4, rows) * random.choice([-1, 1], rows)
    last = mix @ matrix
    if random.random() < 0.3:
        last[random.integers(size)] += 2.0 ** -random.integers(20, 40)
    matrix, values = np.vstack([matrix, last]), np.append(values, mix @ values + random.choice([1, 1, -2]))
    if random.random() < 0.25 and (last == mix @ matrix[:-1]).all():
        values[-1] = mix @ values[:-1]
    matrix = matrix * 2.0 ** (random.integers(-12, 13, size) * random.integers(2))
    rule = random.choice(["A * x == b", "A * x <= b\nA * x >= b", "A[i]' * x - b[i] == 0 for i in 1..m"])
    text = f"param A[m, n]\nparam b[m]\nvar x[n]\nminimize card(x)\nsubject to {rule}"
    data, matrix, values = {"A": matrix, "b": values}, exact(matrix), exact(values)
    optimum = next((Fraction(len(each)) for each in subsets(size) if solvable(matrix[:, each], values)), None)

    def value(found):
        x = exact(found["x"])
        return Fraction(np.count_nonzero(x)) if meets(matrix, x, values) else None

    return ExactCase(text, data, optimum, value)


FAMILIES = (
    offsets,
    polynomial_basis,
    nearly_dependent,
    expanded_squares,
    large_members,
    knapsack,
    unstable_recurrence,
    free_system,
)


def case(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
