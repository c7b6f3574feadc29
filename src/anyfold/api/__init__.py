"""What users call: the array functions, `compile`, `jit` and `Tensor`."""
