"""A plan for a terminal."""

from collections.abc import Iterator

from dataset_platform.planning.plan import Changes, Plan
from dataset_platform.planning.settings import shorten_change

LEVEL_LABELS = {"blocks": "Cannot be applied", "warns": "Warning", "informs": "Note"}


def plan_as_text(plan: Plan) -> str:
    lines = [f"Compared with {'the stored tables' if plan.base is None else plan.base}.", ""]
    if details := list(_details(plan.project)):
        lines += ["The project", *details, ""]
    for each in plan.datasets:
        downstream = [f"  Downstream: {', '.join(each.downstream)}"] * bool(each.downstream)
        lines += [f"{each.id}: {each.status}" + f" ({each.file})" * bool(each.file), *_details(each), *downstream, ""]
    return "\n".join([*lines, plan.summary])


def _details(changes: Changes) -> Iterator[str]:
    yield from (f"  {shorten_change(setting)}" for setting in changes.settings)
    yield from (f"  {LEVEL_LABELS[each.level]}: {' '.join(each.message.splitlines())}" for each in changes.effects)
