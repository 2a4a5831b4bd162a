import math
import time

import dagster as dg
import pytest

from dataset_platform.orchestration.sensors.runner import (
    MIN_BACK_OFF_SECONDS,
    RunNeeded,
    SensorState,
    Tick,
    Visitor,
    run_tick,
)


class Scripted:
    """Records its visits, whose results `visit` gives for each key."""

    def __init__(self, keys, visit):
        self.keys, self._visit, self.seen, self.is_finished = keys, visit, [], False

    def visit(self, key, state):
        self.seen.append((key, state.fingerprint))
        return self._visit(key)

    def finish(self):
        self.is_finished = True
        return []


def tick(script, cursor=None, now=0, deadline=math.inf):
    visitor = Visitor("scripted", script.keys, script.visit, script.finish)
    return run_tick(Tick(None, None, now, None, deadline), [visitor], cursor, "Idle.")


def test_the_next_tick_starts_where_the_deadline_ended_this_one(monkeypatch):
    visitor, cursor = Scripted("abcde", SensorState), None
    monkeypatch.setattr(time, "monotonic", lambda: len(visitor.seen))  # each visit takes a second
    for _ in range(3):
        cursor = tick(visitor, cursor, deadline=time.monotonic() + 1.5).cursor
    assert visitor.seen == [("a", ""), ("b", ""), ("c", ""), ("d", ""), ("e", ""), ("a", "a")]


def test_an_error_ends_one_visit_keeps_its_state_and_shows_no_value():
    cursor = tick(Scripted("ab", SensorState)).cursor
    failing = Scripted("ab", lambda key: SensorState("new") if key == "b" else int("a secret"))
    result = tick(failing, cursor)
    assert result.skip_reason.skip_message.startswith("a: Unexpected ValueError")
    assert "secret" not in repr(result) and failing.is_finished
    later = Scripted("ab", SensorState)
    assert tick(later, result.cursor).skip_reason.skip_message == "Idle."
    assert later.seen == [("a", "a"), ("b", "new")]


def test_a_run_that_changes_nothing_is_requested_at_doubling_intervals_and_a_change_at_once():
    def needing(fingerprint):
        return Scripted("a", lambda key: RunNeeded(fingerprint, dg.AssetKey(key), {}))

    cursor, requested_at = None, []
    for now in range(8 * MIN_BACK_OFF_SECONDS):
        result = tick(needing("same"), cursor, now)
        cursor = result.cursor
        requested_at += [now / MIN_BACK_OFF_SECONDS for _ in result.run_requests]
    assert requested_at == [0, 1, 3, 7]
    assert len(tick(needing("other"), cursor, now).run_requests) == 1


def test_the_state_of_a_key_that_is_gone_is_dropped():
    cursor = tick(Scripted(["kept", "gone"], SensorState)).cursor
    assert "gone" in cursor and "gone" not in tick(Scripted(["kept"], SensorState), cursor).cursor


@pytest.mark.parametrize(
    "cursor", ["", "17", "not json", '{"a": ["f", 1, 9e99]}', '{"states": ["f", 1, 9e99]}', '{"states": "x"}']
)
def test_a_cursor_of_another_shape_counts_as_empty(cursor):
    visitor = Scripted("a", SensorState)
    tick(visitor, cursor)
    assert visitor.seen == [("a", "")]
