"""`ss.export`: saves episodes as a Minari data set, for offline reinforcement learning."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from shutil import rmtree
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from secondsight.core.errors import InputError, import_optional
from secondsight.core.outputs import hold_lock
from secondsight.core.pytrees import tree_stack
from secondsight.metacog.shipped_models import make_run_absolute
from secondsight.sim.baselines import build_baseline
from secondsight.sim.rollouts import (
    GymEnv,
    Rollout,
    get_task_env,
    make_env_and_mind,
    run_episode,
    validate_seeds,
)
from secondsight.sim.think_baselines import BeliefOracle

_METADATA_FIELDS = ("author", "author_email", "algorithm_name", "code_permalink", "description")
_PATH_OPTIONS = ("scene", "run")
_DATASET_ID_PATTERN = r"([\w-]+/)*[\w-]+-v\d+"


def export(
    policy: object,
    task: str,
    dataset_id: str,
    seeds: object = range(100),
    *,
    run: object = None,
    about: Mapping[str, object] | None = None,
    **options: object,
) -> Any:
    """Run a policy for one episode per seed, and save the episodes in Minari's local storage.

    Args:
        policy: A function from an observation to an action, or the name of a baseline.
        task: The task's full or short name.
        dataset_id: An unused Minari ID with a version, such as "mine/search-v0".
        seeds: An iterable of integers, each of which selects one episode.
        run: A run directory whose model replaces the shipped one, in Think or in the planners.
        about: Strings for any of Minari's fields `author`, `author_email`, `algorithm_name`,
            `code_permalink` and `description`.
        options: The task's options, as for `gymnasium.make`. A `scene` must be a path.

    Returns:
        The new `minari.MinariDataset`.

    Raises:
        InputError: If an argument is invalid, or the data set exists or is being written.
    """
    minari = import_optional("minari", extra="minari")
    episode_seeds = validate_seeds(seeds)
    _check_dataset_id(minari, dataset_id)
    _check_metadata(about or {})
    dataset_path = minari.storage.get_dataset_path(dataset_id)
    lock_name = f".{dataset_id.replace('/', '.')}.secondsight-lock"
    with hold_lock(minari.storage.get_dataset_path() / lock_name, f"the data set {dataset_id}"):
        if dataset_path.exists():
            raise InputError(f"the data set {dataset_id} exists; choose another name or version")

        options = {name: _encode_option(name, value) for name, value in options.items()}
        env, mind = make_env_and_mind(task, run=_encode_option("run", run), **options)
        metadata: dict[str, object] = {}
        if task_metadata := get_task_env(env).task.metadata:
            metadata["description"] = json.dumps(task_metadata)
        if isinstance(policy, str):
            metadata["algorithm_name"], policy = build_baseline(policy, env, mind)
            if isinstance(policy, BeliefOracle):
                raise InputError(
                    f"the oracle of {task} edits the agent's belief, so its episodes cannot be "
                    "replayed from their actions; export another policy"
                )
        metadata.update(about or {})
        buffers = [
            _build_episode_buffer(minari, env, run_episode(env, policy, seed), seed)
            for seed in episode_seeds
        ]

        is_path_free = not dataset_path.exists()  # Minari's own writers do not take the lock
        try:
            return minari.create_dataset_from_buffers(
                dataset_id, buffers, env, jpeg_encoding=False, **metadata
            )
        except BaseException:
            if is_path_free:  # a partial data set would block its ID
                rmtree(dataset_path, ignore_errors=True)
            raise


def _check_dataset_id(minari: ModuleType, dataset_id: str) -> None:
    if not re.fullmatch(_DATASET_ID_PATTERN, str(dataset_id)):
        raise InputError(
            f"dataset_id must be a name with a version, such as mine/search-v0, got {dataset_id!r}"
        )
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except ValueError as error:
        raise InputError(str(error)) from None


def _check_metadata(about: Mapping[str, object]) -> None:
    for name, value in about.items():
        if name not in _METADATA_FIELDS or not isinstance(value, str):
            raise InputError(
                f"about takes strings for {', '.join(_METADATA_FIELDS)}, got {name}={value!r}"
            )


def _encode_option(name: str, value: object) -> object:
    """Convert a task option to JSON, in which Minari stores it to recreate the environment."""
    if name not in _PATH_OPTIONS or value is None:
        return np.asarray(value).tolist()
    if not isinstance(value, str | PathLike):
        raise InputError(
            f"a data set records its {name} by path, so {name} must be the path of a saved one, "
            f"got {value!r:.80}"
        )
    if name == "run" and isinstance(value, str):
        return make_run_absolute(value)
    return str(Path(value).resolve())


def _build_episode_buffer(minari: ModuleType, env: GymEnv, rollout: Rollout, seed: int) -> object:
    step_count = len(rollout.rewards)
    actions = rollout.actions
    if isinstance(env.action_space, spaces.Box):
        actions = actions.clip(-1, 1)
    return minari.data_collector.EpisodeBuffer(
        seed=seed,
        observations=tree_stack(rollout.observations, xp=np),
        actions=actions.astype(env.action_space.dtype),
        rewards=rollout.rewards,
        terminations=np.zeros(step_count, bool),
        truncations=np.arange(step_count) == step_count - 1,
        infos=tree_stack(rollout.infos, xp=np),
    )
