"""One kernel at every stage of compilation, from generic IR down to machine code."""

import numpy as np

import anyfold as af
from anyfold import ir

LINES_SHOWN = 24

COMMENTS = {
    "input": "T is bound, so every operation is built. A reduction is a fold.",
    "fuse": "One map: scalar code that sweeps each row. No temporary holds the cubes.",
    "lower_datatypes": "bfloat16 is gone. Its registered casts are inlined on uint16 codes.",
    "lower_to_loops": "Loops for this layout. Lengths and most strides are arguments.",
    "vectorise": "Loops over lanes have become vectors, with masked tails.",
}

cubes = af.Reducer("cubes", identity=0, lift=lambda v: v * v * v, combine=lambda a, b: a + b)

T = ir.TypeVar("T", kind="dtype")
x = ir.Var("x", ir.TensorType(("rows", "cols"), T))
centred = x.astype("float32") - 1
program = ir.Function([x], af.reduce(cubes, centred, axis=1) / x.shape[1], type_params=[T])


def show(title, text, comment=""):
    lines = str(text).splitlines()
    print(f"\n=== {title} ===  {comment}")
    print("\n".join(lines[:LINES_SHOWN]))
    if len(lines) > LINES_SHOWN:
        print(f"... and {len(lines) - LINES_SHOWN} more lines")


def main():
    array = af.cast(np.linspace(0, 2, 4 * 1000).reshape(4, 1000), "bfloat16")
    kernel = af.compile(program).specialize(array)

    show("as written", program, "The operations marked ? wait for T.")
    previous = None
    for name, stage in kernel.stages.items():
        if stage is not previous:  # a pass with nothing to do returns its argument
            show(name, stage, COMMENTS.get(name, ""))
        previous = stage
    show("LLVM IR", kernel.llvm_ir)
    products = [
        line for line in kernel.assembly.splitlines() if "mul" in line and "imul" not in line
    ]
    show("assembly", "\n".join(products), "Only the float multiplications are shown.")
    print("\nthe mean cube of each centred row:", kernel(array))


if __name__ == "__main__":
    main()
