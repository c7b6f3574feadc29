"""Operations written once, for any namespace `xp` that follows NumPy's names."""

EPSILON = 1e-5
QUANTISED = "float8_e4m3fn"


def fused_programs(xp, round_trip) -> dict:
    """Programs over the rows of a matrix. `round_trip` rounds to `QUANTISED` and widens again."""

    def softmax(x):
        e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
        return e / xp.sum(e, axis=-1, keepdims=True)

    def rms_norm(x):
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + EPSILON)

    def layer_norm(x):
        centred = x - xp.mean(x, axis=-1, keepdims=True)
        return centred / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + EPSILON)

    def cosine_distance(a, b):
        squares = xp.sum(a * a, axis=-1) * xp.sum(b * b, axis=-1)
        return 1 - xp.sum(a * b, axis=-1) / xp.sqrt(squares)

    def quantisation_error(x):
        error = x - round_trip(x)
        return xp.mean(error * error, axis=-1)

    programs = (softmax, rms_norm, layer_norm, cosine_distance, quantisation_error)
    return {program.__name__: program for program in programs}


def array_operations(xp, dtype_named) -> dict:
    """All that NumPy and JAX spell alike."""

    def logsumexp(x, axis=None):
        x = x if x.dtype.kind == "f" else x.astype(float)
        top = xp.max(x, axis, keepdims=True)
        return xp.log(xp.sum(xp.exp(x - top), axis)) + xp.squeeze(top, axis)

    return {
        "sum": xp.sum,
        "max": xp.max,
        "argmax": xp.argmax,
        "absmax": lambda x, axis=None: xp.max(xp.abs(x), axis),
        "norm2": lambda x, axis=None: xp.linalg.norm(x, axis=axis),
        "var": xp.var,
        "nanmean": xp.nanmean,
        "logsumexp": logsumexp,
        "matmul": xp.matmul,
        "cast": lambda x, format: x.astype(dtype_named(format)),
        **fused_programs(xp, lambda x: x.astype(dtype_named(QUANTISED)).astype(x.dtype)),
    }
