"""Random models with whole numbers, logic and smooth losses, each with its optimum by enumeration with SciPy."""

import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np
from random_models import Case, awkward, best, budget_and_penalty, count_of, counting, subsets, supports
from scipy import special
from scipy.optimize import linprog, minimize

RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
OPPOSITE = {"==": "!=", "!=": "==", "<=": ">", ">": "<=", ">=": "<", "<": ">="}
DOMAINS = [  # the attribute, a constraint, and the values that they leave
    ("binary", "", (0, 1)),
    ("binary", "", (0, 1)),
    ("", "q in 0..1", (0, 1)),
    ("", "q in -1..2", (-1, 0, 1, 2)),
    ("integer nonneg", "q < 3", (0, 1, 2)),
    ("integer", "-1.5 <= q <= 1.5", (-1, 0, 1)),
    ("integer", "q in {-1, 1}", (-1, 1)),
    ("", "q in {0, 2, 3}", (0, 2, 3)),
    ("integer", "(q - 1) / 2 in -1..1", (-1, 1, 3)),
]
MOST_PIECES = 250  # convex problems for one model


@dataclass(frozen=True)
class Row:
    """`on_x' x + on_q' q`, against `limit`."""

    on_x: tuple
    on_q: tuple
    relation: str
    limit: float

    def text(self, negated=False):
        terms = [
            (f"{name}[{at + 1}]", weight)
            for name, row in zip("xq", (self.on_x, self.on_q), strict=True)
            for at, weight in enumerate(row)
        ]
        left = " + ".join(name if weight == 1 else f"{weight} * {name}" for name, weight in terms if weight)
        return f"{left or 0} {OPPOSITE[self.relation] if negated else self.relation} {self.limit}"

    def holds(self, x, q):
        value, slack = np.dot(self.on_x, x) + np.dot(self.on_q, q), 1e-6 * np.abs(self.on_x) @ np.abs(x)
        return any(
            RELATIONS[self.relation](each, self.limit)
            for each in (value, np.clip(self.limit, value - slack, value + slack))
        )


class Statements:
    """Each method gives a constraint's text, and its clauses: lists of alternatives, which are lists of rows."""

    def __init__(self, random, size, whole, values):
        self.random, self.size, self.whole, self.values = random, size, whole, values

    def row(self, on_x=0, on_q=0, relation="==", limit=0):
        return Row(tuple(np.zeros(self.size) + on_x), tuple(np.zeros(self.whole) + on_q), relation, float(limit))

    def entry(self, at, relation, limit=0):
        return self.row(np.eye(self.size)[at], 0, relation, limit)

    def comparison(self):
        random, kind = self.random, self.random.random()
        limit, relation = random.integers(-4, 5) / 2, random.choice(["<=", ">=", "<=", ">=", "=="])
        if kind < 0.3:
            on_q = np.eye(self.whole)[random.integers(self.whole)] if kind < 0.2 else random.integers(-2, 3, self.whole)
            return self.row(0, on_q, random.choice(list(RELATIONS)), random.choice([*self.values, limit]))
        if kind < 0.5:
            return self.entry(random.integers(self.size), random.choice(["==", relation]))
        if kind < 0.75:
            return self.entry(random.integers(self.size), relation, limit)
        return self.row(
            random.integers(-2, 3, self.size), random.integers(-2, 3, self.whole) * (kind > 0.9), relation, limit
        )

    def formula(self, depth, negated=False, word=None):
        """Its text, or that of its negation; and its alternatives."""
        if depth == 0 or (word is None and self.random.random() < 0.55):
            row = self.comparison()
            return row.text(negated), [[row]]
        word = word or self.random.choice(["and", "and", "or"])
        texts, parts = zip(
            *(self.formula(depth - 1, negated) for _ in range(self.random.choice([2, 2, 3]))), strict=True
        )
        text = f" {'and' if (word == 'and') != negated else 'or'} ".join(texts)
        every = (
            itertools.chain(*parts)
            if word == "or"
            else ([*itertools.chain(*each)] for each in itertools.product(*parts))
        )
        return f"({text})", list(every)

    def disjunction(self):
        text, alternatives = self.formula(self.random.integers(1, 4), word="or")
        return text, [alternatives]

    def implication(self):
        (condition, failing), (consequence, holding) = self.formula(2, negated=True), self.formula(2)
        return f"{condition} => {consequence}", [failing + holding]

    def plain(self):
        row = self.comparison()
        return row.text(), [[[row]]]

    def thresholds(self):
        low, high = sorted(self.random.choice([-2, -1, -0.5, 0.5, 1, 1.5, 3], 2, replace=False))
        text, ends = [
            (f"x == 0 or {low} <= x <= {high}", [(0, 0), (low, high)]),
            (f"x != 0 => x >= {low}", [(0, 0), (low, 1e9)]),
            (f"x > 0 => x >= {high}", [(-1e9, 0), (high, 1e9)]),
            (f"x <= {low} or x == 0 or {high} <= x <= 4", [(-1e9, low), (0, 0), (high, 4)]),
            (f"-3 <= x <= {low} or {high} <= x <= 4", [(-3, low), (high, 4)]),
        ][self.random.integers(5)]
        return text, [
            [
                [self.entry(at, side, end) for side, end in zip((">=", "<="), pair, strict=True) if abs(end) < 1e9]
                for pair in ends
            ]
            for at in range(self.size)
        ]

    def switches(self):
        """The first entries of x are off, or else above a threshold, by the value of q."""
        off, least, part = self.random.choice(self.values), self.random.choice([-1, 0.5, 1]), f"x[1..{self.whole}]"
        lines, clauses = (
            [f"q == {off} => {part} == 0", f"q[i] != {off} => x[i] >= {least} for i in 1..{self.whole}"],
            [],
        )
        for at, unit in enumerate(np.eye(self.whole)):
            clauses.append(
                [
                    [self.row(0, unit, "==", off), self.entry(at, "==")],
                    [self.row(0, unit, "!=", off), self.entry(at, ">=", least)],
                ]
            )
        return "\n".join(lines), clauses

    def big_m(self):
        """With a binary or its complement, as a user of a mixed-integer solver writes it."""
        random, at, size = (
            self.random,
            self.random.integers(self.whole),
            self.random.choice([1, 3, 50, 1e4 if self.values == (0, 1) else 8]),
        )
        unit, turned = np.eye(self.whole)[at] * size, random.random() < 0.5
        switch, lines, rows = f"(1 - q[{at + 1}])" if turned else f"q[{at + 1}]", [], []
        on_x, limit = [
            (np.eye(self.size)[random.integers(self.size)], 0),
            (np.ones(self.size), 0),
            (random.integers(-2, 3, self.size), random.integers(-2, 3)),
        ][random.integers(3)]
        for sign in (1, -1)[: random.integers(1, 3)]:
            lines.append(f"{self.row(sign * on_x, 0, '<=', limit).text()} + {size} * {switch}")
            rows.append(self.row(sign * on_x, unit if turned else -unit, "<=", limit + size * turned))
        return "\n".join(lines), [[rows]]

    def count(self):
        """The text of a count; and for each thing that it counts, the rows that hold where that is not counted."""
        random, kind = self.random, self.random.integers(6)
        if kind < 3:
            text, relation = [("card(x)", "=="), ("card(pos(x))", "<="), ("card(neg(2 * x))", ">=")][kind]
            return text, [[self.entry(at, relation)] for at in range(self.size)]
        matrix, limits = random.integers(-2, 3, (3, self.size)), random.integers(-3, 2, 3)
        excess = f"[{'; '.join(', '.join(map(str, row)) for row in matrix)}] * x - [{'; '.join(map(str, limits))}]"
        rows = [[self.row(row, 0, "<=", limit)] for row, limit in zip(matrix, limits, strict=True)]
        if kind == 3:
            return f"card(pos({excess}))", rows
        if kind == 4:
            return f'card(pos({excess}), ["a", "b", "a"])', [rows[0] + rows[2], rows[1]]
        return f"card(pos(abs({excess}) - 1))", [
            [self.row(row, 0, "<=", limit + 1), self.row(row, 0, ">=", limit - 1)]
            for row, limit in zip(matrix, limits, strict=True)
        ]

    def budget(self):
        text, counted = self.count()
        most = self.random.integers(1, len(counted))
        kept = itertools.combinations(counted, len(counted) - most)
        return f"{text} <= {most}", [[[*itertools.chain(*each)] for each in kept]]


def _nearest(matrix, limits, equal):
    """The nearest point is the least-norm solution of some of the rows, at most one for each dimension."""
    nearest = [np.zeros((1, matrix.shape[1]))]
    for count in range(1, min(matrix.shape) + 1):
        active = np.array(list(itertools.combinations(range(len(matrix)), count)))
        nearest.append((np.linalg.pinv(matrix[active], 1e-10) @ limits[active, None])[:, :, 0])
    excess = (points := np.vstack(nearest)) @ matrix.T - limits
    return best((points**2).sum(axis=1)[(np.where(equal, np.abs(excess), excess) < 1e-9).all(axis=1)])


def _least_on(rows, q, centre, cost):
    """The least of `||x - centre||^2`, or else of `cost' x`, over a polyhedron; None if that is empty."""
    if not all(row.holds(0 * cost, q) for row in rows if not any(row.on_x)):
        return None
    signed = [(row, -1 if row.relation == ">=" else 1) for row in dict.fromkeys(rows) if any(row.on_x)]
    matrix = np.array([sign * np.array(row.on_x) for row, sign in signed]).reshape(-1, len(cost))
    limits = np.array([sign * (row.limit - np.dot(row.on_q, q)) for row, sign in signed])
    equal = np.array([row.relation == "==" for row, _ in signed], bool)
    if centre is not None:
        return _nearest(matrix, limits - matrix @ centre, equal)

    def solved(cost):
        return linprog(cost, matrix[~equal], limits[~equal], matrix[equal], limits[equal], (None, None))

    found = solved(cost)
    return found.fun if found.status == 0 else -np.inf if solved(0 * cost).status == 0 else None


def logic(random):
    size, whole = int(random.integers(2, 4)), int(random.integers(1, 3))
    attribute, domain, values = DOMAINS[random.integers(len(DOMAINS))]
    make, lines, clauses = Statements(random, size, whole, values), [domain], []
    grid = list(itertools.product(values, repeat=whole))
    kinds = [make.disjunction, make.implication, make.big_m] * 2 + [
        make.plain,
        make.thresholds,
        make.switches,
        make.budget,
    ]
    penalty = random.choice([0, 0, 0.3, 2])
    charged, counted = make.count() if penalty else ("0", [])
    for _ in range(random.integers(1, 6)):
        text, more = random.choice(kinds)()
        if len(grid) * 2 ** len(counted) * math.prod(map(len, clauses + more)) <= MOST_PIECES:
            lines, clauses = [*lines, text], clauses + more
    box, low, high = [("", -np.inf, np.inf), ("x >= 0", 0, np.inf), ("-3 <= x <= 4", -3, 4)][random.integers(3)]
    ends = [(side, end) for side, end in ((">=", low), ("<=", high)) if np.isfinite(end)]
    clauses.append([[make.entry(at, side, end) for at in range(size) for side, end in ends]])
    centre = (2 * random.normal(size=size)).round(2) if random.random() < 0.65 else None
    cost, prices = random.integers(-1, 4, size), random.normal(size=whole).round(2) * (random.random() < 0.8)

    def pieces():
        for q, chosen, held in itertools.product(grid, itertools.product(*clauses), subsets(len(counted))):
            rows = [row for part in (*chosen, *(counted[at] for at in held)) for row in part]
            if (value := _least_on(rows, q, centre, cost)) is not None:
                yield value + prices @ q + penalty * (len(counted) - len(held)) + 10

    def feasible(x, q):
        q = np.where(np.abs(q - q.round()) < 1e-13, q.round(), q)
        met = all(any(all(row.holds(x, q) for row in rows) for rows in clause) for clause in clauses)
        return met and np.isin(q, values).all()

    body = "\n".join([*random.permutation(lines), box])
    text = f"""param c[n]\nparam p[m]\nvar x[n]\nvar q[m] {attribute}
        minimize {"c' * x" if centre is None else "sum_squares(x - c)"} + p' * q + {penalty} * {charged} + 10
        subject to\n{body}"""
    return Case(
        text, {"c": cost if centre is None else centre, "p": prices}, best(pieces()), feasible, names=("x", "q")
    )


def whole_least_squares(random):
    """Whole coefficients with no bounds; those beyond `reach` cost more in the ridge alone than zero does in all."""
    size, rows = int(random.integers(1, 4)), int(random.integers(2, 6))
    matrix, ridge = awkward(random, rows, size), random.choice([0.5, 2])
    target, budget = 3 * random.normal(size=rows), int(random.integers(1, size + 1))
    reach, least = int(np.linalg.norm(target) / np.sqrt(ridge)), random.choice([1, 2])
    points = np.array(list(itertools.product(range(-reach, reach + 1), repeat=size)))

    def feasible(x):
        return ((x == x.round()) & ((x == 0) | (np.abs(x) >= least))).all(axis=-1) & ((x != 0).sum(axis=-1) <= budget)

    values = ((points @ matrix.T - target) ** 2).sum(axis=1) + ridge * (points**2).sum(axis=1)
    text = f"""param A[m, n]\nparam b[m]\nvar x[n] integer\nminimize ||A * x - b||_2^2 + {ridge} * sum_squares(x)
        subject to card(x) <= {budget}\n{"x != 1 and x != -1" * int(least == 2)}"""
    return Case(text, {"A": matrix, "b": target}, values[feasible(points)].min(), feasible)


# Of the residuals: the text, the value and the gradient.
LOSSES = [
    ("sum(logistic(r))", lambda r: np.logaddexp(0, r).sum(), special.expit),
    ("sum(log(1 + exp(r)))", lambda r: np.logaddexp(0, r).sum(), special.expit),
    ("sum(huber(r, 0.7))", lambda r: 2 * special.huber(0.7, r).sum(), lambda r: 2 * np.clip(r, -0.7, 0.7)),
    ("sum(exp(r) - r)", lambda r: (np.exp(r) - r).sum(), np.expm1),
    ("log_sum_exp(r) + 5", lambda r: special.logsumexp(r) + 5, special.softmax),
    ("sum(abs(r).^3)", lambda r: (np.abs(r) ** 3).sum(), lambda r: 3 * r * np.abs(r)),
]


def smooth_loss(random):
    size, rows = int(random.integers(1, 6)), int(random.integers(2, 9))
    matrix, offsets, ridge = awkward(random, rows, size), random.normal(size=rows), random.choice([0.05, 1])
    spelling, loss, slopes = LOSSES[random.integers(len(LOSSES))]
    card, data, groups = counting(random, size)
    budget, penalty = budget_and_penalty(random, size, 0.2 * loss(offsets))
    side, low, high = [
        ("", -np.inf, np.inf),
        ("x >= 0", 0, np.inf),
        ("-0.5 <= x <= 1", -0.5, 1),
        ("x == 0 or 0.3 <= x <= 2", 0.3, 2),
    ][random.integers(4)]

    def on(support, count):
        def value(x):
            residuals = matrix[:, support] @ x + offsets
            return loss(residuals) + ridge * x @ x, slopes(residuals) @ matrix[:, support] + 2 * ridge * x

        start, bounds, options = np.zeros(len(support)), [(low, high)] * len(support), {"ftol": 0, "gtol": 1e-11}
        x = minimize(value, start, jac=True, bounds=bounds, options=options).x if len(support) else start
        return value(x)[0] + penalty * count

    def feasible(x):
        return ((x == 0) | ((low - 1e-6 <= x) & (x <= high))).all() and (
            budget is None or count_of(x, groups) <= budget
        )

    counts = ((support, len(set(groups[support]))) for support in subsets(size))
    optimum = min(on(*each) for each in counts if budget is None or each[1] <= budget)
    text = f"""param A[m, n]\nparam b[m]\nparam g[n]\nvar x[n]\nlet r = A * x + b
        minimize {spelling} + {ridge} * sum_squares(x) + {penalty!r} * {card}
        subject to {side}\n{f"{card} <= {budget}" if budget is not None else ""}"""
    return Case(text, {**data, "A": matrix, "b": offsets}, optimum, feasible)


def worst_residuals(random):
    """The sum of the k largest is the least `k * level + sum(pos(e - level))`."""
    size, rows = int(random.integers(1, 5)), int(random.integers(3, 7))
    matrix, target, worst = awkward(random, rows, size), random.normal(size=rows), random.choice([1, 1.5, 2])
    card, data, groups = counting(random, size)
    budget, penalty = budget_and_penalty(random, size, 0.5)
    limit = random.choice([None, 1.5])

    def on(support, count):
        own, rest = matrix[:, support], -np.column_stack([np.ones(rows), np.eye(rows)])
        cost = np.concatenate([np.zeros(len(support)), [worst], np.ones(rows)])
        bounds = [(limit and -limit, limit)] * len(support) + [(None, None)] + [(0, None)] * rows
        found = linprog(cost, np.block([[own, rest], [-own, rest]]), np.append(target, -target), bounds=bounds)
        return found.fun + penalty * count + 1

    text = f"""param A[m, n]\nparam b[m]\nparam g[n]\nvar x[n]
        minimize 1 + sum_largest(abs(A * x - b), {worst}) + {penalty!r} * {card}
        subject to {f"{card} <= {budget}" if budget is not None else ""}\n{f"abs(x) <= {limit}" if limit else ""}"""
    optimum = min(on(*each) for each in supports(groups, budget))
    return Case(
        text, {**data, "A": matrix, "b": target}, optimum, lambda x: budget is None or count_of(x, groups) <= budget
    )


def entropy_and_log(random):
    """On k entries of the simplex: Gibbs' distribution, or water-filling."""
    size = int(random.integers(2, 7))
    levels, budget, gibbs = random.uniform(0.1, 2, size), int(random.integers(1, size + 1)), random.random() < 0.5

    def on(support):
        if gibbs:
            return special.logsumexp(levels[support])
        water = (1 + levels[support].sum()) / len(support)
        return np.log(water / levels[support]).sum() if water >= levels[support].max() else None

    text = f"""param c[n]\nvar x[n] nonneg\nmaximize {"sum(entropy(x)) + c' * x" if gibbs else "sum(log(1 + x / c))"}
        subject to sum(x) == 1\ncard(x) <= {budget}"""
    optimum = best((on(each) for each in subsets(size, budget) if each), max)
    return Case(text, {"c": levels}, optimum, lambda x: abs(x.sum() - 1) < 2e-6 and np.count_nonzero(x) <= budget)


def replicated_design(random):
    size, side, runs = int(random.integers(2, 5)), int(random.integers(1, 4)), int(random.integers(1, 5))
    matrix, budget = awkward(random, size, side), int(random.integers(1, size + 1))

    def feasible(x):
        return np.isin(x, range(4)).all() and x.sum() <= runs and np.count_nonzero(x) <= budget

    points = filter(feasible, map(np.array, itertools.product(range(4), repeat=size)))
    optimum = max(np.linalg.slogdet(2 * np.eye(side) + matrix.T * x @ matrix)[1] for x in points)
    text = f"""param A[n, p]\nvar x[n]\nmaximize log_det(2 * eye(p) + A' * diag(x) * A)
        subject to x in 0..3\nsum(x) <= {runs}\ncard(x) <= {budget}"""
    return Case(text, {"A": matrix}, optimum, feasible)


FAMILIES = (
    *(logic, smooth_loss, logic, whole_least_squares, logic, worst_residuals),
    *(logic, smooth_loss, logic, entropy_and_log, logic, replicated_design),
)


def case(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
