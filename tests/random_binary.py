"""Quadratics in two-valued unknowns, each with its optimum by enumeration. Nothing here uses spdsl."""

import numpy as np
from random_models import Case

HEAD = "param Q[n, n]\nparam c[n]\nparam A[m, n]\nparam b[m]\nparam a[n]\n"
# The declaration, the constraint, and the two values.
DOMAINS = (
    ("var x[n] binary", "", (0, 1)),
    ("var x[n]", "x in {-1, 1}", (-1, 1)),
    ("var x[n]", "x .* x == 1", (-1, 1)),
    ("var x[n]", "x in {-0.3, 2.5}", (-0.3, 2.5)),
    ("var x[n]", "x in {100, 101}", (100, 101)),
    ("var x[n]\nvar z[n] binary", "x == 2 * z - 1", (-1, 1)),
    ("var x[n] binary\nvar z[n] binary", "x + z == 1", (0, 1)),
    ("var z[n] binary\nvar x[n] binary", "x + z == 1", (0, 1)),
)


def couplings(random, size):
    """Whole or not, sparse or not, and sometimes of very uneven sizes."""
    shape = size, size
    matrix = random.integers(-3, 4, shape) * 1.0 if random.random() < 0.5 else random.normal(size=shape)
    matrix = np.abs(matrix) if random.random() < 0.3 else matrix
    matrix *= random.random(shape) < random.choice([0.2, 1])
    matrix *= np.exp(3 * random.normal(size=shape)) if random.random() < 0.15 else 1.0
    matrix[0, 1] = matrix[1, 0] = 1.0
    return matrix * 10.0 ** random.choice([0, 0, -7, 6])


def case(seed, size=None):
    random = np.random.default_rng(seed)
    size = size or int(random.choice([3, 8, 14, 15, 16]))
    declaration, domain, (low, high) = DOMAINS[random.integers(len(DOMAINS))]
    bits = (np.arange(2**size)[:, None] >> np.arange(size)) & 1
    points, matrix, weights = np.where(bits, high, low) * 1.0, couplings(random, size), random.integers(1, 9, size)
    slopes = random.normal(size=size) * np.abs(matrix).mean() * random.choice([0, 3])
    design = random.normal(size=(size - 1, size))
    target = design @ points[random.integers(len(points))] + random.normal(size=size - 1) * (high - low)
    objective, values = [
        ("x' * Q * x + c' * x", ((points @ matrix) * points).sum(axis=1) + points @ slopes),
        ("x' * Q * x", ((points @ matrix) * points).sum(axis=1)),
        ("||A * x - b||_2^2", ((points @ design.T - target) ** 2).sum(axis=1)),
        (
            "sum(Q[i, j] * (x[i] - x[j])^2 for i in 1..n, j in 1..n)",
            (high - low) ** 2 * (((1 - bits) @ (matrix + matrix.T)) * bits).sum(axis=1),
        ),
    ][random.integers(4)]
    count, load, ones = int(random.choice([size // 2, 2])), int(weights.sum() // 3), bits.sum(axis=1)
    raised = f"(x - {low}) / {high - low}"
    rows = [
        (f"sum({raised}) == {count}", ones == count),
        (f"sum({raised}) >= {count}", ones >= count),
        (f"a' * ({raised}) <= {load}", bits @ weights <= load),
        (f"a' * ({raised}) == {load}", bits @ weights == load),
        (f"x[i] + x[i + 1] <= {low + high} for i in 1..n - 1", (bits[:, 1:] + bits[:, :-1] <= 1).all(axis=1)),
        ("x[1] == x[3]", bits[:, 0] == bits[:, 2]),
        (f"x[2] == {high}", bits[:, 1] == 1),
        (f"card(x - {low}) <= {count}", ones <= count),
        ("(x[1] - x[2])^2 >= 0.5", bits[:, 0] != bits[:, 1]),  # no linear row, so the structure leaves it out
    ]
    chosen = [rows[at] for at in random.permutation(len(rows))[: random.choice([0, 0, 1, 1, 2, 3])]]
    allowed = np.all([np.ones(len(points), dtype=bool), *(holds for _, holds in chosen)], axis=0)
    sense, pick = [("minimize", np.min), ("maximize", np.max)][random.integers(2)]
    if random.random() < 0.15:
        level = f"t {'>=' if sense == 'minimize' else '<='} {objective}"
        declaration, domain, objective = f"{declaration}\nvar t", f"{level}\n{domain}".strip(), "t"
    constraints = "\n".join(filter(None, [domain, *(text for text, _ in chosen)]))
    text = f"{HEAD}{declaration}\n{sense} {objective}\n" + f"subject to\n{constraints}" * bool(constraints)
    data = {"Q": matrix, "c": slopes, "A": design, "b": target, "a": weights}
    return Case(text, data, float(pick(values[allowed])) if allowed.any() else None, None)
