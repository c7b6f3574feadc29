"""Other libraries' arrays."""

import subprocess
import sys

import numpy as np
import pytest

import anyfold as af

X = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_no_optional_library_is_imported():
    script = """
import sys, anyfold as af
assert af.sum([1, 2]) == 3
print(*{"torch", "jax", "pandas", "xarray", "safetensors", "ml_dtypes"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_lists_and_scalars():
    assert (af.sum(X.tolist()), af.sum(2.5), af.sum(np.float32(3))) == (66, 2.5, 3)
    with pytest.raises(TypeError, match="real numbers"):
        af.sum([1, None])


def test_pandas_and_xarray():
    pandas, xarray = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    for labelled in (pandas.DataFrame(X), xarray.DataArray(X)):
        assert np.shares_memory(af.bits(labelled), np.asarray(labelled))
        assert af.sum(labelled, 1).tolist() == [6, 22, 38]
    assert af.sum(pandas.Series([1.5, None, 2], dtype="Float64"), nan="omit") == 3.5


def test_universal_posits():
    posits = X.astype(pytest.importorskip("universal_dtypes").posit16)
    assert np.shares_memory(af.bits(posits), posits) and af.sum(posits) == 66


def test_jax_arrays_are_read_in_place():
    x = pytest.importorskip("jax.numpy").asarray(X.astype(af.cast(X, "bfloat16").dtype))
    assert af.bits(x).ctypes.data == x.unsafe_buffer_pointer()
    assert af.sum(x) == 66


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_pytorch_in_gives_pytorch_out(torch, name):
    x = torch.from_numpy(X).to(getattr(torch, name)).T[1::2]
    assert af.bits(x).data_ptr() == x.data_ptr()
    greatest, place = af.reduce("max", x, 1, indices=True)
    assert (greatest.dtype, place.dtype) == (x.dtype, torch.int64)
    assert (greatest.tolist(), place.tolist()) == ([9, 11], [2, 2])


def test_other_pytorch_results(torch):
    x, out = torch.from_numpy(X), torch.empty(3)
    assert af.sum(x).shape == () and af.sum(x, 1, out=out) is out and out.tolist() == [6, 22, 38]
    assert af.cast(x, "bfloat16").dtype == torch.bfloat16
    assert af.from_bits(torch.zeros(2, dtype=torch.int16), "bfloat16").dtype == torch.bfloat16
    assert isinstance(af.cast(x, "posit16"), af.Tensor)
    assert isinstance(af.cast(x, "float4_e2m1fn"), np.ndarray)
    named = af.jit(lambda x: {"total": [af.sum(x)]})(x)
    assert isinstance(named["total"][0], torch.Tensor)


def test_like_calls_keep_to_their_own_library_and_data(torch, tmp_path):
    mapped = np.memmap(tmp_path / "x", X.dtype, "w+", shape=X.shape)
    mapped[:] = 3 * X
    add = af.jit(lambda a, b: af.sum(a + b, 1))
    for _ in range(2):
        for factor, x in enumerate((X, torch.from_numpy(2 * X), mapped), 1):
            for result in (af.sum(x, 1), af.dot(x, np.ones(4, X.dtype)), add(0 * X, x)):
                assert type(result) is (torch.Tensor if factor == 2 else np.ndarray)
                assert result.tolist() == [6 * factor, 22 * factor, 38 * factor]
            assert af.sum(x, 1, out=(out := np.empty(3))) is out


def test_packed_fp4_from_pytorch(torch):
    packed = torch.full((2, 16), 0x72, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert af.sum(packed, 1).tolist() == [16 * (1 + 6)] * 2
    scales = torch.tensor([[2.0], [0.5]]).to(torch.float8_e8m0fnu)
    q = af.from_bits(packed, "mxfp4", scales=scales)
    assert q.codes.ctypes.data == packed.data_ptr() and q.tolist() == [[2, 12] * 16, [0.5, 3] * 16]


def test_pytorch_tensors_that_are_refused(torch):
    with pytest.raises(ValueError, match=r"detach\(\)"):
        af.sum(torch.ones(2, requires_grad=True))
    for tensor in (torch.ones(2, device="meta"), torch.ones(2).to_sparse(), torch.ones(2) * 1j):
        with pytest.raises(TypeError, match=r"dense|real"):
            af.sum(tensor)
