"""Teams of agents that have fixated different parts of one scene, and how they answer together.

- `pooling`: the members, and rules that aggregate their answers without interaction.
- `interaction`: members exchange hypotheses, and learn whom to trust with each question.
- `debate`: a dispute about one location, settled by further fixations. `roles` assigns its roles.
- `judge`: one agent that learns how much weight to give to an advisor.
"""
