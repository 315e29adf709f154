"""Double-double arithmetic against exact rationals."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

from spdsl.base.precise import Precise, product

exact = np.vectorize(Fraction, otypes=[object])


def error(found, wanted, sizes):
    return max(float(abs(each)) for each in ((exact(found.high) + exact(found.low) - wanted) / exact(sizes)).ravel())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [np.asarray, csr_array])
def test_a_product_keeps_27_digits(seed, kind):
    random = np.random.default_rng(seed)
    units = 10.0 ** random.integers(-9, 9, 40)
    left, right = random.normal(size=(5, 40)) * units, random.normal(size=(40, 2)) / units[:, None]
    assert error(product(kind(left), right), exact(left) @ exact(right), np.abs(left) @ np.abs(right)) < 1e-27


def test_sums_and_entrywise_products_keep_30_digits():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 60)) * 10.0 ** random.integers(-9, 9, (2, 60))
    terms, wanted = Precise.of(first) * Precise.of(second), (exact(first) * exact(second)).reshape(3, 20).sum(axis=1)
    sizes = np.abs(first * second).reshape(3, 20).sum(axis=1)
    assert error(terms.group_sums(np.arange(60) // 20, 3), wanted, sizes) < 1e-30
