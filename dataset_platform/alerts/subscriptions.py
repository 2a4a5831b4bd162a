"""Who gets which alerts. A recipient is an email address in lower case, or the name of a channel."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.models.alerts import ALERT_TOPICS, TEAM_PREFIX, AlertSettings, AlertTopic, Subscriber
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import PLATFORM_FILE, ProjectConfig, dataset_files
from dataset_platform.errors import ConfigError

Audience = dict[str, list[AlertTopic]]
"""The topics that each recipient gets."""


@dataclass
class Subscription:
    """One recipient of a dataset's alerts. The field names are those of `dsp alerts list --json`."""

    recipient: str
    by: str | None
    """How they are reached: by "email", or by the type of their channel."""
    gets: list[AlertTopic]
    subscribed_as: list[str]
    """Such as "owner", or "subscriber team:sales"."""
    problem: str | None = None
    """Why their alerts do not arrive. Only the overview of a dataset's alerts sets it."""
    retry_at: datetime | None = None


def subscriptions(config: DatasetConfig, settings: AlertSettings) -> list[Subscription]:
    """One for each recipient, in however many ways they are named. A team without members stands for itself."""
    entries = [("owner", config.owner, config.alerts.owner)] if config.owner else []
    entries += [("subscriber", name, topics) for name, topics in config.alerts.subscribers.items()]
    by_recipient: dict[str, Subscription] = {}
    for role, name, topics in entries:
        reason = f"{role} {name}" if name.startswith(TEAM_PREFIX) else role
        for recipient in recipients_of(name, settings):
            if recipient not in by_recipient:
                by_recipient[recipient] = Subscription(recipient, _route_of(recipient, settings), [], [])
            subscription = by_recipient[recipient]
            subscription.gets = [topic for topic in ALERT_TOPICS if topic in topics or topic in subscription.gets]
            subscription.subscribed_as.append(reason)
    return list(by_recipient.values())


def recipients_of(name: str, settings: AlertSettings) -> list[str]:
    """The members of a team, or else the one recipient that `name` is."""
    members = settings.teams.get(name.removeprefix(TEAM_PREFIX)) if name.startswith(TEAM_PREFIX) else None
    return list(dict.fromkeys(member.lower() if "@" in member else member for member in members or [name]))


def named_recipients(names: list[str], settings: AlertSettings) -> list[str]:
    """The recipients behind names from the command line, which are validated here."""
    try:
        TypeAdapter(list[Subscriber]).validate_python(names)
    except ValueError:
        raise ConfigError("A recipient is an email address, team:NAME, or the name of a channel.") from None
    return [recipient for name in names for recipient in recipients_of(name, settings)]


def audience_of(config: DatasetConfig, settings: AlertSettings) -> Audience:
    return {subscription.recipient: subscription.gets for subscription in subscriptions(config, settings)}


def unreachable_reason(recipient: str, settings: AlertSettings) -> str | None:
    """Why the settings offer no way to reach this recipient, or None if they do."""
    if "@" in recipient:
        return None if settings.mail else "platform.yaml has no alerts.mail."
    if recipient.startswith(TEAM_PREFIX):
        return f"platform.yaml names nobody in alerts.teams.{recipient.removeprefix(TEAM_PREFIX)}."
    return None if recipient in settings.channels else f"platform.yaml has no alerts.channels.{recipient}."


def _route_of(recipient: str, settings: AlertSettings) -> str | None:
    if "@" in recipient:
        return "email"
    channel = settings.channels.get(recipient)
    return channel.type if channel else None


def recipients_from_invalid_yaml(project: ProjectConfig, dataset_id: str) -> DatasetConfig:
    """The owner and the subscribers of a dataset whose YAML is wrong, as far as they can be read."""
    platform = read_document(project.root / PLATFORM_FILE, PLATFORM_FILE)
    for path in dataset_files(project.root):
        if path.stem == dataset_id:
            document = read_document(path, project.relative_path(path))
            if not document.data:  # the file is not valid YAML, but the owner's line may be
                document = read_document(path, project.relative_path(path), _owner_line(path))
            data = document.with_defaults(platform, "defaults").data
            for keys in (("owner", "alerts"), ("owner",)):
                with suppress(ValueError):
                    return DatasetConfig.model_validate({key: data.get(key) for key in keys})
    return project.platform.defaults


def _owner_line(path: Path) -> str:
    with suppress(OSError):
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
        return next((line for line in lines if line.startswith("owner:")), "")
    return ""
