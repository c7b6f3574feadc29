"""What users call: the array functions, `compile`, `jit` and `Tensor`.

A call goes through these files in turn:

    functions, casts, jit    the entry points; `calls` sorts their options from their operands
    arguments, parameters    the operands as arrays, and as the parameters of an IR function
    specialiser              finds the program and the plan that suit them
    program                  runs the tensor passes, once for each signature
    placement, kernels       lay the tensors out, and compile each loop nest for its layout
    plan                     packs the kernels and their arguments for the runtime

`gpu/` takes the place of `kernels` and `plan` on a GPU, and `dask/` runs programs by chunks.
"""
