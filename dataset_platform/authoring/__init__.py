"""Writes and edits a project's files for the user: `dsp add`, `dsp tag`, `dsp access request` and `dsp init`.

A new dataset is described as a `NewDataset`, by `from_data` or `from_sql`, and then written. An existing file is
changed with `yaml_edits`, which keeps its comments and layout. Every new text is validated before it is written.
"""
