"""File readers: each turns the bytes of one format into headers and chunks of raw values, a `ParsedFile`.

A reader knows the dataset only by its `KnownHeaders`. Names, type inference and constraints belong to `conform`.

To add a format, write one module with `read(source, settings, known_headers) -> ParsedFile`, and add one line to
`FILE_FORMATS` in `config/file_formats.py`. `fixed_width.py` is a short example for text, and `parquet.py` for typed
values.

`formats.py` picks the reader. Readers share `byte_source.py` (compression, archives and, through `pgp.py`,
encryption), `text_file.py` (decoding), `layout/` (titles, headers and footers), `records.py` (JSON and XML records as
columns) and `arrow_types.py` (Arrow batches as Polars frames).
"""
