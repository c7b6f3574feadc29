"""Anyfold against the fastest of its peers. Run `python -m benchmarks --help` for the options."""
