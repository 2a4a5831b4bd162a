"""Who gets what, what is open, and what could not be sent. It reads no secret and changes nothing."""

from dataclasses import dataclass
from datetime import datetime

from dataset_platform.config.alerts import Topic
from dataset_platform.config.project import Declaration
from dataset_platform.delivery.alerts.state import AlertFiles
from dataset_platform.delivery.alerts.subscriptions import obstacle, route_of, subscriptions
from dataset_platform.delivery.alerts.text import headline


@dataclass(frozen=True)
class Line:
    recipient: str
    by: str | None
    gets: list[Topic]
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
class Overview:
    dataset: str
    subscriptions: list[Line]
    incidents: list[OpenIncident]


def overview(dataset: Declaration) -> Overview:
    settings, state = dataset.project.platform.alerts, AlertFiles(dataset.table_folder).state()
    lines = []
    for each in subscriptions(dataset.config, settings):
        problem, retry_at = None, None
        if each.topics and (reason := obstacle(each.recipient, settings)):
            problem = f"Cannot be delivered: {reason}"
        elif each.topics and (setback := state.setbacks.get(each.recipient)):
            problem, retry_at = f"Not sent at attempt {setback.attempts:,}: {setback.reason}", setback.retry_at
        route = route_of(each.recipient, settings)
        lines.append(Line(each.recipient, route, each.topics, each.reasons, problem, retry_at))
    current = [each for each in state.incidents if not each.ended_at and settings.can_send]
    incidents = [OpenIncident(headline(each), each.since, each.report, sorted(each.told)) for each in current]
    return Overview(dataset.id, lines, incidents)
