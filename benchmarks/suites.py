"""Every cell of the benchmark, with its peers and its target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from .cells import Cell, Entrant, Group, Operand, Task
from .data import POSITS, TWINS
from .shapes import LAYOUTS, MATMUL_SIZES, SIZES, Shapes

REDUCTIONS = ("sum", "max", "argmax", "absmax", "norm2", "var", "nanmean", "logsumexp")
PROGRAMS = ("softmax", "rms_norm", "layer_norm", "cosine_distance", "quantisation_error")

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "uint8", "int32", "int64")
HALVES = ("float16", "bfloat16")
FP8 = ("float8_e4m3fn", "float8_e5m2")
NARROW = (*FP8, "float6_e2m3fn", "float4_e2m1fn", "mxfp8_e4m3", "mxfp4", "nvfp4")

MAIN_LAYOUTS = ("all", "contiguous", "outer")
LARGE_SIZES = ("cache", "memory")
ARRAY_LIBRARIES = ("numpy", "torch", "jax")


def entrants(task: Task, libraries: Sequence[str]) -> tuple[Entrant, ...]:
    return tuple(Entrant(library, library, task) for library in libraries)


def libraries_for(format: str, libraries: Sequence[str]) -> Sequence[str]:
    """Only NumPy converts posits, and converting is nearly all of the time: others would tie."""
    return ("numpy",) if format in POSITS else libraries


def grid(
    group: Group,
    shapes: Shapes,
    ops: Sequence[str],
    formats: Sequence[str],
    layouts: Sequence[str] = MAIN_LAYOUTS,
    sizes: Sequence[str] = LARGE_SIZES,
    values: str = "normal",
) -> Iterator[Cell]:
    """Reductions that have no peers yet, ordered so that neighbours share their data."""
    for format, size, layout, op in product(formats, sizes, layouts, ops):
        if LAYOUTS[layout].suits(format):
            x = shapes.operand(format, layout, size, "with_nans" if op == "nanmean" else values)
            yield Cell(group, format, layout, size, Task(op, (x,), LAYOUTS[layout].axis), ())


def versus(cell: Cell, libraries: Sequence[str], **changes) -> Cell:
    """`cell` against `libraries`, which run its task with `changes`."""
    return replace(cell, peers=entrants(replace(cell.task, **changes), libraries))


def versus_itself(cell: Cell, label: str, **changes) -> Cell:
    return replace(cell, peers=(Entrant(label, "anyfold", replace(cell.task, **changes)),))


def first_calls(shapes: Shapes) -> Iterator[Cell]:
    """The run starts with an empty disk cache; the first group fills it for the third."""
    cold = Group("compile", "first call of a kernel", 1, "median", first_call=True)
    reshaped = replace(cold, name="first call on a new shape", target=None)
    cached = replace(cold, name="first call from the disk cache", target=10, new_processes=True)
    other_shapes = Shapes((shapes.seed or 0) + 1)
    for group, drawn in ((cold, shapes), (reshaped, other_shapes), (cached, shapes)):
        formats = ("float32", "bfloat16", "float8_e4m3fn")
        for cell in grid(group, drawn, REDUCTIONS, formats, ("contiguous",), ("cache",)):
            yield versus(cell, ("jax",))


def reductions(shapes: Shapes) -> Iterator[Cell]:
    for name, formats, target in (
        ("float32, float64", FLOATS, 3),
        ("integers", INTEGERS, 3),
        ("float16, bfloat16", HALVES, 5),
        ("fp8, fp6, fp4, MX", NARROW, 15),
        ("posits", POSITS, 500),
    ):
        group = Group("reduce", name, target, has_floor=True)
        for cell in grid(group, shapes, REDUCTIONS, formats, LAYOUTS, SIZES):
            yield versus(cell, libraries_for(cell.format, (*ARRAY_LIBRARIES, "bottleneck")))


def casts(shapes: Shapes) -> Iterator[Cell]:
    for name, formats, target in (
        ("fp8", FP8, 2),
        ("bfloat16", ("bfloat16",), 1),
        ("posits", POSITS, 100),
    ):
        group = Group("cast", f"float32 to {name}", target, has_floor=True)
        for format, size in product(formats, SIZES):
            task = Task("cast", (shapes.operand("float32", "all", size),), format)
            peers = entrants(task, libraries_for(format, ARRAY_LIBRARIES))
            yield Cell(group, format, "all", size, task, peers)


def user_formats(shapes: Shapes) -> Iterator[Cell]:
    group = Group("user", "a user's format against its built-in twin", 1 / 1.2)
    for twin, built_in in TWINS.items():
        for cell in grid(group, shapes, REDUCTIONS, (built_in,)):
            (x,) = cell.task.operands
            task = replace(cell.task, operands=(replace(x, format=twin),))
            yield versus_itself(replace(cell, task=task), "built-in", operands=(x,))


def matrix_vector_products(shapes: Shapes) -> Iterator[Cell]:
    group = Group("matvec", "fp8 and fp4 weights times a float32 vector", 15, has_floor=True)
    for format, size in product((*FP8, "float4_e2m1fn", "mxfp4", "nvfp4"), LARGE_SIZES):
        weights = shapes.operand(format, "contiguous", size)
        task = Task("matmul", (weights, Operand("float32", weights.shape[1:], weights.seed + 1)))
        yield Cell(group, format, "contiguous", size, task, entrants(task, ARRAY_LIBRARIES))


def matrix_products(shapes: Shapes) -> Iterator[Cell]:
    emulated = Group("emulated", "matmul with an emulated accumulator", 100, has_floor=True)
    tensor_core = Group("tensor_core", "matmul as an H100 does it", 100, has_floor=True)
    blas = Group("blas", "native matmul", None)
    for group, op, options, library in (
        (emulated, "emulated_matmul", {format: format for format in HALVES}, "apytypes"),
        (tensor_core, "tensor_core_matmul", dict.fromkeys((*HALVES, *FP8), "h100"), "numpy"),
        (blas, "matmul", dict.fromkeys(FLOATS), "numpy"),
    ):
        for (format, option), (size, side) in product(options.items(), MATMUL_SIZES.items()):
            task = Task(op, shapes.matrices(format, side), option)
            yield Cell(group, format, "contiguous", size, task, entrants(task, (library,)))


def exact_sums(shapes: Shapes) -> Iterator[Cell]:
    for span, values, slowdown in (("under 2^60", "normal", 4), ("over 2^100", "wide_span", 12)):
        group = Group("exact", f"exact sum, magnitudes spanning {span}", 1 / slowdown, "worst")
        for cell in grid(group, shapes, ("exact_sum",), FLOATS, values=values):
            yield versus_itself(cell, "default", op="sum")


def statistics(shapes: Shapes) -> Iterator[Cell]:
    group = Group("statistics", "min, max, mean and var in one pass", None)
    for cell in grid(group, shapes, ("statistics",), ("float32", "bfloat16", "float8_e4m3fn")):
        yield versus_itself(cell, "four calls", op="separate_statistics")


def fused_programs(shapes: Shapes) -> Iterator[Cell]:
    group = Group("fused", "fused programs", 2, has_floor=True)
    for cell in grid(group, shapes, PROGRAMS, ("float32",), ("contiguous",), SIZES):
        (x,) = cell.task.operands
        operands = (x, replace(x, seed=x.seed + 1)) if cell.task.op == "cosine_distance" else (x,)
        fused = replace(cell, task=Task(cell.task.op, operands))
        yield versus(fused, ("torch", "torch.compile", "jax", "numba"))


def small_calls(shapes: Shapes) -> Iterator[Cell]:
    group = Group("call", "a call on 1,000 values against np.sum", 1, "worst")
    for cell in grid(group, shapes, REDUCTIONS, ("float32",), ("all",), ("small",)):
        yield versus(cell, ("numpy",), op="sum")


def bandwidth(shapes: Shapes) -> Iterator[Cell]:
    group = Group("bandwidth", "against only reading the same bytes", 0.8, "worst")
    formats = (*FLOATS, "int32", "int64", *HALVES)
    for cell in grid(group, shapes, ("sum", "max", "norm2"), formats, sizes=("memory",)):
        yield versus(cell, ("torch", "numba"), op="read", option=None)


SUITES = (
    first_calls,  # Before any other suite can compile its kernels.
    reductions,
    casts,
    user_formats,
    matrix_vector_products,
    matrix_products,
    exact_sums,
    statistics,
    fused_programs,
    small_calls,
    bandwidth,
)


def all_cells(seed: int | None) -> list[Cell]:
    return [cell for suite in SUITES for cell in suite(Shapes(seed))]
