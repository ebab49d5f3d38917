"""Describes a task's observations and actions to PPO, which cannot import the tasks."""

from gymnasium import spaces

from secondsight.agents.ppo.codec import SpaceCodec
from secondsight.agents.ppo.history import HistoryCodec
from secondsight.envs import rearrange, search_v1
from secondsight.envs.task import Task
from secondsight.experiments.rl_settings import RlSettings

# The index of each point in a task's action, except the saccade, which is at 0 in every task.
_OTHER_POINT_STARTS: dict[type, tuple[int, ...]] = {
    search_v1.SearchV1: (search_v1.ANSWER.start,),
    rearrange.Rearrange: (rearrange.DESTINATION.start,),
}


def build_codec(task: Task, settings: RlSettings) -> SpaceCodec:
    """Return the codec of `task` for `settings.network` and `settings.ppo.label_weight`."""
    has_history = settings.network.history_length > 0
    has_prediction = task.PREDICTION_START is not None and settings.ppo.label_weight > 0
    point_starts = _OTHER_POINT_STARTS.get(type(task), ())
    if not task.sensor.config.is_relative:  # a displacement is chosen among bins
        point_starts = (0, *point_starts)
    return SpaceCodec.from_spaces(
        task.build_observation_space(),
        task.build_action_space(),
        bin_count=settings.network.bin_count,
        prediction_size=len(task.palette) if has_prediction else 0,
        history=_build_history_codec(task, settings) if has_history else None,
        point_starts=point_starts if has_history else (),
        scale_count=settings.network.scale_count,
    )


def _build_history_codec(task: Task, settings: RlSettings) -> HistoryCodec:
    """Find the observation's points and colors by their spaces."""
    config = task.sensor.config
    color_space = spaces.Discrete(len(task.palette))
    entries = task.build_observation_space().items()
    return HistoryCodec(
        length=settings.network.history_length,
        grid_size=settings.network.bin_count,
        rgb_values=config.rgb_values.tolist() if config.is_rgb else None,
        point_keys=tuple(key for key, space in entries if _is_point_space(space)),
        color_keys=tuple(
            key for key, space in entries if space == color_space and key != "sensation"
        ),
    )


def _is_point_space(space: spaces.Space) -> bool:
    """Return whether `space` holds pairs of coordinates in the field."""
    if not isinstance(space, spaces.Box) or space.shape[-1] % 2:
        return False
    return bool((space.low == -1).all() and (space.high == 1).all())
