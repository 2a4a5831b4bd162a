"""Change data capture for PostgreSQL. The log only says which keys changed; the SQL connector reads their rows.

- `records`: what the lake notes about each slot and the tables that use it.
- `slot`: a replication slot and its publication, at the server. `published_table` describes a table for it.
- `pgoutput`: decodes the log's messages.
- `capture`: reads a dataset's changes, and advances or drops its slot.
- `retention`: how much log the slots keep, and freeing it after a pull, a drop or maintenance.

A table is right whatever happens to the records or the slot: a pull that cannot prove that the log has every change
since its position compares all rows instead. `records` and `retention` import no driver.
"""
