"""Proximal policy optimization (PPO), for any task that is given as pure functions.

- `settings`: the hyperparameters. It does not import JAX.
- `codec`: the encoding of a task's observations and actions.
- `history`: the buffer of recent fixations, and the candidates for an action's points.
- `attention`: predicts a color from that buffer.
- `network`: the actor-critic.
- `rollout`: collects experience, with the environments inside the compiled code.
- `learner`: the training state, the loss and one update.
- `policy`: a trained network as a policy on Gymnasium observations, and its file.
"""
