"""Rounding the counts that the compiler itself works with: lanes, bytes, chunks and threads."""


def ceil_divide(count: int, size: int) -> int:
    """How many groups of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    """The least multiple of `multiple` that is no less than `count`."""
    return ceil_divide(count, multiple) * multiple


def floor_power_of_two(most: float) -> int:
    """The greatest power of two that is no more than `most`, or else 1."""
    return 1 << (max(int(most), 1).bit_length() - 1)


def ceil_power_of_two(least: int) -> int:
    """The least power of two that is no less than `least`, which is positive."""
    return 1 << (least - 1).bit_length()
