"""The difficulty tiers: presets of a task's options, which explicit options override."""

from collections.abc import Mapping

from secondsight.core.constants import CHANGE_KIND_NAMES, TIERS
from secondsight.core.errors import InputError
from secondsight.envs.task import load_scene_option

SHARED_TIER_OPTIONS: dict[str, dict[str, object]] = {
    "easy": {"polygons": (1, 3), "polygon_size": 1.5, "noise": 0.0, "change_rate": 0.005},
    "medium": {"noise": 0.005},
    "hard": {"polygons": (6, 10), "polygon_size": 0.6, "noise": 0.02},
}
"""The options of each tier in every task. A task's `TIER_OPTIONS` extend and override them."""

HELD_OUT_OPTIONS: dict[str, dict[str, object]] = {
    "hard": {"rule": "color", "kinds": CHANGE_KIND_NAMES},
}
"""The options that a tier adds in the test split only. They leave the spaces unchanged."""

_SAMPLED_SCENE_OPTIONS = ("polygons", "polygon_size")
_RANDOM_CHANGE_OPTIONS = ("change_rate", "kinds", "rule")


def apply_tier(
    options: Mapping[str, object],
    *,
    default_tier: str | None,
    task_tier_options: Mapping[str, Mapping[str, object]],
    split: object,
) -> dict[str, object]:
    """Complete a user's options with the preset of their tier.

    A given `scene` replaces the preset's options for sampled scenes. If it has a script, that also
    replaces those for random changes.

    Args:
        options: The user's options. `tier` selects the preset, and None counts as omitted.
        default_tier: The tier if `options` has none. With None, there is no preset.
        task_tier_options: The task's `TIER_OPTIONS`.
        split: The split of the task's scenes.

    Raises:
        InputError: If the tier is unknown, or the scene cannot be loaded.
    """
    tier = default_tier if options.get("tier") is None else options["tier"]
    if tier is None:
        return dict(options)
    if not isinstance(tier, str) or tier not in TIERS:
        raise InputError(f"tier must be one of {', '.join(TIERS)}, got {tier!r:.80}")
    preset = {**SHARED_TIER_OPTIONS[tier], **task_tier_options.get(tier, {})}
    if split == "test":
        preset |= HELD_OUT_OPTIONS.get(tier, {})

    scene = load_scene_option(options.get("scene"))
    if scene is not None:
        replaced_names = _SAMPLED_SCENE_OPTIONS + (_RANDOM_CHANGE_OPTIONS if scene.changes else ())
        preset = {name: value for name, value in preset.items() if name not in replaced_names}
    defaults = {name: value for name, value in preset.items() if options.get(name) is None}
    return {**options, **defaults, "tier": tier, "scene": scene}
