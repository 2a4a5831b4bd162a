"""A person's subscriptions, inbox and requests for access. None of them changes the project's files."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import get_args

from dataset_platform.alerts.access_requests import AccessRequest, AccessRequestStore
from dataset_platform.alerts.inbox import (
    Inbox,
    InboxMessage,
    PersonRecord,
    SiteSubscription,
    holds,
    save_subscription,
    site_subscribers,
)
from dataset_platform.alerts.sending import AlertSender, is_anything_due
from dataset_platform.alerts.state import AlertStore
from dataset_platform.alerts.subscriptions import audience_of
from dataset_platform.api import people
from dataset_platform.api.caller import Caller
from dataset_platform.concurrency import run_in_background
from dataset_platform.config.access.roles import Person
from dataset_platform.config.models.alerts import ALERT_TOPICS, AlertTopic
from dataset_platform.config.models.grants import RoleName
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.store.audit import AuditAction, audit_event, audit_scope
from dataset_platform.store.reports.report_store import REPORTS_FOLDER

MAX_REASON_LENGTH = 300
VISIT_PRECISION = timedelta(hours=1)
_log = logging.getLogger(__name__)


def can_email(project: ProjectConfig, person: Person) -> bool:
    return bool(person.email and project.sends_alerts and project.platform.alerts.mail)


def subscription(project: ProjectConfig, person: Person, dataset_id: str) -> SiteSubscription | None:
    return site_subscribers(project.lake / dataset_id).get(person.id)


def subscriptions(project: ProjectConfig, person: Person) -> dict[str, SiteSubscription]:
    """By dataset id, including those that are dormant because the person may no longer view the dataset."""
    known = _visit(project, person).subscribed

    def among(ids: Sequence[str]) -> dict[str, SiteSubscription]:
        return {name: found for name in sorted(ids) if (found := subscription(project, person, name))}

    found = among([name for name in known if name in project.ids])
    if len(found) < len(known):  # one may have been renamed
        found = among(project.ids)
        _remember(project, person, add=list(found), remove=known)
    return found


def topics_from_settings(dataset: DatasetSpec, person: Person) -> list[AlertTopic]:
    """What the dataset's YAML has emailed to the person, as its owner or a subscriber. The site cannot change that."""
    if not can_email(dataset.project, person):
        return []
    return audience_of(dataset.config, dataset.project.platform.alerts).get(person.id, [])


def subscribe(
    project: ProjectConfig,
    caller: Caller,
    person: Person,
    dataset_id: str,
    topics: Sequence[AlertTopic],
    *,
    by_email: bool = False,
) -> None:
    """Set what the person gets of a dataset from now on. Without topics, end their subscription."""
    chosen = SiteSubscription(topics=[topic for topic in ALERT_TOPICS if topic in topics], by_email=by_email)
    current = subscription(project, person, dataset_id)
    if chosen == current or (current is None and not topics):
        return
    folder = project.lake / dataset_id
    action: AuditAction = "subscribe" if topics else "unsubscribe"
    event = audit_event(action, dataset_id, caller.started_by, topics=", ".join(chosen.topics) or None)
    with audit_scope(project.lake, event):
        if topics:
            _remember(project, person, add=[dataset_id])
            if AlertStore(folder).is_new() or not project.tracks_incidents:
                (folder / REPORTS_FOLDER).mkdir()
                is_anything_due(project.dataset(dataset_id))  # so that earlier reports do not count as news
        save_subscription(folder, person.id, chosen)
        if not topics:
            _remember(project, person, remove=[dataset_id])


def messages(project: ProjectConfig, person: Person) -> tuple[list[InboxMessage], str]:
    """The person's messages, newest first, and the id of the latest that they have read."""
    profile = _visit(project, person)
    _settle_requests(project)
    if not project.tracks_incidents:  # no sensor delivers those of Dagster's runs
        sender = AlertSender(project, lock_timeout_seconds=0)
        for dataset_id in subscriptions(project, person):
            with suppress(OSError, PlatformError):
                sender.send_if_due(dataset_id)
    return _readable(project, person), profile.read_through


def unread_count(project: ProjectConfig, person: Person) -> int:
    """Unread messages, and requests that the person may decide. A fault of the storage counts as none."""
    try:
        profile = _visit(project, person)
        _settle_requests(project)
        return len(_readable(project, person, profile.read_through)) + len(requests_to_decide(project, person))
    except (OSError, PlatformError):
        return 0


def mark_read(project: ProjectConfig, person: Person, through: str) -> None:
    """Marks the message with that id and all earlier ones, so that one which has just come stays unread."""
    inbox = Inbox(project, person.id)
    if any(message.id == through for message in inbox.messages()):

        def advance(profile: PersonRecord) -> None:
            profile.read_through = max(profile.read_through, through)

        inbox.update_profile(person, advance)


def request_access(
    project: ProjectConfig, caller: Caller, person: Person, dataset_id: str | None, role: RoleName, reason: str
) -> None:
    """Notify those who can grant a role. Without a dataset, the request is to view the catalog."""
    reason = _one_line(reason)
    if not reason:
        raise ConfigError("Say what you need it for.")
    request = AccessRequest(person=person, dataset=dataset_id, role=role if dataset_id else "view", reason=reason)
    store = AccessRequestStore(project)
    _visit(project, person)
    if store.is_fulfilled(request):
        raise ConfigError(f"You may {request.wish} already.")
    event = audit_event("request_access", dataset_id or [], caller.started_by, role=request.role)
    with audit_scope(project.lake, event):
        store.add(request)
    _send_in_background(project)


def missing_roles(project: ProjectConfig, person: Person, dataset_id: str | None) -> list[RoleName]:
    """What the person can ask for. Without a dataset, that is to view the catalog, unless they have any role."""
    if dataset_id is None:
        return [] if people.roles(person, project) else ["view"]
    return [role for role in get_args(RoleName) if not holds(person, role, project, dataset_id)]


def own_requests(project: ProjectConfig, person: Person) -> list[AccessRequest]:
    """Those that wait for a decision."""
    return [request for request in AccessRequestStore(project).open() if request.person.id == person.id]


def requests_to_decide(project: ProjectConfig, person: Person) -> list[AccessRequest]:
    store = AccessRequestStore(project)
    return [request for request in store.open() if store.may_decide(person, request)]


def decline(project: ProjectConfig, caller: Caller, request: AccessRequest, note: str) -> None:
    """Raises PlatformError if it has been decided meanwhile."""
    note = _one_line(note)
    name = caller.started_by.name
    store = AccessRequestStore(project)
    _settle_requests(project)
    details = {"role": request.role, "requested_by": request.person.id}
    with audit_scope(project.lake, audit_event("decline_access", request.dataset or [], caller.started_by, **details)):
        if not store.decide(request, "declined", f"{name} declined it: {note}" if note else f"{name} declined it."):
            raise PlatformError("That request has been decided already.")
    _send_in_background(project)


def _visit(project: ProjectConfig, person: Person) -> PersonRecord:
    """The person's profile, which is written again if their groups have changed."""
    inbox = Inbox(project, person.id)
    profile = inbox.profile()
    if profile and profile.person == person and datetime.now(UTC) - profile.seen_at < VISIT_PRECISION:
        return profile
    return inbox.update_profile(person)


def _remember(project: ProjectConfig, person: Person, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
    def change(profile: PersonRecord) -> None:
        profile.subscribed = sorted(set(profile.subscribed).difference(remove).union(add))

    Inbox(project, person.id).update_profile(person, change)


def _readable(project: ProjectConfig, person: Person, after: str = "") -> list[InboxMessage]:
    """Earlier alerts of a dataset are hidden from somebody who may no longer view it."""
    ids = set(project.ids)
    return [
        message
        for message in Inbox(project, person.id).messages(after)
        if not message.is_alert or (message.dataset in ids and holds(person, "view", project, message.dataset))
    ]


def _settle_requests(project: ProjectConfig) -> None:
    if AccessRequestStore(project).settle():
        _send_in_background(project)


def _send_in_background(project: ProjectConfig) -> None:
    """No page waits for a mail server. The alerts sensor sends what this leaves."""

    def send() -> None:
        sender = AlertSender(project)
        try:
            sender.send_access_requests()
        except (OSError, PlatformError) as error:
            sender.problems.append(str(error))
        for problem in sender.problems:
            _log.warning("%s", problem)

    run_in_background(send)


def _one_line(text: str) -> str:
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
    if len(line) > MAX_REASON_LENGTH:
        raise ConfigError(f"Use at most {MAX_REASON_LENGTH} characters.")
    return line
