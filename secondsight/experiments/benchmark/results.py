"""The contents of `results.json`: returns, scores and paired comparisons by task and tier."""

from collections.abc import Collection, Mapping
from typing import Any

from secondsight.measures.bootstrap import Estimate
from secondsight.sim.baseline_types import Category
from secondsight.sim.evaluation import Evaluation
from secondsight.sim.protocol import BLIND_CATEGORIES, build_score_scale, find_best_baseline

FORMAT_VERSION = 1
PPO_CATEGORY = "ppo"
USER_CATEGORY = "user"

TierResult = dict[str, Any]
"""The results of one task in one tier, as JSON values."""

_COMPARED_CATEGORIES: dict[str, tuple[Category, ...]] = {
    "lead_over_first_order": ("first_order",),
    "lead_over_scripts": ("memoryless", "script"),
}
_MEMORYLESS_CATEGORIES: tuple[Category, ...] = (*BLIND_CATEGORIES, "memoryless")


def summarize_tier(
    evaluations: Mapping[str, Evaluation],
    baseline_categories: Mapping[str, Category],
    subject_categories: Mapping[str, str],
) -> TierResult:
    """Compute the scores and comparisons of policies that ran in the same episodes.

    Args:
        evaluations: The result of each policy, by name.
        baseline_categories: The category of each of the task's baselines, even if it did not run.
        subject_categories: `PPO_CATEGORY` or `USER_CATEGORY` for each other policy.

    Returns:
        `policies`, with the category, mean return, score and episode returns of each by name, and
        `comparisons`, which omits any that needs a policy that did not run.
    """
    returns = {name: evaluation.estimate for name, evaluation in evaluations.items()}
    scale = build_score_scale(returns, baseline_categories)
    categories = {**baseline_categories, **subject_categories}
    policies = {
        name: {
            "category": categories[name],
            "return": returns[name],
            "score": scale.normalize(returns[name]) if scale else None,
            "episode_returns": evaluation.returns.tolist(),
        }
        for name, evaluation in evaluations.items()
    }

    def find_best_name(selected_categories: Collection[Category]) -> str | None:
        return find_best_baseline(returns, baseline_categories, selected_categories)

    comparisons = {}
    if agent_name := find_best_name(["metacognitive"]):
        idle_name = find_best_name(["idle"])
        blind_name = find_best_name(BLIND_CATEGORIES)
        if idle_name and blind_name and returns[agent_name].value > returns[idle_name].value:
            idle_return = returns[idle_name]
            share = (returns[blind_name] - idle_return) / (returns[agent_name] - idle_return)
            comparisons["blind_gain_share"] = _describe_comparison(blind_name, agent_name, share)
        for key, compared_categories in _COMPARED_CATEGORIES.items():
            if baseline_name := find_best_name(compared_categories):
                lead = returns[agent_name] - returns[baseline_name]
                comparisons[key] = _describe_comparison(agent_name, baseline_name, lead)
    ppo_name = next((name for name in returns if categories[name] == PPO_CATEGORY), None)
    if ppo_name and (baseline_name := find_best_name(_MEMORYLESS_CATEGORIES)):
        lead = returns[ppo_name] - returns[baseline_name]
        comparisons["ppo_lead_over_memoryless"] = _describe_comparison(
            ppo_name, baseline_name, lead
        )
    return {"policies": policies, "comparisons": comparisons}


def _describe_comparison(name: str, other_name: str, estimate: Estimate) -> dict[str, object]:
    return {"policy": name, "versus": other_name, **estimate}
