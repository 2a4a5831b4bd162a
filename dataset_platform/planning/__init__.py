"""`dsp plan`: a dry run of a config change. Nothing here changes a table, contacts a source or runs a user's Python.

There are two entry points, `against_tables` and `against_ref` (a git ref). Both return a `plan.Plan`, which `render`
prints. They are built from:

- `settings_diff`: which settings changed.
- `config_effects`: the effects that follow from the YAML alone.
- `trial` and `table_effects`: the effects on a stored table, found by running a load's steps without committing.
- `table_copy`: a temporary table for the result of a trial run, which is compared and then read downstream.
- `column_impact`: what a changed column breaks downstream. It predicts each dataset's next schema with
  `predicted_schema`, `derived_schema` and `column_references`.
"""
