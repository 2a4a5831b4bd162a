"""The `dsp` command: one module for each heading of `dsp --help`, and `main`, `options` and `output`, which they share.

A command parses its options, calls `dataset_platform.api`, and prints the result. To add one, write a function in its
heading's module, list it in `main.HEADINGS`, and add its row to docs/commands.md. These modules import nothing heavy at
the top, so that `dsp --help` starts without Polars.
"""
