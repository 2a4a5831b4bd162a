"""Personal data: finding it (`tags`), masking it (`masking`), and hiding values in Dagster and plans (`redaction`).

Who may read a dataset is decided in `config.access`. Erasing a person is in `lifecycle.erasure`.
"""
