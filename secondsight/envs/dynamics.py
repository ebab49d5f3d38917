"""How a scene starts and changes over time, in every task."""

import math
from dataclasses import field
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from secondsight.core.backend import AnyArray, get_namespace, sparse_cond
from secondsight.core.constants import DEFAULT_CHANGE_RATE
from secondsight.core.errors import InputError
from secondsight.core.pytrees import pytree_dataclass, tree_take
from secondsight.core.rng import CounterRng, get_rng_namespace
from secondsight.core.schema import stored_as
from secondsight.core.validation import validate_probability
from secondsight.envs.change_rules import RuleState, apply_rule, init_rule_state
from secondsight.envs.polygons import Polygons, SceneLayers
from secondsight.envs.scene import Scene
from secondsight.envs.script import SceneSequence, Script, build_script
from secondsight.envs.worlds import SPARE_SLOT_COUNT, World, sample_scene

_SCRIPT_SLOT_MULTIPLE = 256
_RULE_COUNTER = 16  # above the counters that `sample_scene` folds into the same generator


@stored_as(scene="scene", layers="layers", color_bitmask="hues", rule_state="rule")
class PreparedScene(NamedTuple):
    """A scene, with values that are computed once and reused until it changes.

    Attributes:
        scene: The ground-truth polygons.
        layers: The same polygons, precomputed for sensing.
        color_bitmask: Bit `c - 1` is set if any polygon has color `c`, whether visible or not.
        rule_state: The state of the world's change rule, or None if it has none.
    """

    scene: Polygons
    layers: SceneLayers
    color_bitmask: Int[AnyArray, "*batch"]
    rule_state: RuleState = None

    @classmethod
    def from_scene(cls, scene: Polygons, rule_state: RuleState = None) -> "PreparedScene":
        """Prepare one unbatched scene."""
        color_bits = ((np.uint32(1) << scene.colors.astype(np.uint32)) >> 1).astype(np.int32)
        color_bitmask = get_namespace(color_bits).bitwise_or.reduce(color_bits * scene.present)
        return cls(scene, SceneLayers.from_scene(scene), color_bitmask, rule_state)


@pytree_dataclass
class Dynamics:
    """The process that generates a task's scenes. All fields but `world` are traced.

    Attributes:
        world: The distribution of new scenes and of random changes.
        change_rate: The probability of a random change after each fixation.
        noise: The probability that a sensation is replaced by a random other color.
        initial_scene: The scene that every episode starts from. With None, each samples its own.
        script: Scripted changes, which replace the random ones.
    """

    world: World = field(default_factory=World)
    change_rate: Float[AnyArray, "..."] = DEFAULT_CHANGE_RATE
    noise: Float[AnyArray, "..."] = 0.0
    initial_scene: Polygons | None = None
    script: Script | SceneSequence | None = None

    @classmethod
    def from_scene(
        cls, scene: Scene | None, world: World, *, change_rate: float | None, noise: float
    ) -> "Dynamics":
        """Create validated dynamics.

        Args:
            scene: The scene that every episode starts from, or None to sample one for each.
            world: The distribution of new scenes and of random changes.
            change_rate: With None, it is 0 for a scripted scene and otherwise the default.
            noise: The probability of a wrong sensation.

        Raises:
            InputError: If a probability is out of range, or a scripted scene has a change rate.
        """
        is_scripted = scene is not None and bool(scene.changes)
        if is_scripted and change_rate:
            raise InputError(
                f"change_rate must be 0 or omitted for a scene with scripted changes, "
                f"got {change_rate}"
            )
        if change_rate is None:
            change_rate = 0.0 if is_scripted else DEFAULT_CHANGE_RATE
        change_rate = validate_probability(change_rate, "change_rate")
        noise = validate_probability(noise, "noise")
        if scene is None:
            return cls(world, change_rate, noise)

        slot_count = len(scene.polygons) + SPARE_SLOT_COUNT
        if not is_scripted:
            return cls(world, change_rate, noise, scene.to_arrays(min_slot_count=slot_count, xp=np))
        script, peak_count = build_script(scene)
        slot_count = max(slot_count, peak_count)
        arrays = scene.to_arrays(min_slot_count=slot_count, xp=np)
        # `to_arrays` pads to a power of two, which could double the step cost of a large scene.
        max_slot_count = math.ceil(slot_count / _SCRIPT_SLOT_MULTIPLE) * _SCRIPT_SLOT_MULTIPLE
        return cls(world, change_rate, noise, tree_take(arrays, slice(max_slot_count)), script)

    @property
    def scene_shape(self) -> tuple[int, int]:
        """The number of slots in every scene, and the number of vertices in each slot."""
        if self.initial_scene is None:
            return self.world.slot_count, self.world.max_vertex_count
        slot_count, vertex_count, _ = self.initial_scene.vertices.shape
        return slot_count, vertex_count

    def init_scene(self, rng: CounterRng) -> PreparedScene:
        """Return the scene at step 0, in the array library of `rng`."""
        if self.initial_scene is None:
            scene = sample_scene(rng, self.world)
        else:
            scene = jax.tree.map(get_rng_namespace(rng).asarray, self.initial_scene)
        if self.script is not None:
            return _apply_script(PreparedScene.from_scene(scene), self.script, 0)
        rule_state = init_rule_state(rng.fold_in(_RULE_COUNTER), scene, self.world)
        return PreparedScene.from_scene(scene, rule_state)

    def is_change_due(self, rng: CounterRng, step: Int[AnyArray, ""]) -> Bool[AnyArray, ""]:
        """Return whether the scene changes after `step` fixations."""
        if self.script is None:
            return rng.sample_uniform(step) < self.change_rate
        return self.script.has_changes(step)

    def update_scene(
        self,
        prepared: PreparedScene,
        rng: CounterRng,
        step: Int[AnyArray, ""],
        is_due: Bool[AnyArray, ""],
    ) -> PreparedScene:
        """Apply the random or scripted change of `step`, if `is_due`.

        Args:
            prepared: The current scene.
            rng: The episode's generator of random changes.
            step: The number of fixations so far.
            is_due: The result of `is_change_due`. Under `vmap`, only the rows that change pay.
        """
        if self.script is None:
            return sparse_cond(is_due, _apply_random_edit, prepared, self.world, rng, step)
        return sparse_cond(is_due, _apply_script, prepared, self.script, step)


def _apply_random_edit(
    prepared: PreparedScene, world: World, rng: CounterRng, step: Int[AnyArray, ""]
) -> PreparedScene:
    change = apply_rule(rng.fold_in(step), prepared.scene, prepared.rule_state, world)
    return PreparedScene.from_scene(change.scene, change.rule_state)


def _apply_script(
    prepared: PreparedScene, script: Script | SceneSequence, step: Int[AnyArray, ""]
) -> PreparedScene:
    return PreparedScene.from_scene(script.apply_changes(prepared.scene, step))
