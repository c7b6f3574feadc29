import copy

import numpy as np
import pytest

import anyfold as af
from anyfold.formats import Block
from tests.ops.blocks import pack, sample

X = sample(4, 6, 71)
s_ = np.s_


def from_values(fmt, shape=X.shape):
    return af.cast(X.ravel()[: np.prod(shape)].reshape(shape), fmt)


def decode(tensor):
    """Without a kernel for each layout of view."""
    return np.asarray(tensor.copy())


def test_a_tensor_shows_values_and_never_codes():
    t = af.cast(np.array([[1.5, -2], [0.25, 8]]), "posit16")
    assert (t.shape, t.ndim, t.size, t.nbytes, len(t)) == ((2, 2), 2, 4, 8, 2)
    assert (t.scales, t.tensor_scale, t.packing) == (None, None, "none")
    assert repr(t) == "Tensor([[ 1.5 , -2.  ],\n        [ 0.25,  8.  ]], dtype=posit16)"
    assert t.tolist() == [row.tolist() for row in t] == [[1.5, -2], [0.25, 8]]
    assert (float(t[0, 0]), int(t[1, 1]), f"{t[1, 0]:.3f}") == (1.5, 8, "0.250")
    assert t[0, 1] == -2 and t[0, 1] < t[0, 0] and t[0, 0]
    with pytest.raises(TypeError, match="single number"):
        float(t)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(t, copy=False)


def test_wide_integers_decode_exactly():
    assert af.cast(np.array([2**59 - 1]), "int60").tolist() == [2**59 - 1]


@pytest.mark.parametrize("key", [1, s_[1, 2, 3], s_[::-1, None, 2], s_[[0, 3], ..., 1:9], X > 0])
def test_plain_codes_index_as_numpy_does(key):
    t = from_values("posit8")
    np.testing.assert_array_equal(t[key].codes, t.codes[key], strict=True)
    assert t[key].dtype is t.dtype


def test_views_share_memory_and_copies_do_not():
    for t in (from_values("posit8"), from_values("mxfp4")):
        for view in (t[1], t.T, t.reshape(24, -1), t.transpose(1, 0, 2)):
            assert np.shares_memory(view.codes, t.codes)
        for other in (t.copy(), copy.deepcopy(t)):
            assert not np.shares_memory(other.codes, t.codes)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[..., 32:][1],
        lambda x: x[::-2, -1, :64],
        lambda x: x[[3, 0], 1:3].reshape(4, 71),
        lambda x: x[None, 0, ..., 64:],
        lambda x: x.transpose(2, 0, 1)[32:, 2].T,
        lambda x: x[..., :64].reshape(-1, 32),
        lambda x: x[0, :, 5:5],
    ],
)
def test_views_that_keep_blocks_whole(view):
    q = from_values("nvfp4")
    np.testing.assert_array_equal(decode(view(q)), view(np.asarray(q)), strict=True)


def test_views_of_tiles_rows_and_whole_tensors():
    for fmt, view in [
        (Block("int8", (2, 8)), lambda x: x[1, 2:, 8:24].T),
        (Block("int8", "row"), lambda x: x[1, ::2, 3:40:3]),
        (Block("int8"), lambda x: x[..., 1].reshape(2, -1)),
    ]:
        q = from_values(fmt)
        np.testing.assert_array_equal(decode(view(q)), view(np.asarray(q)), strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[..., 16:],
        lambda x: x[..., :40],
        lambda x: x[..., ::2],
        lambda x: x[..., ::-1],
        lambda x: x[0, 0, 0],
        lambda x: x[..., [0, 1]],
        lambda x: x.T[1:],
        lambda x: x.reshape(-1),
        lambda x: x[..., :64].T.reshape(-1, 32),
    ],
)
def test_a_view_that_would_cut_a_block_raises(view):
    with pytest.raises(ValueError, match="would cut the blocks"):
        view(from_values("mxfp4"))


def test_bad_indices():
    q = from_values("mxfp4")
    for key in (4, s_[0, -7], s_[0, 0, :, 0], [9]):
        with pytest.raises(IndexError):
            q[key]
    with pytest.raises(ValueError, match="reshape"):
        q.reshape(5, -1)


def test_packed_codes_without_scales_take_any_index():
    codes = np.arange(14, dtype="uint8").reshape(2, 7)
    t = af.from_bits(pack(codes), "uint4", shape=(2, 7))
    assert np.shares_memory(t[:, 2:5].codes, t.codes)
    assert t[:, 2:5].tolist() == codes[:, 2:5].tolist()
    assert t[:, 1::3].codes.tolist() == codes[:, 1::3].tolist()


def test_a_long_repr_decodes_only_the_edges():
    q = af.cast(np.arange(2010, dtype="float32") % 4, "mxfp4")
    assert repr(q) == "Tensor([0., 1., 2., ..., 3., 0., 1.], shape=(2010,), dtype=mxfp4)"


def test_the_constructor_checks_its_codes():
    with pytest.raises(TypeError, match="uint16"):
        af.Tensor(np.zeros(3, "uint8"), "posit16")
    with pytest.raises(TypeError, match="scales"):
        af.Tensor(np.zeros(3, "uint8"), "mxint8")
