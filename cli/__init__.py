"""The `dtrunp` command. Each subcommand's module parses its options, calls the library and prints.

`--help` must stay fast, so no module here imports NumPy, Numba or Rich when it is loaded. The names
in `dtrunp` load on first use, and result types are imported only for type checking.
"""
