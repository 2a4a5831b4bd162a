"""People's requests for a role. One is granted once grants.yaml gives the role, or else somebody declines it.

A request lies in the lake's `_people/requests/` until its requester has been told of the decision.
"""

import math
import re
import textwrap
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import yaml
from filelock import Timeout
from pydantic import BaseModel, Field

from dataset_platform.alerts.content import Alert, inbox_notice, site_link
from dataset_platform.alerts.inbox import PEOPLE_FOLDER, Inbox, InboxMessage, all_profiles, holds, surely_holds
from dataset_platform.alerts.reconcile import valid_config
from dataset_platform.alerts.state import MAX_ALERT_AGE, SendFailure
from dataset_platform.alerts.subscriptions import recipients_of
from dataset_platform.config.access.roles import Person, roles_of
from dataset_platform.config.models.grants import GRANTS_FILE, RoleName
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import new_report_id

MAX_OPEN_PER_PERSON = 20
ROLE_VERBS: dict[RoleName, str] = {
    "view": "view",
    "view_sensitive": "view the sensitive data of",
    "load": "load data into",
    "overwrite": "overwrite the data of",
    "delete": "delete data from",
    "admin": "administer",
}


class AccessRequest(BaseModel):
    """One request, with who has been emailed about it."""

    id: str = Field(default_factory=new_report_id)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    person: Person
    dataset: str | None
    """None if somebody without any role asks to view the catalog."""
    role: RoleName
    reason: str
    decision: Literal["granted", "declined"] | None = None
    decided_at: datetime | None = None
    note: str = ""
    """What the requester is told besides the decision."""
    told: set[str] = set()
    """The addresses that know of the request or, once it is decided, of the decision."""
    setbacks: dict[str, SendFailure] = {}

    @property
    def wish(self) -> str:
        """As in "view orders"."""
        return f"{ROLE_VERBS[self.role]} {self.dataset or 'the catalog'}"

    def lines_to_add(self, project: ProjectConfig) -> str:
        """The entry for grants.yaml, indented like those under its `roles`, or with that heading if it has none."""
        entry = {
            "role": self.role,
            "people": self.person.id,
            "dataset": self.dataset,
            "reason": self.reason,
            "requested_by": self.person.id,
            "requested_on": f"{self.at:%Y-%m-%d}",
        }
        fields = {key: value for key, value in entry.items() if value}
        lines = yaml.safe_dump([fields], sort_keys=False, allow_unicode=True, width=math.inf)
        text = ""
        with suppress(OSError):
            text = (project.root / GRANTS_FILE).read_text("utf-8-sig", "replace")
        if first_entry := re.search(r"^roles:.*\n(?:[ \t]*(?:#.*)?\n)*( *)-", text, re.MULTILINE):
            return textwrap.indent(lines, first_entry[1])
        return f"roles:\n{textwrap.indent(lines, '  ')}"


class AccessRequestStore:
    """A project's requests."""

    def __init__(self, project: ProjectConfig) -> None:
        self._project = project
        self._folder = project.lake / PEOPLE_FOLDER / "requests"

    def all(self) -> list[AccessRequest]:
        """Oldest first, including the decided ones whose email is still to be sent."""
        requests = []
        for path in sorted(self._folder.glob("[0-9]*.json")):
            with suppress(FileNotFoundError, ValueError):
                requests.append(AccessRequest.model_validate_json(path.read_bytes()))
        return requests

    def open(self) -> list[AccessRequest]:
        return [request for request in self.all() if request.decision is None]

    def add(self, request: AccessRequest) -> None:
        self._folder.mkdir()
        with (self._folder / "add.lock").lock():
            own = [other for other in self.open() if other.person.id == request.person.id]
            if any((other.dataset, other.role) == (request.dataset, request.role) for other in own):
                raise ConfigError("You have asked for this already, and it is waiting for a decision.")
            if len(own) >= MAX_OPEN_PER_PERSON:
                raise ConfigError(f"{len(own)} of your requests are waiting. Ask again once some are decided.")
            self._file(request).create(request.model_dump_json().encode(), self._folder)

    def may_decide(self, person: Person, request: AccessRequest) -> bool:
        """The dataset's admins and its owner do, since they review the change of grants.yaml."""
        if holds(person, "admin", self._project, request.dataset):
            return True
        return person.id in self._owners(request) and holds(person, "find", self._project, request.dataset)

    def decide(self, request: AccessRequest, decision: Literal["granted", "declined"], note: str = "") -> bool:
        """Record the decision, and put it into the requester's inbox. False if there was one before."""
        is_first = False

        def set_decision(stored: AccessRequest) -> None:
            nonlocal is_first
            is_first = stored.decision is None
            if is_first:
                stored.decision = decision
                stored.decided_at = datetime.now(UTC)
                stored.note = note
                stored.told = set()
                stored.setbacks = {}

        if decided := self._update(request, set_decision):
            self._tell_requester(decided)
        return is_first

    def settle(self) -> bool:
        """Decide the requests whose role has been merged, or whose dataset is gone. Returns whether there were any."""
        is_any_decided = False
        for request in self.open():
            is_declared = request.dataset is None or request.dataset in self._project.ids
            # A file may be missing for a moment during a deployment, but its table is not.
            if not is_declared and not (self._project.lake / str(request.dataset)).is_dir():
                is_any_decided |= self.decide(request, "declined", "That dataset was renamed or removed.")
            elif self.is_fulfilled(request):
                is_any_decided |= self.decide(request, "granted")
        return is_any_decided

    def is_fulfilled(self, request: AccessRequest) -> bool:
        """The requester's latest visit may have shown new groups."""
        profile = Inbox(self._project, request.person.id).profile()
        person = profile.person if profile else request.person
        if request.dataset:
            return holds(person, request.role, self._project, request.dataset)
        try:
            return person.is_operator or bool(roles_of(person, self._project.grants))
        except InvalidConfig:
            return False

    def send_mail(self, send: Callable[[Alert, str], str | None], lock_timeout: float, *, backs_off: bool) -> None:
        """Send what is due, and delete the requests that are finished. `send` returns why it failed, or None."""
        if not self.all():
            return
        with suppress(Timeout), (self._folder / "sender.lock").lock(lock_timeout):
            for request in self.all():
                if request.decision:
                    self._tell_requester(request)  # in case whoever decided it died just then
                waiting = self._addresses(request) - request.told
                for address in sorted(waiting):
                    failure = request.setbacks.get(address)
                    if backs_off and failure and failure.retry_at.timestamp() > time.time():
                        continue
                    reason = send(self._email(request, address), address)
                    self._record_attempt(request, address, reason)
                    if reason is None:
                        waiting.remove(address)
                if request.decision and not waiting:
                    self._file(request).unlink()

    def _record_attempt(self, request: AccessRequest, address: str, reason: str | None) -> None:
        def record(stored: AccessRequest) -> None:
            if stored.decision != request.decision:  # it was decided during the send, which calls for other mail
                return
            if reason is None:
                stored.told.add(address)
                return
            attempts = stored.setbacks[address].attempts if address in stored.setbacks else 0
            stored.setbacks[address] = SendFailure(attempts=attempts + 1, at=datetime.now(UTC), reason=reason)

        self._update(request, record)

    def _addresses(self, request: AccessRequest) -> set[str]:
        """Who is emailed about the request as it stands."""
        project = self._project
        is_old = datetime.now(UTC) - (request.decided_at or request.at) > MAX_ALERT_AGE
        if is_old or not (project.sends_alerts and project.platform.alerts.mail):
            return set()
        if request.decision:
            return set(filter(None, [request.person.email]))
        people = [profile.trusted_person() for profile in all_profiles(project)]
        with suppress(InvalidConfig):
            names = (name.lower() for entry in project.grants.roles for name in entry.people)
            people += [Person(name, name) for name in names if not name.startswith("*")]
        admins = {person.id for person in people if holds(person, "admin", project, request.dataset)}
        return {name for name in admins | self._owners(request) if "@" in name}

    def _owners(self, request: AccessRequest) -> set[str]:
        config = valid_config(self._project, request.dataset) if request.dataset in self._project.ids else None
        if config is None or not config.owner:
            return set()
        return {name for name in recipients_of(config.owner, self._project.platform.alerts) if "@" in name}

    def _email(self, request: AccessRequest, address: str) -> Alert:
        is_party = request.decision or address in self._owners(request)
        if is_party or surely_holds(address, "admin", self._project, request.dataset):
            return self._alert(request)
        return inbox_notice(self._project)

    def _alert(self, request: AccessRequest) -> Alert:
        link = site_link(self._project, "/inbox")
        if request.decision:
            return Alert(
                "changed",
                f"Your request to {request.wish} was {request.decision}",
                request.note or "You can do so now.",
                link=link,
            )
        body = (
            f"Their reason: {request.reason}\n\n"
            f"To grant it, add these lines to the roles in {GRANTS_FILE}, in a pull request:\n\n"
            f"{request.lines_to_add(self._project)}\n"
            "They are told once that is merged. To decline it, open your inbox on the site."
        )
        return Alert("changed", f"{request.person.id} asks to {request.wish}", body, link=link)

    def _tell_requester(self, request: AccessRequest) -> None:
        assert request.decision is not None
        alert = self._alert(request)
        message = InboxMessage(status=request.decision, title=alert.title, body=alert.body, dataset=request.dataset)
        Inbox(self._project, request.person.id).deliver(message, request.id)

    def _update(self, request: AccessRequest, change: Callable[[AccessRequest], None]) -> AccessRequest | None:
        """None if the request is gone."""
        changed = request

        def apply(stored: bytes | None) -> bytes:
            nonlocal changed
            if stored is None:
                raise FileNotFoundError
            changed = AccessRequest.model_validate_json(stored)
            change(changed)
            return changed.model_dump_json().encode()

        try:
            self._file(request).update(apply, self._folder, self._folder / "update.lock")
        except FileNotFoundError:
            return None
        return changed

    def _file(self, request: AccessRequest) -> StoragePath:
        return self._folder / f"{request.id}.json"
