"""Options of `reset`, `gymnasium.make` and `gymnasium.make_vec` are applied or refused."""

import logging
import sys

import gymnasium
import jax
import minari
import pytest
from gymnasium.envs.registration import EnvSpec

import secondsight as ss
from secondsight.envs import memory, vector
from secondsight.envs.registry import MAX_HORIZON
from secondsight.envs.single import TaskEnv

SEARCH_ID = "secondsight/Search-v0"


@pytest.mark.parametrize("mode", [None, "sync", "vector_entry_point"])
@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"noise": 0.1}, "unknown reset option 'noise'"), (["noise"], "must be a dictionary")],
)
def test_reset_refuses_unsupported_options(mode, options, expected_message):
    env = gymnasium.make_vec(SEARCH_ID, 2, mode) if mode else gymnasium.make(SEARCH_ID)
    with pytest.raises(ss.InputError, match=expected_message):
        env.reset(seed=0, options=options)


def test_reset_refuses_reset_mask_in_single_env():
    with pytest.raises(ss.InputError, match="unknown reset option 'reset_mask'"):
        gymnasium.make(SEARCH_ID).reset(options={"reset_mask": [True]})


def test_reset_accepts_option_forwarded_by_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make(SEARCH_ID))
    observation, _ = env.reset(options={"minari_autoseed": False})
    env.close()
    assert observation in env.observation_space


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, 256), (7, 7), (300, 300), (-1, MAX_HORIZON), (sys.maxsize, MAX_HORIZON)],
)
def test_make_sets_horizon_to_time_limit(limit, expected):
    env = gymnasium.make(SEARCH_ID, max_episode_steps=limit)
    restored_env = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    [sub_env] = gymnasium.make_vec(SEARCH_ID, 1, "sync", max_episode_steps=limit).envs
    assert env.unwrapped.task.horizon == expected
    assert restored_env.unwrapped.task.horizon == expected
    assert sub_env.unwrapped.task.horizon == expected


def test_task_env_without_make_has_no_time_limit():
    assert TaskEnv("Search-v0").task.horizon == MAX_HORIZON
    with pytest.raises(ss.InputError, match=r"must be passed to gymnasium\.make"):
        TaskEnv("Search-v0", max_episode_steps=5)


def test_make_vec_refuses_num_envs_above_limit():
    with pytest.raises(ss.InputError, match=r"num_envs must be .* to 1048576"):
        gymnasium.make_vec(SEARCH_ID, 2**20 + 1)


def test_make_vec_compares_required_memory_with_limit(monkeypatch, caplog):
    # Three environments share their compiled code with test_gymnasium.py, and need about 15 kB.
    monkeypatch.setattr(vector, "_MAX_UNCHECKED_ENV_COUNT", 2)
    envs = gymnasium.make_vec(SEARCH_ID, 3)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        envs.reset(seed=0)
    assert "Compiling jit(_reset_batch)" not in caplog.text

    monkeypatch.setattr(vector, "get_memory_limit", lambda _: 10_000)
    monkeypatch.setattr(vector, "batch_space", lambda *_: pytest.fail("spaces were allocated"))
    with pytest.raises(ss.InputError, match=r"num_envs=3 needs .* GB"):
        gymnasium.make_vec(SEARCH_ID, 3)


def test_get_memory_limit_respects_container_limit(tmp_path, monkeypatch):
    limit_file = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_FILES", [limit_file])
    cpu = jax.devices("cpu")[0]
    limit_file.write_text("1000\n")
    assert memory.get_memory_limit(cpu) == 1000
    limit_file.write_text("max\n")
    assert memory.get_memory_limit(cpu) > 10**8
