"""Matrix completion: the two convex problems beside CVXPY, nearest correlation, and the imputer."""

import warnings

import numpy as np
from inputs import table
from timing import Group, race

import spdsl

HEAD = "param K[m, n] partial\nvar X[m, n]\nminimize sum_squares(known(X - K)) + "
RIDGE, RANK, SIDE = 0.01, 3, 300
PEER_SECONDS = 40


def _solved(objective, constraints=()):
    import cvxpy as cp

    # At CVXPY's default tolerance, 1e-5. At 1e-4, SCS can end further from the optimum than spdsl's gap allows.
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve("SCS")


def completion():
    """Gaussian factors of rank 3 and noise 0.1, with 20% known."""
    import cvxpy as cp

    random = np.random.default_rng(0)
    whole = random.normal(size=(SIDE, RANK)) @ random.normal(size=(RANK, SIDE)) + random.normal(0, 0.1, (SIDE, SIDE))
    known = random.random(whole.shape) < 0.2
    data, at = {"K": np.where(known, whole, np.nan)}, np.nonzero(known)

    def perspective():
        block = cp.Variable((2 * SIDE, 2 * SIDE), PSD=True)
        projection, matrix, squares = block[:SIDE, :SIDE], block[:SIDE, SIDE:], block[SIDE:, SIDE:]
        limits = [np.eye(SIDE) - projection >> 0, cp.trace(projection) <= RANK]
        return _solved(cp.sum_squares(matrix[at] - whole[at]) + RIDGE * cp.trace(squares), limits)

    def nuclear(weight):
        matrix = cp.Variable(whole.shape)
        return _solved(cp.sum_squares(matrix[at] - whole[at]) + weight * cp.normNuc(matrix))

    group = Group("Completion, 300 x 300", "100x")
    for case, text, theirs in (
        ("rank 3, ridge 0.01", f"{RIDGE} * ||X||_F^2\nsubject to rank(X) <= {RANK}", perspective),
        ("nuclear norm, t = 10", "10 * ||X||_*", lambda: nuclear(10)),
        ("nuclear norm, t = 4", "4 * ||X||_*", lambda: nuclear(4)),
        ("nuclear norm, t = 1, which fits the noise", "||X||_*", lambda: nuclear(1)),
    ):
        ours = lambda text=text: spdsl.parse(HEAD + text, data).solve().bound  # noqa: E731
        group.rows.append(race(case, ours, {"CVXPY, SCS": theirs}, PEER_SECONDS))
    return group


def covariance():
    """Correlations from five factors, with noise 0.05 added where the nearest is asked for."""
    import cvxpy as cp

    random, side = np.random.default_rng(0), 500
    samples = random.normal(size=(side, 5)) @ random.normal(size=(5, 2 * side)) + random.normal(size=(side, 2 * side))
    whole, noise = np.corrcoef(samples), np.triu(random.normal(0, 0.05, (side, side)), 1)
    head, group = "param K[n, n] symmetric partial\nvar C[n, n] psd\n", Group("Covariance completion, n = 500", "2x")
    for case, share, is_range in (
        ("nearest correlation", 0, False),
        ("nearest correlation, 30% missing", 0.3, False),
        ("range of an entry, 0.2% missing", 0.002, True),
    ):
        gaps = np.triu(random.random(whole.shape) < share, 1)
        gaps[0, 1] = is_range
        values, at = whole if is_range else whole + noise + noise.T, np.nonzero(~(gaps | gaps.T))
        text = "minimize C[1, 2]\nsubject to known(C - K) == 0"
        text = text if is_range else "minimize sum_squares(known(C - K))\nsubject to diag(C) == 1"

        def ours(text=text, known=np.where(gaps | gaps.T, np.nan, values)):  # noqa: B008
            return spdsl.parse(head + text, {"K": known}).solve().objective

        def theirs(values=values, at=at, is_range=is_range):
            matrix = cp.Variable(whole.shape, PSD=True)
            if is_range:
                return _solved(matrix[0, 1], [matrix[at] == values[at]])
            return _solved(cp.sum_squares(matrix[at] - values[at]), [cp.diag(matrix) == 1])

        group.rows.append(race(case, ours, {"CVXPY, SCS": theirs}, PEER_SECONDS))
    return group


def imputer():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, KNNImputer

    from spdsl.estimators import LowRankImputer

    whole = table("nir/gasoline.csv")
    hidden = np.random.default_rng(0).random(whole.shape) < 0.3

    def error(estimator):
        with warnings.catch_warnings(action="ignore"):
            filled = estimator.fit_transform(np.where(hidden, np.nan, whole))
        return float(np.sqrt(np.mean((filled - whole)[hidden] ** 2)))

    def verdict(ours, theirs):
        words = f"error {ours:.2g} against {theirs:.2g}"
        return words if ours <= theirs else f"**{words}**"

    group = Group("Imputing 30% of gasoline", "20x the first")
    for peer in (IterativeImputer(random_state=0), KNNImputer()):
        peers = {type(peer).__name__: lambda peer=peer: error(peer)}
        group.rows.append(race("60 x 401", lambda: error(LowRankImputer()), peers, PEER_SECONDS, verdict))
    return group
