"""What all sources of rows share: a pull is written to a file, which then loads like any other."""
