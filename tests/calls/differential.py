"""Runs a random call on many shapes and data sets, and compares it with exact arithmetic."""

import math

import numpy as np

import anyfold as af
from tests.calls import data
from tests.calls.expected import (
    ANYTHING,
    EXTREMES,
    expected,
    expected_blend,
    expected_blocks,
    expected_cast,
    result_type,
)
from tests.calls.generator import draw_shape
from tests.reducers.accumulators.reference import number

CASES = 32
MOODS = ("benign", "benign", "hard", "hard", "awkward")
MOST_SLICES, MOST_TERMS, MOST_EMULATED_TERMS = 12, 6000, 100  # checked exactly, in one case


def _result_types(recipe):
    """Each result's format, with the reduction that gives it."""
    options, results = recipe.options, []
    for name in recipe.names:
        results.append((name, result_type(name, recipe.formats, options)))
        if name in EXTREMES and "indices" in options:
            results.append((f"arg{name}", af.dtype("int64")))
    return results


def _leaves(value):
    return [x for field in value for x in _leaves(field)] if isinstance(value, tuple) else [value]


class Case:
    """The arguments of one call. `values`, `keep` and `initial` broadcast to `shape`."""

    def __init__(self, recipe, shape, mood, rng):
        self.recipe, self.shape, self.options = recipe, shape, dict(recipe.options)
        self.axes = axes = sorted(recipe.axes)
        self.kept = tuple(1 if k in axes else n for k, n in enumerate(shape))
        self.result_shape = self.kept
        if "keepdims" not in self.options:
            self.result_shape = tuple(n for k, n in enumerate(shape) if k not in axes)
        self.operands, self.values = zip(*self._operands(mood, rng), strict=True)
        self.keep, self.initial, self.previous = np.ones((1,) * len(shape), bool), None, None
        if view := recipe.arrays.get("where"):
            self.options["where"], self.keep = data.mask(view, shape, axes, rng)
        if view := recipe.arrays.get("initial"):
            given = data.operand(recipe.initial_format, view, self.result_shape, [], mood, rng, 2)
            self.options["initial"] = given[0]
            self.initial = np.broadcast_to(given[1], self.result_shape).reshape(self.kept)
        first, *others = self.operands
        if view := recipe.arrays.get("out"):
            ((_, dtype),), over = _result_types(recipe), first if rng.random() < 0.3 else None
            out, values = data.output(dtype, view, self.result_shape, mood, rng, over)
            self.options["out"] = out
            self.previous = values.reshape(self.kept) if "beta" in self.options else None
        if (view := recipe.arrays.get("mask")) and isinstance(first, np.ndarray):
            shown = data.mask(view, shape, axes, rng)[1]
            self.operands = np.ma.MaskedArray(first, view.of(~shown, rng)), *others
            self.keep = self.keep & shown

    def _operands(self, mood, rng):
        recipe, shape, rank = self.recipe, self.shape, len(self.shape)
        for k, (dtype, view) in enumerate(zip(recipe.formats, recipe.views, strict=True)):
            if recipe.names != ("matmul",):
                distinct = data.DISTINCT_ROWS if self.axes else MOST_SLICES
                yield data.operand(dtype, view, shape, self.axes, mood, rng, distinct)
                continue
            missing, inner = (rank - 3, rank - 3) if k else (rank - 1, rank - 2)
            own = shape[:missing] + shape[missing + 1 :]
            given, values = data.operand(dtype, view, own, [inner], mood, rng)
            yield given, np.expand_dims(values, missing)

    def call(self, *operands):
        names, axes, operands = self.recipe.names, self.recipe.axes, operands or self.operands
        if names in (("cast",), ("matmul",)):
            return getattr(af, names[0])(*operands, **self.options)
        axis = None if len(axes) == len(self.shape) else axes if len(axes) > 1 else axes[0]
        if len(names) > 1:
            return af.reduce(names, *operands, axis, **self.options)
        return getattr(af, names[0])(*operands, axis, **self.options)

    def slice_hashes(self, rng):
        """For each result, a number that is the same wherever the same elements go into it."""
        hashes = np.zeros(self.kept, np.uint64)
        starts = [each for each in (self.initial, self.previous) if each is not None]
        for array in (*self.values, self.keep, *starts):
            words = array.view(np.uint64) if array.itemsize == 8 else array.astype(np.uint64)
            along = [n if k in self.axes else 1 for k, n in enumerate(array.shape)]
            mixed = (words ^ words >> 32) * (rng.integers(0, 2**64, along, np.uint64) | 1)
            hashes += mixed.sum(tuple(self.axes), keepdims=True)
        return hashes.ravel()

    def expect(self, position, name, dtype):
        """What the result at this flat position may be, or the class of the error."""
        where = np.unravel_index(position, self.kept)
        key = tuple(slice(None) if k in self.axes else i for k, i in enumerate(where))
        arrays = (*self.values, self.keep)
        *rows, keep = (np.ravel(np.broadcast_to(x, self.shape)[key]) for x in arrays)
        starts = self.initial, self.previous
        initial, previous = (None if x is None else number(x[where].item()) for x in starts)
        call = name, self.recipe.formats, self.options, dtype
        try:
            with np.errstate(all="ignore"):
                if name == "cast":
                    return expected_cast(number(rows[0].item()), **self.options)
                if "alpha" in self.options:
                    return expected_blend(*call, previous, rows, keep, initial)
                return expected(*call, rows, keep, initial)
        except (ValueError, OverflowError) as error:
            if error.args:
                raise
            return type(error)

    def check(self, rng):
        """Whether it gave values, where it might rightly have raised."""
        if isinstance(to := self.options.get("dtype"), af.formats.Block):
            return self._check_quantised(to)
        types, hashes = _result_types(self.recipe), self.slice_hashes(rng)
        positions = rng.permutation(np.unique(hashes, return_index=True)[1])
        length = math.prod(self.shape[k] for k in self.axes)
        out = af.bits(self.options.get("out", 0))
        before = out.copy()
        try:
            results = _leaves(self.call())
        except (ValueError, OverflowError) as error:
            has_no_choice = not length and any(name.endswith(EXTREMES) for name, _ in types)
            reasons = (self.expect(at, *each) for at in positions for each in types)
            is_excused = has_no_choice and not len(positions)
            if not (is_excused or any(each in (type(error), ANYTHING) for each in reasons)):
                raise
            assert np.array_equal(out, before), "out was written to by a call that raised"
            return False
        is_emulated = isinstance(self.options.get("acc"), af.Accumulator)
        affordable = (MOST_EMULATED_TERMS if is_emulated else MOST_TERMS) // max(length, 1)
        positions = positions[: min(max(affordable, 2), MOST_SLICES)]
        assert results[0] is self.options.get("out", results[0])
        for result, (name, dtype) in zip(results, types, strict=True):
            assert (af.dtype(result.dtype), result.shape) == (dtype, self.result_shape), name
            codes = np.ravel(af.bits(result)).astype(dtype.unsigned.numpy)
            values = data.values_of(codes, dtype)
            for at in positions:
                allowed = self.expect(at, name, dtype)
                _, distinct = np.unique(codes[alike := hashes == hashes[at]], return_index=True)
                for got in values[alike][distinct].tolist():
                    is_right = not isinstance(allowed, type) and allowed.admits(got)
                    assert is_right, f"{name} gave {got!r} for slice {at}, not {allowed}"
        if getattr(self.options.get("acc"), "seed", None) and "out" not in self.options:
            tidy = self.call(*[operand.copy() for operand in self.operands])
            np.testing.assert_array_equal(*(np.asarray(x, float) for x in (tidy, results[0])))
        return True

    def _check_quantised(self, to):
        result, x = self.call(), np.broadcast_to(self.values[0], self.shape).astype("float64")
        assert (result.dtype, result.shape) == (to, self.shape)
        if x.size:
            np.testing.assert_array_equal(np.asarray(result), expected_blocks(x, to))
        return True


def prepare(recipe):
    """Make the data, which takes some casts of its own."""
    for dtype in (*recipe.formats, recipe.initial_format):
        for each in data.scalar_formats(dtype):
            data.pool_of(each)


def draw_case(recipe, seed, count):
    rng = np.random.default_rng([seed, count])
    size = {7: "long", 15: "broad" if seed % 5 else "beyond the caches", 23: "long"}.get(count)
    shape = draw_shape(recipe, rng, size or "short", empty=count == 9 and seed % 4 == 0)
    return Case(recipe, shape, MOODS[count % len(MOODS)], rng), rng


def check_recipe(recipe, seed, cases=CASES):
    """Yields for each case whether it gave values."""
    for count in range(cases):
        case, rng = draw_case(recipe, seed, count)
        try:
            yield case.check(rng)
        except Exception as error:
            error.add_note(f"in case {count}, of shape {case.shape}, of {recipe}")
            raise
