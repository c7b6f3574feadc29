"""Loads, keeps and runs machine code. It sees only buffers."""
