"""Open problems: the one source for `dsp status`, `dsp list`, alerts, Dagster's checks and the server's metrics.

`finder.py` runs the detectors of `detectors.py`. Those read the table itself, or the summary of its reports that
`report_summary.py` keeps. `dismiss.py` closes problems that will not be fixed.
"""
