"""Decrypts and verifies PGP messages with GnuPG, and encrypts what an erasure leaves of one.

GnuPG runs on a keyring in a scratch folder, without network access. No text of its own goes into a message.
"""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import gnupg

from dataset_platform.config.environment import expand_variables
from dataset_platform.config.models.pgp import PgpKey, PgpSettings
from dataset_platform.errors import ConfigError, Finding, PgpSetupError, Rejected
from dataset_platform.storage.scratch import scratch_folder

_SETTING = "source.format.pgp"
_OPTIONS = ("--disable-dirmngr", "--no-auto-key-retrieve", "--pinentry-mode", "loopback", "--trust-model", "always")
_AGENT_CONFIG = "disable-scdaemon\ns2k-count 65536\n"
"""Without a count, each new agent spends half a second on choosing one."""
_MAX_HOME_BYTES = 80
"""The agent's sockets are in the keyring's folder, and a socket's path has at most 104 bytes."""
_HIDDEN_RECIPIENT = "0" * 16
_BUFFER_BYTES = 2**20
_SEND_AGAIN = "Ask the sender for the file again."

_Statuses = dict[str, list[list[str]]]
"""GnuPG's status lines: by keyword, the arguments of each occurrence. Its doc/DETAILS describes them."""


def decrypt(message: IO[bytes], plaintext: IO[bytes], settings: PgpSettings, max_bytes: int) -> tuple[str, bool]:
    """Write the message's content to `plaintext`. Returns the file name inside it, and whether `signed_by` signed it.

    It stops without an error once the content exceeds `max_bytes`. After any exception, the content must not be used.
    """
    with _open_keyring(settings) as keyring:
        signers = keyring.import_signers()
        for key in settings.keys:
            keyring.import_private_key(key)
        path = keyring.home / "message"
        with path.open("wb") as copy:
            shutil.copyfileobj(message, copy, _BUFFER_BYTES)

        options = ["--max-output", str(max_bytes + _BUFFER_BYTES)]
        if not signers:
            options.append("--skip-verify")
        passphrases = list(dict.fromkeys(map(keyring.passphrase_of, settings.keys))) or [None]
        for passphrase in passphrases:
            statuses, has_succeeded = keyring.decrypt(path, plaintext, passphrase, options)
            if "PLAINTEXT" in statuses:
                break
        if plaintext.tell() > max_bytes:
            return "", False
        if "PLAINTEXT" not in statuses:
            _check_has_key(statuses, keyring, passphrases)

    # GnuPG also fails on a signature whose key it lacks, which is judged below.
    _check_integrity(statuses, has_succeeded=has_succeeded or "NO_PUBKEY" in statuses)
    is_signed = bool(signers) and _is_signed_by(statuses, signers)
    _, _, *name = statuses["PLAINTEXT"][0]
    return unquote("".join(name)), is_signed


def encrypt_in_place(path: Path, settings: PgpSettings) -> None:
    """Replace a file by its encryption to the current key."""
    key = settings.keys[0]
    encrypted = path.with_name(f"{path.name}.gpg")
    with _open_keyring(settings) as keyring:
        options: dict[str, Any] = {"armor": False, "output": str(encrypted)}
        if fingerprints := keyring.import_private_key(key):
            results = (
                keyring.gpg.encrypt_file(io.BytesIO(), fingerprints, extra_args=[*time, str(path)], **options)
                for time in ([], ["--faked-system-time", keyring.latest_creation_time()])  # the key may have expired
            )
            is_encrypted = any(result.ok for result in results)
        else:
            options |= {"symmetric": "AES256", "passphrase": keyring.passphrase_of(key)}
            is_encrypted = keyring.gpg.encrypt_file(io.BytesIO(), None, extra_args=[str(path)], **options).ok
    if not is_encrypted:
        raise PgpSetupError(f"GnuPG could not encrypt with the key of {_SETTING}. Set a key that is not revoked.")
    encrypted.replace(path)


class _Keyring:
    """A temporary GnuPG home folder, which takes its keys from the settings."""

    def __init__(self, home: Path, settings: PgpSettings) -> None:
        self.home = home
        self.gpg = gnupg.GPG(gnupghome=str(home), options=list(_OPTIONS))
        self.gpg.buffer_size = _BUFFER_BYTES
        self._settings = settings

    def import_private_key(self, key: PgpKey) -> list[str]:
        """Returns the fingerprints of what it imported: none for a passphrase alone."""
        if key.private_key:
            data = self._resolve(key.private_key).replace("\\n", "\n").encode()
        elif key.private_key_file:
            data = self._read_key_file(key.private_key_file)
        else:
            return []
        result = self._import(data)
        if not result.sec_read:
            raise PgpSetupError(
                f"{_SETTING}: {key.private_key or key.private_key_file} holds no PGP private key. "
                "Export one with: gpg --armor --export-secret-keys"
            )
        return sorted(set(result.fingerprints))

    def import_signers(self) -> set[str]:
        """Returns the fingerprints of the keys in `signed_by`."""
        fingerprints: set[str] = set()
        for setting in self._settings.signed_by:
            imported = self._import(self._read_key_file(setting)).fingerprints
            if not imported:
                raise PgpSetupError(f"{_SETTING}.signed_by: {setting} holds no PGP public key.")
            fingerprints.update(imported)
        return fingerprints

    def passphrase_of(self, key: PgpKey) -> str | None:
        """Its UTF-8 bytes as Latin-1 text, since the library encodes it as Latin-1."""
        if key.passphrase is None:
            return None
        passphrase = self._resolve(key.passphrase).rstrip("\r\n").encode().decode("latin-1")
        if not self.gpg.is_valid_passphrase(passphrase):
            raise PgpSetupError(f"{_SETTING}: {key.passphrase} has a line break, which no passphrase can have.")
        return passphrase or None

    def private_key_ids(self) -> set[str]:
        keys = self.gpg.list_keys(secret=True)
        return {key_id for key in keys for key_id in (key["keyid"], *key.get("subkey_info", ()))}

    def unlocks(self, key_id: str, passphrase: str | None) -> bool:
        """A failed decryption does not tell a wrong passphrase from a damaged message, but this does."""
        command = self.gpg.make_args(["--dry-run", "--passwd", key_id], True)
        result = subprocess.run(command, input=f"{passphrase or ''}\n".encode("latin-1"), capture_output=True)
        return b"[GNUPG:] SUCCESS" in result.stderr

    def latest_creation_time(self) -> str:
        """When the newest key or subkey was made, in seconds since 1970."""
        keys = [part for key in self.gpg.list_keys() for part in (key, *key.get("subkey_info", {}).values())]
        return str(max(int(key["date"]) for key in keys))

    def decrypt(
        self, message: Path, plaintext: IO[bytes], passphrase: str | None, options: list[str]
    ) -> tuple[_Statuses, bool]:
        """Returns the statuses, and whether GnuPG exited with 0."""

        def write(data: bytes) -> bool:
            plaintext.write(data)
            return False  # so that the library does not collect the data in memory

        self.gpg.on_data = write
        result = self.gpg.decrypt_file(io.BytesIO(), passphrase=passphrase, extra_args=[*options, str(message)])
        self.gpg.on_data = None
        if result.on_data_failure:
            raise result.on_data_failure
        plaintext.flush()
        statuses: _Statuses = {}
        for keyword, arguments in re.findall(r"(?m)^\[GNUPG:\] (\w+)(.*)", result.stderr):
            statuses.setdefault(keyword, []).append(arguments.strip(" ").split(" "))
        return statuses, result.returncode == 0

    def _import(self, data: bytes) -> Any:
        """The key goes through a file, since the library logs the start of one that it is handed."""
        path = self.home / "import"
        path.write_bytes(data.removeprefix(b"\xef\xbb\xbf"))
        return self.gpg.import_keys(b"", extra_args=[str(path)])

    def _read_key_file(self, setting: str) -> bytes:
        if "-----BEGIN" in setting:
            raise PgpSetupError(f"{_SETTING} has a key where the name of its file belongs.")
        try:
            return (self._settings.root / Path(self._resolve(setting)).expanduser()).read_bytes()
        except OSError as error:
            raise PgpSetupError(f"{_SETTING}: {setting} cannot be read: {error.strerror}.") from None

    def _resolve(self, setting: str) -> str:
        try:
            return expand_variables(setting, self._settings.root)
        except ConfigError as error:
            raise PgpSetupError(f"{_SETTING}: {error.reason}") from None


@contextmanager
def _open_keyring(settings: PgpSettings) -> Iterator[_Keyring]:
    """An empty keyring. Its agent is stopped afterwards or, if the process is killed, when its folder is swept."""
    if not (shutil.which("gpg") and shutil.which("gpgconf")):
        raise PgpSetupError("PGP files need GnuPG 2.2 or later. Install it, as with: apt-get install gpg gpg-agent")
    with ExitStack() as stack:
        home = stack.enter_context(scratch_folder())
        home.chmod(0o700)
        (home / "gpg-agent.conf").write_text(_AGENT_CONFIG)
        if len(bytes(home)) > _MAX_HOME_BYTES:
            link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) / "home"
            link.symlink_to(home)
            home = link
        try:
            yield _Keyring(home, settings)
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], capture_output=True)


def _check_has_key(statuses: _Statuses, keyring: _Keyring, passphrases: list[str | None]) -> None:
    """Raise if a message that gave no content lacked its key or passphrase. Otherwise it is damaged."""
    has_sought_key = statuses.keys() & {"BEGIN_DECRYPTION", "NEED_PASSPHRASE", "NEED_PASSPHRASE_SYM"}
    if "DECRYPTION_KEY" in statuses or not has_sought_key:
        return
    recipients = [arguments[0] for arguments in statuses.get("ENC_TO", ())]
    own_key_ids = keyring.private_key_ids()
    own_recipients = own_key_ids.intersection(recipients)
    for key_id in sorted(own_key_ids if _HIDDEN_RECIPIENT in recipients else own_recipients):
        if not any(keyring.unlocks(key_id, passphrase) for passphrase in passphrases):
            raise PgpSetupError(f"{_SETTING}: the passphrase of key {key_id} is wrong or missing.")
    if recipients and not own_recipients:
        fix = f"Set that key as {_SETTING}.private_key_file, or add it to {_SETTING}.other_keys."
        raise Rejected(Finding(f"is encrypted with PGP for a key that is not set: {', '.join(recipients)}", fix=fix))
    if not recipients and "NEED_PASSPHRASE_SYM" in statuses:
        fix = f"Set it as {_SETTING}.passphrase, or as a passphrase in {_SETTING}.other_keys."
        raise Rejected(Finding("is encrypted with PGP under a passphrase that is not set", fix=fix))


def _check_integrity(statuses: _Statuses, *, has_succeeded: bool) -> None:
    if "BADSIG" in statuses:
        raise Rejected(Finding("does not match its PGP signature: it was changed after signing", fix=_SEND_AGAIN))
    if any(info[0] == "0" and info[2:] in ([], ["0"]) for info in statuses.get("DECRYPTION_INFO", ())):
        fix = "Ask the sender to turn on the integrity check (MDC)."
        raise Rejected(Finding("is encrypted with PGP without integrity protection, so it may be changed", fix=fix))
    is_decrypted = "DECRYPTION_OKAY" in statuses or "BEGIN_DECRYPTION" not in statuses
    has_errors = not statuses.keys().isdisjoint({"DECRYPTION_FAILED", "BADMDC", "BADARMOR", "NODATA", "UNEXPECTED"})
    has_one_content = len(statuses.get("PLAINTEXT", ())) == 1
    has_more_contents = any(error[0] == "proc_pkt.plaintext" for error in statuses.get("ERROR", ()))
    if not (has_succeeded and is_decrypted and has_one_content) or has_errors or has_more_contents:
        problem = "is a PGP message that is damaged, cut short, changed, or joined to another"
        raise Rejected(Finding(problem, fix=f"{_SEND_AGAIN} A binary file must be transferred in binary mode."))


def _is_signed_by(statuses: _Statuses, signers: set[str]) -> bool:
    """False if the message has no signature. Raises Rejected if it has some, but no good one by the signers."""
    good_key_ids = tuple(arguments[0] for arguments in statuses.get("GOODSIG", ()))
    for fingerprint, *_, primary_fingerprint in statuses.get("VALIDSIG", ()):
        is_good = fingerprint.endswith(good_key_ids) or fingerprint.startswith(good_key_ids)
        if is_good and primary_fingerprint in signers:
            return True
    problems = {
        "REVKEYSIG": "is signed with the revoked PGP key {}",
        "EXPKEYSIG": "is signed with the expired PGP key {}",
        "EXPSIG": "has an expired signature by the PGP key {}",
        "NO_PUBKEY": "is signed with the PGP key {}, which is not among the signers",
        "GOODSIG": "is signed with the PGP key {}, which is not among the signers",
        "ERRSIG": "has a signature by the PGP key {} that cannot be verified",
    }
    for keyword, problem in problems.items():
        if keyword in statuses:
            fix = f"If the sender has a new or renewed key, add it to {_SETTING}.signed_by."
            raise Rejected(Finding(problem.format(statuses[keyword][0][0]), fix=fix))
    return False
