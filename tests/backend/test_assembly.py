"""The kernels are vector code, for every processor, with their states in registers."""

import re

import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from tests.processors import PLATFORMS, X86_LEVELS

_, _AVX2 = X86_LEVELS["avx2"]
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
AVX2 = af.Target("x86_64-unknown-linux-gnu", "x86-64-v3", _AVX2)
AVX512 = af.Target("x86_64-unknown-linux-gnu", "x86-64-v4", _AVX512)
NEON = PLATFORMS["linux-arm"]


def loops_that_read_the_array(assembly):
    blocks = re.split(r"^(\.LBB\w+):", assembly, flags=re.MULTILINE)
    pairs = zip(blocks[1::2], blocks[2::2], strict=True)
    loops = [text.partition(f"{label}\n")[0] for label, text in pairs if f"{label}\n" in text]
    return [loop for loop in loops if re.search("prefetch|prfm", loop)]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("function", "dtype", "target", "instruction"),
    [
        (af.sum, "float32", AVX512, r"vfmadd\d+pd.*zmm"),
        (af.sum, "float32", AVX2, r"vfmadd\d+pd.*ymm"),
        (af.sum, "float32", NEON, r"fadd\s+v\d+\.2d"),
        (af.norm2, ml_dtypes.bfloat16, AVX2, r"vfmadd\d+ps.*ymm"),
        (af.max, ml_dtypes.float8_e4m3fn, AVX512, r"vpmaxsb.*zmm"),
        (af.argmax, "float32", AVX512, r"vmaxps.*zmm"),
        (af.max, "int16", NEON, r"smax\s+v\d+\.8h"),
    ],
)
def test_the_inner_loop_has_several_accumulators(function, dtype, target, instruction, axis):
    program = af.jit(lambda x: function(x, axis), target=target)
    loops = loops_that_read_the_array(program.specialize(np.ones((99, 99), dtype)).assembly)
    busiest = max(loops, key=lambda loop: len(re.findall(instruction, loop)))
    assert len(re.findall(instruction, busiest)) >= (1 if "sb" in instruction and not axis else 4)
    assert not re.search(r"[xyz]mm\d+, -?\d*\(%rsp\)", busiest), "a state is stored in the loop"


def test_int64_rounds_once_on_its_way_to_float64():
    edges = [sign * (2**k + d) for k in range(1, 63) for d in (-1, 0, 1, 513) for sign in (1, -1)]
    x = np.array([*edges, -(2**63), 2**63 - 1, 0])
    baseline = af.Target(af.host_target().triple, "generic", af.host_target().features & _AVX2)
    converted = af.jit(lambda x: x.astype("float64"), target=baseline)(x)
    assert converted.tobytes() == np.array([float(n) for n in x.tolist()]).tobytes()


def test_a_long_step_is_not_unrolled_over_a_short_row():
    """LLVM took minutes over the exact dot products of rows of three."""
    powers = af.Reducer(
        "powers",
        identity=[0.0] * 100,
        lift=lambda value: [value * k + 1 for k in range(100)],
        combine=lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
        finish=sum,
    )
    program = af.jit(lambda x: af.reduce(powers, x, 1))
    short, long = (len(program.specialize(np.ones((20, n))).llvm_ir) for n in (2, 8))
    assert long < 1.5 * short
