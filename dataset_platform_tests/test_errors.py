"""Each front end words advice for its own user, and no description of an error holds a dataset's values."""

import errno

import pytest

from dataset_platform.errors import (
    Advice,
    Finding,
    PlatformError,
    SourceError,
    StorageError,
    describe_error,
    is_unexpected,
)
from dataset_platform.store.reports.report import FileReport, Message, Report, Trigger

ADVICE = [Advice("full", "To start over"), Advice("force", "To go on")]
ONLY_FORCE = {"force": "pass force=True"}


def test_an_error_words_its_advice_for_the_command_line_unless_a_front_end_has_its_own_words():
    error = PlatformError("The cursor changed.", advice=ADVICE)
    assert str(error) == "The cursor changed. To start over, use refresh --full. To go on, use --force."
    assert error.worded(ONLY_FORCE) == "The cursor changed. To go on, pass force=True."


def test_a_specific_command_is_shown_only_on_the_command_line():
    error = PlatformError("It is stale.", advice=[Advice("force", "To go on", "run dsp push d crm --force")])
    assert str(error) == "It is stale. To go on, run dsp push d crm --force."
    assert error.worded(ONLY_FORCE) == "It is stale. To go on, pass force=True."


def test_a_report_is_reworded_in_a_copy_and_stores_no_advice():
    finding = Finding("is wrong", value="secret", kind="shrink", advice=ADVICE)
    file = FileReport(name="a.csv", errors=[Message.from_finding(finding, "a.csv")])
    report = Report(dataset="d", started_by=Trigger(kind="cli", name="jo"), mode="append", config={}, files=[file])
    (message,) = report.reworded(ONLY_FORCE).all_errors()
    assert message.message == 'a.csv: "secret" is wrong. To go on, pass force=True.'
    assert message.without_values == "a.csv: a value is wrong. To go on, pass force=True."
    assert (message.kind, message.reason) == ("shrink", "is wrong")
    assert b"use --force" in report.to_bytes() and b"advice" not in report.to_bytes()


@pytest.mark.parametrize(
    ("error", "description", "is_bug"),
    [
        (SourceError("It refused.", "secret"), "It refused.", False),
        (OSError(errno.ENOSPC, "secret"), "The disk is full. Free some space and try again.", False),
        (OSError(errno.EACCES, "secret", "secret.csv"), "The storage failed: Permission denied.", False),
        (StorageError(errno.EIO, "check storage_options"), "The storage failed: check storage_options.", False),
        (OSError("secret"), "Unexpected OSError.", True),
        (KeyError("secret"), "Unexpected KeyError.", True),
    ],
)
def test_an_error_is_described_without_values(error, description, is_bug):
    assert describe_error(error) == description
    assert is_unexpected(error) == is_bug
    assert (
        Message.from_error(error, outcome="Nothing was loaded.").without_values == f"{description} Nothing was loaded."
    )


def test_only_the_full_message_quotes_what_a_source_or_a_library_said():
    message = Message.from_error(SourceError("It refused.", "secret"), remote_name="database")
    assert (message.message, message.kind) == ("It refused. The database said: secret", "source_error")
    assert "secret" in Message.from_error(ValueError("secret")).message
    assert "secret" not in Message.from_error(ValueError("secret"), quotes_unexpected=False).message
