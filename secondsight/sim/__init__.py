"""Code that connects agents and models to the simulator, and so can read the ground truth.

Sampling and supervision:
    cases: Scenes with beliefs about them, random edits, and the execution of plans.
    logs: Fixation logs of changing scenes, which grounded training learns from.
    teachers: Supervised example generators, and the scene distribution of each training stage.

Scoring models and agents:
    metrics: The measures in `metrics.json` and in the studies.
    life: `live`, which runs an agent in a changing scene as one pure function.
    audits: Tests of an agent for reasoning biases.
    judgment_trials: Advice and forced-choice trials, as in experiments on people.
    team_scenarios: Scenes that a team's members observe in part, and disagree about.

Gymnasium:
    think: The rules of both versions of Think, the task that contains a model.
    think_baselines: Its baseline policies and oracles.
    rollouts: Creates an environment and runs a policy in it.
    batched_rollouts, wrapped_envs: Runs a policy in compiled batches, or through wrappers.
    baselines, baseline_types: Finds each task's baselines, and their categories.
    task_baselines, task_scripts, task_oracles: Those of Search-v1, WhatIf and Rearrange.
    evaluation, progress_display: `ss.evaluate`, and its progress on standard error.
    episode_cache: The stored outcomes of the baselines' episodes.
    protocol: The benchmark's tasks, seeds and step budget, and the normalized score.
    minari_export: `ss.export`.

Recording:
    episode: `ss.Episode` and its steps.
    episode_schema: The arrays of an episode file, and their validation.
    recording: `ss.RecordEpisodes`.
    belief_tracking: Snapshots of an agent's belief, and descriptions of how it changed.
    demo: The scripted scenes and episodes of the demo and of reports.
"""
