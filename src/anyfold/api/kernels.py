"""Compiles one Map for one class of layout, and keeps the machine code."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from anyfold import ir
from anyfold.backend import codegen
from anyfold.backend.machine import compile_lock, emit
from anyfold.passes.layout import Layout, Traits
from anyfold.passes.lower_to_loops import Lowered, lower_to_loops
from anyfold.passes.pipeline import Stages, kernel_passes, record, run_passes
from anyfold.runtime import jit

_KERNELS_KEPT = 1024


class Nest:
    """A Map, equal to any other with the same scalar code, whatever its operands and lengths."""

    def __init__(self, node: ir.Map) -> None:
        self.node = node
        self.traits = Traits.of(node)
        self._key: Hashable = ir.structural_key(node.function), node.row_results
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nest) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def to_llvm(
        self, layout: Layout, target: ir.Target, stages: Stages | None = None
    ) -> tuple[Lowered, codegen.Module]:
        lowered = lower_to_loops(self.node, layout, target)
        if stages is not None:
            record(stages, "lower_to_loops", lowered.procedure)
        procedure = run_passes(lowered.procedure, kernel_passes(), stages)
        return lowered, codegen.generate(procedure, target)


class MachineKernel:
    """Loaded code, and what it takes to call it. The IR that it came from is let go."""

    def __init__(self, nest: Nest, layout: Layout, target: ir.Target) -> None:
        with compile_lock:
            lowered, module = nest.to_llvm(layout, target)
            imports = {name: extern.address for name, extern in module.imports.items()}
            self._library = jit.load(emit(module.text, target), [codegen.KERNEL_NAME], imports)
        self._externs = module.imports  # which keep their code loaded
        self.address = self._library[codegen.KERNEL_NAME]
        self.failures = module.failures
        self.params = [param.name for param in lowered.procedure.params[2:]]
        self.widest_panel, self.partial_bytes = lowered.widest_panel, lowered.partial_bytes
        self.work = lowered.work


machine_kernel = functools.lru_cache(maxsize=_KERNELS_KEPT)(MachineKernel)
