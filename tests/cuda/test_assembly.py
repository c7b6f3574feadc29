"""What the PTX holds, and that NVIDIA's assembler takes it. Compiling needs no GPU."""

import functools
import re
import shutil
import subprocess

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from tests.cuda.cases import CASES, make

SIXTEEN_BYTES = r"\.(v4\.b32|v2\.b64)\s"
COMMON = (
    "a warp a row",
    "outer axis",
    "narrow positions",
    "bfloat16",
    "fp8",
    "statistics",
    "softmax",
)
OTHER_KINDS = ("mxfp8 across", "a wide state", "elementwise", "a table", "pairwise", "exact")

needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")


def ptx_of(function, *arrays, architecture="sm_90"):
    return af.jit(function, target=af.gpu_target(architecture)).specialize(*arrays).assembly


@functools.cache
def ptx_for(name, architecture="sm_90"):
    case = CASES[name]
    arrays = [case.view(make(*array)) for array in case.arrays]
    return ptx_of(case.function, *arrays, architecture=architecture)


def assemble(ptx, architecture, folder):
    """The assembler's report on each module."""
    reports = []
    for module in re.split(r"(?=^\.version)", ptx, flags=re.MULTILINE)[1:]:
        (folder / "kernel.ptx").write_text(module)
        command = ["ptxas", "-v", "--warning-as-error", f"-arch={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        reports.append(done.stderr)
    assert reports
    return reports


@needs_ptxas
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", [*COMMON, *OTHER_KINDS])
def test_kernels_assemble_and_the_common_ones_do_not_spill(name, architecture, tmp_path):
    for report in assemble(ptx_for(name, architecture), architecture, tmp_path):
        assert name not in COMMON or " 0 bytes stack frame, 0 bytes spill stores" in report


@pytest.mark.parametrize("name", COMMON)
def test_reductions_load_sixteen_bytes_and_merge_by_shuffles(name):
    ptx = ptx_for(name)
    assert len(re.findall(r"ld\.global\.nc" + SIXTEEN_BYTES, ptx)) >= 4
    assert "shfl.sync" in ptx and "bar.sync" in ptx
    assert set(re.findall(r"\b(?:atom|red)\.\S+", ptx)) <= {"atom.global.or.b32"}  # the status


def test_elementwise_results_are_stored_sixteen_bytes_at_a_time():
    assert re.search(r"st\.global" + SIXTEEN_BYTES, ptx_for("elementwise"))


def test_no_float_operation_may_be_fused_or_approximated():
    """The assembler leaves an operation alone if it names its rounding."""
    ptx = ptx_of(lambda x: ir.sqrt(x * x + x) / (x - 1), np.ones(8, np.float32))
    found = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|fma|mad)\S*\.f32", ptx))
    assert found == {f"{name}.rn.f32" for name in ("add", "mul", "div", "sqrt")}


def convert(x, narrow):
    casts = (x.astype(to) for to in ("bfloat16", "float8_e4m3fn", "float8_e5m2"))
    return *casts, narrow.astype("float32"), x.astype("bfloat16").astype("float32")


@pytest.mark.parametrize(
    ("architecture", "count"), [("sm_75", 0), ("sm_80", 2), ("sm_89", 5), ("sm_90", 5)]
)
def test_conversions_use_the_instructions_that_the_gpu_has(architecture, count, tmp_path):
    ptx = ptx_of(convert, make("float32", 8), make("float8_e4m3fn", 8), architecture=architecture)
    instructions = "bf16.f32 bf16x2.f32 satfinite.e4m3x2.f32 satfinite.e5m2x2.f32 f16x2.e4m3x2"
    assert [f"cvt.rn.{each}" in ptx for each in instructions.split()] == [
        k < count for k in range(5)
    ]
    if shutil.which("ptxas"):
        assemble(ptx, architecture, tmp_path)


def test_a_kernel_shows_its_stages():
    kernel = af.jit(lambda x: af.max(x), target="cuda").specialize(np.ones(9, np.int32))
    text = str(kernel.stages["lower_to_threads"])
    assert all(word in text for word in ("exchange(", "barrier", "allocate shared"))
    assert "ptx_kernel" in kernel.llvm_ir and ".target sm_90" in kernel.assembly


@pytest.mark.parametrize(
    ("architecture", "complaint"),
    [("h100", "such as 'sm_90'"), ("sm_52", "oldest"), ("sm_999", "sm_999")],
)
def test_an_unknown_gpu_is_refused(architecture, complaint):
    target = af.Target("nvptx64-nvidia-cuda", architecture, kind="cuda")
    with pytest.raises(ValueError, match=complaint):
        assert af.jit(lambda x: x + 1, target=target).specialize(np.ones(2)).assembly
