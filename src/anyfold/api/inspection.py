"""What `specialize` gives: the IR, LLVM IR and assembly of one call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from anyfold.api.arguments import geometries
from anyfold.api.devices import Site
from anyfold.api.program import Program
from anyfold.api.tensor import Argument
from anyfold.backend.machine import emit
from anyfold.passes.pipeline import Stages


class Kernel:
    """A function as compiled for certain arguments, open to inspection."""

    def __init__(
        self, function: Callable[..., Any], program: Program, arguments: Sequence[Argument]
    ) -> None:
        self._function, self._program = function, program
        self._site = Site.of(geometries(arguments))
        self._launches = program.place(geometries(arguments))[0].launches

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._function(*args, **keywords)

    def __repr__(self) -> str:
        params = ", ".join(f"{x.name}: {x.type}" for x in self._program.function.params)
        name, nests = getattr(self._function, "__name__", "function"), len(self._launches)
        return f"<Kernel {name}({params}): {nests} loop nest{'s' * (nests != 1)}>"

    def _modules(self, stages: Stages | None = None) -> list[str]:
        target = self._program.target
        if target.is_gpu:
            from anyfold.api.gpu.kernels import llvm_text  # which most processes never need

            return [llvm_text(x, self._site, target, stages) for x in self._launches]
        return [each.nest.to_llvm(each.layout, target, stages)[1].text for each in self._launches]

    @functools.cached_property
    def stages(self) -> Stages:
        """The IR after each pass, by the pass's name, in order."""
        stages = self._program.stages()
        self._modules(stages)
        return stages

    @functools.cached_property
    def llvm_ir(self) -> str:
        """The LLVM module of each loop nest."""
        return "\n".join(self._modules())

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code of each loop nest. For a GPU, that is PTX."""
        target = self._program.target
        return "\n".join(emit(text, target, assembly=True).decode() for text in self._modules())
