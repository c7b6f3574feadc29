"""Lets a kernel be stopped in the middle of a task, for the rare task that takes seconds.

The kernel's last argument is a `watch`, whose first word is a function `should_stop(watch)`.
"""

from __future__ import annotations

from llvmlite import ir as ll

from anyfold.backend.builder import I32, I64, POINTER, Builder

_ROUNDS_BETWEEN_POLLS = 4096


class Poller:
    """Counts the rounds of all a kernel's loops. Make it while `code` is in the entry block."""

    def __init__(self, code: Builder) -> None:
        self._code = code
        self._rounds_left = code.stack(I64, 1, 8)
        code.store(I64(_ROUNDS_BETWEEN_POLLS), self._rounds_left)

    def count_round(self) -> None:
        code, watch = self._code, self._code.function.args[-1]
        left = code.sub(code.load(self._rounds_left, typ=I64), I64(1))
        code.store(left, self._rounds_left)
        with code.if_then(code.icmp_signed("==", left, I64(0)), likely=False):
            code.store(I64(_ROUNDS_BETWEEN_POLLS), self._rounds_left)
            should_stop = code.load(watch, typ=ll.FunctionType(I64, [POINTER]).as_pointer())
            with code.if_then(code.icmp_signed("!=", code.call(should_stop, [watch]), I64(0))):
                code.ret(I32(0))
