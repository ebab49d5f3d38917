"""Agents: pure functions that choose where to fixate and keep a belief up to date.

Start with `agent`, which defines the protocol and explains how an agent reacts to a surprise.

The parts of an agent:
- `detector`: decides that the scene has changed.
- `gaze`: selects the next fixation, with or without a target color.
- `coverage`: scores fixations by unnoticed changes and uncertain edges.
- `replay`: learns again from remembered fixations.
- `update_rule`: the base class of the rules that update the belief after a change.
- `interventions`: updates an agent after its own move or removal.
- `state`: the state that these parts share.

The agents, which `roster` lists by name:
- `metacognitive`: builds the default, which revises its belief through M. That is `posterior_agent`
  with `posterior_rule` for the polytope family, and otherwise `reviser_agent`. Both extend
  `monitored_rule`, and `introspection` computes their state vector.
- `gradient`, `gaussian_process`, `random_agent`, `history_network`: the baselines.
  `hyperparameters` has their tuned values.
- `controlled`, `controlled_posterior`: the metacognitive agent with its updates chosen by a policy,
  for Think-v0 and Think-v1. `think_scripts` has schedules and scripts that choose them.
- `heuristics`, `nearest_fixation`, `disc_tracker`: baseline policies in NumPy.
- `biases`: wrappers that inject reasoning biases, as controls for the audits.

Training data that depends on the agent's own gaze:
- `revision_examples`: examples for M's reviser.
- `gate_fitting`: examples for the gate and the calibrator, and the fit of the gate.

Subpackages: `teams` combines several agents' answers, and `ppo` is a reinforcement learner.
The stateful wrappers that users hold are in `secondsight.api`.
"""
