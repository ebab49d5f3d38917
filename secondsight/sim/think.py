"""The rules of both versions of Think, in which the learner controls how an agent updates."""

import multiprocessing
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from secondsight.agents.agent import FixationResult, step_agent
from secondsight.agents.controlled import (
    SIGNAL_NAMES,
    UPDATE_ACTIONS,
    ControlledAgent,
    UpdateAction,
)
from secondsight.agents.controlled_posterior import build_controlled_agent
from secondsight.agents.state import AgentState
from secondsight.core.backend import AnyArray, sparse_cond
from secondsight.core.errors import InputError
from secondsight.core.geometry import lattice
from secondsight.core.precision import use_32_bit_methods
from secondsight.core.pytrees import pytree_dataclass
from secondsight.core.rng import CounterRng
from secondsight.core.schema import stored_as
from secondsight.core.storage import compute_file_digest
from secondsight.envs.options import ThinkOptions, WorldOptions
from secondsight.envs.polygons import SceneLayers
from secondsight.envs.task import EnvState, Observation, Task
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.metacog import model_file
from secondsight.metacog.model import Model
from secondsight.sim.cases import FULL_FIXATION_COUNT, sample_fixations

REWARD_RESOLUTION = 32  # of the lattice on which the error rate is computed at every step
# Step n folds this plus n into the task's generator. `init_state` draws from its lower counters.
_STEP_RNG_OFFSET = 2


@jax.tree_util.register_static
@dataclass(frozen=True)
class ModelProvenance:
    """Identifies the model of a Think task.

    Attributes:
        sha256: The digest of the weights file.
        directory: Where the model was loaded from. Copies in other directories compare equal.
    """

    sha256: str
    directory: str = field(compare=False)


@stored_as(now="now", agent_state="robot", last_action="thought", error_rate="wrong")
class ThinkState(NamedTuple):
    """The state of Think.

    Attributes:
        now: The scene and the latest fixation (ground truth).
        agent_state: The agent's state, with the latest fixation recorded but not yet learned.
        last_action: The `UpdateAction` of the previous step.
        error_rate: The belief's error rate after that action (ground truth).
    """

    now: EnvState
    agent_state: AgentState
    last_action: Int[Array, "*batch"]
    error_rate: Float[Array, "*batch"]


@pytree_dataclass
@use_32_bit_methods
class Think(Task[ThinkState]):
    """Keep an agent's belief accurate at the least cost of computation.

    The agent starts with a belief learned from 2,048 fixations, and chooses its own fixations.

    Action: how it uses the latest fixation before the next: not at all (`look`), `learn` by
    gradient, `revise` through M, or `apply` a discovered operator.
    Observation: `fixation`, `sensation`, the last action as `thought`, and the agent's signals.
    Reward: minus the belief's error rate after the action, minus the action's cost.

    Attributes:
        DEFAULT_RUN: The model without the option `run`. Another needs a new version of the task.
        DEFAULT_ACTION: What the agent's own rule does outside an evidence window.
        loaded_agent: The agent, or None in a forked process, where JAX cannot load it.
        costs: The cost of each action.
        provenance: Identifies the agent's model. It is None if `loaded_agent` is.
    """

    OPTIONS_TYPE = ThinkOptions
    ACTION_PARAMETERS: ClassVar[tuple[str, ...]] = ("costs",)
    REQUIRES_JAX = True
    DEFAULT_RUN: ClassVar[str] = "shipped:grid"
    DEFAULT_ACTION: ClassVar[UpdateAction] = UpdateAction.LEARN

    loaded_agent: ControlledAgent | None = None
    costs: AnyArray | Sequence[float] = ()
    provenance: ModelProvenance | None = None

    @classmethod
    def from_options(cls, options: WorldOptions) -> "Think":
        """Build the task, and load the model of `options.run` or else of `DEFAULT_RUN`."""
        assert isinstance(options, ThinkOptions)
        directory = model_file.resolve_model_directory(
            cls.DEFAULT_RUN if options.run is None else options.run
        )
        description = model_file.read_model_description(directory)
        costs = np.array(options.costs, np.float32)
        task = replace(cls.from_world_options(options, description.palette), costs=costs)
        model_file.check_palette_supported(description.settings, task.palette)
        if _may_be_forked():
            # JAX would hang. The error is deferred to `reset`, from which a worker can report it.
            return task
        model = model_file.load_model(directory, palette=task.palette).model
        agent = cls._build_agent(model)
        digest = compute_file_digest(directory / model_file.WEIGHTS_FILE)
        return replace(task, loaded_agent=agent, provenance=ModelProvenance(digest, str(directory)))

    @property
    def agent(self) -> ControlledAgent:
        """The agent whose updates the learner controls."""
        assert self.loaded_agent is not None  # `create_rng` refuses to start an episode without it
        return self.loaded_agent

    @property
    def metadata(self) -> dict[str, object]:
        """The model's digest and directory, for `env.metadata`."""
        if self.provenance is None:
            return {}
        return {"model": {"sha256": self.provenance.sha256, "folder": self.provenance.directory}}

    def create_rng(self, seed: int | PRNGKeyArray) -> CounterRng:
        """Return the first episode's generator, or raise InputError in a forked process."""
        if self.loaded_agent is None:
            raise InputError(
                "Think runs JAX, which cannot run in a forked process: use the native vector "
                'environment, or spawn the workers, as with vector_kwargs={"context": "spawn"}'
            )
        return Task.create_rng(self, seed)

    def init_state(self, rng: CounterRng) -> ThinkState:
        """Sample a scene, and start the agent with a belief from noisy uniform fixations of it."""
        now = self.init_env_state(rng)
        belief = self.learn_scene(now)
        agent_state = self.agent.observe(self.agent.init(belief), now.fixation, now.sensation)
        error_rate = _compute_error_rate(self.agent.family, belief, now.stage.layers)
        return ThinkState(now, agent_state, jnp.int32(UpdateAction.LOOK), error_rate)

    def learn_scene(self, now: EnvState) -> Belief:
        """Learn a belief from `FULL_FIXATION_COUNT` noisy uniform fixations of the true scene."""
        fixation_key = _convert_to_key(now.rngs.task)
        fixations = sample_fixations(fixation_key, now.stage.scene, FULL_FIXATION_COUNT)
        sensations = self.add_sensor_noise(now.rngs.task, fixations.sensations)
        return self.agent.family.learn(fixations._replace(sensations=sensations))

    def transition(
        self, state: ThinkState, action: Int[AnyArray, ""]
    ) -> tuple[ThinkState, Float[Array, ""]]:
        """Update the belief by `action`, score it, and let the agent make its next fixation."""
        action = jnp.clip(action, 0, len(UPDATE_ACTIONS) - 1).astype(np.int32)
        step_rng = state.now.rngs.task.fold_in(state.now.step + _STEP_RNG_OFFSET)
        update_key, gaze_key = jax.random.split(_convert_to_key(step_rng))
        agent_state = self.agent.apply_update(state.agent_state, update_key, action)
        error_rate = self._update_error_rate(state, action, agent_state.belief)

        def fixate(point: Float[Array, "2"]) -> FixationResult:
            now, _ = self.fixate(state.now, point)
            return FixationResult(now.fixation, now.sensation, extra=now)

        agent_state, result = step_agent(self.agent, agent_state, gaze_key, fixate)
        reward = -error_rate - self._compute_cost(state, action)
        return ThinkState(result.extra, agent_state, action, error_rate), reward

    def get_observation(self, state: ThinkState) -> Observation:
        """Return the latest fixation, the agent's signals and the last action."""
        signals = self.agent.compute_signals(state.agent_state)
        return Task.get_observation(self, state) | signals | {"thought": state.last_action}

    def get_info(self, state: ThinkState) -> dict[str, AnyArray]:
        """Return the ground truth for scoring, with the error rate as `wrong`."""
        return Task.get_info(self, state) | {"wrong": state.error_rate}

    def build_observation_space(self) -> spaces.Dict:
        """Build the space of `get_observation`."""
        signal_spaces = {name: spaces.Box(0, 1, (1,), np.float32) for name in SIGNAL_NAMES}
        sensor_spaces = self.sensor.build_observation_spaces()
        return spaces.Dict(sensor_spaces | signal_spaces | {"thought": self.build_action_space()})

    def build_action_space(self) -> spaces.Space:
        """Build the space of `UpdateAction`s."""
        return spaces.Discrete(len(UPDATE_ACTIONS))

    @classmethod
    def _build_agent(cls, model: Model) -> ControlledAgent:
        return ControlledAgent.from_model(model)

    def _compute_cost(self, state: ThinkState, action: Int[Array, ""]) -> Float[Array, ""]:
        return jnp.asarray(self.costs)[action]

    def _update_error_rate(
        self, state: ThinkState, action: Int[Array, ""], belief: Belief
    ) -> Float[Array, ""]:
        """Return the error rate of `belief`, which is the result of `action` in `state`."""
        return _compute_error_rate(self.agent.family, belief, state.now.stage.layers)


class ThinkV1Options(ThinkOptions):
    """The options of Think-v1. The default of `costs` depends on the tier."""

    continuation_factor: float = Field(default=0.005, ge=0, le=1)
    """The factor on the cost of a revision that continues the previous step's inquiry."""


@pytree_dataclass
@use_32_bit_methods
class ThinkV1(Think):
    """Think with the posterior agent, and with costs at which no fixed schedule of updates pays.

    On the medium tier, each cost is about the most that its action gains when taken blindly.

    Attributes:
        continuation_factor: Multiplies the cost of a revision that directly follows another in the
            same evidence window.
    """

    OPTIONS_TYPE = ThinkV1Options
    # Costs are a quarter as high where exploration must be cheap, and where changes are small.
    TIER_OPTIONS: ClassVar[dict[str, dict[str, object]]] = {
        "easy": {"costs": (0.0, 0.125, 0.3, 1.75)},
        "medium": {"costs": (0.0, 0.5, 1.2, 7.0)},
        "hard": {"costs": (0.0, 0.125, 0.3, 1.75)},
    }
    ACTION_PARAMETERS = ("costs", "continuation_factor")
    DEFAULT_RUN = "shipped:polytope"
    DEFAULT_ACTION = UpdateAction.LOOK

    continuation_factor: Float[AnyArray, "..."] = 1.0

    @classmethod
    def from_options(cls, options: WorldOptions) -> "ThinkV1":
        """Build the task, and load the model of `options.run` or else of `DEFAULT_RUN`."""
        assert isinstance(options, ThinkV1Options)
        task = super().from_options(options)
        assert isinstance(task, ThinkV1)
        return replace(task, continuation_factor=options.continuation_factor)

    @classmethod
    def _build_agent(cls, model: Model) -> ControlledAgent:
        return build_controlled_agent(model)

    def _compute_cost(self, state: ThinkState, action: Int[Array, ""]) -> Float[Array, ""]:
        is_continuation = (
            (action == UpdateAction.REVISE)
            & (state.last_action == UpdateAction.REVISE)
            & (state.agent_state.detector.steps_since_detection > 1)
        )
        factor = jnp.where(is_continuation, self.continuation_factor, 1)
        return factor * Think._compute_cost(self, state, action)

    def _update_error_rate(
        self, state: ThinkState, action: Int[Array, ""], belief: Belief
    ) -> Float[Array, ""]:
        """Score `belief` only if it or the scene may have changed, which is rare at these costs."""
        return sparse_cond(
            (action != UpdateAction.LOOK) | state.now.changed,
            lambda _, *operands: _compute_error_rate(*operands),
            state.error_rate,
            self.agent.family,
            belief,
            state.now.stage.layers,
        )


def _compute_error_rate(family: Family, belief: Belief, layers: SceneLayers) -> Float[Array, ""]:
    points = lattice(REWARD_RESOLUTION)
    return (predict_colors(family, belief, points) != layers.sense_points(points).colors).mean()


def _may_be_forked() -> bool:
    """Return whether this process may have been forked from one that has run JAX.

    A fork server imports the user's script, so it too may have run JAX.
    """
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method() != "spawn"


def _convert_to_key(rng: CounterRng) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.stack(rng), impl="threefry2x32")
