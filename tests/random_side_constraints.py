"""Small models that are a constraint or a loss away from the plain ones, solved support by support with Clarabel."""

import itertools

import clarabel
import numpy as np
from random_models import Case, awkward, best, subsets
from scipy import sparse


def quadratic_program(hessian, cost, rows, limits, equations=0):
    """The least `z' H z + cost' z` with `rows z <= limits`, the first few being equations. None if infeasible."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = False, 1e-10, 1e-10, 1e-10
    cones = [clarabel.ZeroConeT(equations), clarabel.NonnegativeConeT(len(rows) - equations)]
    matrices = sparse.csc_matrix(np.triu(2 * hessian)), cost, sparse.csc_matrix(rows), np.asarray(limits, float)
    solution = clarabel.DefaultSolver(*matrices, cones, settings).solve()
    return None if "Infeasible" in str(solution.status) else solution.obj_val


def padded(matrix, size):
    return np.pad(matrix, (0, size - len(matrix)))


def residual_sum(matrix, target, support):
    columns = matrix[:, support]
    return float(np.sum((target - columns @ np.linalg.lstsq(columns, target)[0]) ** 2))


def risk_model(random):
    size = int(random.integers(4, 7))
    factors = random.normal(size=(size, int(random.integers(1, size + 2))))
    return size, factors @ factors.T + np.diag(random.uniform(0.05, 1, size) * (random.random() < 0.8))


def buy_in(random):
    """Each holding is zero or between two thresholds, written with binaries, with `or`, or beside a count."""
    (size, risk), least, most = risk_model(random), random.uniform(0.1, 0.3), random.uniform(0.4, 0.9)
    budget = int(random.integers(2, 5))
    binaries = f"var z[n] binary\n@\nlow * z <= x <= high * z\nsum(z) <= {budget}"
    rules = random.choice([binaries, f"@\nx == 0 or low <= x <= high\ncard(x) <= {budget}"])
    text = "param S[n, n]\nparam low\nparam high\nvar x[n]\n" + rules.replace(
        "@", "minimize x' * S * x\nsubject to sum(x) == 1"
    )

    def on(support):
        eye = np.eye(len(support))
        limits = [1, *[most] * len(support), *[-least] * len(support)]
        rows = np.vstack([np.ones(len(support)), eye, -eye])
        return quadratic_program(risk[np.ix_(support, support)], np.zeros(len(support)), rows, limits, 1)

    def feasible(x):
        held = x[x != 0]
        return (
            len(held) <= budget and abs(x.sum() - 1) < 1e-6 and least - 1e-6 <= held.min() <= held.max() <= most + 1e-6
        )

    optimum = best(on(each) for each in subsets(size, budget) if each)
    return Case(text, {"S": risk, "low": least, "high": most}, optimum, feasible)


def whole_lots(random):
    """Whole numbers that are also counted."""
    (size, risk), lots, budget = risk_model(random), int(random.integers(4, 9)), int(random.integers(2, 4))
    size, most = min(size, 5), lots - 1
    risk, means = risk[:size, :size], random.uniform(0, 1, size)
    wanted = float(np.quantile(means, 0.4) * lots)
    text = (
        f"param S[n, n]\nparam mu[n]\nparam wanted\nvar x[n] integer\nminimize x' * S * x\n"
        f"subject to 0 <= x <= {most}\n"
        f"sum(x) == {lots}\nmu' * x >= wanted\ncard(x) <= {budget}"
    )
    grid = np.array(list(itertools.product(range(most + 1), repeat=size)))
    grid = grid[(grid.sum(axis=1) == lots) & (grid @ means >= wanted) & ((grid != 0).sum(axis=1) <= budget)]
    optimum = best(np.einsum("ij,jk,ik->i", grid, risk, grid))
    return Case(text, {"S": risk, "mu": means, "wanted": wanted}, optimum, lambda x: (x == grid).all(axis=1).any())


def turnover(random):
    """A 1-norm in a constraint, with or without short sales."""
    (size, risk), budget, limit = risk_model(random), int(random.integers(2, 4)), random.uniform(0.5, 1.6)
    held, long_only = random.dirichlet(np.ones(size)) * (random.random(size) < 0.6), random.random() < 0.6
    text = (
        f"param S[n, n]\nparam h[n]\nparam most\nvar x[n] {'nonneg' * long_only}\nminimize x' * S * x + 0.1\n"
        f"subject to sum(x) == 1\n{random.choice(['||x - h||_1', 'sum(abs(h - x))'])} <= most\ncard(x) <= {budget}"
    )

    def on(support):
        pick, eye, ones = np.eye(size)[:, support], np.eye(size), np.ones((1, size))
        blocks = [[ones @ pick, 0 * ones], [pick, -eye], [-pick, -eye], [0 * ones @ pick, ones]]
        rows = np.block([*blocks, [-pick * long_only, 0 * eye]])
        limits = [1, *held, *-held, limit, *np.full(size, 1.0 - long_only)]
        value = quadratic_program(padded(pick.T @ risk @ pick, rows.shape[1]), 0 * rows[0], rows, limits, 1)
        return None if value is None else value + 0.1

    def feasible(x):
        return np.count_nonzero(x) <= budget and abs(x.sum() - 1) < 1e-6 and np.abs(x - held).sum() <= limit + 1e-6

    return Case(
        text, {"S": risk, "h": held, "most": limit}, best(on(each) for each in subsets(size, budget) if each), feasible
    )


def slack_losses(random):
    """The hinge and Huber's loss, as atoms and as papers spell them with slacks."""
    count, size, budget = int(random.integers(6, 11)), int(random.integers(3, 6)), int(random.integers(1, 3))
    matrix, is_hinge, ridge = awkward(random, count, size), random.random() < 0.5, random.choice([0.05, 1.0])
    target = random.choice([-1.0, 1.0], count) if is_hinge else 2 * random.standard_t(2, count)
    hinges = [("", "sum(pos(1 - y .* (A * x)))", ""), ("var s[m] nonneg\n", "sum(s)", "\ny .* (A * x) >= 1 - s")]
    hubers = [("", "sum(huber(A * x - y, 1))", ""), ("var s[m]\n", "||A * x - y - s||_2^2 + 2 * ||s||_1", "")]
    head, loss, rows = (hinges if is_hinge else hubers)[random.integers(2)]
    text = (
        f"param A[m, n]\nparam y[m]\nvar x[n]\n{head}minimize {loss} + {ridge} * ||x||_2^2\n"
        f"subject to card(x) <= {budget}{rows}"
    )

    def on(support):
        columns, eye, width = matrix[:, support], np.eye(count), len(support)
        if is_hinge:
            rows = np.block([[-target[:, None] * columns, -eye], [0 * columns, -eye]])
            cost, limits = np.append(np.zeros(width), np.ones(count)), np.repeat([-1.0, 0.0], count)
            return quadratic_program(padded(ridge * np.eye(width), width + count), cost, rows, limits)
        rows = np.block([[columns, -eye, -eye], [-columns, eye, -eye]])  # the residual is a square's part and the rest
        hessian, cost = np.repeat([ridge, 1, 0], [width, count, count]), np.repeat([0.0, 2.0], [width + count, count])
        return quadratic_program(np.diag(hessian), cost, rows, np.append(target, -target))

    optimum = best(map(on, subsets(size, budget)))
    return Case(text, {"A": matrix, "y": target}, optimum, lambda x: np.count_nonzero(x) <= budget)


def residual_ball(random):
    """The fewest columns that fit to within a limit."""
    count, size = int(random.integers(4, 9)), int(random.integers(3, 8))
    matrix, target = awkward(random, count, size), random.normal(size=count)
    limit = float(np.linalg.norm(target) * random.uniform(0.2, 1.05))
    rule, price = random.choice(["||A * x - y||_2 <= e", "sum_squares(y - A * x) <= e^2"]), random.choice([1, 3])
    text = f"param A[m, n]\nparam y[m]\nparam e\nvar x[n]\nminimize {price} * card(x)\nsubject to {rule}"
    fewest = best(len(each) for each in subsets(size) if residual_sum(matrix, target, each) <= limit**2)
    optimum = None if fewest is None else fewest * price
    data = {"A": matrix, "y": target, "e": limit}
    return Case(text, data, optimum, lambda x: np.linalg.norm(matrix @ x - target) <= limit * (1 + 1e-6))


def several_responses(random):
    """Regressions that share their columns and nothing else, each with a budget or a penalty of its own."""
    count, size, responses = int(random.integers(7, 11)), int(random.integers(3, 7)), int(random.integers(2, 5))
    matrix, targets = awkward(random, count, size), random.normal(size=(count, responses))
    budget, penalty = (int(random.integers(1, 3)), 0.0) if random.random() < 0.6 else (size, random.uniform(0.2, 2))
    sense, sign = [("minimize", 1), ("maximize", -1)][random.integers(2)]
    text = (
        f"param A[m, n]\nparam Y[m, d]\nparam rho\nvar x[n, d]\n"
        f"{sense} {sign} * (||A * x - Y||_F^2 + rho * card(x) - 3)\n"
        f"subject to card(x[:, j]) <= {budget} for j in 1..d"
    )
    least = sum(
        min(residual_sum(matrix, target, each) + penalty * len(each) for each in subsets(size, budget))
        for target in targets.T
    )
    data = {"A": matrix, "Y": targets, "rho": penalty}
    return Case(text, data, sign * (least - 3), lambda x: np.count_nonzero(x, axis=0).max() <= budget)


FAMILIES = (buy_in, whole_lots, turnover, slack_losses, residual_ball, several_responses)


def case(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
