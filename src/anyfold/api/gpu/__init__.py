"""Calls on a GPU: its arrays, its kernels, and the plans that launch them."""
