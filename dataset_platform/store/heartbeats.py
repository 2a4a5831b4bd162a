"""When each sensor and schedule last ticked, so that `dsp status` can tell that one has stopped without asking Dagster.

Each has one small file in `lake/_heartbeats/`, which says by when its next heartbeat is due.
"""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from dataset_platform.config.automations import Automation
from dataset_platform.storage.path import StoragePath

HEARTBEATS_FOLDER = "_heartbeats"
HEARTBEAT_INTERVAL = timedelta(seconds=30)
"""A sensor ticks every few seconds, but writes its heartbeat only this often."""
GRACE = timedelta(minutes=2)
"""How late a heartbeat may be. It covers a slow tick, or a restart of the daemon."""
CLOCK_SKEW = timedelta(seconds=30)
"""A tick that comes early by this machine's clock must not count as the one before it."""


def record_sensor_tick(lake: StoragePath, name: str, interval_seconds: int, now: datetime) -> None:
    _write(lake, Automation(name), now, now + timedelta(seconds=interval_seconds) + HEARTBEAT_INTERVAL)


def record_schedule_tick(lake: StoragePath, name: str, cron: str, timezone: str, now: datetime) -> None:
    next_tick = next(CronSim(cron, (now + CLOCK_SKEW).astimezone(ZoneInfo(timezone))))
    _write(lake, Automation(name, cron=cron, timezone=timezone), now, next_tick)


def heartbeat_path(lake: StoragePath, name: str) -> StoragePath:
    return lake / HEARTBEATS_FOLDER / f"{name}.json"


def heartbeat_names(lake: StoragePath) -> list[str]:
    """The sensors and schedules that have run, sorted."""
    return sorted(path.stem for path in (lake / HEARTBEATS_FOLDER).glob("*.json"))


def missed_tick(lake: StoragePath, automation: Automation, now: datetime) -> tuple[datetime, datetime] | None:
    """If it has stopped: when it last ticked, and when the next tick was due.

    A schedule whose timing was edited counts again once it has run at the new time.
    """
    try:
        heartbeat = json.loads(heartbeat_path(lake, automation.name).read_bytes())
        due_at = datetime.fromisoformat(heartbeat["due_at"])
        if heartbeat["timing"] == _timing(automation) and due_at < now - GRACE:
            return datetime.fromisoformat(heartbeat["last_tick_at"]), due_at
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # cleared just now, or not one of our files
        pass
    return None


def clear_heartbeat(lake: StoragePath, name: str) -> bool:
    """Forget a sensor or schedule that was stopped on purpose, until it runs again. False if it has no heartbeat."""
    paths = [path for path in (lake / HEARTBEATS_FOLDER).glob("*.json") if path.stem == name]
    for path in paths:
        path.unlink()
    return bool(paths)


def _write(lake: StoragePath, automation: Automation, now: datetime, due_at: datetime) -> None:
    heartbeat = {
        "last_tick_at": now.astimezone(UTC).isoformat(),
        "due_at": due_at.astimezone(UTC).isoformat(),
        "timing": _timing(automation),
    }
    heartbeat_path(lake, automation.name).write_atomically(json.dumps(heartbeat).encode())


def _timing(automation: Automation) -> str | None:
    """Stored with a schedule's heartbeat, to notice that its cron or time zone has been edited since."""
    return f"{automation.cron} {automation.timezone}" if automation.cron else None
