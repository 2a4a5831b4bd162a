"""What the sensors that start runs keep in their cursors."""

import hashlib
import json
from dataclasses import astuple, dataclass

import dagster as dg

from dataset_platform.orchestration.isolation import ErrorCollector

FIRST_RETRY_SECONDS = 30
LONGEST_RETRY_SECONDS = 1800


@dataclass(frozen=True)
class SensorState:
    """What a sensor remembers of a dataset from one tick to the next."""

    fingerprint: str = ""
    attempts: int = 0
    quiet_until: float = 0

    def tried(self, listing: str, now: float) -> "SensorState":
        """What a run leaves as it was is tried again ever more slowly."""
        attempts = self.attempts if listing == self.fingerprint else 0
        return SensorState(
            listing, attempts + 1, now + min(FIRST_RETRY_SECONDS * 2 ** min(attempts, 10), LONGEST_RETRY_SECONDS)
        )


def memories_of(context: dg.SensorEvaluationContext) -> dict[str, SensorState]:
    return {key: SensorState(*fields) for key, fields in json.loads(context.cursor or "{}").items()}


def tick_result(
    memories: dict[str, SensorState], requests: list[dg.RunRequest], errors: ErrorCollector, when_idle: str
) -> dg.SensorResult:
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else "\n".join(errors.lines) or when_idle,
        cursor=json.dumps({key: astuple(memory) for key, memory in memories.items()}),
    )


def fingerprint_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
