"""A Tensor's format and layout as plain data, from which another process can make them again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from attrs import asdict

from anyfold import datatype, dtypes, ir
from anyfold.api.stored import Array, Stored
from anyfold.api.tensor import Tensor
from anyfold.datatype import keys, registry
from anyfold.datatype.invoke import invoke
from anyfold.datatype.keys import Operation
from anyfold.datatype.tabulate import MAX_ENUMERATED_BITS
from anyfold.dtypes import DataType, Limits, names
from anyfold.formats import Block, Float, Table
from anyfold.formats.family import definition_of
from anyfold.ir.evaluate import Evaluator
from anyfold.ir.intrinsics import INTRINSICS
from anyfold.ir.target import ANY_TARGET
from anyfold.ops.blocks import Storage

VERSION = 1

Record: TypeAlias = dict[str, Any]

_SAMPLES = 32
_SPREAD = 0x9E3779B97F4A7C15  # its multiples fall evenly over all 64-bit codes


def describe(stored: Stored, *, with_code: bool) -> Record:
    """All but the arrays. Without `with_code` it is JSON, and lacks the lowerings users wrote."""
    dtype, *layout = stored.storage
    described = _describe_format(dtype, with_code)
    return {"version": VERSION, "format": described, "layout": layout, "shape": stored.shape}


def restore(record: Record, arrays: tuple[Array, ...]) -> Tensor:
    """The reverse of `describe`. Pickles call this by its name."""
    if record["version"] != VERSION:
        raise ValueError(
            f"this Tensor was stored in version {record['version']} of the layout, and this "
            f"Anyfold reads version {VERSION}; upgrade it"
        )
    blocks, packed_axis, high_first = record["layout"]
    storage = Storage(_define(record["format"]), tuple(blocks), packed_axis, bool(high_first))
    return Tensor.of(Stored(storage, tuple(record["shape"]), arrays).checked())


def _describe_format(dtype: DataType, with_code: bool) -> Record:
    if isinstance(dtype, Block):
        element, scale = (_describe_format(part, with_code) for part in dtype.factors[:2])
        options = {"block": dtype.block, "tensor_scale": dtype.has_tensor_scale}
        return {"element": element, "scale": scale, **options}
    record: Record = {"name": dtype.name}
    is_amended = dtype.is_custom and registry.declarations[dtype].amended
    definition = None if is_amended else definition_of(dtype)
    if isinstance(definition, Table):
        return record | {"values": list(map(float.hex, definition.values.tolist()))}
    if isinstance(definition, Float):
        layout = definition.layout
        return record | {"float": asdict(layout) | {"specials": str(layout.specials)}}
    if definition is not None or not dtype.is_custom:
        return record  # the name says it all
    record |= {"bits": dtype.bits, "samples": _samples(dtype)}
    if with_code:
        declared = registry.declaration_of(dtype)
        lowerings = dict(_lowerings(dtype))
        decode = Operation.cast(registry.value_type(dtype) or dtype, dtype)
        record["lowerings"] = lowerings if f"llvm.{decode}" in lowerings else None
        record["limits"] = declared.limits and asdict(declared.limits)
        promises = {"kind": dtype.kind, "order": declared.order, "rounding": declared.rounding}
        record["promises"] = {key: value and str(value) for key, value in promises.items()}
    return record


def _define(record: Record) -> DataType:
    if "element" in record:
        element, scale = _define(record["element"]), _define(record["scale"])
        return Block(element, record["block"], scale, tensor_scale=record["tensor_scale"])
    name = record["name"]
    known = names.find(name)
    if known is None and "values" in record:
        Table(name, map(float.fromhex, record["values"]))
    elif known is None and "float" in record:
        Float(**record["float"], name=name)
    elif known is None and record.get("lowerings"):
        limits = record["limits"] and Limits(**record["limits"])
        datatype.register(name, record["bits"], limits=limits, **record["promises"])
        for key, function in record["lowerings"].items():
            datatype.lowering(key)(_as_rule(function))
    elif known is None:
        raise ValueError(f"this Tensor's format is {name!r}; register that format first")
    elif not _agrees(known, record):
        raise ValueError(f"{name} is registered here with other values than this Tensor's {name}")
    return dtypes.dtype(name)


def _agrees(dtype: DataType, record: Record) -> bool:
    if "samples" in record:
        return [dtype.bits, _samples(dtype)] == [record["bits"], record["samples"]]
    return _describe_format(dtype, with_code=False) == record


def _samples(dtype: DataType) -> list[str]:
    """The values of a few codes, which tell whether two formats of one name are the same."""
    codes = np.array(
        [(k * _SPREAD % 2**64) >> (64 - dtype.bits) for k in range(_SAMPLES)], dtype.numpy
    )
    code = ir.Var("code", dtype.storage)
    value = datatype.lower(ir.reinterpret(code, dtype).astype(dtypes.float64), ANY_TARGET)
    values = np.broadcast_to(Evaluator({code: codes}).run(value), codes.shape)
    return list(map(float.hex, values.tolist()))


def _lowerings(dtype: DataType) -> Iterator[tuple[str, ir.Function]]:
    """A format's lowerings, as native IR. C functions stay behind, and so do rounding modes."""
    calls = [keys.CALL + name for name in INTRINSICS]
    own = (*keys.ARITHMETIC, *keys.COMPARISONS, "MinValue", "MaxValue", *calls)
    operations = [Operation(name, (dtype,)) for name in own]
    for native in dtypes.NATIVE:
        operations += [Operation.cast(native, dtype), Operation.cast(dtype, native)]
    for operation in operations:
        if (rule := registry.find_rule("llvm", operation)) is None:
            continue
        source = operation.formats[-1]
        codes = [ir.Var("operand", source.storage) for _ in range(operation.arity)]
        operands = [ir.reinterpret(code, source) for code in codes]
        body = datatype.lower(invoke(rule, operation, operands), ANY_TARGET)
        if any(isinstance(node, ir.ExternCall) for node in ir.walk(body)):
            if operation.name != "Cast" or source is not dtype or dtype.bits > MAX_ENUMERATED_BITS:
                continue
            body = ir.lookup(datatype.decode_all(dtype), codes[0], operation.result)
        yield f"llvm.{operation}", ir.Function(codes, body)


def _as_rule(function: ir.Function) -> registry.Rule:
    return lambda *operands: ir.apply(function, operands)
