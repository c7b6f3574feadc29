"""Every schedule, on every length of tail. The values are small integers, so sums are exact."""

import numpy as np
import pytest

import anyfold as af

LAYOUTS = {
    "everything": lambda x, n: (x[: 7 * n], None),
    "contiguous": lambda x, n: (x[: 70 * n].reshape(70, n), 1),
    "rows of any count": lambda x, n: (x[: 37 * n].reshape(n, 37), 1),
    "outer": lambda x, n: (x[: 37 * n].reshape(37, n), 0),
    "three columns": lambda x, n: (x[: 9 * n].reshape(3 * n, 3), 0),
    "three long": lambda x, n: (x[: 3 * n].reshape(n, 3), 1),
    "middle": lambda x, n: (x[: 60 * n].reshape(3, n, 20), 1),
    "middle of five columns": lambda x, n: (x[: 15 * n].reshape(3, n, 5), 1),
    "every other": lambda x, n: (x[: 10 * n].reshape(5, 2 * n)[:, ::2], 1),
    "every other column": lambda x, n: (x[: 22 * n].reshape(11, 2 * n)[:, ::2], 0),
    "reversed": lambda x, n: (x[: 5 * n].reshape(5, n)[::-1, ::-1], 1),
    "far apart": lambda x, n: (x[: 35 * n].reshape(5, 7 * n)[:, ::7], 1),
    "axes that do not merge": lambda x, n: (x[: 9 * (n + 3)].reshape(9, n + 3)[:, 3:], None),
}
LENGTHS = [*range(9, 70), 127, 128, 129, 255, 256, 257, 300, 1025, 5000, 40_001]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float32"), ("argmax", "float64"), ("min", "int8")]
)
def test_every_tail_matches_numpy(name, dtype, layout):
    values = np.random.default_rng(1).integers(-120, 120, 70 * LENGTHS[-1]).astype(dtype)
    for length in LENGTHS:
        x, axis = LAYOUTS[layout](values, length)
        np.testing.assert_array_equal(getattr(af, name)(x, axis), getattr(np, name)(x, axis))
