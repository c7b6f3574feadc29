"""How large a program may be. Past these limits it is refused, instead of compiled for minutes."""

MAX_SIZE = 100_000
"""Nodes in a program, with every call inlined. A shared node counts once."""
MAX_DEPTH = 10_000
"""Nodes in the longest chain from a result to an input."""
MAX_LOWERED_SIZE = 250_000
"""Nodes once each operation on a custom format, and each function such as exp, is written out."""
MAX_TYPE_SIZE = 5_000
"""Parts of one type, written out in full."""
MAX_TYPE_DEPTH = 32
MAX_PATTERN_SIZE = 100
MAX_RUN = 1 << 48
"""Elements in a tile or a run. Loops step by multiples of that, which must not overflow."""


class LimitError(ValueError):
    """A program is too large or too deep to compile."""


def require_size(size: int) -> None:
    if size > MAX_SIZE:
        raise LimitError(
            f"the program has more than {MAX_SIZE:,} nodes once its calls are inlined; "
            "compile it in several pieces"
        )


def require_lowered_size(size: int) -> None:
    if size > MAX_LOWERED_SIZE:
        raise LimitError(
            f"the program has more than {MAX_LOWERED_SIZE:,} nodes once its formats and functions "
            "are lowered; compile it in several pieces"
        )


def require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(
            f"the program nests more than {MAX_DEPTH:,} operations or calls; "
            "compile it in several pieces"
        )
