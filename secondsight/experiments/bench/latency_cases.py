"""The calls whose latency is measured, for each of the four interfaces that users have."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from itertools import count, cycle
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from jaxtyping import PyTree

from secondsight.agents.metacognitive import build_metacognitive_agent
from secondsight.core.constraints import KeepOut
from secondsight.core.edits import encode
from secondsight.core.storage import write_csv
from secondsight.core.validation import validate_fixations
from secondsight.envs.dynamics import Dynamics
from secondsight.experiments.bench.latency_inputs import (
    TRIAL_CSV_HEADER,
    build_square,
    find_absent_color,
    get_shared_inputs,
    sample_goal,
    sample_observations,
    sample_points,
    sample_square_scene,
    sample_trial_rows,
)
from secondsight.experiments.bench.workloads import SEARCH_ENV_ID
from secondsight.metacog import queries, solver
from secondsight.metacog.planning.proposals import build_request
from secondsight.sim.life import live

SENSED_POINT_COUNT = 1000
TEAM_MEMBER_COUNT = 5
KEEP_OUT_OFFSET = 0.35  # from the goal to the zone's center, on both axes
KEEP_OUT_HALF_SIDE = 0.125
ROLLOUT_STEPS_PER_ROW = 20

type TimedCall = Callable[[], object]
"""The work to time. Any arrays that it returns are awaited."""


class LatencyCase(NamedTuple):
    """One row of a latency table.

    Attributes:
        label: The row's name.
        build_call: Prepares inputs of a given size, untimed, and returns the call to time.
        size: The size of the smaller input.
        size_unit: What `size` counts. If it is empty, the case has only one input size.
    """

    label: str
    build_call: Callable[[int], TimedCall]
    size: int = 1
    size_unit: str = ""


class JittedCall:
    """A call of `jax.jit(function)`, with arguments that are already on the device."""

    def __init__(self, function: Callable[..., object], *arguments: PyTree) -> None:
        self._function = jax.jit(function)
        self._arguments = jax.device_put(arguments)

    def __call__(self) -> object:
        return self._function(*self._arguments)

    def compute_scratch_bytes(self) -> int:
        """Return the size of the temporary buffers that XLA allocates for the call."""
        memory_analysis = self._function.lower(*self._arguments).compile().memory_analysis()
        assert memory_analysis is not None
        return memory_analysis.temp_size_in_bytes


def build_mind_cases(scratch_directory: Path) -> list[LatencyCase]:
    """Return calls of `Mind`'s methods, and of the agents and teams that it creates."""
    inputs = get_shared_inputs()
    mind = inputs.mind
    belief = inputs.belief
    move = inputs.move
    goal = sample_goal()
    moved_belief = mind.apply(belief, move)
    moved_scene = inputs.scene.apply(move)
    color = mind.expect(belief, [move.at]).argmax()
    zone = KeepOut(build_square(goal + KEEP_OUT_OFFSET, KEEP_OUT_HALF_SIDE))

    def build_sense_call(polygon_count: int) -> TimedCall:
        return partial(sample_square_scene(polygon_count).sense, sample_points(SENSED_POINT_COUNT))

    def build_learn_call(fixation_count: int) -> TimedCall:
        return partial(mind.learn, *sample_observations(inputs.scene, fixation_count))

    def build_expect_call(point_count: int) -> TimedCall:
        return partial(mind.expect, belief, sample_points(point_count))

    def build_abduce_call(fixation_count: int) -> TimedCall:
        return partial(mind.abduce, belief, *sample_observations(moved_scene, fixation_count))

    def build_step_call(*, is_surprising: bool) -> TimedCall:
        agent = mind.agent(belief)
        # The believed color never surprises the agent, and all colors in turn always do.
        sensations = cycle(range(len(mind.palette)) if is_surprising else [color])

        def run_step() -> object:
            point = agent.act()
            agent.observe(move.at, next(sensations))
            return point, agent.belief

        return run_step

    def build_debate_call(fixation_count: int) -> TimedCall:
        observations = [
            sample_observations(inputs.scene, fixation_count) for _ in range(TEAM_MEMBER_COUNT)
        ]
        return lambda: mind.team(observations).debate(move.at, moved_scene.sense)

    cases = [
        LatencyCase("scene.sense", build_sense_call, 25, "polygons"),
        LatencyCase("learn", build_learn_call, 1500, "fixations"),
        LatencyCase("learn, filling in", build_learn_call, 30, "fixations"),
        LatencyCase("expect", build_expect_call, 1500, "points"),
        _build_fixed_case("locate", mind.locate, belief, color),
        _build_fixed_case("apply", mind.apply, belief, move),
        _build_fixed_case("would_look", mind.would_look, belief, move, color),
        _build_fixed_case("explain", mind.explain, belief, moved_belief),
        _build_fixed_case("abstract", mind.abstract, belief),
        LatencyCase("abduce", build_abduce_call, 12, "fixations"),
        _build_fixed_case("solve", mind.solve, belief, color, goal),
        _build_fixed_case("solve, anywhere", mind.solve, belief, find_absent_color(inputs.scene)),
        _build_fixed_case("solve, constrained", mind.solve, belief, color, goal, constraints=zone),
        LatencyCase("a calm step", lambda _: build_step_call(is_surprising=False)),
        LatencyCase("a step that revises", lambda _: build_step_call(is_surprising=True)),
        LatencyCase("a team's debate", build_debate_call, 100, "fixations each"),
    ]
    if find_spec("pysat"):
        cases.append(_build_fixed_case("one_thing", mind.one_thing, belief, move.at, goal))
    return cases


def build_pure_function_cases(scratch_directory: Path) -> list[LatencyCase]:
    """Return calls of the pure functions, under the caller's own `jax.jit`."""
    inputs = get_shared_inputs()
    model = inputs.mind.model
    palette = inputs.mind.palette
    key = jax.random.key(0)
    edit = encode(inputs.move, palette)
    color = inputs.scene.sense([inputs.move.at])[0]
    request = build_request(jax.device_put(color), jax.device_put(sample_goal()))

    def build_learn_call(fixation_count: int) -> TimedCall:
        points, sensations = sample_observations(inputs.scene, fixation_count)
        return JittedCall(model.learn, validate_fixations(points, sensations, palette))

    def build_would_see_call(point_count: int) -> TimedCall:
        return JittedCall(queries.would_see, model, inputs.belief, edit, sample_points(point_count))

    def build_solve_call(_: int) -> TimedCall:
        return JittedCall(solver.solve, model, inputs.belief, key, request)

    def build_rollout_call(step_count: int) -> TimedCall:
        run_rollout = partial(live, steps=step_count, steps_per_row=ROLLOUT_STEPS_PER_ROW)
        agent = build_metacognitive_agent(model)
        return JittedCall(run_rollout, agent, Dynamics(), inputs.belief, key)

    return [
        LatencyCase("learn", build_learn_call, 1500, "fixations"),
        LatencyCase("would_see", build_would_see_call, 1500, "points"),
        LatencyCase("solve", build_solve_call),
        LatencyCase("a life", build_rollout_call, 200, "fixations"),
    ]


def build_gymnasium_cases(scratch_directory: Path) -> list[LatencyCase]:
    """Return calls that each run one whole episode, including its reset."""

    def build_scene_file_call(polygon_count: int) -> TimedCall:
        scene_path = scratch_directory / f"{polygon_count}.json"
        sample_square_scene(polygon_count).save(scene_path)
        return _build_episode_call(gymnasium.make(SEARCH_ENV_ID, scene=scene_path))

    def build_task_case(label: str, task_name: str, *, use_agent: bool) -> LatencyCase:
        def build_call(step_count: int) -> TimedCall:
            env = gymnasium.make(f"secondsight/{task_name}-v0", max_episode_steps=step_count)
            policy = get_shared_inputs().mind.policy(env) if use_agent else None
            return _build_episode_call(env, policy)

        return LatencyCase(label, build_call, 100, "steps")

    def build_vector_call(env_count: int) -> TimedCall:
        return _build_episode_call(gymnasium.make_vec(SEARCH_ENV_ID, env_count))

    return [
        LatencyCase("Search, from a file", build_scene_file_call, 25, "polygons"),
        build_task_case("Search", "Search", use_agent=False),
        build_task_case("Map", "Map", use_agent=False),
        build_task_case("Search, with the agent", "Search", use_agent=True),
        build_task_case("Think, with the agent", "Think", use_agent=True),
        LatencyCase("Search, vectorised", build_vector_call, 100, "envs"),
    ]


def build_command_cases(scratch_directory: Path) -> list[LatencyCase]:
    """Return calls that each start a process. Each case starts with an empty compilation cache."""
    recording_numbers = count()

    def build_python_call(*arguments: str) -> Callable[..., object]:
        cache_directory = mkdtemp(prefix="cache-", dir=scratch_directory)
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory}

        def run_process(*extra_arguments: str) -> None:
            command = [sys.executable, *arguments, *extra_arguments]
            subprocess.run(
                command, cwd=scratch_directory, env=environment, check=True, capture_output=True
            )

        return run_process

    build_cli_call = partial(build_python_call, "-m", "secondsight")

    def build_measure_call(trial_count: int) -> TimedCall:
        csv_path = scratch_directory / f"{trial_count}.csv"
        write_csv(csv_path, TRIAL_CSV_HEADER, sample_trial_rows(trial_count))
        return build_cli_call("measure", csv_path.name)

    def build_record_call(step_count: int) -> TimedCall:
        record_to_file = build_cli_call("record", "--env.max-episode-steps", str(step_count))
        # `record` does not overwrite files.
        return lambda: record_to_file(f"{next(recording_numbers)}.npz")

    first_step_program = (
        "import gymnasium, secondsight;"
        f"env = gymnasium.make('{SEARCH_ENV_ID}'); env.reset(); env.step((0, 0))"
    )
    return [
        LatencyCase("--help", lambda _: build_cli_call("--help")),
        LatencyCase(
            "import, and a first step", lambda _: build_python_call("-c", first_step_program)
        ),
        LatencyCase("measure", build_measure_call, 5000, "trials"),
        LatencyCase("record", build_record_call, 60, "steps"),
        LatencyCase("demo", lambda _: build_cli_call("demo", "--no-window")),
    ]


CASE_BUILDERS: Mapping[str, Callable[[Path], list[LatencyCase]]] = {
    "mind": build_mind_cases,
    "pure": build_pure_function_cases,
    "gymnasium": build_gymnasium_cases,
    "commands": build_command_cases,
}
"""By the name in `secondsight bench --jobs`. Each takes a directory for its temporary files."""


def _build_fixed_case(
    label: str, function: Callable[..., object], *arguments: object, **options: object
) -> LatencyCase:
    """Return a case that has only one input size."""
    return LatencyCase(label, lambda _: partial(function, *arguments, **options))


def _build_episode_call(
    env: gymnasium.Env | gymnasium.vector.VectorEnv, policy: Callable[..., object] | None = None
) -> TimedCall:
    """Return a call that runs one episode with `policy`, or else with a constant random action."""
    constant_action = env.action_space.sample()

    def run_episode() -> None:
        observation, _ = env.reset()
        while True:
            action = policy(observation) if policy else constant_action
            observation, _, _, truncated, _ = env.step(action)
            if np.any(truncated):
                return

    return run_episode
