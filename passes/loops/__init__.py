"""The parts of `lower_to_loops`: addresses, schedules and vector widths."""
