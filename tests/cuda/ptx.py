"""Runs the PTX that LLVM writes, as NVIDIA's manual of the instruction set describes it.

Each thread has its own program counter, and they meet only at shuffles and barriers. An
instruction that is not known here raises, so a test cannot pass by skipping one.
"""

import re

import ml_dtypes
import numpy as np

from anyfold.ir.evaluate import fma

NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
TYPES = {
    **{f"{k}{n}": np.dtype(f"{k}{n // 8}") for k in "uf" for n in (16, 32, 64)},
    **{f"s{n}": np.dtype(f"i{n // 8}") for n in (8, 16, 32, 64)},
    **{f"b{n}": np.dtype(f"u{n // 8}") for n in (8, 16, 32, 64)},
    **{name: np.dtype(dtype) for name, dtype in NARROW.items()},
    "u8": np.dtype("u1"),
    "pred": np.dtype(bool),
}
TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
SIGN_OPERATIONS = {"abs": np.abs, "neg": np.negative, "copysign": lambda a, b: np.copysign(b, a)}
OPERATIONS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "mad": lambda a, b, c: a * b + c},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"sqrt": np.sqrt, "rcp": np.reciprocal, "fma": fma, "rem": np.fmod, "cvta": lambda a: a},
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "min": lambda a, b: np.where(a == b, np.where(np.signbit(a), a, b), np.fmin(a, b)),
    "max": lambda a, b: np.where(a == b, np.where(np.signbit(a), b, a), np.fmax(a, b)),
    **SIGN_OPERATIONS,
}
MEETINGS = {"shfl": 32, "bar": 256}


def unsigned(dtype):
    return np.dtype(f"u{dtype.itemsize}")


def canonical(value):
    """Below 64 bits, a GPU's every NaN is positive, with all its other bits set."""
    if value.dtype.kind in "iub" or value.itemsize == 8:
        return value
    bits = value.view(unsigned(value.dtype))
    return np.where(value != value, np.iinfo(bits.dtype).max >> 1, bits).view(value.dtype)


def parse(ptx):
    text = re.sub(r"//.*", "", ptx).partition(".entry")[2].partition("{")[2]
    code, labels = [], {}
    for statement in text.split(";"):
        labels |= dict.fromkeys(re.findall(r"(\$\w+):", statement), len(code))
        statement = re.sub(r"\$\w+:", "", statement).lstrip("{} \t\n")
        if found := re.fullmatch(r"(?:@(\S+)\s+)?([a-z]\S*)\s*(.*)", statement, re.DOTALL):
            operands = re.findall(r"\{[^}]*\}|[^\s,]+", found[3])
            code.append((found[1], *found[2].partition(".")[::2], operands))
    return code, labels


class Grid:
    """`find(address)` gives the address of the allocation around it, and its bytes."""

    def __init__(self, ptx, blocks, threads, params, find):
        self.code, self.labels = parse(ptx)
        self.everyone, self.find, self.own = np.arange(blocks * threads), find, []
        self.registers = {}
        self.running = self.everyone
        block, thread = divmod(self.everyone, threads)
        self.write("%ctaid.x", block)
        self.write("%tid.x", thread)
        for k, value in enumerate(params):
            self.write(f"kernel_param_{k}", np.int64(value))
        owners = {"global": 0 * block, "shared": block, "local": self.everyone}
        declaration = r"\.(global|shared|local) \.align \d+ \.b8\s+(\S+)\[(\d+)\](?: = \{(.*?)\})?"
        for space, name, size, contents in re.findall(declaration, ptx):
            room = -(-int(size) // 16) * 16
            memory = np.zeros(room * (owners[space][-1] + 1), np.uint8)
            known = [int(byte) for byte in contents.split(",") if byte]
            memory[: len(known)] = known
            self.own.append((memory.ctypes.data, memory))
            self.write(name, memory.ctypes.data + room * owners[space])

    def run(self):
        counters = np.zeros_like(self.everyone)
        live, waiting = counters == 0, counters != 0
        while live.any():
            assert (live & ~waiting).any(), "the threads wait for each other for ever"
            place = counters[live & ~waiting].min()
            here = live & (counters == place)
            guard, name, suffix, operands = self.code[place]
            if name in MEETINGS:
                met = here.reshape(-1, MEETINGS[name]).all(1).repeat(MEETINGS[name])
                waiting, here = (waiting | here) & ~met, met
            counters[here] += 1
            self.running = self.everyone[here]
            if guard:
                holds = self.read(guard.lstrip("!"), TYPES["pred"])
                self.running = self.running[holds != guard.startswith("!")]
            if name == "bra":
                counters[self.running] = self.labels[operands[0]]
            elif name == "ret":
                live[self.running] = False
            elif name != "bar" and len(self.running):
                with np.errstate(all="ignore"):
                    self.execute(name, suffix.split("."), *operands)

    def read(self, operand, dtype):
        if operand[0] == "{":
            parts = re.findall(r"[^\s,{}]+", operand)
            each = np.dtype(f"u{dtype.itemsize // len(parts)}")
            return np.stack([self.read(part, each) for part in parts], 1).view(dtype)[:, 0]
        if operand in self.registers:
            bits = self.registers[operand][self.running]
        elif operand[0] == "%":  # LLVM leaves a value that it will not use undefined
            bits = np.full(len(self.running), 0xCDCDCDCD, np.uint64)
        else:
            number = int(re.sub("^0[fd]", "0x", operand).rstrip("U"), 0) % 2**64
            bits = np.full(len(self.running), number, np.uint64)
        return bits != 0 if dtype.kind == "b" else bits.astype(unsigned(dtype)).view(dtype)

    def write(self, operand, value):
        if operand[0] == "{":
            parts = re.findall(r"[^\s,{}]+", operand)
            if value.ndim == 1:
                value = value[:, None].view(f"u{value.itemsize // len(parts)}")
            for part, column in zip(parts, value.T, strict=True):
                self.write(part, column)
            return
        bits = value if value.dtype.kind in "iub" else value.view(unsigned(value.dtype))
        register = self.registers.setdefault(operand, np.zeros(len(self.everyone), np.uint64))
        register[self.running] = bits.astype(np.uint64)

    def memory(self, operand, size):
        base, _, offset = operand.strip("[]").partition("+")
        addresses = self.read(base, TYPES["s64"]) + int(offset or 0)
        assert not (addresses % size).any(), "a misaligned address"
        first = int(addresses[0])
        own = [(start, data) for start, data in self.own if start <= first < start + len(data)]
        start, data, *_ = own[0] if own else self.find(first)
        assert start <= addresses.min() and addresses.max() + size <= start + len(data)
        return data, addresses[:, None] - start + np.arange(size)

    def execute(self, name, words, result, *operands):
        if name == "cvt":
            return self.write(result, self.convert(words, *operands))
        dtype = TYPES[words[-1].removesuffix("x2")]
        lanes = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
        if name == "ld" and words[0] == "param":
            return self.write(result, self.read(operands[0].strip("[]"), dtype))
        if name == "ld":
            data, places = self.memory(operands[0], lanes * dtype.itemsize)
            loaded = data[places].view(dtype)
            return self.write(result, loaded if lanes > 1 else loaded[:, 0])
        if name == "st":
            data, places = self.memory(result, lanes * dtype.itemsize)
            parts = [self.read(part, dtype) for part in re.findall(r"[^\s,{}]+", operands[0])]
            data[places] = np.stack(parts, 1).view(np.uint8)
        elif name == "atom" and "or" in words:
            data, places = self.memory(operands[0], dtype.itemsize)
            np.bitwise_or.at(data, places, self.read(operands[1], dtype)[:, None].view(np.uint8))
        elif words[-1].endswith("x2"):
            pairs = [self.read(x, TYPES["b32"]).view(dtype) for x in operands]
            self.write(result, OPERATIONS[name](*pairs).view(np.uint32))
        else:
            self.write(result, self.compute(name, words, dtype, operands))

    def compute(self, name, words, dtype, operands):
        width = 8 * dtype.itemsize
        a, *others = values = [self.read(operand, dtype) for operand in operands]
        match name, words:
            case "mov", _:
                return a
            case "selp", _:
                return np.where(self.read(operands[2], TYPES["pred"]), a, others[0])
            case "setp", [relation, _]:
                unordered = (a != a) | (others[0] != others[0])
                if relation in ("nan", "num"):
                    return unordered == (relation == "nan")
                return np.where(
                    unordered, relation.endswith("u"), COMPARISONS[relation[:2]](*values)
                )
            case "shl" | "shr", _:
                amount = np.minimum(self.read(operands[1], TYPES["u32"]), width).astype(dtype)
                return a << amount if name == "shl" else a >> amount
            case "shf", [direction, "wrap" | "clamp" as mode, _]:
                pair = others[0].astype(np.uint64) << 32 | a
                amount = others[1] & 31 if mode == "wrap" else np.minimum(others[1], 32)
                return pair << amount >> 32 if direction == "l" else pair >> amount
            case "bfe", _:
                start, length = others
                return a << width - start - length >> width - length
            case "bfi", _:
                base, start, length = others
                field = (1 << length) - 1 << start
                return base & ~field | a << start & field
            case "clz", _:
                return sum((a >> bit == 0).astype(np.uint32) for bit in range(width))
            case "prmt", [_]:
                source = np.stack(values[:2], 1).view(np.int8)
                choices = values[2][:, None] >> np.arange(0, 16, 4)
                chosen = np.take_along_axis(source, choices & 7, 1)
                return np.where(choices & 8, chosen >> 7, chosen).view(np.uint32)[:, 0]
            case "shfl", ["sync", "bfly", _]:
                distance, last, members = others
                assert (last == 31).all() and (members == 2**32 - 1).all() and distance.max() < 32
                return a[np.arange(len(a)) ^ distance]  # whole warps are running
            case "mul", ["hi", _]:
                return (a.astype(object) * others[0].astype(object) >> width).astype(dtype)
            case "mul" | "mad", ["wide", _]:
                wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
                addends = [self.read(operand, wide) for operand in operands[2:]]
                return sum(addends, a.astype(wide) * others[0])
            case "min" | "max", ["NaN", _]:
                return canonical(
                    np.where(np.isnan(a) | np.isnan(others[0]), np.nan, OPERATIONS[name](*values))
                )
        assert set(words[:-1]) <= {"rn", "lo", "to", "global", "local"}, (name, words)
        assert dtype.kind != "f" or "rn" in words or name in ("min", "max", *SIGN_OPERATIONS)
        value = OPERATIONS[name](*values).astype(dtype)
        return value if name in SIGN_OPERATIONS else canonical(value)

    def convert(self, words, *operands):
        *modes, to, source = words
        assert set(modes) <= {"rn", "satfinite", *TO_WHOLE}, words
        to, each = TYPES[to.removesuffix("x2")], TYPES[source.removesuffix("x2")]
        if source.endswith("x2"):
            values = self.read(operands[0], np.dtype(f"u{2 * each.itemsize}"))[:, None].view(each)
        else:  # the first operand goes into the upper half
            values = np.stack([self.read(operand, each) for operand in reversed(operands)], 1)
        if modes and modes[0] in TO_WHOLE:
            values = TO_WHOLE[modes[0]](values)
        if "satfinite" in modes:
            values = np.clip(
                values, -float(ml_dtypes.finfo(to).max), float(ml_dtypes.finfo(to).max)
            )
        converted = canonical(values.astype(to))
        return (
            converted.view(f"u{2 * to.itemsize}")[:, 0]
            if converted.shape[1] > 1
            else converted[:, 0]
        )
