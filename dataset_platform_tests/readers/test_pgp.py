"""PGP files, made by the real gpg."""

import codecs
import gzip
import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from dataset_platform.readers import byte_source
from dataset_platform.sources.files import watched_folder
from dataset_platform.storage.scratch import scratch_root
from dataset_platform.store.ledger.fingerprints import config_fingerprint
from dataset_platform_tests.projects import holds, lacking
from dataset_platform_tests.readers.test_compression import parquet, zipped
from dataset_platform_tests.server.clients import client_of, new_key, upload
from dataset_platform_tests.workbooks import workbook

PASSPHRASE = "grüne Wiese 42"
CSV = b"id,email\n1,ann@example.com\n2,bob@example.com\n"
ROWS = [(1, "ann@example.com"), (2, "bob@example.com")]
IN_2020 = ("--faked-system-time", "20200101T000000!")
TO_US = ("--encrypt", "--recipient", "ours@test")
SIGNED = ("--sign", "--local-user", "partner@test")


class Gpg:
    """The sender's keyring, which also has our keys."""

    def __init__(self, home: Path):
        self.home = home

    def __call__(self, *arguments, data=b"", passphrase="") -> bytes:
        options = ["--batch", "--disable-dirmngr", "--pinentry-mode", "loopback", "--trust-model", "always"]
        command = ["gpg", "--homedir", self.home, *options, "--passphrase", passphrase, *arguments]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    def key_file(self, name) -> str:
        return str(self.home / f"{name}.key")

    def public_key_file(self, name) -> str:
        return str(self.home / f"{name}.pub")


@pytest.fixture(scope="module")
def gpg():
    if not shutil.which("gpg"):
        lacking("gpg")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        gpg = Gpg(Path(home))
        (gpg.home / "gpg-agent.conf").write_text("s2k-count 65536\ndisable-scdaemon\n")
        try:
            for name in ("ours", "rsa", "partner", "stranger", "expired"):
                passphrase = PASSPHRASE if name == "rsa" else ""
                algorithm = "default" if name == "rsa" else "future-default"
                time, lifetime = (IN_2020, "1y") if name == "expired" else ((), "never")
                gpg(*time, "--quick-gen-key", f"{name}@test", algorithm, "default", lifetime, passphrase=passphrase)
                private_key = gpg("--armor", "--export-secret-keys", f"{name}@test", passphrase=passphrase)
                Path(gpg.key_file(name)).write_bytes(private_key)
                Path(gpg.public_key_file(name)).write_bytes(gpg("--export", f"{name}@test"))
            yield gpg
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


@pytest.fixture
def keyed(project, gpg):
    project.reads_as(pgp={"private_key_file": gpg.key_file("ours")})
    return project


@pytest.fixture
def verifying(project, gpg):
    signers = [gpg.public_key_file("partner"), gpg.public_key_file("expired")]
    project.reads_as(pgp={"private_key_file": gpg.key_file("ours"), "signed_by": signers})
    return project


def flipped(data: bytes, position: int) -> bytes:
    changed = bytearray(data)
    changed[position] ^= 1
    return bytes(changed)


def originals(project) -> list[bytes]:
    return [path.read_bytes() for path in (project.table / "_originals").iterdir()]


DELIVERIES = {
    "a.csv.gpg": lambda gpg: gpg(*TO_US, data=CSV),
    "A.CSV.PGP": lambda gpg: gpg(*TO_US, "--cipher-algo", "CAST5", "--compress-algo", "bzip2", data=CSV),
    "a.csv.asc": lambda gpg: b"Dear all,\n\n" + gpg(*TO_US, "--armor", data=CSV),
    "binary.csv": lambda gpg: gpg(*TO_US, "--throw-keyids", data=CSV),
    "windows.csv": lambda gpg: codecs.BOM_UTF8 + gpg(*TO_US, "--armor", data=CSV).replace(b"\n", b"\r\n"),
    "named_inside.pgp": lambda gpg: gpg(*TO_US, "--set-filename", "my orders.csv.gz", data=gzip.compress(CSV)),
    "a.csv.gz.gpg": lambda gpg: gpg(*TO_US, data=gzip.compress(CSV)),
    "a.csv.gpg.gz": lambda gpg: gzip.compress(gpg(*TO_US, data=CSV)),
    "a.zip.pgp": lambda gpg: gpg(*TO_US, data=zipped(**{"a.csv": CSV})),
    "a.zip": lambda gpg: zipped(**{"a.csv.pgp": gpg(*TO_US, data=CSV)}),
    "a.xlsx.pgp": lambda gpg: gpg(*TO_US, data=workbook(Sheet=[["id", "email"], *ROWS])),
    "signed.csv.gpg": lambda gpg: gpg(*TO_US, *SIGNED, "--recipient", "stranger@test", data=CSV),
    "two_steps.csv.gpg.gpg": lambda gpg: gpg(*TO_US, data=gpg(*SIGNED, data=CSV)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DELIVERIES)
def test_an_encrypted_file_loads_and_is_kept_as_it_came(keyed, gpg, name):
    content = DELIVERIES[name](gpg)
    keyed.loads({name: content})
    assert keyed.rows("id", "email") == ROWS
    assert originals(keyed) == [content]


@pytest.mark.parametrize("name", DELIVERIES)
def test_without_a_key_it_is_refused_as_encrypted(project, gpg, name):
    assert "source.format.pgp.private_key_file" in project.refuses({name: DELIVERIES[name](gpg)})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv.gpg", "a.csv.asc", "a.csv.gpg.gz", "a.zip"])
def test_a_file_that_is_encrypted_again_loads_once(keyed, gpg, name):
    keyed.loads({"a.csv.gpg": gpg(*TO_US, data=CSV), "copy.csv.gpg": gpg(*TO_US, data=CSV)})
    keyed.loads({"b.csv": "id,email\n3,cy@example.com\n"})
    report = keyed.loads({name: DELIVERIES[name](gpg), "plain.csv": CSV})
    assert [file.status for file in report.files] == ["skipped", "skipped"]
    keyed.loads({name: DELIVERIES[name](gpg)}, force=True)
    assert sorted(keyed.column("id")) == [1, 2, 3]


def test_an_encrypted_file_that_grew_supersedes_its_batch(keyed, gpg):
    more = b"3,cy@example.com\n"
    for content in (CSV, CSV + more, CSV + more + b"4,di@example.com\n"):
        keyed.drop("a.csv.gpg", gpg(*TO_US, data=content))
        keyed.refreshes()
    assert sorted(keyed.column("id")) == [1, 2, 3, 4]


def test_an_old_file_that_is_encrypted_again_does_not_undo_an_upsert(project, gpg):
    settings = {"pgp": {"private_key_file": gpg.key_file("ours")}}
    project.declare(source={"format": settings}, load={"mode": "upsert", "key": ["id"]})
    for name, content in (("a", CSV), ("b", CSV.replace(b"ann", b"anne")), ("a", CSV)):
        project.loads({f"{name}.csv.gpg": gpg(*TO_US, data=content)})
    assert project.rows("email")[0] == ("anne@example.com",)


def test_a_reader_can_seek_in_a_decrypted_file(keyed, gpg):
    keyed.loads({"a.parquet.gpg": gpg(*TO_US, data=parquet())})
    assert keyed.column("id") == [1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "cp037"])
def test_text_is_not_taken_for_pgp(encoding):
    for start in ["Ärger\tx", "Án\t1", "£\t1", "Co\tx", "Ã\n", "note\n-----BEGIN PGP MESSAGE-----\n"]:
        assert not byte_source.is_pgp_message(start.encode(encoding), "a.csv")


def test_secrets_come_from_variables_and_are_shown_nowhere(project, gpg, caplog):
    key = Path(gpg.key_file("rsa")).read_text()
    one_line = key.replace("\n", "\\n")
    (project.root / ".env").write_text(f"KEY='{one_line}'\nPHRASE='{PASSPHRASE}'\n")
    project.reads_as(pgp={"private_key": "${KEY}", "passphrase": "${PHRASE}"})
    with caplog.at_level(logging.DEBUG, "gnupg"):
        project.loads({"a.csv.gpg": gpg("--encrypt", "--recipient", "rsa@test", data=CSV)})
    (project.root / ".env").unlink()
    for secret in ("Wiese", key.splitlines()[3]):
        assert secret not in caplog.text
        assert not project.holders_of(secret)


def test_a_secret_cannot_stand_in_the_yaml(project):
    project.reads_as(pgp={"passphrase": "Wiese"})
    output = project.dsp("validate", status=2)
    assert "is a secret" in output
    assert "Wiese" not in output


@pytest.mark.parametrize("passphrase", [{}, {"passphrase": "${PHRASE}"}])
def test_a_wrong_passphrase_fails_the_load_and_leaves_the_file(project, gpg, monkeypatch, passphrase):
    monkeypatch.setenv("PHRASE", "wrong")
    project.reads_as(pgp={"private_key_file": gpg.key_file("rsa"), **passphrase})
    path = project.drop("a.csv.gpg", gpg("--encrypt", "--recipient", "rsa@test", data=CSV))
    assert "is wrong or missing" in project.refresh_fails()
    assert path.exists()


def test_a_file_for_another_key_is_refused(keyed, gpg):
    assert "other_keys" in keyed.refuses({"a.csv.gpg": gpg("--encrypt", "--recipient", "stranger@test", data=CSV)})
    assert "passphrase" in keyed.refuses({"a.csv.gpg": gpg("--symmetric", data=CSV, passphrase=PASSPHRASE)})


def test_keys_change_no_stored_setting(project, gpg):
    before = project.dataset.config
    project.reads_as(pgp={"private_key_file": gpg.key_file("ours")})
    assert config_fingerprint(project.dataset.config) == config_fingerprint(before)
    assert project.dataset.config.read_settings_json == before.read_settings_json


def test_a_connections_rejected_file_is_tried_again_with_a_new_key(project, gpg):
    project.write("inbox/a.csv.gpg", gpg(*TO_US, data=CSV))
    project.declare(source={"connection": "inbox"})
    assert "PGP" in project.refresh_fails()
    project.declare(source={"connection": "inbox", "format": {"pgp": {"private_key_file": gpg.key_file("ours")}}})
    project.refreshes()
    assert project.rows("id", "email") == ROWS


@pytest.mark.slow
def test_after_a_rotation_both_keys_work_and_nothing_loads_twice(keyed, gpg, monkeypatch):
    monkeypatch.setenv("PHRASE", PASSPHRASE)
    old = gpg(*TO_US, data=CSV)
    keyed.loads({"a.csv.gpg": old})
    other_keys = [{"private_key_file": gpg.key_file("ours")}]
    keyed.reads_as(pgp={"private_key_file": gpg.key_file("rsa"), "passphrase": "${PHRASE}", "other_keys": other_keys})
    keyed.load({"a.csv.gpg": old})
    keyed.loads({"b.csv.gpg": gpg("--encrypt", "--recipient", "rsa@test", data=b"id,email\n3,cy@example.com\n")})
    keyed.dsp("reload", "d", "--yes")
    assert keyed.column("id") == [1, 2, 3]


@pytest.mark.parametrize(
    "damage",
    [lambda data: flipped(data, -30), lambda data: flipped(data, 60), lambda data: data[:-9], lambda data: data * 2],
)
def test_a_damaged_message_is_refused(keyed, gpg, damage):
    assert "is a PGP message that is damaged" in keyed.refuses({"a.csv": damage(gpg(*TO_US, "-z0", data=CSV))})


def test_a_message_without_integrity_protection_is_refused(keyed, gpg):
    assert "MDC" in keyed.refuses({"a.csv": gpg(*TO_US, "--rfc2440", "--cipher-algo", "CAST5", data=CSV)})


def test_the_expansion_limit_holds(keyed, gpg, monkeypatch):
    monkeypatch.setattr(byte_source, "FREE_EXPANSION_BYTES", 1000)
    assert "max_expansion" in keyed.refuses({"a.csv.gpg": gpg(*TO_US, data=b"id\n" + b"1\n" * 5_000_000)})


def test_a_file_with_the_partners_signature_loads(verifying, gpg):
    verifying.loads({"a.csv.gpg": gpg(*TO_US, *SIGNED, "--local-user", "stranger@test", data=CSV)})
    verifying.loads({"b.csv.asc": gpg("--clearsign", "--local-user", "partner@test", data=CSV.replace(b"ann", b"an"))})
    verifying.loads({"c.zip.gpg": gpg(*TO_US, data=gpg(*SIGNED, data=zipped(**{"a.csv": CSV.replace(b"bob", b"bo")})))})
    assert len(verifying.rows()) == 6
    assert "has no PGP signature" in verifying.refuses({"a.csv.gpg": gpg(*TO_US, data=CSV)})


def test_a_file_without_the_partners_signature_is_refused(verifying, gpg):
    def refusal(content):
        return verifying.refuses({"a.csv": content})

    assert "has no PGP signature" in refusal(CSV)
    assert "has no PGP signature" in verifying.refuses({"a.remainder.zip": zipped(**{"a.csv": CSV})})
    assert "has no PGP signature" in refusal(gpg(*TO_US, data=CSV))
    for signer in ("stranger@test", "ours@test"):
        assert "not among the signers" in refusal(gpg(*TO_US, "--sign", "--local-user", signer, data=CSV))
    assert "expired" in refusal(gpg(*IN_2020, "--sign", "--local-user", "expired@test", data=CSV))
    assert "changed after signing" in refusal(gpg(*SIGNED, "-z0", data=CSV).replace(b"bob", b"eve"))
    assert "changed" in refusal(gpg(*SIGNED, "-z0", data=CSV) + gpg("--store", "-z0", data=CSV))


@pytest.mark.slow
def test_erasure_and_reload_do_not_verify_again(keyed, gpg):
    keyed.loads({"a.csv.gpg": gpg(*TO_US, data=CSV)})
    keyed.reads_as(pgp={"private_key_file": gpg.key_file("ours"), "signed_by": gpg.public_key_file("partner")})
    keyed.dsp("erase", "d", "--where", "email = 'ann@example.com'", "--yes")
    keyed.dsp("reload", "d", "--yes")
    assert keyed.rows("id", "email") == ROWS[1:]


def test_an_upload_is_decrypted(keyed, gpg):
    client = client_of(keyed, new_key(keyed, "upload"))
    for route in ("preview", "uploads"):
        assert upload(client, {"a.csv.asc": gpg(*TO_US, "--armor", data=CSV).decode()}, route).is_success
    assert keyed.rows("id", "email") == ROWS


def test_a_preview_downloads_all_of_a_connections_encrypted_file(project, gpg, monkeypatch):
    monkeypatch.setattr(watched_folder, "SAMPLE_BYTES", 150)
    project.write("inbox/a.csv", gpg(*TO_US, "--armor", data=CSV))
    project.declare(source={"connection": "inbox", "format": {"pgp": {"private_key_file": gpg.key_file("ours")}}})
    assert [file.status for file in project.dataset.preview().files] == ["loaded"]


def test_no_keyring_agent_or_plaintext_is_left(keyed, gpg, tmp_path, monkeypatch):
    deep = tmp_path / ("long" * 20)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    descriptors = psutil.Process().num_fds()
    keyed.loads({f"{number}.csv.gpg": gpg(*TO_US, data=CSV) for number in range(9)})
    assert list(deep.rglob("*")) == [scratch_root()]
    assert psutil.Process().num_fds() < descriptors + 9


@pytest.mark.slow
@pytest.mark.parametrize("key", ["ours", "expired", None])
def test_erasure_and_the_blocklist_leave_the_other_rows_encrypted(project, gpg, monkeypatch, key):
    def encrypted(data):
        if key is None:
            return gpg("--symmetric", data=data, passphrase=PASSPHRASE)
        return gpg(*(IN_2020 if key == "expired" else ()), "--encrypt", "--recipient", f"{key}@test", data=data)

    monkeypatch.setenv("PHRASE", PASSPHRASE)
    project.reads_as(pgp={"private_key_file": gpg.key_file(key)} if key else {"passphrase": "${PHRASE}"})
    project.drop("a.csv.gpg", encrypted(CSV))
    project.refreshes()
    project.dsp("erase", "d", "--where", "email = 'ann@example.com'", "--yes")
    project.loads({"b.csv.gpg": encrypted(CSV.replace(b"2,bob", b"3,cy"))})
    assert not list(project.dropzone.rglob("*.gpg"))
    assert [byte_source.is_pgp_message(data) for data in originals(project)] == [True, True]
    for data in originals(project):
        assert not holds(gpg("--decrypt", data=data, passphrase=PASSPHRASE), "ann@example.com")
    project.dsp("erase", "d", "--where", "email = 'cy@example.com'", "--yes")
    assert all(map(byte_source.is_pgp_message, originals(project)))
    project.dsp("reload", "d", "--yes")
    assert project.rows("id", "email") == ROWS[1:]


@pytest.mark.slow
def test_an_erasure_stays_open_until_it_has_the_key(keyed, gpg):
    keyed.loads({"a.csv": gpg(*TO_US, "--armor", data=CSV)})
    erase = ("erase", "d", "--where", "email = 'ann@example.com'", "--yes")
    for settings in ({}, {"pgp": {"private_key_file": "missing.key"}}):
        keyed.reads_as(**settings)
        assert "a PGP file that needs its key" in keyed.dsp(*erase, status=1)
    keyed.reads_as(pgp={"private_key_file": gpg.key_file("ours")})
    keyed.dsp(*erase)
    assert not holds(gpg("--decrypt", data=originals(keyed)[0]), "ann@example.com")


@pytest.mark.slow
def test_add_takes_the_key_as_a_setting(project, gpg):
    sample = project.write("a.csv.gpg", gpg(*TO_US, data=CSV))
    project.dsp("add", "new", str(sample), "--set", f"pgp.private_key_file={gpg.key_file('ours')}")
    assert "email" in project.dsp("preview", "new", str(sample))
