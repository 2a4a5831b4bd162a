"""Who gets what, what is open, and what could not be sent. It reads no secret and changes nothing."""

from dataclasses import dataclass
from datetime import datetime

from dataset_platform.alerts.content import headline
from dataset_platform.alerts.state import AlertStore
from dataset_platform.alerts.subscriptions import route_of, subscriptions, unreachable_reason
from dataset_platform.config.models.alerts import AlertTopic
from dataset_platform.config.project import DatasetSpec


@dataclass(frozen=True)
class SubscriptionStatus:
    recipient: str
    by: str | None
    gets: list[AlertTopic]
    subscribed_as: list[str]
    problem: str | None
    retry_at: datetime | None


@dataclass(frozen=True)
class OpenIncident:
    what: str
    since: datetime
    report: str | None
    told: list[str]


@dataclass(frozen=True)
class AlertOverview:
    dataset: str
    subscriptions: list[SubscriptionStatus]
    incidents: list[OpenIncident]


def alert_overview(dataset: DatasetSpec) -> AlertOverview:
    settings, state = dataset.project.platform.alerts, AlertStore(dataset.table_folder).state()
    lines = []
    for each in subscriptions(dataset.config, settings):
        problem, retry_at = None, None
        if each.topics and (reason := unreachable_reason(each.recipient, settings)):
            problem = f"Cannot be delivered: {reason}"
        elif each.topics and (setback := state.setbacks.get(each.recipient)):
            problem, retry_at = f"Not sent at attempt {setback.attempts:,}: {setback.reason}", setback.retry_at
        route = route_of(each.recipient, settings)
        lines.append(SubscriptionStatus(each.recipient, route, each.topics, each.reasons, problem, retry_at))
    current = [each for each in state.incidents if not each.ended_at and settings.can_send]
    incidents = [OpenIncident(headline(each), each.since, each.report, sorted(each.told)) for each in current]
    return AlertOverview(dataset.id, lines, incidents)
