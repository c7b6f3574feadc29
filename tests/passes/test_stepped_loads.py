"""Scales whose runs begin anywhere in a vector. Small integers make the sums exact."""

import numpy as np
import pytest

import anyfold as af
from anyfold.formats import Block


@pytest.mark.parametrize("run", [5, 24, 100])
def test_each_element_gets_the_scale_of_its_run(run):
    rng = np.random.default_rng(run)
    for length in (*range(101, 170), 1000):
        codes = rng.integers(-9, 10, (10, length), "int8")
        scales = rng.integers(1, 99, (10, -(-length // run))).astype("float32")
        q = af.from_bits(codes, Block("int8", run), scales=scales)
        values = codes * scales.repeat(run, 1)[:, :length]
        np.testing.assert_array_equal(np.asarray(q), values)
        for axis in (0, 1):
            np.testing.assert_array_equal(af.sum(q, axis), values.sum(axis))
