"""The HTTP server of `dsp serve`. It runs without Dagster, and changes nothing except through `dataset_platform.api`.

`api/` has the JSON routes, `odata/` the OData services, and `site/` the pages. The modules beside them are
shared: the app itself, authentication, errors, paging, and the limits on concurrent and stalled clients.
"""
