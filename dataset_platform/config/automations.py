"""The Dagster sensors and schedules that follow from a project's YAML, for code that must not import Dagster."""

from dataclasses import dataclass

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.platform import PlatformConfig
from dataset_platform.config.project import ProjectConfig

MAINTENANCE_SCHEDULE = "daily_maintenance"
MAINTENANCE_CRON = "30 3 * * *"


@dataclass(frozen=True)
class Automation:
    """A sensor or a schedule, by its name in Dagster."""

    name: str
    dataset: str | None = None
    """The dataset that a schedule refreshes."""
    cron: str | None = None
    """A schedule's cron expression. None for a sensor."""
    timezone: str = "UTC"


def automations_of(project: ProjectConfig) -> dict[str, Automation]:
    """The project's sensors and schedules, by name. An invalid dataset adds none."""
    platform = project.platform
    datasets, _ = project.datasets()
    sensor_names = ["outside_overwrites"] if overwritable_connections(platform) else []
    schedules = []
    if project.ids:
        sensor_names += ["outside_loads", "shared_runs", "freshness"]
        if platform.dropzones:
            sensor_names.append("dropzones")
        if project.tracks_incidents:
            sensor_names.append("alerts")
        schedules.append(Automation(MAINTENANCE_SCHEDULE, cron=MAINTENANCE_CRON, timezone=platform.timezone))
    for dataset in datasets:
        config = dataset.config
        if config.watches_connection:
            sensor_names.append(f"files_of_{config.source.connection}")
        if config.watches_inputs:
            sensor_names.append("changed_inputs")
        if config.sinks and project.environment.allows("sinks"):
            sensor_names.append("sinks")
        if config.schedule and dataset.scheduled_with is dataset:
            schedules.append(Automation(f"refresh_{dataset.id}", dataset.id, config.schedule, dataset.timezone))
    sensors = [Automation(name) for name in sensor_names]
    return {automation.name: automation for automation in (*sensors, *schedules)}


def overwritable_connections(platform: PlatformConfig) -> list[str]:
    """The names of the connections whose tables can be masked in place."""
    if not platform.masking:
        return []
    return [
        name
        for name, connection in platform.connections.items()
        if isinstance(connection, SqlConnection) and connection.allow_overwrite
    ]
