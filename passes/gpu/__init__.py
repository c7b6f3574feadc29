"""What takes the place of `lower_to_loops` on a GPU: threads, warps and blocks."""
