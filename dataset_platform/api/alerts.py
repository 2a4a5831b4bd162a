"""Listing, testing and resending alerts. The alerts that follow an operation are sent by `caller.finish`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from dataset_platform.alerts.content import headline, sample_alert
from dataset_platform.alerts.inbox import INBOX_PREFIX, site_audience
from dataset_platform.alerts.reconcile import table_folder
from dataset_platform.alerts.sending import AlertSender
from dataset_platform.alerts.state import AlertStore
from dataset_platform.alerts.subscriptions import (
    Subscription,
    audience_of,
    named_recipients,
    subscriptions,
    unreachable_reason,
)
from dataset_platform.api.caller import Caller
from dataset_platform.catalog.status.finder import canonical_id
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.store.reports.report_store import ReportStore


@dataclass(frozen=True)
class OpenIncident:
    """An incident that has not ended, with the recipients who were `told` of it."""

    what: str
    since: datetime
    report: str | None
    told: list[str]


@dataclass(frozen=True)
class AlertOverview:
    """A dataset's subscribers and open incidents. The field names are those of `dsp alerts list --json`."""

    dataset: str
    subscriptions: list[Subscription]
    incidents: list[OpenIncident]


def overview(dataset: DatasetSpec) -> AlertOverview:
    """Who gets which of the dataset's alerts, and its open incidents. It reads no secret and changes nothing."""
    settings = dataset.project.platform.alerts
    state = AlertStore(dataset.table_folder).read_state()
    subscribed = subscriptions(dataset.config, settings)
    for name, topics in site_audience(dataset.project, dataset.id).items():
        subscribed.append(Subscription(name, "inbox" if name.startswith(INBOX_PREFIX) else "email", topics, ["site"]))
    for subscription in subscribed:
        if not subscription.gets or subscription.recipient.startswith(INBOX_PREFIX):
            continue
        if reason := unreachable_reason(subscription.recipient, settings):
            subscription.problem = f"Cannot be delivered: {reason}"
        elif failure := state.setbacks.get(subscription.recipient):
            subscription.problem = f"Not sent at attempt {failure.attempts:,}: {failure.reason}"
            subscription.retry_at = failure.retry_at
    incidents = [
        OpenIncident(headline(incident), incident.since, incident.report, sorted(incident.told))
        for incident in state.incidents
        if settings.can_send and not incident.ended_at
    ]
    return AlertOverview(dataset.id, subscribed, incidents)


def send_test(
    project: ProjectConfig, caller: Caller, dataset_id: str | None, names: Sequence[str] = ()
) -> dict[str, str | None]:
    """Send a test message to a dataset's subscribers and to named recipients. Returns each one's error, or None."""
    from dataset_platform.alerts.transport import AlertNotSent, send_alert  # imports the mail and chat clients

    settings = project.platform.alerts
    audience = audience_of(project.dataset(dataset_id).config, settings) if dataset_id else {}
    subscribers = [recipient for recipient, topics in audience.items() if topics]
    errors: dict[str, str | None] = dict.fromkeys([*subscribers, *named_recipients(list(names), settings)])
    if not errors:
        raise ConfigError(f"Nobody gets alerts of {dataset_id}." if dataset_id else "Name a dataset, or use --to WHO.")
    for recipient in errors:
        caller.progress(f"Sending to {recipient}")
        try:
            send_alert(sample_alert(project), recipient, project)
        except AlertNotSent as failure:
            errors[recipient] = str(failure)
    return errors


def send_pending(project: ProjectConfig, caller: Caller, dataset_ids: Sequence[str] = ()) -> tuple[int, list[str]]:
    """Send the pending alerts of some datasets, or of the whole project, without waiting for a retry's back-off.

    Returns how many were sent, and what went wrong.
    """
    project.environment.require("alerts")
    if not project.tracks_incidents:
        raise ConfigError("platform.yaml has neither alerts.mail nor alerts.channels.")
    subjects: list[str | None] = [canonical_id(project, name) for name in dataset_ids]
    if not subjects:
        subjects = [*project.ids, None]  # None stands for the project's own problems
    sender = AlertSender(project, ignores_back_off=True)
    for dataset_id in subjects:
        caller.progress(f"Sending the alerts of {dataset_id or 'the project'}")
        with suppress(OSError, PlatformError, ValueError):  # an unreadable table raises an alert of its own
            ReportStore(table_folder(project, dataset_id)).recover()
        try:
            sender.send(dataset_id)
        except OSError as error:
            sender.problems.append(f"{dataset_id or 'The project'}: its alerts failed: {error.strerror}.")
    return sender.sent, sender.problems
