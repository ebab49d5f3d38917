"""`ss.Episode`: a recorded episode, which can be saved, loaded and replayed without a model."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from secondsight.core.belief_image import BeliefImage
from secondsight.core.errors import InputError, error_context
from secondsight.core.palette import Palette
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.core.state_vector import StateVector
from secondsight.core.storage import check_version, parse_json, read_archive, write_archive
from secondsight.envs.polygons import Polygons
from secondsight.envs.rendering import Mark, MarkKind
from secondsight.envs.step_summary import StepSummary
from secondsight.sim.episode_schema import FORMAT_VERSION, NO_INDEX, decode_arrays, encode_arrays

MAX_EPISODE_STEPS = 20_000


class PredictedEdit(NamedTuple):
    """An operator, and M's prediction of its effect.

    Attributes:
        description: The operator in words, such as "Make the red thing blue".
        point: Where it applies.
        belief_image: The belief that M predicts after it.
    """

    description: str
    point: Float[np.ndarray, "2"]
    belief_image: BeliefImage


class AgentSnapshot(NamedTuple):
    """An agent's state at one step.

    Attributes:
        surprisal: Of the step's sensation, in nats.
        belief_image: The belief after the agent has observed that sensation.
        predicted_edit: M's explanation of the belief's latest change. Steps share one object until
            it is replaced.
        state_vector: The agent's metacognitive state, if it has one.
    """

    surprisal: float
    belief_image: BeliefImage
    predicted_edit: PredictedEdit | None
    state_vector: StateVector | None = None


class EpisodeStep(NamedTuple):
    """One fixation of an episode.

    Attributes:
        scene: The ground-truth scene that was fixated. Steps share one object until it changes.
        point: The fixation.
        sensation: The index of the color that was sensed there.
        target: The index of the color that the agent was searching for, or `NO_INDEX`.
        reward: The reward for the fixation.
        snapshot: The agent's state, if its beliefs were recorded.
        error_rate: Of that snapshot's belief, against the ground truth.
        summary: The question that the action before this fixation answered, if any.
    """

    scene: Polygons
    point: Float[np.ndarray, "2"]
    sensation: int
    target: int = NO_INDEX
    reward: float = 0.0
    snapshot: AgentSnapshot | None = None
    error_rate: float = 0.0
    summary: StepSummary | None = None

    @property
    def follows_operation(self) -> bool:
        """Whether the agent edited the scene just before this fixation."""
        return self.summary is not None and self.summary.edits_scene


class Episode(NamedTuple):
    """A recorded episode.

    Attributes:
        steps: Its fixations, starting with the initial one at the center.
        palette: The colors that its indexes refer to.
        about: JSON metadata: the `agent`'s name, the `seed`, whether M `explained` the beliefs'
            changes and, if the beliefs are not the agent's own, `onlooker` or `task_robot`.
    """

    steps: list[EpisodeStep]
    palette: Palette
    about: dict[str, Any]

    @property
    def change_steps(self) -> list[int]:
        """The indexes of the first steps in a changed scene, unless the agent changed it."""
        return [
            index
            for index, (previous, step) in enumerate(pairwise(self.steps), start=1)
            if step.scene is not previous.scene and not step.follows_operation
        ]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a compressed NumPy archive, or raise `InputError` if there are no steps."""
        if not self.steps:
            raise InputError("the episode has no steps, so there is nothing to save")
        header = {
            "version": FORMAT_VERSION,
            "palette": self.palette.names,
            "about": json.dumps(self.about),
        }
        arrays = encode_arrays(_collect_columns(self.steps))
        write_archive(Path(path), header | arrays, compress=True)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Episode":
        """Read a file that `save` wrote.

        Raises:
            InputError: If the file is not an episode, is corrupt, or has a newer format.
        """
        with error_context(path):
            stored = read_archive(Path(path))
            if not {"version", "palette", "about"} <= stored.keys():
                raise InputError("not an episode; `secondsight record` and `demo` write those")
            check_version(stored["version"].tolist(), FORMAT_VERSION)
            palette = Palette(stored["palette"].tolist())
            about = parse_json(str(stored["about"]))
            arrays = decode_arrays(
                stored, color_count=len(palette), max_step_count=MAX_EPISODE_STEPS
            )
            if not isinstance(about, dict):
                raise InputError(f"about must be a JSON object, got {about!r:.80}")
        return cls(_build_steps(arrays), palette, about)


def _collect_columns(steps: Sequence[EpisodeStep]) -> dict[str, object]:
    """Convert `steps` to array-like values, by the Python names of `episode_schema`."""
    scenes, scene_indexes = _deduplicate([step.scene for step in steps])
    columns: dict[str, object] = {
        "scene_vertices": [scene.vertices for scene in scenes],
        "scene_colors": [scene.colors for scene in scenes],
        "scene_present": [scene.present for scene in scenes],
        "scene_indexes": scene_indexes,
        "points": [step.point for step in steps],
        "sensations": [step.sensation for step in steps],
        "targets": [step.target for step in steps],
        "rewards": [step.reward for step in steps],
    }
    if any(step.summary for step in steps):
        columns |= _collect_summary_columns([step.summary or StepSummary("") for step in steps])
    snapshots = [step.snapshot for step in steps if step.snapshot is not None]
    if len(snapshots) == len(steps):
        columns["error_rates"] = [step.error_rate for step in steps]
        columns |= _collect_snapshot_columns(snapshots)
    return columns


def _collect_summary_columns(summaries: Sequence[StepSummary]) -> dict[str, object]:
    marks = [mark for summary in summaries for mark in summary.marks]
    return {
        "summary_texts": [summary.text for summary in summaries],
        "mark_steps": [index for index, summary in enumerate(summaries) for _ in summary.marks],
        "mark_kinds": [mark.kind for mark in marks],
        "mark_points": np.array([mark.point for mark in marks]).reshape(-1, 2),
        "mark_vectors": np.array([mark.vector for mark in marks]).reshape(-1, 2),
    }


def _collect_snapshot_columns(snapshots: Sequence[AgentSnapshot]) -> dict[str, object]:
    edits, edit_indexes = _deduplicate([snapshot.predicted_edit for snapshot in snapshots])
    belief_images = np.array([snapshot.belief_image for snapshot in snapshots])
    # Reshaping gives the arrays of edits their trailing axes even if there are no edits.
    edit_points = np.array([edit.point for edit in edits]).reshape(-1, 2)
    edit_images = np.array([edit.belief_image for edit in edits])
    columns: dict[str, object] = {
        "surprisals": [snapshot.surprisal for snapshot in snapshots],
        "belief_images": belief_images,
        "edit_indexes": edit_indexes,
        "edit_descriptions": [edit.description for edit in edits],
        "edit_points": edit_points,
        "edit_belief_images": edit_images.reshape(-1, *belief_images.shape[1:]),
    }
    state_vectors = [snapshot.state_vector for snapshot in snapshots if snapshot.state_vector]
    if len(state_vectors) == len(snapshots):
        columns["state_vectors"] = [list(vector.parts.values()) for vector in state_vectors]
        columns["is_revising"] = [vector.thinking for vector in state_vectors]
    return columns


def _deduplicate[Item](items: Sequence[Item | None]) -> tuple[list[Item], list[int]]:
    """Return the distinct objects, by identity, and each item's index or `NO_INDEX` for None."""
    items_by_id = {id(item): item for item in items if item is not None}
    indexes_by_id = {item_id: index for index, item_id in enumerate(items_by_id)}
    return list(items_by_id.values()), [indexes_by_id.get(id(item), NO_INDEX) for item in items]


def _build_steps(arrays: Mapping[str, np.ndarray]) -> list[EpisodeStep]:
    """Invert `_collect_columns`."""
    stacked = Polygons(arrays["scene_vertices"], arrays["scene_colors"], arrays["scene_present"])
    scenes = [tree_take(stacked, index) for index in range(count_rows(stacked))]
    summaries = _build_summaries(arrays)
    steps = [
        EpisodeStep(
            scene=scenes[scene_index],
            point=arrays["points"][index],
            sensation=int(arrays["sensations"][index]),
            target=int(arrays["targets"][index]),
            reward=float(arrays["rewards"][index]),
            summary=summaries.get(index),
        )
        for index, scene_index in enumerate(arrays["scene_indexes"])
    ]
    if "surprisals" not in arrays:
        return steps
    rows = zip(steps, _build_snapshots(arrays), arrays["error_rates"].tolist(), strict=True)
    return [
        step._replace(snapshot=snapshot, error_rate=error_rate)
        for step, snapshot, error_rate in rows
    ]


def _build_summaries(arrays: Mapping[str, np.ndarray]) -> dict[int, StepSummary]:
    """Return the summaries by step index. A step without one is stored with an empty text."""
    if "summary_texts" not in arrays:
        return {}
    marks_by_step: dict[int, list[Mark]] = {}
    for row, step_index in enumerate(arrays["mark_steps"].tolist()):
        kind = MarkKind(int(arrays["mark_kinds"][row]))
        mark = Mark.from_arrays(kind, arrays["mark_points"][row], arrays["mark_vectors"][row])
        marks_by_step.setdefault(step_index, []).append(mark)
    return {
        index: StepSummary(text, tuple(marks_by_step.get(index, ())))
        for index, text in enumerate(arrays["summary_texts"].tolist())
        if text
    }


def _build_snapshots(arrays: Mapping[str, np.ndarray]) -> list[AgentSnapshot]:
    edits = [
        PredictedEdit(
            description=str(description),
            point=arrays["edit_points"][index],
            belief_image=BeliefImage(*arrays["edit_belief_images"][index]),
        )
        for index, description in enumerate(arrays["edit_descriptions"])
    ]
    snapshots = []
    for index, edit_index in enumerate(arrays["edit_indexes"]):
        state_vector = None
        if "state_vectors" in arrays:
            state_vector = StateVector.from_values(
                arrays["state_vectors"][index], thinking=bool(arrays["is_revising"][index])
            )
        snapshot = AgentSnapshot(
            surprisal=float(arrays["surprisals"][index]),
            belief_image=BeliefImage(*arrays["belief_images"][index]),
            predicted_edit=None if edit_index == NO_INDEX else edits[edit_index],
            state_vector=state_vector,
        )
        snapshots.append(snapshot)
    return snapshots
