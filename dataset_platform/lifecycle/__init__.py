"""Everything that changes a table other than a load: undo, reload, backups, maintenance, drop, rename and erasure.

Most operations are a `TableChange` (see `change.py`), which can be shown as a plan and then applied in one commit.
"""
