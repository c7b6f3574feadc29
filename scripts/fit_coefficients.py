"""Fit the polynomials of `anyfold.datatype.elementary`, and print its coefficients module.

python scripts/fit_coefficients.py > src/anyfold/datatype/elementary/coefficients.py
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

mp.dps = 80
POINTS = 120

HEADER = '''"""Polynomial coefficients, lowest power first, from scripts/fit_coefficients.py.

Each polynomial is a least-squares fit at Chebyshev points, made with mpmath and weighted by the
effect of its error on the function's result. Coefficients are rounded to the format one at a
time, and the later ones fitted again to make up for it.
"""

from anyfold.dtypes import float32, float64'''


class Problem(NamedTuple):
    name: str
    meaning: str
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    fits: dict[str, tuple[float, float, int]]  # the interval and the number of coefficients


def atanh_tail(z: Any) -> Any:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


PROBLEMS = [
    Problem(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        {"float32": (-0.347, 0.347, 5), "float64": (-0.347, 0.347, 10)},
    ),
    Problem(
        "ATANH",
        "2 atanh(s) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2)",
        atanh_tail,
        lambda z: z / 2,
        {"float32": (0, 0.0295, 3), "float64": (0, 0.0295, 7)},
    ),
    Problem(
        "ATANH_PRECISE",
        "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2), for the same s",
        lambda z: (atanh_tail(z) - mp.mpf(2) / 3) / z,
        lambda z: z**2 / 2,
        {"float64": (0, 0.0295, 8)},
    ),
    Problem(
        "TANH",
        "tanh(x) = x + x^3 P(x^2), for |x| <= 0.75",
        lambda z: (mp.tanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        {"float32": (0, 0.5625, 6), "float64": (0, 0.5625, 13)},
    ),
    Problem(
        "ERF",
        "erf(x) = x + x P(x^2), for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: 1,
        {"float32": (0, 1, 7), "float64": (0, 1, 13)},
    ),
    Problem(
        "LOG_ERFC",
        "log(1 - erf(1 + t)) = P(t), for t from 0 to 3 in float32 and to 5 in float64",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t),
        {"float32": (0, 3, 7), "float64": (0, 5, 18)},
    ),
]


def fit(problem: Problem, dtype: str) -> tuple[list[float], float]:
    """The coefficients, and the binary logarithm of their greatest weighted error."""
    low, high, count = problem.fits[dtype]
    angles = [mp.pi * (index + 0.5) / POINTS for index in range(POINTS)]
    points = [low + (high - low) * (1 + mp.cos(angle)) / 2 for angle in angles]
    columns = [[problem.weight(x) * x**power for x in points] for power in range(count)]
    residual = [problem.weight(x) * problem.target(x) for x in points]
    gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    coefficients = []
    for power, column in enumerate(columns):
        moments = [mp.fdot(later, residual) for later in columns[power:]]
        best = mp.lu_solve(gram[power:, power:], moments)[0]
        coefficients.append(float(np.dtype(dtype).type(float(best))))
        residual = [r - coefficients[-1] * c for r, c in zip(residual, column, strict=True)]
    return coefficients, float(mp.log(max(map(abs, residual)), 2))


if __name__ == "__main__":
    print(HEADER)
    for problem in PROBLEMS:
        print(f"\n# {problem.meaning}\n{problem.name} = {{")
        for dtype in problem.fits:
            coefficients, error = fit(problem, dtype)
            print(f"    {dtype}: (  # error 2^{error:.1f}")
            print("".join(f"        {value!r},\n" for value in coefficients) + "    ),")
        print("}")
