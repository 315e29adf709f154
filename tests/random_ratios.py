"""Ratios, pairs of blocks and shared components, each with its optimum by enumeration. Nothing here uses spdsl."""

import numpy as np
from random_models import Case, awkward, best, subsets
from scipy.linalg import null_space


def whitener(samples, support, normal):
    """Columns B on the support, with `||samples B y|| = ||y||` and `normal' B = 0`, that reach all such scores."""
    if not len(support):
        return np.zeros((0, 0))
    basis = null_space(normal[None, support]) if normal[support].any() else np.eye(len(support))
    _, values, right = np.linalg.svd(samples[:, support] @ basis, full_matrices=False)
    kept = values > 1e-10 * np.abs(samples).max()
    return basis @ right[kept].T / values[kept]


def samples(random, rows, size, collinear):
    """They are often nearly dependent, and in very different units."""
    matrix = random.normal(size=(rows, size)) + random.choice([0, 2, 100]) * random.normal(size=(rows, 1))
    if collinear and size > 1:
        matrix[:, -1] = matrix[:, 0] * random.choice([0, 1, -2])
    return matrix * 10 ** random.uniform(-2, 2, size) if random.random() < 0.3 else matrix


def ellipsoid(random, name, factor, relation, radius=1):
    """A way to write `||factor * name|| <= radius`. The factor's Gram matrix is its name followed by `2`."""
    spellings = [
        f"{name}' * {factor}2 * {name} {relation} {radius**2}",
        f"||{factor} * {name}||_2 {relation} {radius}",
        f"3 * sum_squares({factor} * {name}) {relation} {3 * radius**2}",
    ]
    return random.choice(spellings)


def declared(data):
    return "".join(f"param {name}{list(np.shape(value))}\n" for name, value in data.items())


def budgets(random, name, size):
    """Limits on the count: their text, whether a support meets them, and the part that a penalty counts."""
    kind, most, split = random.integers(4) * (size > 2), int(random.integers(1, size + 1)), size // 2
    if kind == 1:
        other = int(random.integers(0, 3))
        text = f"card({name}[1..{split}]) <= {other}\ncard({name}) <= {most}"
        return text, lambda s: len(s) <= most and sum(i < split for i in s) <= other, 0
    if kind == 2:
        return f"card({name}[2..{size}]) <= {most - 1}", lambda s: sum(i > 0 for i in s) < most, 1
    return f"card({name}) <= {most}", lambda s: len(s) <= most, 0


def ratio(random, size=None):
    """S and W come from the same samples, so that the ratio is finite even where W is singular."""
    size = size or int(random.integers(2, 8))
    rows, collinear = size + random.choice([-1, 2, 20]), random.random() < 0.25
    factor, kind = samples(random, rows, size, collinear), random.choice(["square", "form", "linear", "least"])
    mixing = awkward(random, rows if kind == "form" else 1, rows) + np.eye(1, rows) / 2
    signs = np.where(random.random(len(mixing)) < random.choice([0, 0.5, 1]) * (kind == "form"), -1.0, 1.0)
    image, relation, radius = mixing @ factor, random.choice(["==", "<="]), random.choice([1, 0.1, 30])
    normal = (random.random() < 0.25) * random.normal(size=rows) @ factor
    limit, allowed, first = budgets(random, "x", size)
    data = {"F": factor, "F2": factor.T @ factor, "S": image.T * signs @ image, "d": image[0], "v": normal}

    def value(support):
        whitened = image[:, support] @ whitener(factor, support, normal)
        if not whitened.size:
            return 0.0 if relation == "<=" and kind != "least" else None
        top = np.linalg.eigvalsh(whitened.T * signs @ whitened)[-1]
        if kind == "least":
            return -(radius**2) / top if top > 1e-20 else None
        top = max(top, 0.0) if relation == "<=" else top
        return radius * np.sqrt(top) if kind == "linear" else radius**2 * top

    values = [(value(each), sum(i >= first for i in each)) for each in subsets(size) if allowed(each)]
    penalty = random.choice([0, 0, 0.03, 0.3]) * abs(best((each for each, _ in values), max) or 1.0)
    optimum = best((each - penalty * count for each, count in values if each is not None), max)
    charge = f"{penalty} * card(x[{first + 1}..{size}])"
    if kind == "least":
        held = random.choice([f"d' * x == {radius}", f"d' * x <= -{radius}", f"(d' * x)^2 >= {radius**2}"])
        objective = random.choice(["x' * F2 * x", "||F * x||_2^2"])
        text, optimum = f"minimize {objective} + {charge}\nsubject to {held}", optimum and -optimum
    else:
        objective = {"square": "(d' * x)^2", "form": "x' * S * x", "linear": "d' * x"}[kind]
        text = f"maximize {objective} - {charge}\nsubject to {ellipsoid(random, 'x', 'F', relation, radius)}"
    text = f"{declared(data)}var x[{size}]\n{text}\n{limit}" + "\nv' * x == 0" * bool(normal.any())
    return Case(text, data, optimum, lambda x: allowed(np.flatnonzero(x)))


def two_blocks(random, size=None):
    """Canonical correlation, or sparse SVD."""
    sizes = [size or int(random.integers(2, 6)) for _ in "uv"]
    rows = max(sizes) + random.choice([-1, 2, 20])
    sides = [samples(random, rows, each, random.random() < 0.2) for each in sizes]
    factors = [side if random.random() < 0.6 else np.eye(side.shape[1]) for side in sides]
    relation, radius, cross = random.choice(["==", "<="]), random.choice([1, 5]), sides[0].T @ sides[1]
    normal = (random.random() < 0.25) * random.normal(size=len(factors[0])) @ factors[0]
    most, total = [int(random.integers(1, each + 1)) for each in sizes], int(random.integers(2, 2 * sum(sizes)))
    dense_side = random.random() < 0.2

    def allowed(left, right):
        return len(right) <= most[1] and (dense_side or (len(left) <= most[0] and len(left) + len(right) <= total))

    lefts = [(each, whitener(factors[0], each, normal)) for each in subsets(sizes[0])]
    rights = [(each, whitener(factors[1], each, np.zeros(sizes[1]))) for each in subsets(sizes[1], most[1])]
    values = [
        (
            radius * np.linalg.norm(one.T @ cross[np.ix_(left, right)] @ other, 2),
            len(right) + len(left) * (not dense_side),
        )
        for left, one in lefts
        for right, other in rights
        if one.size and other.size and allowed(left, right)
    ] + [(0.0, 0)] * (relation == "<=")
    penalty = random.choice([0, 0, 0.02, 0.2]) * (best((each for each, _ in values), max) or 1.0)
    data = {"R": cross, "w": normal, "P": factors[0], "Q": factors[1]}
    data |= {"P2": factors[0].T @ factors[0], "Q2": factors[1].T @ factors[1]}
    counted = "card(v)" if dense_side else "(card(u) + card(v))"
    objective = random.choice(["u' * R * v", "v' * R' * u", "sum(R .* (u * v'))"])
    lines = [f"{declared(data)}var u[{sizes[0]}], v[{sizes[1]}]", f"maximize {objective} - {penalty} * {counted}"]
    lines += ["subject to", ellipsoid(random, "u", "P", relation), ellipsoid(random, "v", "Q", relation, radius)]
    lines += [f"card(v) <= {most[1]}"] + [f"card(u) <= {most[0]}\n{counted} <= {total}"] * (not dense_side)
    lines += ["w' * u == 0"] * bool(normal.any())
    optimum = best((each - penalty * count for each, count in values), max)
    return Case("\n".join(lines), data, optimum, lambda *both: allowed(*map(np.flatnonzero, both)), names=("u", "v"))


def shared(random, size=None):
    count = int(random.integers(2, 4))
    size, round_ball = size or int(random.integers(count, 8)), random.random() < 0.6
    factor = np.eye(size) if round_ball else samples(random, size + 3, size, collinear=False)
    image = awkward(random, random.choice([2, 4, 20]), len(factor)) @ factor
    if round_ball and random.random() < 0.5:
        image /= np.maximum(np.linalg.norm(image, axis=0), 1e-9)
    shift, most = random.choice([0, 0, 0, 1.5]), int(random.integers(count - (random.random() < 0.1), size + 1))
    matrix, relation = image.T @ image - shift * factor.T @ factor, random.choice(["==", "==", "<="])

    def value(support):
        basis = whitener(factor, support, np.zeros(size))
        top = np.linalg.eigvalsh(basis.T @ matrix[np.ix_(support, support)] @ basis)[-count:]
        return top.clip(min=0).sum() if relation == "<=" else top.sum() if len(top) == count else None

    values = [(value(each), len(each)) for each in subsets(size, most)]
    penalty = random.choice([0, 0, 0, 0.05]) * abs(best((each for each, _ in values), max) or 1.0)
    data = {"S": matrix, "A": image, "F": factor, "F2": factor.T @ factor}
    objectives = ["trace(U' * S * U)", f"sum(U[:, a]' * S * U[:, a] for a in 1..{count})", "||A * U||_F^2"]
    whole = ["U' * F2 * U", "(F * U)' * (F * U)"] + ["U' * U"] * round_ball
    orthonormal = f"{random.choice(whole)} == eye({count})"
    if relation == "<=":
        orthonormal = f"""U[:, a]' * F2 * U[:, a] <= 1 for a in 1..{count}
            2 * U[:, a]' * F2 * U[:, b] == 0 for a in 1..{count}, b in 1..{count} if a < b"""
    text = f"""{declared(data)}var U[{size}, {count}]
        maximize {random.choice(objectives[: 2 if shift else 3])} - {penalty} * card_rows(U)
        subject to {orthonormal}\ncard_rows(U) <= {most}"""
    optimum = best((each - penalty * used for each, used in values if each is not None), max)

    def feasible(found):
        products = found.T @ data["F2"] @ found
        wanted = np.diag(np.diag(products).clip(max=1)) if relation == "<=" else np.eye(count)
        return found.any(axis=1).sum() <= most and np.allclose(products, wanted, atol=1e-5)

    return Case(text, data, optimum, feasible, names=("U",))


FAMILIES = ratio, two_blocks, shared


def case(seed):
    return FAMILIES[seed % len(FAMILIES)](np.random.default_rng(seed))
