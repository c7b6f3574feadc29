"""Compiles one Map for one class of layout, and keeps the machine code."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

from anyfold import ir
from anyfold.backend import codegen
from anyfold.backend.machine import compiling, emit
from anyfold.passes.layout import Layout, Traits
from anyfold.passes.lower_to_loops import Lowered, lower_to_loops
from anyfold.passes.pipeline import Stages, kernel_passes, record, run_passes
from anyfold.runtime import cache, jit
from anyfold.runtime.fingerprint import fingerprint

_KERNELS_KEPT = 1024


class Nest:
    """A Map, equal to any other with the same scalar code, whatever its operands and lengths."""

    def __init__(self, node: ir.Map) -> None:
        # Cut off from the Maps that feed it, so that keeping it does not keep them.
        operands = [ir.Var("operand", operand.type) for operand in node.operands]
        self._node: ir.Map | bytes = node.replace(operands=operands)
        self.traits = Traits.of(node)
        key = ir.structural_key(node.function), node.row_results
        self.digest = fingerprint(key, lowered=True)
        self._key: Hashable = self.digest or key
        self._hash = hash(self._key)

    @property
    def node(self) -> ir.Map:
        node: ir.Map = pickle.loads(self._node) if isinstance(self._node, bytes) else self._node
        return node

    def __getstate__(self) -> tuple[Any, ...]:
        # The IR is pickled apart: it is slow to rebuild, and needless if the kernel is cached too.
        return pickle.dumps(self.node), self.traits, self.digest

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._node, self.traits, self.digest = state
        self._key, self._hash = self.digest, hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nest) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def to_llvm(
        self,
        layout: Layout,
        target: ir.Target,
        stages: Stages | None = None,
        *,
        polls: bool = False,
    ) -> tuple[Lowered, codegen.Module]:
        with compiling():
            lowered = lower_to_loops(self.node, layout, target)
            if stages is not None:
                record(stages, "lower_to_loops", lowered.procedure)
            procedure = run_passes(lowered.procedure, kernel_passes(), stages)
            return lowered, codegen.generate(procedure, target, polls=polls)


class Interface(NamedTuple):
    """What it takes to call a kernel."""

    params: list[str]
    failures: list[ir.Failure]
    externs: dict[str, ir.Extern]  # by symbol; they keep their code loaded
    widest_panel: int
    partial_bytes: int
    work: float


def _compile(nest: Nest, layout: Layout, target: ir.Target, polls: bool) -> tuple[bytes, Interface]:
    lowered, module = nest.to_llvm(layout, target, polls=polls)
    params = [param.name for param in lowered.procedure.params[2:]]
    costs = lowered.widest_panel, lowered.partial_bytes, lowered.work
    return emit(module.text, target), Interface(params, module.failures, module.imports, *costs)


class MachineKernel:
    """Loaded code. One that `polls` can be interrupted in the middle of a task."""

    def __init__(self, nest: Nest, layout: Layout, target: ir.Target, polls: bool = False) -> None:
        key = nest.digest and fingerprint((nest.digest, layout, target, polls), lowered=True)
        with compiling():
            build = functools.partial(_compile, nest, layout, target, polls)
            object_code, self.interface = cache.remembered(lambda: key, build)
            imports = {name: extern.address for name, extern in self.interface.externs.items()}
            self._library = jit.load(object_code, [codegen.KERNEL_NAME], imports)
        self.address = self._library[codegen.KERNEL_NAME]


machine_kernel = functools.lru_cache(maxsize=_KERNELS_KEPT)(MachineKernel)
