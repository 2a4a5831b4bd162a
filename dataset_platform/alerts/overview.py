"""What `dsp alerts list` shows. The field names are those of its JSON. It reads no secret and changes nothing."""

from dataclasses import dataclass
from datetime import datetime

from dataset_platform.alerts.content import headline
from dataset_platform.alerts.state import AlertState, AlertStore
from dataset_platform.alerts.subscriptions import Subscription, route_of, subscriptions, unreachable_reason
from dataset_platform.config.models.alerts import AlertSettings, AlertTopic
from dataset_platform.config.project import DatasetSpec


@dataclass(frozen=True)
class SubscriptionStatus:
    """One recipient: `by` which kind of channel they are reached, the topics they get, and why a send failed."""

    recipient: str
    by: str | None
    gets: list[AlertTopic]
    subscribed_as: list[str]
    problem: str | None
    retry_at: datetime | None


@dataclass(frozen=True)
class OpenIncident:
    """An incident that has not ended, with the recipients who were `told` of it."""

    what: str
    since: datetime
    report: str | None
    told: list[str]


@dataclass(frozen=True)
class AlertOverview:
    """A dataset's subscribers and open incidents."""

    dataset: str
    subscriptions: list[SubscriptionStatus]
    incidents: list[OpenIncident]


def alert_overview(dataset: DatasetSpec) -> AlertOverview:
    settings = dataset.project.platform.alerts
    state = AlertStore(dataset.table_folder).read_state()
    statuses = [_status(subscription, settings, state) for subscription in subscriptions(dataset.config, settings)]
    incidents = [
        OpenIncident(headline(incident), incident.since, incident.report, sorted(incident.told))
        for incident in state.incidents
        if settings.can_send and not incident.ended_at
    ]
    return AlertOverview(dataset.id, statuses, incidents)


def _status(subscription: Subscription, settings: AlertSettings, state: AlertState) -> SubscriptionStatus:
    recipient = subscription.recipient
    problem = None
    retry_at = None
    if subscription.topics:
        if reason := unreachable_reason(recipient, settings):
            problem = f"Cannot be delivered: {reason}"
        elif failure := state.setbacks.get(recipient):
            problem = f"Not sent at attempt {failure.attempts:,}: {failure.reason}"
            retry_at = failure.retry_at
    route = route_of(recipient, settings)
    return SubscriptionStatus(recipient, route, subscription.topics, subscription.reasons, problem, retry_at)
