"""Loop-level nodes that only a GPU's kernels have.

Every thread of every block runs the whole kernel, whose first two parameters are the number of
the block and that of the thread within it. Threads may branch and loop apart. Each Load and Store
must be aligned to its whole size.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyfold.ir.expr import Expr
from anyfold.ir.loops import Allocate, Stmt
from anyfold.ir.node import node
from anyfold.ir.types import Type

WARP_BITS = 5
BLOCK_BITS = 8
WARP = 1 << WARP_BITS
"""How many neighbouring threads can Exchange values."""
BLOCK = 1 << BLOCK_BITS
"""How many threads a block has. So many fit a processor however many registers each takes."""
VECTOR_BYTES = 16
"""The most that one instruction loads or stores."""


class AllocateShared(Allocate):
    """Like Allocate, but all the threads of a block get the same elements."""

    __slots__ = ()


@node
class Barrier(Stmt):
    """Wait for all the threads of the block, and see what they have stored in shared memory."""


@node
class Exchange(Expr):
    """`value` as another thread of the warp has it: the one whose number differs in `bits`.

    The whole warp must take part. Like a Load, it stands only as the value of a Bind.
    """

    value: Expr
    bits: Expr

    def infer_type(self) -> Type:
        return self.value.type


@node
class Instruction(Expr):
    """The value of `equivalent`, except that a NaN may have another sign and payload.

    From compute capability `since` on (89 for 8.9), the `ptx` computes it instead. There, `$0` is
    the result and `$1` is the first of `args`. Each has 16 bits or more.
    """

    ptx: str
    since: int
    args: Sequence[Expr]
    equivalent: Expr

    def infer_type(self) -> Type:
        return self.equivalent.type
