"""`secondsight benchmark`: the results table of the protocol in `sim.protocol`.

Modules:
    settings: The tasks, tiers and policies to score.
    runner: The resumable job, which scores one task and tier at a time.
    ppo: Trains PPO for one task and tier, or loads it from an RL directory.
    results: The contents of `results.json`: returns, scores and paired comparisons.
    tables: Those results as tables, and as Markdown.
"""
