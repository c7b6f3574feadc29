import itertools

import pytest

from anyfold import datatype, ir

_serial = itertools.count()


@pytest.fixture
def name():
    """A name that no format has."""
    return f"fresh{next(_serial)}"


@pytest.fixture
def top_bits(name):
    """Registers a user's format that keeps the high bits of a float32, and so truncates."""

    def register(bits=16, **options):
        dtype = datatype.register(name, bits, **options)

        @datatype.lowering(f"llvm.Cast.float32.{name}")
        def decode(code):
            return ir.reinterpret(code.astype("uint32") << 32 - bits, "float32")

        @datatype.lowering(f"llvm.Cast.{name}.float")
        def encode(value):
            word = ir.where(value != value, 0x7FC00000, ir.reinterpret(value, "uint32"))
            return (word >> 32 - bits).astype(dtype.storage)

        return dtype

    return register
