"""Everything that is stored in the lake, and how it changes. No other package uses deltalake.

To read a table, open a `snapshot.Snapshot`. To change it, build a `pending_commit.PendingCommit` inside a
`workspace.Workspace` and commit that: schema, rows and ledger then change in one Delta commit.

- `delta`: the Delta Lake format.
- `ledger`: which files and pulls a table has loaded.
- `reports`: the outcome of each run.
- `originals`, `quarantine`, `backups`: what a table keeps beside its rows.
- `vacuum`, `relocation`, `external_changes`: clean-up, drop and rename, and writes by other tools.
- `audit`, `heartbeats`: records that belong to the whole lake.

Nothing here decides what to load. docs/architecture.md lists the files, and the rules that make pauses safe.
"""
