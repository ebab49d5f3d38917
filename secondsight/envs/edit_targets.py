"""Selects the polygon that a random change applies to, in proportion to its visible area."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, lazy_select, sparse_cond
from secondsight.core.palette import BACKGROUND
from secondsight.core.rng import Rng, sample_uniform
from secondsight.envs.polygons import Polygons, SceneLayers

# An edit's target is found by rejection sampling. The smaller count nearly always suffices.
_INITIAL_CANDIDATE_COUNT = 32
_MAX_CANDIDATE_COUNT = 256


class EditTarget(NamedTuple):
    """The polygon that an edit selects.

    Attributes:
        point: A point at which the polygon is visible.
        slot: The polygon's slot.
        color: Its color, or `BACKGROUND` if no candidate point hit a polygon.
        present: The scene's `present` mask, after any slots were reclaimed.
    """

    point: Float[AnyArray, "2"]
    slot: Int[AnyArray, ""]
    color: Int[AnyArray, ""]
    present: Bool[AnyArray, "slots"]

    @property
    def is_selected(self) -> Bool[AnyArray, " slots"]:
        """A mask that is true for `slot`, unless no candidate point hit a polygon."""
        is_slot = np.arange(len(self.present), dtype=np.int32) == self.slot
        return is_slot & (self.color != BACKGROUND)


def sample_target(rng: Rng, scene: Polygons) -> EditTarget:
    """Sample a polygon of one unbatched `scene`, in proportion to its visible area."""
    target = _select_target(_sample_candidates(rng, _INITIAL_CANDIDATE_COUNT), scene)
    needs_retry = (target.color == BACKGROUND) | scene.present.all()
    return sparse_cond(needs_retry, _retry_target_selection, target, rng, scene)


def _sample_candidates(rng: Rng, count: int) -> Float[AnyArray, "count 2"]:
    return 2 * sample_uniform(rng, (count, 2)) - 1


def _select_target(candidates: Float[AnyArray, "n 2"], scene: Polygons) -> EditTarget:
    """Select the polygon under the first of `candidates` that is not on the background."""
    visible = SceneLayers.from_scene(scene).sense_points(candidates)
    index = (visible.colors != BACKGROUND).argmax()
    return EditTarget(candidates[index], visible.slots[index], visible.colors[index], scene.present)


def _retry_target_selection(_: EditTarget, rng: Rng, scene: Polygons) -> EditTarget:
    """Select a target with more candidates. In a full scene, also free the slots out of view.

    Polygons that move out of the field would otherwise fill all slots during a long episode.
    """
    candidates = _sample_candidates(rng, _MAX_CANDIDATE_COUNT)

    def compute_is_in_field() -> AnyArray:
        has_vertex_in_field = (abs(scene.vertices).max(axis=2) < 1).any(axis=1)
        edges = SceneLayers.from_scene(scene).edges
        return has_vertex_in_field | edges.contains_points(candidates).any(axis=1)

    target = _select_target(candidates, scene)
    present = lazy_select(scene.present.all(), compute_is_in_field, scene.present)
    return target._replace(present=present)
