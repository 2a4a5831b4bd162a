"""What a report opens, and what it ends."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from dataset_platform.config.alerts import Topic
from dataset_platform.delivery.alerts.subscriptions import Audience
from dataset_platform.store.report import Message, Report

Kind = Literal["load", "rejected", "quarantine", "check", "push"]


class Incident(BaseModel):
    """It names reports instead of quoting them, so that it holds no value."""

    kind: Kind
    check: str | None = None
    """The name of the check or, for a push, of the sink."""
    since: datetime
    report: str
    """The one that tells the cause."""
    needs_refresh: bool = False
    """A refresh failed, so files that come another way prove nothing."""
    kept_out: Literal["rows", "pull"] | None = None
    """What the check kept out of the table. That the table then passes it proves nothing."""
    ended_at: datetime | None = None
    ended_by: str | None = None
    is_removed: bool = False
    """It ended because its check or sink left the YAML."""
    due: set[str] = set()
    """Recipients who have yet to hear of it, or of its end."""
    told: set[str] = set()
    """Recipients who have heard that it is open."""

    @property
    def topic(self) -> Topic:
        return "failures" if self.kind in ("load", "rejected", "push") else "quality"

    def causes(self, report: Report) -> list[Message]:
        return _troubles(report).get((self.kind, self.check), [])


def follow(incidents: list[Incident], report: Report, audience: Audience, *, will_retry: bool = False) -> None:
    """Bring the incidents up to this report. Whoever of the audience has not heard of its troubles is then due."""
    if report.status == "cancelled":
        return
    troubles = _troubles(report)
    current = {(each.kind, each.check): each for each in incidents if not each.ended_at}
    for key, incident in current.items():
        if key not in troubles and _mends(report, incident):
            incident.ended_at, incident.ended_by = moment_of(report), report.id
            incident.due |= incident.told
    for kind, check in troubles:
        if will_retry and kind != "rejected":  # a rejected file is put away, so the retry does not meet it
            continue
        if (found := current.get((kind, check))) is None:
            incidents.append(found := Incident(kind=kind, check=check, since=moment_of(report), report=report.id))
        if not found.due:
            found.report = report.id
        found.needs_refresh |= kind == "load" and report.is_refresh
        found.kept_out = _kept_out(report, check) or found.kept_out
        found.due |= {name for name, topics in audience.items() if found.topic in topics} - found.told


def moment_of(report: Report) -> datetime:
    return report.finished_at or report.started_at


def _troubles(report: Report) -> dict[tuple[Kind, str | None], list[Message]]:
    found: dict[tuple[Kind, str | None], list[Message]] = {}
    for kind, messages in _load_troubles(report) if report.action == "load" else ():
        found.setdefault((kind, None), []).extend(messages)
    if report.sink and report.errors:
        found["push", report.sink] = report.errors
    for check in report.checks:
        if not check.passed:
            found.setdefault(("check", check.name), []).append(check.message)
    return found


def _load_troubles(report: Report) -> Iterator[tuple[Kind, list[Message]]]:
    # Files that a check on the table stopped are put away, so the next refresh works and proves nothing.
    of_files = [check.message for check in report.checks] if report.rejected_files else []
    if errors := [error for error in report.errors if error not in of_files]:
        yield "load", errors
    for file in report.files:
        if file.status == "rejected":
            yield "load" if _is_pull(report) else "rejected", file.errors
        elif file.status == "loaded" and file.rows.rejected:
            yield "quarantine", file.errors


def _is_pull(report: Report) -> bool:
    """What a rejected pull held is pulled again, so it is a refresh that failed and not a file that was left behind."""
    is_refresh = report.action == "load" and report.is_refresh
    return is_refresh and report.config.get("source", {}).get("type", "files") != "files"


def _kept_out(report: Report, name: str | None) -> Literal["rows", "pull"] | None:
    is_error = any(check.name == name and check.severity == "error" for check in report.checks)
    if report.action != "load" or not is_error or report.ok:
        return None
    return "pull" if _is_pull(report) and report.rejected_files else "rows"


def _passes_again(report: Report, incident: Incident) -> bool:
    is_judged = any(check.name == incident.check for check in report.checks)
    if report.action == "check":
        return is_judged and not incident.kept_out
    if report.status == "failure":  # what passed is not in the table
        return False
    return is_judged or (incident.kept_out == "pull" and _is_pull(report))  # the source no longer has those rows


def _mends(report: Report, incident: Incident) -> bool:
    """For a report that does not have the incident's trouble itself."""
    if incident.kind == "push":
        return report.sink == incident.check
    if incident.kind == "check":
        return _passes_again(report, incident)
    loaded = [file for file in report.files if file.status == "loaded"]
    if incident.kind == "quarantine":
        return report.action in ("load", "reload") and bool(loaded) and not any(file.rows.rejected for file in loaded)
    if report.action != "load":
        return False
    if incident.kind == "rejected":
        return bool(loaded) and not report.rejected_files
    if incident.needs_refresh:
        return report.is_refresh
    return any(file.status in ("loaded", "skipped") for file in report.files)
