"""`TaskVectorEnv`: any task as a Gymnasium vector environment, stepped by one compiled call.

Minari data sets store this module's path.
"""

import secrets
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from jaxtyping import Array, Bool, PyTree, UInt32

from secondsight.core.errors import InputError
from secondsight.core.pytrees import FlatTree, tree_select, tree_take
from secondsight.core.rng import CounterRng
from secondsight.core.validation import validate_integer
from secondsight.envs import registry
from secondsight.envs.adapter_checks import (
    RENDER_METADATA,
    require_state,
    validate_actions,
    validate_autoreset_mode,
    validate_flag,
    validate_render_mode,
    validate_reset_options,
    validate_seed,
)
from secondsight.envs.autoreset import step_and_autoreset
from secondsight.envs.flat_observation import build_flat_space, format_observation
from secondsight.envs.memory import get_memory_limit, get_required_bytes
from secondsight.envs.step_summary import Transition, render_transition
from secondsight.envs.task import TaskState

MAX_ENV_COUNT = 1 << 20
_MAX_UNCHECKED_ENV_COUNT = 16  # up to here, the constructor skips the compiling memory check
_PYTHON_SCALAR_TYPES = {"b": bool, "i": int, "u": int, "f": float}  # by `dtype.kind`


class _DeviceOutputs(NamedTuple):
    """An observation, which may be flat, and its info, before their conversion to NumPy."""

    observation: PyTree
    info: PyTree


class TaskVectorEnv(VectorEnv):
    """A batch of environments. Seeds, truncation and autoreset match a `SyncVectorEnv`.

    Attributes:
        task: The rules, which all environments share.
        palette: The colors of the task's scenes.
        autoreset_mode: When a truncated environment resets.
    """

    metadata = RENDER_METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str,
        num_envs: object = 1,
        render_mode: object = None,
        *,
        autoreset_mode: object = AutoresetMode.NEXT_STEP,
        flat_observation: object = False,
        **options: object,
    ) -> None:
        self.num_envs = validate_integer(num_envs, "num_envs", minimum=1, maximum=MAX_ENV_COUNT)
        self.render_mode = validate_render_mode(render_mode)
        self.autoreset_mode = validate_autoreset_mode(autoreset_mode)
        self._is_flat = validate_flag(flat_observation, "flat_observation")
        self.task = registry.task(task, **options)
        self.metadata = self.metadata | self.task.metadata | {"autoreset_mode": self.autoreset_mode}
        self.palette = self.task.palette
        dict_space = self.task.build_observation_space()
        self.single_observation_space: spaces.Space = (
            build_flat_space(dict_space) if self._is_flat else dict_space
        )
        self.single_action_space = self.task.build_action_space()
        self._dtypes = {key: space.dtype for key, space in dict_space.items()}
        self._needs_reset = np.zeros(self.num_envs, bool)  # used only if autoreset is disabled
        self._flat_task = FlatTree.from_tree(self.task)
        self._state: TaskState | None = None
        self._transitions: Transition | None = None  # kept only for `render`
        if self.num_envs > _MAX_UNCHECKED_ENV_COUNT:
            self._check_memory()
        # Batched spaces hold bounds for each environment, so they come after the check.
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: object = None, options: object = None
    ) -> tuple[PyTree, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: One seed for each environment, or an integer `n` for the seeds `n, n + 1, ...`.
                An environment whose seed is None starts the episode that follows its current one.
            options: May hold `reset_mask`, a boolean for each environment that selects it.

        Returns:
            The batched observation and info.
        """
        reset_options = validate_reset_options(options, supported_names=("reset_mask",))
        seeds = self._expand_seed(seed)
        reset_mask = np.asarray(reset_options.get("reset_mask", np.ones(self.num_envs, bool)))
        if reset_mask.shape != (self.num_envs,) or reset_mask.dtype != bool:
            raise InputError(
                f"reset_mask must be {self.num_envs} booleans, got {reset_mask.dtype} of shape "
                f"{reset_mask.shape}"
            )

        integer_seeds = [secrets.randbits(64) if seed is None else seed for seed in seeds]
        seed_words = np.array([divmod(seed, 2**32) for seed in integer_seeds], np.uint32)
        uses_seed = np.array([seed is not None or self._state is None for seed in seeds])
        if self._state is None and reset_mask.all():
            # With a placeholder state, the first reset shares its compiled code with later ones.
            self._state = jax.tree.map(
                lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._get_state_shapes()
            )
        state = require_state(self._state)
        self._state, outputs = _reset_batch(
            self._flat_task, state, seed_words, uses_seed, reset_mask, is_flat=self._is_flat
        )
        self._needs_reset &= ~reset_mask
        observation = self._convert_observation(outputs.observation)
        return observation, _convert_info(outputs.info, has_info=reset_mask)

    def step(
        self, actions: object
    ) -> tuple[PyTree, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Take one action in each environment.

        In next-step mode, an environment that was truncated ignores its action and resets. In
        same-step mode it resets at once, and `info` has its `final_obs` and `final_info`.

        Raises:
            InputError: If an action is invalid. The state is then unchanged.
            ResetNeeded: Before the first `reset`, or after a truncation if autoreset is disabled.
        """
        checked_actions = validate_actions(
            actions, self.single_action_space, batch_shape=(self.num_envs,)
        )
        is_disabled = self.autoreset_mode is AutoresetMode.DISABLED
        if is_disabled and self._needs_reset.any():
            raise ResetNeeded(
                f"environment {self._needs_reset.argmax()} was truncated and autoreset is "
                "disabled: call reset(options={'reset_mask': truncated})"
            )
        # The step reuses the state's buffers, so this is a copy.
        previous_state = jax.tree.map(np.array, self._state) if self.render_mode else None
        self._state, outputs, device_rewards, device_truncated, final_outputs = _step_batch(
            self._flat_task,
            require_state(self._state),
            checked_actions,
            is_flat=self._is_flat,
            is_same_step=self.autoreset_mode is AutoresetMode.SAME_STEP,
        )
        observation = self._convert_observation(outputs.observation)
        info = _convert_info(outputs.info, has_info=np.ones(self.num_envs, bool))
        truncated = np.array(device_truncated)
        if self.render_mode:
            rewards = np.array(device_rewards)
            self._transitions = Transition(previous_state, np.array(checked_actions), rewards)
        if is_disabled:
            self._needs_reset = truncated.copy()
        elif final_outputs is not None and np.count_nonzero(truncated):
            info |= self._convert_final_outputs(final_outputs, truncated)
        terminated = np.zeros(self.num_envs, bool)
        return observation, np.array(device_rewards, np.float64), terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Draw each environment's true scene, or return None if there is no `render_mode`."""
        if self.render_mode is None:
            return None
        state = jax.device_get(require_state(self._state))
        return tuple(
            render_transition(self.task, tree_take(state, row), tree_take(self._transitions, row))
            for row in range(self.num_envs)
        )

    def _expand_seed(self, seed: Any) -> list[int | None]:
        """Return one validated seed for each environment. A scalar also seeds `np_random`."""
        if not isinstance(seed, list | tuple | range) and np.ndim(seed) == 0:
            first_seed = validate_seed(seed)
            super().reset(seed=first_seed)
            if first_seed is None:
                return [None] * self.num_envs
            seed = range(first_seed, first_seed + self.num_envs)
        seeds = [validate_seed(element) for element in seed]
        if len(seeds) != self.num_envs:
            raise InputError(f"{self.num_envs} environments need as many seeds, got {len(seeds)}")
        return seeds

    def _get_state_shapes(self) -> TaskState:
        """Return the state tree with a `ShapeDtypeStruct` of `num_envs` rows at each leaf."""
        word = jax.ShapeDtypeStruct((), np.uint32)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self.num_envs, *leaf.shape), leaf.dtype),
            _init_state.eval_shape(self._flat_task, CounterRng(word, word)),
        )

    def _check_memory(self) -> None:
        """Raise `InputError` if a reset, which needs more memory than a step, cannot fit.

        This allocates no state, and the first `reset` reuses the compiled code.
        """
        limit_bytes = get_memory_limit(self._flat_task.leaves[0].device)
        seed_words = jax.ShapeDtypeStruct((self.num_envs, 2), np.uint32)
        mask = jax.ShapeDtypeStruct((self.num_envs,), bool)
        state = self._get_state_shapes()
        lowered = _reset_batch.lower(
            self._flat_task, state, seed_words, mask, mask, is_flat=self._is_flat
        )
        required_bytes = get_required_bytes(lowered.compile())
        if limit_bytes is not None and required_bytes > limit_bytes:
            raise InputError(
                f"num_envs={self.num_envs} needs {required_bytes / 1e9:,.1f} GB with these "
                f"options, but the device has {limit_bytes / 1e9:,.1f} GB: use fewer than "
                f"{self.num_envs * limit_bytes // required_bytes:,} environments"
            )

    def _convert_observation(self, observation: PyTree) -> PyTree:
        """Copy a batched observation to NumPy, in the dtypes of its space."""
        if self._is_flat:
            return np.array(observation)
        return {key: np.array(observation[key], dtype) for key, dtype in self._dtypes.items()}

    def _convert_final_outputs(
        self, final_outputs: _DeviceOutputs, truncated: Bool[np.ndarray, "envs"]
    ) -> dict[str, Any]:
        """Return the entries that same-step autoreset adds to `info`.

        `final_obs` is an object array of single observations, with None where not `truncated`.
        """
        observation = self._convert_observation(final_outputs.observation)
        rows = iterate(self.observation_space, tree_take(observation, truncated))
        final_observations = np.full(self.num_envs, None, object)
        final_observations[truncated] = np.fromiter(rows, object)
        return {
            "final_obs": final_observations,
            "_final_obs": truncated.copy(),
            "final_info": _convert_info(final_outputs.info, has_info=truncated),
            "_final_info": truncated.copy(),
        }


def _convert_info(device_info: PyTree, *, has_info: Bool[np.ndarray, "envs"]) -> dict[str, Any]:
    """Convert an info to the form in which `SyncVectorEnv` gathers it.

    A value is zero where `has_info` is false, and the key `_name` holds that mask.
    """
    info = {}
    for key, device_values in device_info.items():
        values = np.asarray(device_values)
        # A single environment gives each value as a Python bool, int or float.
        info[key] = (values * has_info).astype(_PYTHON_SCALAR_TYPES[values.dtype.kind])
    return info | {f"_{key}": has_info.copy() for key in info}


@jax.jit
def _init_state(flat_task: FlatTree, rng: CounterRng) -> TaskState:
    """Start one episode. It is jitted so that shape inference and `_reset_batch` share a trace."""
    return flat_task.unflatten().init_state(rng)


@partial(jax.jit, static_argnames="is_flat")
def _reset_batch(
    flat_task: FlatTree,
    states: TaskState,
    seed_words: UInt32[Array, "envs 2"],
    uses_seed: Bool[Array, "envs"],
    reset_mask: Bool[Array, "envs"],
    *,
    is_flat: bool,
) -> tuple[TaskState, _DeviceOutputs]:
    task = flat_task.unflatten()

    def reset_env(
        state: TaskState, words: Array, has_seed: Array, needs_reset: Array
    ) -> tuple[TaskState, _DeviceOutputs]:
        rng = tree_select(has_seed, task.create_rng(words), state.now.rngs.next_episode)
        state = tree_select(needs_reset, _init_state(flat_task, rng), state)
        timestep = task.build_timestep(state, jnp.zeros((), np.float32))
        observation = format_observation(task, timestep.observation, is_flat=is_flat)
        return state, _DeviceOutputs(observation, timestep.info)

    return jax.vmap(reset_env)(states, seed_words, uses_seed, reset_mask)


@partial(jax.jit, donate_argnums=1, static_argnames=("is_flat", "is_same_step"))
def _step_batch(
    flat_task: FlatTree, states: TaskState, actions: Array, *, is_flat: bool, is_same_step: bool
) -> tuple[TaskState, _DeviceOutputs, Array, Array, _DeviceOutputs | None]:
    """Return the states, outputs, rewards, truncation flags and, if same-step, final outputs."""
    task = flat_task.unflatten()
    step_env = partial(step_and_autoreset, task) if is_same_step else task.step
    states, timestep = jax.vmap(step_env)(states, actions)

    def build_outputs(observation: PyTree, info: PyTree) -> _DeviceOutputs:
        return _DeviceOutputs(format_observation(task, observation, is_flat=is_flat), info)

    outputs = build_outputs(timestep.observation, timestep.info)
    final_outputs = (
        build_outputs(timestep.final_observation, timestep.final_info) if is_same_step else None
    )
    return states, outputs, timestep.reward, timestep.truncated, final_outputs
