"""What one process compiled, as later processes see it."""

import shutil
from pathlib import Path

import pytest

import anyfold
from tests.runtime.kernels import run_script

PRELUDE = """
    import ml_dtypes
    import anyfold as af
    from anyfold import datatype, ir
    from anyfold.api import kernels, program
    from anyfold.runtime import system

    def forbid_compiling():
        kernels.emit = system.emit = None

    def forbid_passes():
        program.run_passes = None
"""

BUILT_IN = """
    x = np.arange(300_000, dtype="float32").reshape(-1, 100) % 7
    huge = np.array([3.0, 4.0]) * 2.0**600  # needs the careful variant
    print(af.sum(x), af.reduce(("min", "argmax"), x.astype(ml_dtypes.bfloat16)), af.norm2(huge))
    print(af.cast(x[0, :3], "posit8"), af.jit(lambda v: af.sum(v * 2))(x[0]))
    for failing in (lambda: af.sum(np.full(2, 2**62)), lambda: af.max(x[:0])):
        try:
            failing()
        except Exception as error:
            print(repr(error))
"""

# The same names, types and shapes each time, but with another meaning.
USERS = """
    K = int(os.environ["K"])
    x = np.ones(4, "float32")
    datatype.register("mine", 8)
    datatype.lowering("llvm.Cast.float32.mine")(lambda code: code.astype("float32") * K)
    datatype.lowering("llvm.Cast.mine.float32")(lambda v: v.astype("uint8"))
    af.formats.Table("book", [0, K])
    scaled = af.Reducer("scaled", identity=0, lift=lambda v: v * K, combine=lambda a, b: a + b)
    v = ir.Var("v", ir.TensorType(("n",), "float32"))
    ones = np.ones(4, "uint8")
    results = [
        af.sum(af.from_bits(ones, "mine")),
        af.sum(x, dtype="mine"),
        af.sum(af.from_bits(ones, "book")),
        af.reduce(scaled, x),
        af.jit(lambda v: af.sum(v) * K)(x),
        af.compile(ir.Function([v], af.sum(v) * K))(x),
        af.compile(ir.Function([v], af.sum(v)), passes=[lambda f: f.replace(body=f.body * K)])(x),
    ]
    plain_sum = af.sum(af.from_bits(ones, "int3"))
    decode = datatype.lowering("llvm.Cast.int8.int3", replace=True)
    decode(lambda code: (code * K).astype("int8"))
    results.append(af.sum(af.from_bits(ones, "int3")))
    print({float(result) for result in results}, plain_sum)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy that can be edited, and that keeps its bytecode."""
    copy = tmp_path_factory.mktemp("installed") / "anyfold"
    return shutil.copytree(Path(anyfold.__file__).parent, copy)


@pytest.fixture
def run(package, tmp_path):
    def run(script, **environment):
        environment |= {"ANYFOLD_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
        return run_script(PRELUDE + script, package, **environment)

    return run


def test_a_later_process_runs_no_pass_and_compiles_nothing(run):
    first = run(BUILT_IN)
    assert "OverflowError" in first and "ValueError" in first
    assert run("    forbid_compiling(), forbid_passes()" + BUILT_IN) == first


def test_a_new_layout_is_compiled_from_the_kept_program(run):
    run("    af.sum(np.ones((9, 9), 'int8'))")
    assert run("    forbid_passes(); print(af.sum(np.ones((9, 18), 'int8')[:, ::2]))") == "81"


def test_what_users_define_is_cached_by_its_meaning(run):
    assert run(USERS, K="2") == "{8.0} 4"
    assert run(USERS, K="3") == "{12.0} 4"
    assert run("    forbid_compiling()" + USERS, K="2") == "{8.0} 4"


def test_c_functions_are_those_of_this_process(run):
    script = """
    K = int(os.environ["K"])
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    scale = datatype.extern(signature(lambda v: v * K), returns="float32")
    print(af.jit(lambda v: af.sum(scale(v)))(np.ones(4, "float32")))
    """
    assert [run(script, K="2"), run(script, K="3")] == ["8.0", "12.0"]


def test_another_compiler_or_processor_starts_afresh(run, package, tmp_path):
    def entries_after(change=""):
        run(f"    {change}\n    af.cast(np.ones(3, 'int8'), 'int16')")
        return sum(path.is_file() for path in tmp_path.rglob("*"))

    count = entries_after()
    assert entries_after("import llvmlite; llvmlite.__version__ += '.1'") == 2 * count
    other_cpu = "kernels.jit.llvm.get_host_cpu_name = lambda: 'generic'"
    assert entries_after(other_cpu) == 3 * count
    edit = f"open({str(package / 'passes' / 'fuse.py')!r}, 'a').write('# edited')"
    assert entries_after(edit) == 3 * count  # it cannot tell which version it is running
    assert entries_after() == 4 * count
