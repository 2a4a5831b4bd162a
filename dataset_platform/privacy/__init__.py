"""Personal data: finding it (`tags`), masking it (`masking`), and keeping values out of Dagster and plans (`redaction`).

Who may read a dataset is decided in `config.access`. Erasing a person is in `lifecycle.erasure`.
"""
