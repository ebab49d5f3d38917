"""The benchmark's protocol: its tasks, test seeds and step budgets, and the normalized score."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from secondsight.measures.bootstrap import Estimate
from secondsight.sim.baseline_types import Category

BENCHMARK_TASKS = ("Map-v0", "Search-v1", "Think-v1", "WhatIf-v0", "Rearrange-v0")
TEST_SEED_COUNT = 100
"""Results are means over the episodes of the test split whose seeds are below this."""
STEP_BUDGET = 10_000_000
"""The environment steps that one policy may be trained on, for one task and tier."""

BLIND_CATEGORIES: tuple[Category, ...] = ("idle", "blind")
SCALE_CATEGORIES: tuple[Category, ...] = (*BLIND_CATEGORIES, "oracle")
"""The categories of the baselines that define the normalized score."""


@dataclass(frozen=True)
class ScoreScale:
    """The linear map from a mean return to a score.

    Attributes:
        blind_return: The mean return that scores 0, which is the best blind baseline's.
        oracle_return: The mean return that scores 1.
    """

    blind_return: Estimate
    oracle_return: Estimate

    def normalize(self, mean_return: Estimate) -> Estimate:
        """Compute a score. Its interval resamples the episodes of all three returns together."""
        return (mean_return - self.blind_return) / (self.oracle_return - self.blind_return)


def find_best_baseline(
    returns: Mapping[str, Estimate],
    categories: Mapping[str, Category],
    selected_categories: Collection[Category],
) -> str | None:
    """Return the baseline of `selected_categories` that has the highest mean return.

    Args:
        returns: The mean return of each policy that was scored, by name.
        categories: The category of each of the task's baselines, whether it was scored or not.
        selected_categories: The categories to choose from.

    Returns:
        Its name, or None if those categories are empty or have a baseline that was not scored.
    """
    names = [name for name, category in categories.items() if category in selected_categories]
    if not names or any(name not in returns for name in names):
        return None
    return max(names, key=lambda name: returns[name].value)


def build_score_scale(
    returns: Mapping[str, Estimate], categories: Mapping[str, Category]
) -> ScoreScale | None:
    """Build the scale from the best blind baseline to the best oracle.

    `find_best_baseline` documents the arguments.

    Returns:
        The scale, or None if either end is unknown or the oracle does not earn more.
    """
    blind_name = find_best_baseline(returns, categories, BLIND_CATEGORIES)
    oracle_name = find_best_baseline(returns, categories, ["oracle"])
    if blind_name is None or oracle_name is None:
        return None
    scale = ScoreScale(returns[blind_name], returns[oracle_name])
    return scale if scale.oracle_return.value > scale.blind_return.value else None
