"""Preprocessing, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from spdsl import SpdslError
from spdsl.analysis.steps import learnt, steps_in, treated
from spdsl.data.samples import Samples

PLACES = np.arange(30.0)
VALUES = np.random.default_rng(0).normal(size=(6, 30)) + 3 * np.sin(PLACES / 4)


def after(words, values, breaks=()):
    return treated(values, learnt(steps_in(words).treatments, replace(Samples.of(values), breaks=breaks)))


def test_a_polynomials_derivatives_are_exact_up_to_the_ends():
    cubic = PLACES[None] ** 3 - 2 * PLACES
    assert after("smooth:7:3", cubic) == approx(cubic, abs=1e-8)
    assert after("d1:7:3", cubic)[0] == approx(3 * PLACES**2 - 2)
    assert after("d2:9:3", cubic)[0] == approx(6 * PLACES, abs=1e-8)


def test_no_window_spans_a_break():
    assert after("d1:5", (PLACES + 100 * (PLACES >= 12))[None], breaks=(12,)) == approx(np.ones((1, 30)))


def test_msc_undoes_each_samples_line_against_the_mean():
    lines = [np.polyfit(VALUES.mean(axis=0), row, 1) for row in VALUES]
    assert after("msc", VALUES) == approx(np.array([(row - b) / a for row, (a, b) in zip(VALUES, lines, strict=True)]))


def test_steps_go_in_the_order_given():
    assert after("d1,msc", VALUES) == approx(after("msc", after("d1", VALUES)))
    assert after("d1,snv", VALUES) != approx(after("snv,d1", VALUES))


@pytest.mark.parametrize("words", ["d1:4", "d2:5:1", "d1:5:5", "d1:x", "snv:3", "d3", "d1:31"])
def test_faults(words):
    with pytest.raises(SpdslError):
        after(words, VALUES)
