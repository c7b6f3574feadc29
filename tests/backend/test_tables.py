"""Every way of reading a table gives its entries, on each processor that this one can stand for."""

import numpy as np
import pytest

import anyfold as af
from anyfold import ir
from tests.processors import PLATFORMS, X86_LEVELS

LEVELS = {level: features for level, (_, features) in X86_LEVELS.items()}
LEVELS["avx512"] = LEVELS["avx2"] | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
LEVELS["vbmi"] = LEVELS["avx512"] | {"avx512vbmi"}


def x86(level):
    host = af.host_target()
    if not host.is_x86 or not LEVELS[level] <= host.features:
        pytest.skip(f"this processor lacks {level}")
    return af.Target(host.triple, "x86-64", LEVELS[level])


def tables():
    rng = np.random.default_rng(3)

    def random(length, dtype):
        return rng.integers(0, 256, length * np.dtype(dtype).itemsize, np.uint8).view(dtype)

    magnitudes = random(128, "uint16").astype(np.uint32) >> 1 << 16
    return [
        random(200, "uint8"),
        random(5, "int16"),
        random(64, "uint16"),
        random(13, "uint32"),
        random(7, "uint64"),
        random(16, "uint64"),
        np.tile(random(32, "uint8"), 8),
        np.append(magnitudes, magnitudes | 1 << 31),
        random(40, "uint8") > 127,
    ]


@pytest.mark.parametrize("level", LEVELS)
def test_lookups_give_the_entries_and_the_last_past_the_end(level):
    index = np.random.default_rng(4).permutation(np.arange(256 * 3 + 7).astype(np.uint8))
    read = af.jit(lambda k: tuple(ir.lookup(table, k) for table in tables()), target=x86(level))
    for table, result in zip(tables(), read(index), strict=True):
        np.testing.assert_array_equal(result, table.take(index, mode="clip"))


def test_a_wide_index_is_not_cut_short():
    index, table = np.array([0, 5, 256, 257, 2**40, -1] * 20), np.arange(16, dtype=np.float32)
    assert af.jit(lambda k: ir.lookup(table, k))(index).tolist() == [0, 5, 15, 15, 15, 15] * 20


@pytest.mark.parametrize(
    ("level", "name", "instruction"),
    [
        ("avx2", "float4_e2m1fn", "vpshufb"),
        ("avx512", "nf4", "vpermps|vpermd"),
        ("vbmi", "float8_e4m3fn", "vpermi2b|vpermt2b"),
        ("vbmi", "posit8", "vpermi2b|vpermt2b"),
    ],
)
def test_sums_of_narrow_formats_permute(level, name, instruction):
    x = af.cast(np.linspace(-1, 1, 1001) ** 2, name)
    total = af.jit(lambda x: af.sum(x), target=x86(level))
    assert total(x) == pytest.approx(np.asarray(x, np.float64).sum(), rel=2**-20)
    assert any(each in total.specialize(x).assembly for each in instruction.split("|"))


def test_neon_reads_tables_from_registers():
    total = af.jit(lambda x: af.sum(x), target=PLATFORMS["linux-arm"])
    assert "tbl" in total.specialize(af.cast(np.ones(1000), "float4_e2m1fn")).assembly


@pytest.mark.parametrize("level", ["avx2", "avx512"])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2"])
def test_codes_that_are_the_high_half_of_a_native_float(level, name):
    x = af.from_bits(np.arange(2**16 - 3).astype(af.dtype(name).numpy), name)
    widened = af.jit(lambda x: x.astype("float32"), target=x86(level))(x)
    np.testing.assert_array_equal(widened, x.astype(np.float32))
