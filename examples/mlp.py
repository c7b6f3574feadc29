"""Layer norm, a small MLP and softmax, run in several formats by changing one type argument.

Every activation and weight is held in that format, and every elementwise operation rounds to it.
Reductions accumulate wide, and round their result once.
"""

import numpy as np

import anyfold as af
from anyfold import ir

FORMATS = ("float32", "posit16", "float8_e4m3fn")


def softmax(x):
    e = ir.exp(x - af.max(x, axis=-1, keepdims=True))
    return e / af.sum(e, axis=-1, keepdims=True, dtype=x.dtype)


def layer_norm(x):
    centred = x - af.mean(x, axis=-1, keepdims=True, dtype=x.dtype)
    return centred / af.std(x, axis=-1, keepdims=True, dtype=x.dtype)


def linear(x, weights):
    return af.matmul(x, weights.astype(x.dtype), dtype=x.dtype)


@af.jit
def classify(x, first, second, dtype):
    hidden = ir.maximum(linear(layer_norm(x.astype(dtype)), first), 0)
    return softmax(linear(hidden, second)).astype("float64")


def main():
    random = np.random.default_rng(0)
    x = random.normal(size=(256, 32))
    first, second = random.normal(0, 0.25, (32, 64)), random.normal(0, 0.25, (64, 10))

    normal = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    scores = np.exp(np.maximum(normal @ first, 0) @ second)
    exact = scores / scores.sum(1, keepdims=True)

    print(f"{'format':15}{'largest error':>15}{'same class':>12}")
    for dtype in FORMATS:
        probabilities = classify(x, first, second, dtype)
        error = np.abs(probabilities - exact).max()
        agreement = np.mean(probabilities.argmax(1) == exact.argmax(1))
        print(f"{dtype:15}{error:15.1e}{agreement:12.1%}")


if __name__ == "__main__":
    main()
