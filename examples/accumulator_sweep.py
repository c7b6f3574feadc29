"""How wide must an accumulator be? The error of one matmul, for each width of its mantissa."""

import numpy as np

import anyfold as af

MANTISSA_BITS = (4, 7, 10, 13, 16, 20, 23)


def main():
    rng = np.random.default_rng(0)
    a = af.cast(rng.standard_normal((64, 4096)), "float8_e4m3fn")
    b = af.cast(rng.standard_normal((4096, 64)), "float8_e4m3fn")
    truth = af.matmul(a, b, acc="exact", dtype="float64")

    def error(acc):
        product = np.asarray(af.matmul(a, b, acc=acc), np.float64)
        return np.linalg.norm(product - truth) / np.linalg.norm(truth)

    print(f"{'accumulator':12} {'nearest':>10} {'truncating':>10} {'in blocks':>10}")
    for bits in MANTISSA_BITS:
        dtype = f"float_e8m{bits}"
        models = (
            af.Accumulator(dtype),
            af.Accumulator(dtype, rounding="toward_zero"),
            af.Accumulator(dtype, rounding="toward_zero", block=128, outer="float32"),
        )
        print(f"{dtype:12}", *(f"{error(model):10.1e}" for model in models))
    print(f"An H100's tensor cores: {error(af.tensor_core('h100', a.dtype)):.1e}")


if __name__ == "__main__":
    main()
