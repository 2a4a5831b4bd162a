"""A project as Dagster assets, checks, jobs, schedules and sensors. No other package imports Dagster.

`build` puts the definitions together. The work itself is done through `api`: this package decides when it runs, and
what Dagster may store about it. Deployments name `definitions`, `celery_worker` and `celery_launcher`, so those
modules keep their paths.
"""
