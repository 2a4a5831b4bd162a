import re

import pytest

from dataset_platform import log


@pytest.fixture(autouse=True)
def off_afterwards(monkeypatch):
    yield
    monkeypatch.delenv(log.VARIABLE, raising=False)
    log.configure()


def lines(capsys):
    return [re.sub(r"\d+\.\d+ s", "T", line.partition(" debug ")[2]) for line in capsys.readouterr().err.splitlines()]


@pytest.mark.parametrize(("value", "is_on"), [("debug", True), ("1", True), ("", False), ("off", False)])
def test_the_variable_turns_on_a_log_of_nested_steps_with_their_times(monkeypatch, capsys, value, is_on):
    monkeypatch.setenv(log.VARIABLE, value)
    log.configure()
    with log.step("load", dataset="d"), log.step("read"):
        log.debug("fast path", taken=True)
    expected = ["load dataset=d", "  read", "    fast path taken=True", "  read: done in T", "load: done in T"]
    assert lines(capsys) == (expected if is_on else [])


def test_an_error_is_logged_once_with_its_stack_and_its_cause_but_without_their_text(capsys):
    def parse(value):
        try:
            int(value)
        except ValueError as error:
            raise KeyError(value) from error

    log.configure(debug=True)
    with pytest.raises(KeyError), log.step("load"), log.step("read"):
        parse("a secret")
    text = "\n".join(lines(capsys))
    assert text.count("raised KeyError") == text.count("caused by ValueError") == 1
    assert "in parse" in text and "load: failed after T" in text and "secret" not in text


def test_each_of_many_short_lived_errors_is_logged(capsys):
    log.configure(debug=True)
    for _ in range(3):
        log.stack(KeyError())
    assert lines(capsys) == ["raised KeyError"] * 3
