"""One pass a file. `pipeline` puts them in order.

`layout` and `partition` choose what the loops are written for, and `contents` and `tuples` hold
what several passes share. `loops/` has the schedules of a CPU, and `gpu/` those of a GPU.
"""
