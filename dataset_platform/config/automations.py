"""The sensors and schedules that a project's YAML declares, for code that must not import Dagster."""

from dataclasses import dataclass

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.platform import PlatformConfig
from dataset_platform.config.project import ProjectConfig

MAINTENANCE_SCHEDULE = "daily_maintenance"
MAINTENANCE_CRON = "30 3 * * *"


@dataclass(frozen=True)
class Automation:
    """A sensor or a schedule, under its name in Dagster."""

    name: str
    dataset: str | None = None
    """The dataset that a schedule refreshes."""
    cron: str | None = None
    """None for a sensor."""
    timezone: str = "UTC"


def automations_of(project: ProjectConfig) -> dict[str, Automation]:
    """By name. A dataset whose YAML is wrong declares none."""
    platform = project.platform
    datasets, _ = project.datasets()
    sensors = ["outside_overwrites"] if overwritable_connections(platform) else []
    schedules = []
    if project.ids:
        sensors += ["outside_loads", "freshness"]
        if platform.dropzones:
            sensors.append("dropzones")
        if platform.alerts.can_send:
            sensors.append("alerts")
        schedules.append(Automation(MAINTENANCE_SCHEDULE, None, MAINTENANCE_CRON, platform.timezone))
    for dataset in datasets:
        config = dataset.config
        if config.watches_connection:
            sensors.append(f"files_of_{config.source.connection}")
        if config.watches_inputs:
            sensors.append("changed_inputs")
        if config.sinks:
            sensors.append("sinks")
        if config.schedule:
            schedules.append(Automation(f"refresh_{dataset.id}", dataset.id, config.schedule, dataset.timezone))
    return {automation.name: automation for automation in (*map(Automation, sensors), *schedules)}


def overwritable_connections(platform: PlatformConfig) -> list[str]:
    """The connections whose tables can be masked in place."""
    if not platform.masking:
        return []
    connections = platform.connections.items()
    return [name for name, each in connections if isinstance(each, SqlConnection) and each.allow_overwrite]
