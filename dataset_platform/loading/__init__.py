"""One load of a dataset, from the request to the report. Everything that writes a source's rows to a table is here.

A load goes through these modules, in this order:

- `run`: the entry point. It runs the steps below inside a `transaction`, which retries after a conflict.
- `deliveries/`: finds what is new in the source (files, a pull or a derived result), and yields each `Delivery`.
- `write`: applies a delivery to the pending commit. It is the only write path, also for previews, plans and reloads.
- `file_loader`: reads and conforms one item of a delivery, and evolves the table's schema.
- `modes/`: combines the item's rows with the stored rows, by the strategy of the load mode.
- `finish`: applies retention and the table's checks, and sums up the report.

`streaming_writer` is a fast path, and so is `small_files` with the `group_*` modules.
`blocklist/` keeps the rows of erased people out.
"""
