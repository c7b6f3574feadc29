"""Every schedule, on every length of tail. The values are small integers, so sums are exact."""

import numpy as np
import pytest

import anyfold as af

LAYOUTS = {
    "everything": lambda x, n: (x[: 7 * n], None),
    "contiguous": lambda x, n: (x[: 70 * n].reshape(70, n), 1),
    "rows of any count": lambda x, n: (x[: 37 * n].reshape(n, 37), 1),
    "outer": lambda x, n: (x[: 37 * n].reshape(37, n), 0),
    "three columns": lambda x, n: (x[: 9 * n].reshape(3 * n, 3), 0),
    "three long": lambda x, n: (x[: 3 * n].reshape(n, 3), 1),
    "middle": lambda x, n: (x[: 60 * n].reshape(3, n, 20), 1),
    "middle of five columns": lambda x, n: (x[: 15 * n].reshape(3, n, 5), 1),
    "every other": lambda x, n: (x[: 10 * n].reshape(5, 2 * n)[:, ::2], 1),
    "every other column": lambda x, n: (x[: 22 * n].reshape(11, 2 * n)[:, ::2], 0),
    "reversed": lambda x, n: (x[: 5 * n].reshape(5, n)[::-1, ::-1], 1),
    "far apart": lambda x, n: (x[: 35 * n].reshape(5, 7 * n)[:, ::7], 1),
    "axes that do not merge": lambda x, n: (x[: 9 * (n + 3)].reshape(9, n + 3)[:, 3:], None),
}
LENGTHS = [*range(9, 70), 127, 128, 129, 255, 256, 257, 300, 1025, 5000, 40_001]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float32"), ("argmax", "float64"), ("min", "int8")]
)
def test_every_tail_matches_numpy(name, dtype, layout):
    values = np.random.default_rng(1).integers(-120, 120, 70 * LENGTHS[-1]).astype(dtype)
    for length in LENGTHS:
        x, axis = LAYOUTS[layout](values, length)
        np.testing.assert_array_equal(getattr(af, name)(x, axis), getattr(np, name)(x, axis))


ODD_LAYOUTS = {
    "two rows": lambda x: (x[:2002].reshape(2, -1), 0),
    "every seventh": lambda x: (x[::7], None),
    "every second, backward": lambda x: (x[::-2], None),
    "three of four": lambda x: (x[:4004].reshape(-1, 4)[:, :3], None),
    "three of twenty": lambda x: (x[:4020].reshape(-1, 20)[:, :3], 1),
    "small matrices": lambda x: (x[:909].reshape(-1, 3, 3), 1),
    "pooling": lambda x: (x[:1480].reshape(10, 2, 37, 2), (1, 3)),
    "channels": lambda x: (x[:5390].reshape(10, 11, 7, 7), (0, 2, 3)),
    "broadcast": lambda x: (np.broadcast_to(x[:77], (33, 77)), 0),
}


@pytest.mark.parametrize("layout", ODD_LAYOUTS)
def test_narrow_and_strided_layouts_match_numpy(layout):
    values = np.random.default_rng(2).integers(-120, 120, 6000).astype("float32")
    x, axis = ODD_LAYOUTS[layout](values)
    total, (least, position) = af.sum(x, axis), af.reduce("min", x, axis, indices=True)
    axes = tuple(range(x.ndim)) if axis is None else np.atleast_1d(axis)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*np.shape(total), -1)
    np.testing.assert_array_equal(total, rows.sum(-1))
    np.testing.assert_array_equal(least, rows.min(-1))
    np.testing.assert_array_equal(position, rows.argmin(-1))


@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float32"), ("sum", "float64"), ("argmax", "int32")]
)
def test_an_outer_axis_too_large_for_the_caches_matches_numpy(name, dtype):
    values = np.random.default_rng(5).integers(-120, 120, 3_000_000).astype(dtype)
    for columns in (513, 1024, 2999, 9001, 100_003):
        x = values[: values.size // columns * columns].reshape(-1, columns)
        np.testing.assert_array_equal(getattr(af, name)(x, 0), getattr(np, name)(x, 0))


@pytest.mark.parametrize("length", [2, 3, 5, 8])
@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_short_rows_are_written_whole(dtype, length):
    def compare(x):
        top = af.max(x, 1, keepdims=True)
        return top - x, x == top, top

    program = af.jit(compare)
    for rows in (9, 16, 17, 63, 64, 65, 1000):
        x = np.random.default_rng(rows).integers(0, 9, (rows, length)).astype(dtype)
        top = x.max(1, keepdims=True)
        for got, expected in zip(program(x), (top - x, x == top, top), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("order", ["sequential", "pairwise"])
def test_an_ordered_fold_gives_the_same_bits_along_and_across_rows(order):
    acc = af.Accumulator("float16", order=order)
    for shape in [(9, 9), (70, 16), (33, 131), (200, 23)]:
        x = np.random.default_rng(3).normal(size=shape).astype("float16")
        expected = [af.sum(row, acc=acc) for row in x]
        np.testing.assert_array_equal(af.sum(x, 1, acc=acc), expected)
        np.testing.assert_array_equal(af.sum(np.asfortranarray(x), 1, acc=acc), expected)


@pytest.mark.parametrize("shape", [(300_001,), (301, 1001), (3, 100_001), (100_001, 3)])
def test_the_bits_do_not_depend_on_threads_or_address(shape):
    size, before = np.prod(shape), af.get_num_threads()
    values = np.random.default_rng(4).normal(size=size)
    results = set()
    try:
        for threads in (1, 2, 3, 7):
            af.set_num_threads(threads)
            x = np.empty(size + threads)[threads:]
            x[:] = values
            # A new function each time, since a plan is made for the thread count of its day.
            program = af.jit(lambda x: (af.sum(x, 0), af.var(x, -1)))
            results.add(b"".join(each.tobytes() for each in program(x.reshape(shape))))
    finally:
        af.set_num_threads(before)
    assert len(results) == 1


def test_a_state_too_large_for_the_stack_is_refused():
    wide = af.Reducer(
        "wide",
        identity=[0.0] * 256,
        lift=lambda value: [value] * 256,
        combine=lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
        order="pairwise",
    )
    portable = af.Target(af.host_target().triple, "generic", {"avx512bw"})
    with pytest.raises(ValueError, match="on the stack"):
        _ = (
            af.jit(lambda x: af.reduce(wide, x, 0), target=portable)
            .specialize(np.ones((20, 20)))
            .llvm_ir
        )


@pytest.mark.parametrize("inner", [2, 3, 7, 31])
@pytest.mark.parametrize(
    ("name", "dtype", "bound"), [("var", "float64", 2**-45), ("logsumexp", "float32", 2**-19)]
)
def test_many_short_segments_keep_the_error_bound(name, dtype, bound, inner):
    """Equal terms all round one way, so a long plain sum of them drifts."""
    for step in np.linspace(0.01, 0.9, 25):
        x = np.zeros((4096 // inner // 2 * 2, inner + 1), dtype)[:, :inner]
        x[::2] = step
        high = float(x[0, 0])
        exact = high**2 / 4 if name == "var" else np.log(x.size / 2 * (1 + np.exp(high)))
        got, _ = af.reduce((name, "argmax"), x)  # an index keeps the axes in their order
        assert abs(float(got) - exact) <= bound * exact
