import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyfold as af
from anyfold import ir
from anyfold.interpreter import interpret
from tests.passes.front import tensor

CUBE = np.arange(48, dtype=np.float32).reshape(2, 4, 6)
LAYOUTS = [
    CUBE,
    np.asfortranarray(CUBE),
    CUBE[::-1, :, ::2],
    np.broadcast_to(CUBE[0, 0], (2, 4, 6)),
]


def test_every_slice_of_a_named_length_follows_python():
    bounds = [None, -4, -2, -1, 0, 1, 2, 5]
    for part in itertools.starmap(slice, itertools.product(bounds, bounds, [1, 2, -1, -3])):
        program = ir.function(lambda x, part=part: x[part], tensor("n", dtype="int64"))
        for values in map(np.arange, range(7)):
            if program.body.shape == (1,) and not values[part].size:
                with pytest.raises(IndexError):
                    interpret(program, values)
            else:
                assert_array_equal(interpret(program, values), values[part], strict=True)


def test_a_slice_of_one_element_broadcasts():
    centred = af.jit(lambda x: x - x[:1] + x[:, -1:] * x[..., 2:3])
    assert_array_equal(centred(CUBE), centred.__wrapped__(CUBE))


def test_a_slice_of_a_slice_has_a_short_length():
    value = ir.Var("x", tensor("n"))
    for _ in range(100):
        value = value[1:][:-1]
    assert str(value[::2][::-3].shape) == "(max(((n - 195) // 6), 0),)"


def test_a_reshape_of_a_reshape_gets_its_lengths_back():
    value = ir.Var("x", tensor("n", "m"))
    for width in range(2, 100):
        value = value.reshape(-1, width).T
    assert value.reshape("n", -1).shape == ("n", "m")


def test_a_generic_function_slices_by_its_own_lengths():
    x = ir.Var("x", ir.TensorType(("n",), dtype := ir.TypeVar("T", "dtype")))
    half = ir.Function([x], x[: x.shape[0] // 2] * x.shape[0], [dtype])
    quarter = af.compile(ir.function(lambda y: half(half(y)), tensor("n")))
    assert quarter(np.ones(8, np.float32)).tolist() == [32, 32]


@pytest.mark.parametrize("array", LAYOUTS)
def test_reshape_follows_numpy_in_any_layout(array):
    def reshaped(x):
        shapes = [(-1,), (8, -1), (2, 2, 2, -1), (x.shape[0], 1, -1), (3, -1)]
        return [*(x.reshape(shape) for shape in shapes), (x - x[0]).T.reshape(-1, 4)[1:]]

    for ours, theirs in zip(af.jit(reshaped)(array), reshaped(array), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_reshaping_around_a_reduction_needs_no_temporary():
    @af.jit
    def scale_groups(x):
        groups = (x + 1).reshape(-1, 32)
        return (groups / af.max(groups, axis=1, keepdims=True)).reshape(x.shape)

    x = np.arange(2**16, dtype=np.float32).reshape(-1, 256)
    groups = (x + 1).reshape(-1, 32)
    assert_array_equal(scale_groups(x), (groups / groups.max(1, keepdims=True)).reshape(x.shape))
    assert scale_groups.specialize(x).llvm_ir.count("ModuleID") == 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.reshape(5, -1), ValueError, r"cannot reshape \(2, 4, 6\) into \(5, 9\)"),
        (lambda x: x.reshape(-2, -24), TypeError, "negative dimension"),
        (lambda x: x.reshape(-1, -1), TypeError, "only one length"),
        (lambda x: x[2], IndexError, "index 2 is outside an axis of length 2"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[::0], ValueError, "cannot be zero"),
        (lambda x: x.transpose(0, 1), TypeError, "do not match"),
        (lambda x: (x[0, 0] + x[0, :, 0])[:2], ValueError, "do not broadcast"),
        (lambda x: (x[0] + x[0].T).reshape(-1), ValueError, "do not broadcast"),
    ],
)
def test_a_view_that_does_not_fit_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        af.jit(function)(CUBE)
