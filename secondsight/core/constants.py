"""Edit kinds, data splits and the task registry, available without importing JAX."""

from enum import IntEnum
from typing import Literal, get_args

from secondsight.core.errors import InputError


class EditKind(IntEnum):
    """The four named edits. The values are those of `Edit.kind`, and are stored in data sets."""

    REMOVE = 0
    RECOLOR = 1
    MOVE = 2
    ADD = 3


ChangeKindName = Literal["remove", "recolor", "move", "add", "rotate", "scale"]
CHANGE_KIND_NAMES: tuple[ChangeKindName, ...] = get_args(ChangeKindName)
"""The name of each kind of change in the simulator, indexed by `envs.transforms.ChangeKind`."""

EDIT_KIND_NAMES: tuple[str, ...] = CHANGE_KIND_NAMES[: len(EditKind)]
"""The name of each `EditKind` in files, tables and results, indexed by its value."""

ChangeRule = Literal["independent", "alternate", "color", "drift"]
CHANGE_RULES: tuple[ChangeRule, ...] = get_args(ChangeRule)
"""The ways in which an episode's random changes can relate to each other."""

MIN_GROUP_COUNT = 2
"""The number of polygon colors that a scene keeps under the "color" rule."""
MIN_GROUPED_POLYGON_COUNT = 2 * MIN_GROUP_COUNT
"""The minimum number of polygons in a new scene under that rule."""

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

Tier = Literal["easy", "medium", "hard"]
TIERS: tuple[Tier, ...] = get_args(Tier)

DEFAULT_HORIZON = 256
"""Steps per episode."""

DEFAULT_CHANGE_RATE = 0.02
"""Probability that the scene changes after a fixation."""

TASK_ENTRY_POINTS = {
    "Search-v0": "secondsight.envs.search:Search",
    "Map-v0": "secondsight.envs.map:Map",
    "Think-v0": "secondsight.sim.think:Think",
    "Search-v1": "secondsight.envs.search_v1:SearchV1",
    "Think-v1": "secondsight.sim.think:ThinkV1",
    "WhatIf-v0": "secondsight.envs.what_if:WhatIf",
    "Rearrange-v0": "secondsight.envs.rearrange:Rearrange",
}
"""The `module:class` of each task, which is imported when the task is first created."""

DEFAULT_TIERS: dict[str, Tier] = dict.fromkeys(
    ("Search-v1", "Think-v1", "WhatIf-v0", "Rearrange-v0"), "medium"
)
"""The tier of each task that has one by default. The others then use the options' own defaults."""

NO_LABEL = -1
"""The value of `info["label"]` after a step that answered no question."""


def validate_change_kinds(kinds: object) -> tuple[str, ...]:
    """Return the distinct names in `kinds`, in the order of `CHANGE_KIND_NAMES`.

    Raises:
        InputError: If `kinds` is not a non-empty collection of such names.
    """
    names = list(kinds) if isinstance(kinds, tuple | list | set | frozenset) else []
    if not names or not all(isinstance(name, str) and name in CHANGE_KIND_NAMES for name in names):
        raise InputError(
            f"kinds must list one or more of {', '.join(CHANGE_KIND_NAMES)}, got {kinds!r:.80}"
        )
    return tuple(name for name in CHANGE_KIND_NAMES if name in names)


def resolve_task_name(name: object) -> str:
    """Return the key of `TASK_ENTRY_POINTS` that `name` refers to.

    Args:
        name: A task name in any letter case. The namespace and the version are optional, so
            `secondsight/Search-v0`, `Search-v0` and `search` are equivalent. A name without a
            version always means version 0, so that a new version changes no program's results.

    Raises:
        InputError: If no task has that name.
    """
    requested_name = str(name).lower().removeprefix("secondsight/")
    for task_name in TASK_ENTRY_POINTS:
        unversioned_name, _, _ = task_name.rpartition("-v")
        if requested_name in (task_name.lower(), unversioned_name.lower()):
            return task_name
    raise InputError(f"unknown task {name!r}: choose from {', '.join(TASK_ENTRY_POINTS)}")
