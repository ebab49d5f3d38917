"""sb3-contrib's RecurrentPPO, configured to do the same work per step as `secondsight rl`."""

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper

from secondsight.agents.ppo.codec import SpaceCodec
from secondsight.core.backend import AnyArray
from secondsight.envs.sb3_factory import make_sb3_vec_env
from secondsight.experiments.bench.workloads import SEARCH_ENV_ID
from secondsight.experiments.rl_settings import build_rl_settings

type _LstmState = tuple[torch.Tensor, torch.Tensor]


def build_matched_ppo() -> RecurrentPPO:
    """Return a model with our network, our default settings and our fastest environment."""
    settings = build_rl_settings()
    ppo = settings.ppo
    network = settings.network
    return RecurrentPPO(
        _SkipConnectionPolicy,
        _SearchVecEnv(env_count=ppo.env_count, bin_count=network.bin_count),
        learning_rate=ppo.learning_rate,
        n_steps=ppo.rollout_length,
        batch_size=ppo.env_count * ppo.rollout_length // ppo.minibatch_count,
        n_epochs=ppo.epoch_count,
        gamma=ppo.discount,
        gae_lambda=ppo.gae_lambda,
        clip_range=ppo.clip_range,
        ent_coef=ppo.entropy_weight,
        policy_kwargs={
            "features_extractor_class": _DenseEmbedding,
            "features_extractor_kwargs": {"features_dim": network.width},
            "lstm_hidden_size": network.lstm_size,
            "shared_lstm": True,
            "enable_critic_lstm": False,
            "net_arch": [network.width],
            "activation_fn": torch.nn.ReLU,
        },
    )


class _DenseEmbedding(BaseFeaturesExtractor):
    """The dense layer and ReLU that precede the LSTM."""

    def __init__(self, observation_space: spaces.Box, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        self.layer = torch.nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.layer(features))


class _SkipConnectionPolicy(RecurrentActorCriticPolicy):
    """Passes the LSTM's input to the heads together with its output, as `ActorCritic` does."""

    lstm_output_dim: int

    def _build_mlp_extractor(self) -> None:
        self.lstm_output_dim += self.features_dim
        super()._build_mlp_extractor()

    def _process_sequence(
        self, features: torch.Tensor, *lstm_arguments: object
    ) -> tuple[torch.Tensor, _LstmState]:
        lstm_output, lstm_state = super()._process_sequence(features, *lstm_arguments)
        return torch.cat([features, lstm_output], dim=1), lstm_state


class _SearchVecEnv(VecEnvWrapper):
    """The Stable-Baselines3 adapter, with the observation and action encoding of our PPO."""

    def __init__(self, *, env_count: int, bin_count: int) -> None:
        envs = make_sb3_vec_env(SEARCH_ENV_ID, env_count, seed=0, flat_observation=False)
        self.codec = SpaceCodec.from_spaces(
            envs.observation_space, envs.action_space, bin_count=bin_count
        )
        feature_space = spaces.Box(-1, 1, (self.codec.feature_count,), np.float32)
        bin_space = spaces.MultiDiscrete([bin_count] * self.codec.factor_count)
        super().__init__(envs, feature_space, bin_space)

    def reset(self) -> AnyArray:
        return self.codec.encode_observation(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.codec.decode_action(actions))

    def step_wait(self) -> tuple[AnyArray, np.ndarray, np.ndarray, list]:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            [features] = self.codec.encode_observation(infos[index]["terminal_observation"])
            infos[index]["terminal_observation"] = features
        return self.codec.encode_observation(observations), rewards, dones, infos
