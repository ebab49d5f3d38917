"""`Task`, the base class of all tasks: a gaze in a changing scene, with automatic resets."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, Int, UInt8

from secondsight.core.backend import AnyArray, lazy_select, select, sparse_cond
from secondsight.core.constants import DEFAULT_HORIZON
from secondsight.core.errors import InputError
from secondsight.core.palette import DEFAULT_PALETTE, Palette
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng, get_rng_namespace
from secondsight.core.schema import stored_as
from secondsight.core.validation import MAX_SEED, create_key, validate_integer, validate_path
from secondsight.envs.dynamics import Dynamics, PreparedScene
from secondsight.envs.options import GazeOptions, WorldOptions
from secondsight.envs.polygons import add_sensor_noise
from secondsight.envs.rendering import render_task_frame
from secondsight.envs.scene import Scene
from secondsight.envs.sensor import Observation, Sensor, SensorConfig
from secondsight.envs.worlds import World


@stored_as(
    change_timing="timing", changes="changes", noise="noise", task="task", next_episode="sequel"
)
class EpisodeRngs(NamedTuple):
    """An episode's generators. Each use has its own, so no action or option shifts another's draws.

    Attributes:
        change_timing: Decides at which steps the scene changes.
        changes: Samples those changes.
        noise: Samples sensor noise.
        task: Reserved for the subclass, for example to sample targets.
        next_episode: The root generator of the episode that follows.
    """

    change_timing: CounterRng
    changes: CounterRng
    noise: CounterRng
    task: CounterRng
    next_episode: CounterRng


@stored_as(
    rngs="streams",
    step="step",
    stage="stage",
    changed="changed",
    fixation="fixation",
    sensation="sensation",
)
class EnvState(NamedTuple):
    """The state that all tasks share. Only `fixation` and `sensation` are observed.

    Attributes:
        rngs: The episode's generators.
        step: The number of actions taken in this episode.
        stage: The ground-truth scene.
        changed: Whether the scene changed just after the latest fixation.
        fixation: The point of gaze.
        sensation: The noisy color index there, or one for each point of the patch.
    """

    rngs: EpisodeRngs
    step: Int[AnyArray, "*batch"]
    stage: PreparedScene
    changed: Bool[AnyArray, "*batch"]
    fixation: Float[AnyArray, "*batch 2"]
    sensation: Int[AnyArray, "*batch_and_patch"]


@runtime_checkable
class TaskState(Protocol):
    """A task's state: a pytree with the shared `EnvState` in `now`, and any fields of its own."""

    @property
    def now(self) -> EnvState:
        """The shared part of the state."""


@stored_as(observation="observation", reward="reward", truncated="truncated", info="info")
class Timestep(NamedTuple):
    """The output of `Task.reset` or `Task.step`.

    Attributes:
        observation: What the agent receives.
        reward: The reward of the step, or 0 at the start of an episode.
        truncated: Whether the time limit is reached. No task terminates in any other way.
        info: Ground truth, for scoring only.
    """

    observation: Observation
    reward: Float[AnyArray, "*batch"]
    truncated: Bool[AnyArray, "*batch"]
    info: dict[str, AnyArray]


@pytree_dataclass
class Task[State: TaskState]:
    """A pytree of parameters, with the rules of a task as pure methods.

    A subclass implements `init_state`, `transition` and both `build_*_space` methods, using
    `init_env_state` and `fixate`. It may extend `get_observation` and `get_info`, and override
    `get_target` or `get_probe`.

    Attributes:
        OPTIONS_TYPE: The class that validates the task's options.
        TIER_OPTIONS: By tier, the options that extend or override `tiers.SHARED_TIER_OPTIONS`.
        PREDICTION_START: In a prediction task, `action[PREDICTION_START:]` is the probability of
            each color, and `info["label"]` after that action is the true color. Otherwise None.
        ACTION_PARAMETERS: The traced parameters that limit an action or set its cost.
        REQUIRES_JAX: Whether the rules run only in JAX. Otherwise they also run in NumPy, if their
            `CounterRng` holds Python integers.
        dynamics: How scenes start and change.
        sensor: How actions and observations are encoded.
        horizon: The number of steps in an episode.
        split_index: Selects the stream of scenes, as an index into `SPLITS`.
    """

    OPTIONS_TYPE: ClassVar[type[WorldOptions]] = GazeOptions
    TIER_OPTIONS: ClassVar[dict[str, dict[str, object]]] = {}
    PREDICTION_START: ClassVar[int | None] = None
    ACTION_PARAMETERS: ClassVar[tuple[str, ...]] = ("max_saccade", "saccade_cost")
    REQUIRES_JAX: ClassVar[bool] = False

    dynamics: Dynamics = dataclasses.field(default_factory=Dynamics)
    sensor: Sensor = dataclasses.field(default_factory=Sensor)
    horizon: Int[AnyArray, "..."] = DEFAULT_HORIZON
    split_index: Int[AnyArray, "..."] = 0

    @classmethod
    def from_options(cls, options: WorldOptions) -> "Task":
        """Create the task from an instance of its `OPTIONS_TYPE`.

        Raises:
            InputError: If the scene cannot be loaded, or conflicts with another option.
        """
        assert isinstance(options, GazeOptions)
        palette = DEFAULT_PALETTE if options.colors is None else Palette.of_size(options.colors)
        task = cls.from_world_options(options, palette)
        if options.colors not in (None, len(task.palette)):
            raise InputError(
                f"colors is {options.colors}, but the scene's palette has {len(task.palette)}"
            )
        return dataclasses.replace(task, sensor=Sensor.from_options(options, task.palette))

    @classmethod
    def from_world_options[Subclass: "Task"](
        cls: type[Subclass], options: WorldOptions, palette: Palette
    ) -> Subclass:
        """Create the task with the options that all tasks share, and a default sensor.

        Args:
            options: The scene or the polygon count of new scenes, their changes, and the noise.
            palette: The palette of new scenes. A given scene keeps its own.
        """
        scene = load_scene_option(options.scene)
        rule = options.rule or World.rule
        polygon_count_range = options.polygons or World.polygon_count_range
        if scene is not None:
            palette = scene.palette
            polygon_count_range = (len(scene.polygons), len(scene.polygons))
            if scene.changes and (options.kinds or rule != World.rule):
                raise InputError(
                    "kinds and rule must be omitted for a scene with scripted changes, "
                    f"got kinds={options.kinds} and rule={rule!r}"
                )
        world = World(
            len(palette),
            polygon_count_range=polygon_count_range,
            polygon_size=options.polygon_size or World.polygon_size,
            kinds=options.kinds or World.kinds,
            rule=rule,
        )
        dynamics = Dynamics.from_scene(
            scene, world, change_rate=options.change_rate, noise=options.noise or 0.0
        )
        return cls(dynamics=dynamics, sensor=Sensor(SensorConfig(palette)))

    @property
    def palette(self) -> Palette:
        """The colors of the task's scenes."""
        return self.sensor.config.palette

    @property
    def metadata(self) -> dict[str, Any]:
        """What an environment's `metadata` records about the task, beyond its options."""
        return {}

    @property
    def traced_parameters(self) -> tuple[str, ...]:
        """The names that `replace` accepts. A scripted scene has no `change_rate`."""
        if self.dynamics.script is None:
            return ("noise", "change_rate", *self.ACTION_PARAMETERS)
        return ("noise", *self.ACTION_PARAMETERS)

    # The interface for users. It runs in JAX.

    def reset(self, key: object) -> tuple[State, Timestep]:
        """Start an episode.

        Args:
            key: A JAX key, its two raw words, or an integer seed, which may be traced. The seed `n`
                and `jax.random.key(n)` both give the episode of Gymnasium's seed `n`.

        Returns:
            The initial state and the first timestep.
        """
        state = self.init_state(self.create_rng(_to_key(key)))
        return state, self.build_timestep(state, np.float32(0))

    def step(self, state: State, action: object) -> tuple[State, Timestep]:
        """Take an action. After a truncated step, ignore it and start the next episode.

        Returns:
            The next state and its timestep. The reward is differentiable in `action`.

        Raises:
            InputError: If `action` does not have the shape of the action space.
        """
        needs_reset = state.now.step >= self.horizon
        state, reward = self.transition(state, self.convert_action(action))
        state = self.start_next_episode(state, is_due=needs_reset)
        return state, self.build_timestep(state, select(needs_reset, 0.0, reward))

    def replace(self, **values: object) -> "Task":
        """Return a copy with other values of `traced_parameters`, without checking their ranges.

        Raises:
            InputError: If a name is not in `traced_parameters`.
        """
        if unknown_names := values.keys() - self.traced_parameters:
            raise InputError(
                f"{min(unknown_names)} is not a traced parameter of this task: choose from "
                f"{', '.join(self.traced_parameters)}"
            )
        # In JAX's 64-bit mode a float64 parameter would promote the state and the reward.
        values = {name: _cast_array_to_float32(value) for name, value in values.items()}
        return dataclasses.replace(
            _replace_own_fields(self, values),
            dynamics=_replace_own_fields(self.dynamics, values),
            sensor=_replace_own_fields(self.sensor, values),
        )

    # The rules, which a subclass implements or extends.

    def init_state(self, rng: CounterRng) -> State:
        """Return the first state of the episode whose root generator is `rng`."""
        raise NotImplementedError

    def transition(self, state: State, action: AnyArray) -> tuple[State, Float[AnyArray, ""]]:
        """Return the next state and the reward, ignoring the time limit."""
        raise NotImplementedError

    def get_observation(self, state: State) -> Observation:
        """Return everything that the agent receives in `state`."""
        sensation = self.sensor.encode_observation(state.now.sensation)
        observed_scene = self.sensor.encode_scene(state.now.stage.scene)
        return {"fixation": state.now.fixation, "sensation": sensation, **observed_scene}

    def get_info(self, state: State) -> dict[str, AnyArray]:
        """Return the ground truth that accompanies an observation, for scoring only."""
        return {"changed": state.now.changed}

    def get_target(self, state: State) -> AnyArray | None:
        """Return the color that the agent must find, or None in a task without targets."""
        return None

    def get_probe(self, state: State) -> AnyArray | None:
        """Return the point whose color the agent must predict, or None in a task without probes."""
        return None

    def build_observation_space(self) -> spaces.Dict:
        """Build the Gymnasium space of one observation."""
        raise NotImplementedError

    def build_action_space(self) -> spaces.Space:
        """Build the Gymnasium space of one action."""
        raise NotImplementedError

    # Shared steps, for subclasses and adapters.

    def convert_action(self, action: object) -> Array:
        """Convert `action` to a JAX array, or raise `InputError` if its shape is wrong."""
        action_shape = self.build_action_space().shape
        action_array = jnp.asarray(action, np.int32 if action_shape == () else np.float32)
        if action_array.shape != action_shape:
            raise InputError(f"action must have shape {action_shape}, got {action_array.shape}")
        return action_array

    def start_next_episode(self, state: State, *, is_due: Bool[AnyArray, ""]) -> State:
        """Return the next episode's first state if `is_due`, and otherwise `state`."""
        # `sparse_cond` cannot be differentiated.
        state, task = jax.lax.stop_gradient((state, self))
        return sparse_cond(is_due, _init_next_episode, state, task)

    def create_rng(self, seed: AnyArray) -> CounterRng:
        """Create the first episode's root generator: in NumPy for an integer, in JAX for a key."""
        return CounterRng.from_seed(seed).fold_in(self.split_index)

    def init_env_state(self, rng: CounterRng) -> EnvState:
        """Start a scene, with the gaze at the center of the field."""
        xp = get_rng_namespace(rng)
        scene_rng = rng.fold_in(0)
        rngs = EpisodeRngs(
            change_timing=rng.fold_in(1),
            changes=rng.fold_in(2),
            noise=rng.fold_in(3),
            task=rng.fold_in(4),
            next_episode=rng.fold_in(5),
        )
        stage = self.dynamics.init_scene(scene_rng)
        center = xp.zeros(2, np.float32)
        step = 0 if xp is np else xp.int32(0)
        sensation, _ = self._sense_fixation(stage, center, rngs.noise, step)
        changed = step > 0  # false, in the array library of `step`
        return EnvState(rngs, step, stage, changed, center, sensation)

    def fixate(
        self, env_state: EnvState, point: Float[AnyArray, "2"]
    ) -> tuple[EnvState, Int[AnyArray, ""]]:
        """Sense `point`, and then apply any change of the scene that is due.

        Returns:
            The next state, and the true color at `point` before the change.
        """
        rngs = env_state.rngs
        step = env_state.step + 1
        sensation, true_color = self._sense_fixation(env_state.stage, point, rngs.noise, step)
        is_due = self.dynamics.is_change_due(rngs.change_timing, step)
        if isinstance(true_color, jax.Array):
            # This is always true. The dependency makes XLA sense first, so that it can then update
            # the scene in place instead of copying it.
            is_due = is_due & (true_color >= 0)
        stage = self.dynamics.update_scene(env_state.stage, rngs.changes, step, is_due)
        return EnvState(rngs, step, stage, is_due, point, sensation), true_color

    def add_sensor_noise(self, rng: CounterRng, colors: Int[AnyArray, "*n"]) -> Int[AnyArray, "*n"]:
        """Apply the task's sensor noise to true `colors`."""
        return add_sensor_noise(rng, colors, self.dynamics.noise, self.dynamics.world.color_count)

    def build_timestep(self, state: State, reward: Float[AnyArray, ""]) -> Timestep:
        """Build the output of the step that reached `state` and earned `reward`."""
        truncated = state.now.step >= self.horizon
        return Timestep(self.get_observation(state), reward, truncated, self.get_info(state))

    def render_state(self, state: State) -> UInt8[np.ndarray, "size size 3"]:
        """Draw the true scene of one unbatched `state`, with its fixation, target and probe."""
        fixation = np.asarray(state.now.fixation)
        return render_task_frame(
            state.now.stage.scene,
            self.palette,
            fixation=fixation,
            patch_points=self.sensor.get_patch_points(fixation),
            target=self.get_target(state),
            probe=self.get_probe(state),
        )

    def _sense_fixation(
        self,
        stage: PreparedScene,
        point: Float[AnyArray, "2"],
        noise_rng: CounterRng,
        step: Int[AnyArray, ""],
    ) -> tuple[Int[AnyArray, "..."], Int[AnyArray, ""]]:
        """Return the noisy sensation at `point`, and the true color at its center."""
        if self.sensor.config.fovea_size == 1:
            colors = center_color = stage.layers.sense_point(point)
        else:
            colors = stage.layers.sense_points(self.sensor.get_patch_points(point)).colors
            center_color = colors[len(colors) // 2]
        sensation = lazy_select(
            self.dynamics.noise > 0,
            lambda: self.add_sensor_noise(noise_rng.fold_in(step), colors),
            colors,
        )
        return sensation, center_color


def load_scene_option(scene: object) -> Scene | None:
    """Return the value of the option `scene`, loading it if it is a path."""
    if scene is None or isinstance(scene, Scene):
        return scene
    return Scene.load(validate_path(scene, "scene"))


def _to_key(key: Any) -> Array:
    """Convert a seed to a JAX key. A key, or its two raw words, is returned as an array."""
    if not isinstance(key, jax.Array) and np.ndim(key) == 0:
        return create_key(validate_integer(key, "seed", maximum=MAX_SEED))
    array = jnp.asarray(key)
    is_seed = array.ndim == 0 and jnp.issubdtype(array.dtype, np.integer)
    return jax.random.key(array) if is_seed else array


def _init_next_episode[State: TaskState](state: State, task: Task) -> State:
    return task.init_state(state.now.rngs.next_episode)


def _cast_array_to_float32(value: object) -> object:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return value.astype(np.float32)
    return value


def _replace_own_fields[Node: Task | Dynamics | Sensor](
    node: Node, values: dict[str, object]
) -> Node:
    """Replace the fields of `node` that `values` names, and ignore its other entries."""
    own_values: dict[str, Any] = {name: values[name] for name in values.keys() & vars(node)}
    return dataclasses.replace(node, **own_values)
