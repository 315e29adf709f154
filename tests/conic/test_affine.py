"""Sparse affine functions against dense matrices, over random chains of operations."""

import numpy as np
import pytest

from spdsl.conic import affine
from spdsl.conic.affine import Affine

UNKNOWNS = np.arange(7)


def drawn(random, count):
    """Small whole numbers, so that sums cancel exactly. The matrix's last column is the constant."""
    matrix = random.integers(-1, 2, (count, 8)) * (random.random((count, 8)) < random.choice([0.2, 1.0])).astype(float)
    order = random.permutation(7) if random.random() < 0.5 else UNKNOWNS
    return Affine.from_matrix(matrix[:, order], order, matrix[:, 7]), matrix


def changed(random, rows, matrix):
    other, its_matrix = drawn(random, len(rows))
    picks, factors = random.integers(len(rows), size=5), random.integers(-1, 2, len(rows)).astype(float)
    targets, dropped = random.integers(4, size=len(rows)), random.random(7) < 0.3
    return [
        lambda: (rows + other, matrix + its_matrix),
        lambda: (Affine.stack([rows, other]), np.vstack([matrix, its_matrix])),
        lambda: (rows[picks], matrix[picks]),
        lambda: (rows * factors, matrix * factors[:, None]),
        lambda: (rows.scatter(targets, 4), np.eye(4)[:, targets] @ matrix),
        lambda: (rows.without(dropped), matrix * np.append(~dropped, True)),
        lambda: (rows.merged(), matrix),
    ][random.integers(7)]()


@pytest.mark.parametrize("seed", range(40))
def test_operations_agree_with_dense_matrices(seed, monkeypatch):
    monkeypatch.setattr(affine, "SMALL", -1000 if seed % 2 else affine.SMALL)
    random = np.random.default_rng(seed)
    rows, matrix = drawn(random, 4)
    for _ in range(12):
        rows, matrix = changed(random, rows, matrix)
        assert np.array_equal(np.column_stack([rows.sparse(UNKNOWNS).toarray(), rows.const]), matrix)
        merged = rows.merged()
        assert np.array_equal((merged.rows, merged.cols), np.nonzero(matrix[:, :7]))
        assert np.array_equal(merged.row_counts(), np.count_nonzero(matrix[:, :7], axis=1))


def test_a_dense_blocks_interval_is_that_of_its_entries():
    random = np.random.default_rng(0)
    block = random.normal(size=(40, 5)) * (random.random((40, 5)) < 0.5)
    rows = Affine.from_matrix(block, np.array([4, 0, 2, 1, 5]), random.normal(size=40))
    box = np.array([-np.inf, 0, 1, 7, -2, -np.inf]), np.array([3, np.inf, 2, 7, -1, np.inf])
    assert type(rows) is not Affine
    np.testing.assert_allclose(rows.interval(*box), rows.merged().interval(*box))


@pytest.mark.parametrize("with_own_columns", [False, True])
def test_a_data_matrix_is_summed_with_other_unknowns_without_sorting(with_own_columns):
    random = np.random.default_rng(0)
    data, weights = random.integers(-3, 4, (200, 30)).astype(float), random.normal(size=200)
    parts = [Affine.of(np.full(200, 30)) * weights + 1.0, Affine.from_matrix(data, np.arange(30))]
    expected = np.column_stack([data, weights, np.eye(200) * with_own_columns])
    total = Affine.total(parts + [Affine.of(31 + np.arange(200))] * with_own_columns)
    assert total.is_merged and isinstance(total, affine.DenseAffine) != with_own_columns and total.vals.all()
    assert np.array_equal(total.dense(np.arange(231)), expected) and (total.const == 1).all()
    assert np.array_equal(total[np.arange(50, 120)].dense(np.arange(231)), expected[50:120])
    assert np.array_equal((total + total).dense(np.arange(231)), 2 * expected)
