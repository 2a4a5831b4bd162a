"""Open problems: the one source of facts for `dsp status`, `dsp list`, alerts, Dagster's checks and metrics."""
