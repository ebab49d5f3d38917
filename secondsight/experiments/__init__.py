"""Jobs that write an output directory or file. The `cli` package calls them.

To see how M is trained, start with `pipeline`.

Training a model (`secondsight run`):
    run: The whole job: train, save, evaluate and report.
    pipeline: The training stages, in order.
    training_keys: The random key of each stage.
    operator_discovery: Segmentation and clustering of the fixation log.
    training_data, simulated_data: Training examples from the log, or from the simulator.
    network_training: The checkpointed training of one network.
    post_training: The calibrators, the proposal policy and the gate.
    evaluation: Metrics on held-out scenes, and the report.
    run_directory, sources: Creating and resuming the output directory.

Other jobs:
    rl, rl_codec, rl_training, rl_directory: PPO (`secondsight rl`).
    benchmark: The results table of every task and tier (`secondsight benchmark`).
    weight_dataset, weight_records: Data sets of fitted MLPs (`secondsight dataset`).
    episodes: `demo`, `record`, `replay` and `play`.
    trial_tasks: Behavioral tasks (`sit` and `play --advice`).
    results, comparison: Result tables, and `secondsight compare`.
    tuning: Hyperparameter search for agents.
    agent_factories: Loading a user's agent by name.
    studies, bench: Mechanisms against their baselines, and speed benchmarks.

Settings: `settings` (runs and presets), `rl_settings` and `command_settings`.
"""
