"""The kinds of database errors, and the message for each. An engine only has to classify its driver's errors."""

from dataclasses import dataclass
from enum import Enum, auto

from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import SourceError


class ErrorKind(Enum):
    """What went wrong, in terms that hold for every database."""

    UNREACHABLE = auto()
    LOCK_CONFLICT = auto()
    TIMEOUT = auto()
    UNTRUSTED_CERTIFICATE = auto()
    NO_TLS = auto()
    LOGIN_REFUSED = auto()
    PERMISSION_DENIED = auto()
    UNIQUE_VIOLATION = auto()
    NOT_NULL_VIOLATION = auto()
    FOREIGN_KEY_VIOLATION = auto()
    CHECK_VIOLATION = auto()
    INVALID_VALUE = auto()
    UNDECODABLE_TEXT = auto()
    OTHER = auto()

    @property
    def is_transient(self) -> bool:
        """Whether a retry may succeed."""
        return self in (ErrorKind.UNREACHABLE, ErrorKind.LOCK_CONFLICT)


@dataclass(frozen=True)
class ClassifiedError:
    """A driver's error, as `Engine.classify_error` understands it."""

    kind: ErrorKind
    server_message: str = ""
    """The database's own words. They may quote rows."""
    code: str = ""
    """The database's code for the error. It holds no value."""
    reason: str | None = None
    """Replaces the standard wording of the kind, where the engine knows more. So does `fix`."""
    fix: str | None = None

    def to_source_error(self, context: SqlContext, *, is_connected: bool, is_read_only: bool) -> SourceError:
        """The error for the user, without secrets. `ConnectionContext.retry` retries it if its kind is transient."""
        reason, fix = _standard_wording(self.kind, context)
        if fix is None:
            fix = self._fix_for_refusal(context, is_connected=is_connected, is_read_only=is_read_only)
        make_error = context.transient_error if self.kind.is_transient else context.error
        return make_error(self.reason or reason, self.fix or fix, self.server_message)

    def _fix_for_refusal(self, context: SqlContext, *, is_connected: bool, is_read_only: bool) -> str:
        if not is_connected:
            return f"Check {context.setting_name('url')}."
        if self.kind is not ErrorKind.PERMISSION_DENIED:
            return "Check source.query." if is_read_only else ""
        if is_read_only:
            return "Grant its user SELECT on the table."
        return "Grant its user the right to write the table, and to create tables and temporary tables."


def _standard_wording(kind: ErrorKind, context: SqlContext) -> tuple[str, str | None]:
    """The reason and the fix. The fix is None if it depends on what the session was doing."""
    setting = context.setting_name
    match kind:
        case ErrorKind.UNREACHABLE:
            return "the database cannot be reached, or hung up", f"Check {setting('url')}."
        case ErrorKind.LOCK_CONFLICT:
            return "another program keeps the database locked", ""
        case ErrorKind.TIMEOUT:
            return "the query ran out of time", f"Raise {setting('query_timeout_seconds')}."
        case ErrorKind.UNTRUSTED_CERTIFICATE:
            return "the server's certificate cannot be verified", (
                f"If a private authority signed it, set {setting('ca_file')}. It must be valid for the host in the "
                f"url. To skip the check, set {setting('tls')}: unverified."
            )
        case ErrorKind.NO_TLS:
            return "no TLS connection to the server can be made", (
                f"Turn TLS on at the server. To send the login and the data unencrypted, set {setting('tls')}: none."
            )
        case ErrorKind.LOGIN_REFUSED:
            return "the database refused the login", f"Check the user, password and database of {setting('url')}."
    return "the database refused", None
