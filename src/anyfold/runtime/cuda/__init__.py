"""NVIDIA's driver, and arrays that other libraries keep on its GPUs."""
