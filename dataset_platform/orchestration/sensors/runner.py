"""The loop that every sensor runs on.

A sensor supplies one `Visitor` for each of its tasks: some keys, such as dataset ids, and a function that visits one
key. The runner owns everything else:

- the cursor, which keeps one `SensorState` for each key;
- the deadline of a tick, and rotation: the next tick starts at the key where the deadline ended this one;
- back-off, for a run that leaves things as they were;
- sharing: datasets that are due in the same tick share runs;
- isolation: an error ends one visit, keeps that key's state, and reaches Dagster as a line without values;
- the heartbeat, from which `dsp status` can tell that a sensor has stopped.
"""

import hashlib
import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import dagster as dg

from dataset_platform import api, log
from dataset_platform.api.environments import follow_erasures
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.orchestration.isolation import isolating
from dataset_platform.orchestration.runs import DATASET_TAG, PLACE_TAG, Place
from dataset_platform.orchestration.shared_runs import busy_datasets, may_share_run, shared_run_requests
from dataset_platform.store import heartbeats

INTERVAL_SECONDS = 4
"""Just under the 5 s of the daemon's own loop, so that no turn is missed."""
TICK_SECONDS = 20
"""No visit starts later than this. With the slowest visit, a tick stays inside Dagster's limit of 60 s."""
RECHECK_SECONDS = 300
"""How long an unchanged fingerprint is trusted before the table is opened again."""
RECHECK_SECONDS_PER_DATASET = 5
"""A large project takes longer, so that an idle tick opens about one table, whatever the number of datasets."""
MIN_BACK_OFF_SECONDS = 30
MAX_BACK_OFF_SECONDS = 1800


class SensorState(NamedTuple):
    """What a sensor remembers about one key between ticks. Dagster stores it, so it holds no value of a dataset."""

    fingerprint: str = ""
    """A summary of what the last visit saw."""
    attempts: int = 0
    """How many runs were requested for this fingerprint."""
    next_check_at: float = 0
    """Until this time, an unchanged fingerprint needs no closer look."""
    activity: str = ""
    """The `Tick.activity` at which the last visit left nothing to do."""

    def is_idle(self, activity: str, now: float) -> bool:
        """Whether the visit can be skipped without a look at the lake."""
        return activity == self.activity and now < self.next_check_at

    def is_current(self, fingerprint: str, now: float) -> bool:
        """Whether nothing has changed, and it is too early to check or to try again."""
        return fingerprint == self.fingerprint and now < self.next_check_at


_NO_STATE = SensorState()


@dataclass(frozen=True)
class RunNeeded:
    """The result of a visit that asks for a run of one asset."""

    fingerprint: str
    asset_key: dg.AssetKey
    tags: dict[str, str]
    may_share: bool = False
    """Whether other datasets may be loaded in the same run."""

    @classmethod
    def to_load(cls, dataset: DatasetSpec, fingerprint: str, place: Place, *, is_large: bool = False) -> "RunNeeded":
        tags = {DATASET_TAG: dataset.id, PLACE_TAG: place}
        return cls(fingerprint, dg.AssetKey(dataset.id), tags, may_share_run(dataset) and not is_large)


@dataclass(frozen=True)
class Tick:
    """One evaluation of a sensor."""

    project: ProjectConfig
    """The YAML as it is now, so that an edit needs no reload."""
    instance: dg.DagsterInstance
    now: float
    previous_tick_at: float | None
    deadline: float
    """On the monotonic clock."""
    project_read_at: float = 0
    """Changes whenever the YAML has."""
    errors: list[str] = field(default_factory=list)
    """The lines that `isolating` has added."""
    run_requests: list[dg.RunRequest] = field(default_factory=list)

    @cached_property
    def busy_ids(self) -> set[str]:
        """The datasets that a queued or running run is about to load."""
        return busy_datasets(self.instance)

    def activity(self, *dataset_ids: str) -> str:
        """A text that changes with the YAML and with any work on these datasets. It costs no request of its own."""
        return f"{zlib.crc32(f'{self.project_read_at} {self.work_on(*dataset_ids)}'.encode()):x}"

    def work_on(self, *dataset_ids: str) -> list[str]:
        """The part of `activity` that an edit of the YAML leaves as it is."""
        return [read(dataset_id) for read in self._activity_readers for dataset_id in dataset_ids]

    def up_to_date(self, key: str, fingerprint: str, activity: str) -> SensorState:
        """The state of a key that needs no run. The keys' next checks are spread over half a period."""
        share = 0.5 + zlib.crc32(key.encode()) / 2**33
        return SensorState(fingerprint, 0, int(self.now + self._recheck_seconds * share), activity)

    @cached_property
    def _activity_readers(self) -> list[Callable[[str], str]]:
        return api.automation.activity_readers(self.project)

    @cached_property
    def _recheck_seconds(self) -> int:
        return max(RECHECK_SECONDS, RECHECK_SECONDS_PER_DATASET * len(self.project.ids))


@dataclass(frozen=True)
class Visitor:
    """One task of a sensor, for one tick."""

    name: str
    """Keeps this visitor's states apart from those of the sensor's other visitors in the cursor."""
    keys: Sequence[str]
    """What to visit, in order. An error's line starts with the key."""
    visit: Callable[[str, SensorState], SensorState | RunNeeded]
    """Takes a key and its state. Returns the state to remember, or asks for a run."""
    finish: Callable[[], list[str]] = lambda: []
    """Releases what the visits opened, and returns the lines to show with the tick."""


def define_sensor(
    projects: ProjectCache,
    name: str,
    description: str,
    make_visitors: Callable[[Tick], Sequence[Visitor]],
    *,
    job: Any = None,
    interval_seconds: int = INTERVAL_SECONDS,
    idle_message: str = "Nothing is new.",
) -> dg.SensorDefinition:
    """A sensor that is on by default and raises nothing to Dagster.

    A tick that fails as a whole leaves no heartbeat, so a sensor that keeps failing shows as stopped.
    """
    next_heartbeat_at = 0.0
    known_project: ProjectConfig | None = None
    project_read_at = 0.0

    @dg.sensor(
        name=name,
        description=description,
        job=job,
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        nonlocal next_heartbeat_at, known_project, project_read_at
        errors: list[str] = []
        result = None
        with isolating(name, errors), log.step("sensor tick", sensor=name):
            project = follow_erasures(projects.current())
            if project is not known_project:
                known_project = project
                project_read_at = time.time()
            deadline = time.monotonic() + TICK_SECONDS
            previous_tick_at = context.last_tick_completion_time
            tick = Tick(project, context.instance, time.time(), previous_tick_at, deadline, project_read_at)
            result = run_tick(tick, make_visitors(tick), context.cursor, idle_message)
            if time.time() >= next_heartbeat_at:
                next_heartbeat_at = time.time() + heartbeats.HEARTBEAT_INTERVAL.total_seconds()
                heartbeats.record_sensor_tick(project.lake, name, interval_seconds, datetime.now(UTC))
        return result or dg.SensorResult(skip_reason=errors[0])

    return sensor


def run_tick(tick: Tick, visitors: Sequence[Visitor], stored_cursor: str | None, idle_message: str) -> dg.SensorResult:
    """Visit every key of every visitor, or as many as the deadline allows."""
    cursor = _Cursor.parse(stored_cursor)
    sharing: dict[str, list[str]] = defaultdict(list)  # by place
    lines = []
    try:
        for visitor, key in cursor.start_tick(visitors):
            if time.monotonic() > tick.deadline:
                cursor.resume_at = [visitor.name, key]
                break
            with isolating(key, tick.errors):
                states = cursor.states[visitor.name]
                state = states.get(key, _NO_STATE)
                outcome = visitor.visit(key, state)
                if isinstance(outcome, SensorState):
                    states[key] = outcome
                elif not (state.attempts and state.is_current(outcome.fingerprint, tick.now)):
                    states[key] = _after_attempt(state, outcome.fingerprint, tick.now)
                    if outcome.may_share and states[key].attempts == 1:  # a retry may fail or crash again
                        sharing[outcome.tags[PLACE_TAG]].append(key)
                    else:
                        tick.run_requests.append(_run_request(key, outcome, tick.now))
    finally:
        for visitor in visitors:
            lines += visitor.finish()
    requests = tick.run_requests
    for place, ids in sharing.items():
        requests += shared_run_requests(tick.instance, ids, {PLACE_TAG: place}, f"{place}:{tick.now:.3f}")
    lines += dict.fromkeys(tick.errors)
    skip_reason = None if requests else "\n".join(lines) or idle_message
    return dg.SensorResult(run_requests=requests, skip_reason=skip_reason, cursor=cursor.to_json())


def fingerprint_of(*facts: object) -> str:
    """A short hash of facts that JSON can hold."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _after_attempt(state: SensorState, fingerprint: str, now: float) -> SensorState:
    """The wait doubles with each run that leaves the fingerprint unchanged."""
    earlier_attempts = state.attempts if fingerprint == state.fingerprint else 0
    wait = min(MIN_BACK_OFF_SECONDS * 2 ** min(earlier_attempts, 10), MAX_BACK_OFF_SECONDS)
    return SensorState(fingerprint, earlier_attempts + 1, now + wait)


def _run_request(key: str, needed: RunNeeded, now: float) -> dg.RunRequest:
    run_key = f"{key}:{needed.fingerprint}:{now:.0f}"  # a failed run uses up its key, so each attempt has its own
    return dg.RunRequest(run_key, tags=needed.tags, asset_selection=[needed.asset_key])


@dataclass
class _Cursor:
    """What Dagster keeps for a sensor. It only saves work: a sensor that loses it checks everything again."""

    states: dict[str, dict[str, SensorState]] = field(default_factory=dict)
    """By visitor and key."""
    resume_at: list[str] | None = None
    """The visitor and the key that the last tick did not reach."""

    @classmethod
    def parse(cls, text: str | None) -> "_Cursor":
        """A cursor of another shape, such as one edited in Dagster's UI, counts as empty."""
        try:
            stored = json.loads(text or "")
            states = {
                name: {key: SensorState(*fields) for key, fields in states_by_key.items()}
                for name, states_by_key in stored["states"].items()
            }
            return cls(states, stored["resume_at"])
        except (ValueError, TypeError, KeyError, AttributeError):
            return cls()

    def start_tick(self, visitors: Sequence[Visitor]) -> list[tuple[Visitor, str]]:
        """Forget the keys that are gone, and return the visits in their rotated order."""
        visits = []
        for visitor in visitors:
            known = self.states.get(visitor.name, {})
            self.states[visitor.name] = {key: known[key] for key in visitor.keys if key in known}
            visits += [(visitor, key) for key in visitor.keys]
        names = [[visitor.name, key] for visitor, key in visits] if self.resume_at else []
        start = names.index(self.resume_at) if self.resume_at in names else 0
        self.resume_at = None
        return visits[start:] + visits[:start]

    def to_json(self) -> str:
        states = {
            name: {key: state for key, state in states_by_key.items() if state != _NO_STATE}
            for name, states_by_key in self.states.items()
        }
        return json.dumps({"states": states, "resume_at": self.resume_at}, separators=(",", ":"))
