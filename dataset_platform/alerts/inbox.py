"""What the site's users have chosen to hear of, and their inboxes.

A subscription lies in its table's folder, so it follows a rename and ends with a drop. The lake's `_people/` has a
profile and the messages of each person. A message holds no value and no file name, so no erasure needs to reach it.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field, TypeAdapter

from dataset_platform.alerts import SUBSCRIBERS_FILE
from dataset_platform.alerts.subscriptions import Audience
from dataset_platform.config.access.roles import Permission, Person, permissions_on, roles_of
from dataset_platform.config.models.alerts import AlertTopic
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.storage.path import StoragePath

PEOPLE_FOLDER = "_people"
INBOX_PREFIX = "inbox:"
"""Starts the name of a recipient that is an inbox. No address or channel has a colon there."""
MAX_MESSAGES = 200
MAX_GROUPS_AGE = timedelta(days=30)
"""Only a login tells a person's groups. After so long without a visit, they no longer count for email or links."""


class PersonRecord(BaseModel):
    """A person as of their latest visit."""

    person: Person
    seen_at: datetime
    subscribed: list[str] = []
    """The ids that their subscribed datasets had, which saves a search of all tables."""
    read_through: str = ""
    """Id of the latest message that they have marked as read."""

    def trusted_person(self, max_age: timedelta = MAX_GROUPS_AGE) -> Person:
        """The person, without their groups if the visit was too long ago."""
        return self.person if datetime.now(UTC) - self.seen_at < max_age else replace(self.person, groups=())


class SiteSubscription(BaseModel):
    """What one person gets of one dataset."""

    topics: list[AlertTopic]
    by_email: bool = False


class InboxMessage(BaseModel):
    """One message in an inbox."""

    id: str = ""
    """Sorts by the time of delivery."""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    status: str
    """An alert's status, or `granted` or `declined`."""
    title: str
    body: str
    dataset: str | None = None
    report: str | None = None

    @property
    def is_alert(self) -> bool:
        return self.status not in ("granted", "declined")


_SUBSCRIBERS = TypeAdapter(dict[str, SiteSubscription])


class Inbox:
    """One person's profile and messages."""

    def __init__(self, project: ProjectConfig, person_id: str) -> None:
        key = hashlib.sha256(person_id.encode(errors="replace")).hexdigest()[:32]
        self._profile_file = project.lake / PEOPLE_FOLDER / f"{key}.json"
        self._folder = project.lake / PEOPLE_FOLDER / key

    def profile(self) -> PersonRecord | None:
        return _read_profile(self._profile_file)

    def update_profile(
        self, person: Person, change: Callable[[PersonRecord], None] = lambda _profile: None
    ) -> PersonRecord:
        """Record a visit, and apply `change`."""
        profile = PersonRecord(person=person, seen_at=datetime.now(UTC))

        def apply(stored: bytes | None) -> bytes:
            with suppress(ValueError):
                earlier = PersonRecord.model_validate_json(stored or b"")
                profile.subscribed = earlier.subscribed
                profile.read_through = earlier.read_through
            change(profile)
            return profile.model_dump_json().encode()

        self._folder.mkdir()
        self._profile_file.update(apply, self._folder, self._folder / "profile.lock")
        return profile

    def deliver(self, message: InboxMessage, subject: str) -> None:
        """Does nothing if there is a message about `subject` already, as when a sender died just after delivering."""
        digest = hashlib.sha256(subject.encode()).hexdigest()[:16]
        stored = self._message_files()
        if any(path.stem.endswith(digest) for path in stored):
            return
        message.id = f"{message.at:%Y%m%d-%H%M%S-%f}-{digest}"
        self._folder.mkdir()
        (self._folder / f"{message.id}.json").create(message.model_dump_json().encode(), self._folder)
        for path in stored[MAX_MESSAGES - 1 :]:
            path.unlink()

    def messages(self, after: str = "") -> list[InboxMessage]:
        """Newest first, and only those with a later id than `after`."""
        messages = []
        for path in self._message_files():
            if path.stem > after:
                with suppress(FileNotFoundError, ValueError):
                    messages.append(InboxMessage.model_validate_json(path.read_bytes()))
        return messages

    def _message_files(self) -> list[StoragePath]:
        return sorted(self._folder.glob("[0-9]*.json"), reverse=True)


def all_profiles(project: ProjectConfig) -> list[PersonRecord]:
    return list(filter(None, map(_read_profile, (project.lake / PEOPLE_FOLDER).glob("*.json"))))


def _read_profile(path: StoragePath) -> PersonRecord | None:
    try:
        return PersonRecord.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):  # the next visit writes it again
        return None


def last_known_person(project: ProjectConfig, person_id: str, max_age: timedelta = MAX_GROUPS_AGE) -> Person:
    """Somebody who is not here now, with the groups of a visit within `max_age`."""
    profile = Inbox(project, person_id).profile()
    return profile.trusted_person(max_age) if profile else Person(person_id, person_id)


def surely_holds(person_id: str, permission: Permission, project: ProjectConfig, dataset_id: str | None) -> bool:
    """Whether an email may tell them about the dataset. A group counts only as long as it would in a session."""
    return holds(last_known_person(project, person_id, project.platform.login.session), permission, project, dataset_id)


def holds(person: Person, permission: Permission, project: ProjectConfig, dataset_id: str | None) -> bool:
    """Whether a role gives the person that permission. For None, whether a role of that name is for all datasets."""
    if person.is_operator:
        return True
    try:
        roles = roles_of(person, project.grants)
    except InvalidConfig:
        return False
    if dataset_id is None:
        return any(entry.is_for_all and permission in entry.role for entry in roles)
    return permission in permissions_on(project.access_policy.access_of(dataset_id), roles)


def site_subscribers(table_folder: StoragePath) -> dict[str, SiteSubscription]:
    """By the person's id."""
    try:
        return _SUBSCRIBERS.validate_json((table_folder / SUBSCRIBERS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):  # damage here must not silence the subscribers in the YAML
        return {}


def save_subscription(table_folder: StoragePath, person_id: str, subscription: SiteSubscription) -> None:
    """One without topics is removed."""

    def apply(stored: bytes | None) -> bytes:
        subscribers = {}
        with suppress(ValueError):
            subscribers = _SUBSCRIBERS.validate_json(stored or b"{}")
        subscribers[person_id] = subscription
        return _SUBSCRIBERS.dump_json({name: each for name, each in subscribers.items() if each.topics})

    path = table_folder / SUBSCRIBERS_FILE
    path.parent.mkdir()
    path.update(apply, path.parent, path.with_suffix(".lock"))


def site_audience(project: ProjectConfig, dataset_id: str) -> Audience:
    """The inboxes and addresses of those subscribers who may still view the dataset."""
    audience: Audience = {}
    for person_id, subscription in site_subscribers(project.lake / dataset_id).items():
        profile = Inbox(project, person_id).profile()
        if profile is None or not holds(profile.person, "view", project, dataset_id):
            continue
        audience[INBOX_PREFIX + person_id] = subscription.topics
        if (
            subscription.by_email
            and profile.person.email
            and holds(profile.trusted_person(), "view", project, dataset_id)
        ):
            audience[profile.person.email] = subscription.topics
    return audience
