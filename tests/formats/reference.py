"""What formats mean, said as plainly as possible, with exact rationals."""

import bisect
import functools
import math
from fractions import Fraction

import numpy as np


def posit_value(code, bits, es):
    """The standard's definition, read off the bit string."""
    if code == 0:
        return 0.0
    if code == 1 << (bits - 1):
        return math.nan
    if code >> (bits - 1):
        return -posit_value((1 << bits) - code, bits, es)
    body = format(code, f"0{bits}b")[1:]
    run = len(body) - len(body.lstrip(body[0]))
    regime = run - 1 if body[0] == "1" else -run
    rest = body[run + 1 :]
    exponent, fraction = int("0" + rest[:es].ljust(es, "0"), 2), rest[es:]
    return math.ldexp(int("1" + fraction, 2), regime * 2**es + exponent - len(fraction))


def round_to_posit(exact, bits, es):
    """The code nearest to a rational. The ties are the odd codes of a posit one bit longer."""
    if exact <= 0:
        return -round_to_posit(-exact, bits, es) % (1 << bits) if exact else 0
    longer = functools.partial(posit_value, bits=bits + 1, es=es)
    below = bisect.bisect_right(range(1 << bits), exact, key=longer) - 1
    code = below // 2
    if below % 2 and (exact > longer(below) or code % 2):
        code += 1
    return min(max(code, 1), (1 << (bits - 1)) - 1)


def round_to_float(exact, precision, min_exponent, rounding="nearest_even"):
    """A rational rounded to a binary float whose exponents go on upward."""
    size = abs(Fraction(exact))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, min_exponent) - precision + 1)
    return round_to_whole(Fraction(exact) / unit, rounding) * unit


def round_to_whole(exact, rounding):
    down, up = math.floor(exact), math.ceil(exact)
    return {
        "nearest_even": round(exact),
        "nearest_away": int(exact + Fraction(1 if exact > 0 else -1, 2)),
        "toward_zero": int(exact),
        "up": up,
        "down": down,
        "odd": down if down % 2 else up,
    }[rounding]


def probes(points, source):
    """The points as `source` floats, each with its two neighbours."""
    with np.errstate(over="ignore"):
        exact = np.asarray(points).astype(source)
        return np.concatenate([exact, np.nextafter(exact, -np.inf), np.nextafter(exact, np.inf)])


def round_among(x, levels, is_odd, rounding, ties=None):
    """The one of the rising `levels` that each x rounds to. `ties` default to the midpoints."""
    x = np.clip(x.astype(np.float64), levels[0], levels[-1])
    below = np.minimum(np.searchsorted(levels, x, side="right") - 1, len(levels) - 2)
    lower, upper = levels[below], levels[below + 1]
    tie = lower / 2 + upper / 2 if ties is None else ties[below]
    goes_up = {
        "nearest_even": (x > tie) | ((x == tie) & is_odd[below]),
        "nearest_away": (x > tie) | ((x == tie) & (x > 0)),
        "toward_zero": x < 0,
        "up": True,
        "down": False,
        "odd": ~is_odd[below],
    }[rounding]
    return np.where((x == upper) | (goes_up & (x != lower)), upper, lower)
