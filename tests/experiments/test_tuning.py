import pytest

from secondsight.agents.gradient import build_gradient_agent
from secondsight.agents.hyperparameters import replace_hyperparameters
from secondsight.experiments.tuning import build_recovery_loss, tune_agent
from secondsight.forward_models.grid import GridFamily


@pytest.mark.long
@pytest.mark.slow
def test_tune_agent_raises_too_small_step_size(mind):
    family = mind.model.family
    agent = replace_hyperparameters(build_gradient_agent(family), {"update_rule.step_size": 1.0})
    compute_loss = build_recovery_loss(family, scene_count=32)
    initial, *_, best = tune_agent(agent, compute_loss, trial_count=20)
    assert best.loss < 0.9 * initial.loss
    assert best.hyperparameters["update_rule.step_size"] > 1


def test_tune_agent_varies_only_given_paths():
    agent = build_gradient_agent(GridFamily())
    tried_values = []

    def compute_loss(candidate):
        tried_values.append((candidate.update_rule.spacing, candidate.update_rule.step_size))
        return candidate.update_rule.spacing

    initial, *_, best = tune_agent(agent, compute_loss, paths=["update_rule.spacing"])
    assert best.hyperparameters == {"update_rule.spacing": best.loss}
    assert best.loss < initial.loss / 2
    assert {step_size for _, step_size in tried_values} == {agent.update_rule.step_size}
