"""Where a dataset's rows come from. Nothing here writes to a table: that is the job of `loading`.

- `files`: named files, dropzones, and watched folders on disk, SFTP, S3 or Azure.
- `sql`, `rest`, `salesforce`, `business_central`: one package per connector. See `connectors` to add one.
- `pulls`: what those connectors share, such as cursors and the row writer.
- `cdc`: PostgreSQL's change log, which tells a pull which keys to read.
- `derived`: results computed from other datasets.
"""
