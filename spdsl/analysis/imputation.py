"""Filling a table's gaps from a low-rank fit, with the rank and the shrinkage chosen on cells that are held out.

Each standardised cell is its column's mean, plus its row's scores times its column's loadings, plus noise whose
variance is the `shrinkage`. Scores and loadings take turns as in alternating least squares, but each is fitted to the
other's second moments (variational Bayes). That allows for how little a few cells tell, so spare rank does no harm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from spdsl.base.arrays import Array, Matrix
from spdsl.base.errors import DataError, ModelError
from spdsl.base.limits import fits, require_memory
from spdsl.base.spectra import blocks
from spdsl.base.threads import one_thread

HELD_OUT = 0.1  # of the known cells, in one fold
ENOUGH_HELD_OUT, MOST_FOLDS = 3000, 5  # a small table is split several times, until it has lent this many cells
# It falls by this ratio, from as much as the data down to rounding.
FIRST_SHRINKAGE, LEAST_SHRINKAGE, STRIDE = 1.0, 1e-14, 3.0
FADED = 0.1  # of the variance that noise alone gives a component
NEW_COLUMNS = 4  # at least, beyond those still alive, so that the rank can grow at each shrinkage
TRIAL_SWEEPS, MOST_SWEEPS = 4, 50  # a trial starts from the last and need only be ranked; the final fit goes on
SETTLED = 0.03  # of the noise's deviation: a sweep that moves the fit less than this is the last
WORTHWHILE = 0.01  # of the held-out error: a smaller gain does not earn a higher rank, or less shrinkage
PATIENCE = 2  # trials in a row that gain nothing
EVERY_RANK, RANK_GROWTH = 12, 1.15  # past the first, the ranks that are tried grow by this ratio
POWER_STEPS = 4  # they give only a start for the sweeps
SPARSE = 0.1  # of the cells: with fewer known, sparse products are quicker
JITTER = 1e-12  # added to a variance that may vanish
BYTES_PER_MOMENT = 40  # five arrays of them at the peak


class _Cells:
    """Some cells of a standardised table."""

    def __init__(self, shape: tuple[int, ...], rows: Array, columns: Array, values: Array) -> None:
        self.shape, self.rows, self.columns, self.values = shape, rows, columns, values
        self.known, self.table = self.matrix(np.ones(len(values))), self.matrix(values)

    def matrix(self, values: Array) -> Matrix:
        if len(values) < SPARSE * self.shape[0] * self.shape[1]:
            from scipy.sparse import csr_array

            return csr_array((values, (self.rows, self.columns)), shape=self.shape)
        table = np.zeros(self.shape)
        table[self.rows, self.columns] = values
        return table

    def only(self, kept: Array) -> "_Cells":
        return _Cells(self.shape, self.rows[kept], self.columns[kept], self.values[kept])

    def residuals(self, fit: "_Fit") -> Array:
        parts = (
            np.einsum("ij,ij->i", fit.scores[self.rows[at]], fit.loadings[self.columns[at]])
            for at in blocks(len(self.values), 8 * fit.scores.shape[1])
        )
        return self.values - np.concatenate([self.values[:0], *parts])


@dataclass(frozen=True, eq=False)
class _Fit:
    """The first score is the constant 1, so the first loading is the column's mean."""

    scores: Array
    loadings: Array
    moments: Array  # of each column's loadings: their outer product, plus their covariance

    @staticmethod
    def flat(shape: tuple[int, ...]) -> "_Fit":
        return _Fit(np.ones((shape[0], 1)), np.zeros((shape[1], 1)), np.zeros((shape[1], 1, 1)))

    @property
    def rank(self) -> int:
        return self.loadings.shape[1] - 1

    def alive(self, shrinkage: float) -> int:
        """How many components the shrinkage has not all but removed."""
        variances = np.linalg.eigvalsh(self.loadings[:, 1:].T @ self.loadings[:, 1:]) / len(self.loadings)
        return int((variances > FADED * shrinkage / min(len(self.scores), len(self.loadings))).sum())

    def narrowed(self, rank: int) -> "_Fit":
        """With its leading components."""
        turn = np.eye(self.rank + 1, rank + 1)
        turn[1:, 1:] = np.linalg.eigh(self.loadings[:, 1:].T @ self.loadings[:, 1:])[1][:, ::-1][:, :rank]
        return _Fit(self.scores @ turn, self.loadings @ turn, turn.T @ self.moments @ turn)

    def widened(self, cells: _Cells, rank: int) -> "_Fit":
        """With new loadings along the residuals' leading singular vectors."""
        residuals, old = cells.matrix(cells.residuals(self)), self.loadings.shape[1]
        new = np.random.default_rng(rank).standard_normal((cells.shape[1], rank + 1 - old))
        for _ in range(POWER_STEPS):
            new = residuals.T @ np.linalg.qr(residuals @ new)[0]
        loadings = np.hstack([self.loadings, new * np.sqrt(cells.shape[0]) * cells.shape[1] / len(cells.values)])
        moments = _outer(loadings)
        moments[:, :old, :old] = self.moments
        return _Fit(np.pad(self.scores, ((0, 0), (0, new.shape[1]))), loadings, moments)

    def scored(self, cells: _Cells, shrinkage: float) -> tuple[Array, Array]:
        """Each row's scores but the constant, and their covariance."""
        sums = _summed(cells.known, self.moments)
        inverses = _inverses(sums[:, 1:, 1:] + shrinkage * np.eye(sums.shape[1] - 1))
        correlations = cells.table @ self.loadings[:, 1:] - sums[:, 1:, 0]
        return np.einsum("ijk,ik->ij", inverses, correlations), shrinkage * inverses

    def swept(self, cells: _Cells, shrinkage: float, sweeps: int) -> "_Fit":
        fit = self
        for _ in range(sweeps):
            scores, covariances = fit.scored(cells, shrinkage)
            # Giving the scores a mean of 0 and a covariance of I changes no fitted value, and saves many sweeps.
            scores, identity = scores - scores.mean(axis=0), np.eye(scores.shape[1])
            root = np.linalg.cholesky(scores.T @ scores / len(scores) + covariances.mean(axis=0) + JITTER * identity)
            whitener, spread = np.linalg.inv(root), root.T @ fit.moments.mean(axis=0)[1:, 1:] @ root
            scores = np.column_stack([np.ones(len(scores)), scores @ whitener.T])
            moments = _outer(scores)
            moments[:, 1:, 1:] += whitener @ covariances @ whitener.T
            prior = np.eye(scores.shape[1])
            prior[1:, 1:] = np.linalg.inv(spread + JITTER * identity)
            inverses = _inverses(_summed(cells.known.T, moments) + shrinkage * prior)
            loadings = np.einsum("ijk,ik->ij", inverses, cells.table.T @ scores)
            fit = _Fit(scores, loadings, _outer(loadings) + shrinkage * inverses)
        return fit


def _outer(rows: Array) -> Array:
    return rows[:, :, None] * rows[:, None, :]


def _summed(known: Matrix, moments: Array) -> Array:
    return np.asarray(known @ moments.reshape(len(moments), -1)).reshape(known.shape[0], *moments.shape[1:])


def _inverses(matrices: Array) -> Array:
    """Of semidefinite matrices, which rounding may have left singular. They are overwritten."""
    diagonal = np.arange(matrices.shape[1])
    matrices[:, diagonal, diagonal] *= 1 + JITTER / 100
    return np.linalg.inv(matrices)


@dataclass(frozen=True, slots=True)
class Trial:
    """The error is a root mean square over held-out cells, in units of each column's standard deviation."""

    rank: int
    shrinkage: float
    error: float


@dataclass(frozen=True, eq=False)
class Imputation:
    means: Array
    scales: Array
    chosen: Trial
    path: list[Trial]
    fit: _Fit

    def filled(self, values: Array) -> Array:
        """Any rows with the same columns. Their known cells stay exactly as they are."""
        with one_thread():
            scores, _ = self.fit.scored(_standardised(values, self.means, self.scales), self.chosen.shrinkage)
        loadings = self.fit.loadings * self.scales[:, None]
        table = scores @ loadings[:, 1:].T
        table += loadings[:, 0] + self.means
        np.copyto(table, values, where=~np.isnan(values))
        return table


def _standardised(values: Array, means: Array, scales: Array) -> _Cells:
    rows, columns = np.nonzero(~np.isnan(values))
    units = np.where(scales > 0, scales, np.inf)
    return _Cells(values.shape, rows, columns, (values[rows, columns] - means[columns]) / units[columns])


def impute(values: Array, rank: int | None = None, shrinkage: float | None = None, seed: int = 0) -> Imputation:
    """NaN marks a gap. Whichever of the rank and the shrinkage is not given is chosen."""
    most = min(values.shape)
    if rank is not None and not (isinstance(rank, Integral) and 1 <= rank <= most):
        raise ModelError(f"the rank must be a whole number from 1 to {most}, not {rank}")
    if shrinkage is not None and not (isinstance(shrinkage, Real) and 0 <= shrinkage < np.inf):
        raise ModelError(f"the shrinkage must be a number that is not negative, not {shrinkage}")
    if (empty := np.isnan(values).all(axis=0)).any():
        raise DataError(f"column {np.argmax(empty) + 1} has no value to go by", hint="leave it out")
    require_memory(_bytes(values.shape, rank or 1), f"a fit of rank {rank or 1}")
    lowest, highest = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    cells = _standardised(values, lowest, highest - lowest)  # so that no square overflows
    counts = np.bincount(cells.columns)
    middles = np.bincount(cells.columns, cells.values) / counts
    spreads = np.sqrt(np.bincount(cells.columns, (cells.values - middles[cells.columns]) ** 2) / counts)
    means, scales = lowest + middles * (highest - lowest), spreads * (highest - lowest)
    cells = _standardised(values, means, scales)
    with one_thread():
        fixed = None if shrinkage is None else max(shrinkage, LEAST_SHRINKAGE)
        search = _Search(cells, seed)
        tried = list(search.by_rank(*search.best_shrinkage(rank or most, fixed)))[::-1]
        enough = (1 + WORTHWHILE / 2) * min(trial.error for trial, _ in tried) + LEAST_SHRINKAGE**0.5
        chosen, fit = tried[-1] if rank else next(each for each in tried if each[0].error <= enough)
        path = [trial for trial, _ in tried]
        for _ in range(MOST_SWEEPS):
            before, fit = cells.residuals(fit), fit.swept(cells, chosen.shrinkage, 1)
            if np.mean((cells.residuals(fit) - before) ** 2) <= SETTLED**2 * chosen.shrinkage:
                break
    return Imputation(means, scales, chosen, path, replace(fit, scores=fit.scores[:0]))


def _bytes(shape: tuple[int, ...], rank: int) -> float:
    return BYTES_PER_MOMENT * sum(shape) * (rank + 1.0) ** 2


class _Search:
    """First the shrinkage, downward, with all the rank that it leaves alive; then the least rank that does as well."""

    def __init__(self, cells: _Cells, seed: int) -> None:
        order, count = (
            np.random.default_rng(seed).permutation(len(cells.values)),
            max(1, int(HELD_OUT * len(cells.values))),
        )
        folds = [order // count == fold for fold in range(min(MOST_FOLDS, -(-ENOUGH_HELD_OUT // count), len(order)))]
        self.shape, self.kept, self.held = (
            cells.shape,
            [cells.only(~fold) for fold in folds],
            [cells.only(fold) for fold in folds],
        )

    def _tried(self, starts: list[_Fit], shrinkage: float, sweeps: int) -> tuple[Trial, list[_Fit]]:
        found = [fit.swept(kept, shrinkage, sweeps) for fit, kept in zip(starts, self.kept, strict=True)]
        misses = np.concatenate([held.residuals(fit) for fit, held in zip(found, self.held, strict=True)])
        return Trial(found[0].rank, shrinkage, float(np.sqrt(np.mean(misses**2)))), found

    def best_shrinkage(self, most: int, fixed: float | None) -> tuple[Trial, list[_Fit]]:
        present, shrinkage, failures = [_Fit.flat(self.shape)] * len(self.kept), FIRST_SHRINKAGE, 0
        best = Trial(0, shrinkage, np.inf), present
        while failures < PATIENCE:
            shrinkage = max(shrinkage, fixed or LEAST_SHRINKAGE)
            alive = max(fit.alive(shrinkage) for fit in present)
            rank = min(most, alive + max(NEW_COLUMNS, alive // 2))
            rank = rank if fits(_bytes(self.shape, rank)) else max(1, alive)
            wider = [fit.narrowed(alive).widened(kept, rank) for fit, kept in zip(present, self.kept, strict=True)]
            trial, present = self._tried(wider, shrinkage, TRIAL_SWEEPS)
            if not fixed or shrinkage == fixed:
                failures = 0 if trial.error < (1 - WORTHWHILE) * best[0].error else failures + 1
                best = (trial, present) if trial.error < best[0].error else best
            is_full = rank < most and max(fit.alive(shrinkage) for fit in present) == rank > alive
            shrinkage /= 1.0 if is_full and not failures else STRIDE
        return best

    def by_rank(self, trial: Trial, present: list[_Fit]) -> Iterator[tuple[Trial, _Fit]]:
        """Downward from the best fit."""
        yield trial, present[0]
        while (rank := min(trial.rank - 1, max(EVERY_RANK, int(trial.rank / RANK_GROWTH)))) > 0:
            trial, present = self._tried([fit.narrowed(rank) for fit in present], trial.shrinkage, 1)
            yield trial, present[0]
