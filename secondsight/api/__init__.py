"""The stateful objects that users hold. They validate arguments, and call compiled pure functions.

mind            `Mind`, the entry point: F, M, and every query on a belief.
planning        Validates `Mind.solve` requests, and dispatches them to a search.
abduction       `Abduction`, the result of `Mind.abduce`.
operator_codec  Converts between users' discovered operators and arrays.
network_diagram Draws the units of a polytope belief, for `Mind.picture`.
agent           The agents that `Mind.agent` returns.
responses       Decides how an agent responds to `ask`.
gate            Resolves an agent's `gate` argument, and fits the learned gate on request.
policy          An agent as a Gymnasium policy.
task_policies   Selects a task's policy, from `policy`, `question_policies` and `rearrange_policy`.
operator_models How those policies predict the effect of an operator: with M, or by lookup.
jax_policy      A user's pure function as a policy that can be compiled and batched.
external_agent  Adapts a user's own agent to the pure `Agent` protocol.
team            `Team`, the result of `Mind.team`.
"""
