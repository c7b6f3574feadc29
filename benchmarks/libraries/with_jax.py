"""`jax.jit`. Widening, scaling and slicing happen inside the compiled function, where XLA fuses."""

import jax
import jax.numpy as jnp

from .. import data
from ..cells import Task
from ..programs import array_operations
from . import bind, look_up
from .with_numpy import NATIVE, call_on_widened

NOT_STORED = ("float6_e2m3fn",)
OPERATIONS = array_operations(jnp, data.numpy_dtype)


def start(threads: int) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_compilation_cache", False)


def widen(x):
    return x if x.dtype.name in NATIVE else x.astype(jnp.float32)


def prepare(task: Task):
    function = bind(look_up(OPERATIONS, task), task)
    if task.operands[0].format in NOT_STORED:
        on_widened = jax.jit(function)
        count = len(task.operands)
        return call_on_widened(lambda *x: on_widened(*x[:count]).block_until_ready(), task)

    stored = [data.build(x).map(jax.device_put) for x in task.operands]
    arrays = [array for x in stored for array in (x.elements, x.scales)]

    @jax.jit
    def compiled(*arrays):
        parts = zip(task.operands, stored, arrays[::2], arrays[1::2], strict=True)
        return function(
            *(
                operand.view(data.Stored(elements, scales, x.tensor_scale).decode(widen))
                for operand, x, elements, scales in parts
            )
        )

    jax.block_until_ready(arrays)
    return lambda: compiled(*arrays).block_until_ready()
