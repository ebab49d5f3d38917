"""The simulator: scenes, their changes, the tasks, and the Gymnasium adapters.

Scenes hold ground truth, so the robot's packages never import this one. The rules are written once,
with `core.backend` and `core.rng`, and run on NumPy or JAX according to the arrays they receive.

Scenes:
    polygons: A scene as arrays, and the pure functions that sense and edit it.
    transforms: Rotation and scaling, the changes for which the robot has no named operator.
    scene, scene_file: The validated `Scene` that users hold, and its JSON format.
    worlds, outlines: Distributions of scenes and edits, and their random polygon outlines.
    edit_targets: The polygon that a random change applies to.
    change_rules, color_groups: Changes with structure: alternation, drift, and groups by color.
    drawn, drawn_objects: Scenes like those that users draw: their layouts, and their objects.
    shapes: Concave shapes for training, and held-out shapes for testing.
    rendering: Pillow images of scenes.

Tasks:
    dynamics, script: How a scene starts, and its random or scripted changes.
    sensor: How an action moves the gaze, and how a fixation is observed.
    task: The base class, with pure `reset` and `step`.
    search, map: The rules of Search-v0 and Map-v0. Think-v0 needs an agent, so it is in `sim`.
    search_v1, what_if, rearrange, clock: The tasks that ask questions on a clock, and that clock.
    step_summary: Describes a step's question and answer, for frames and replays.
    options, registry: The options of each task, and `task`, which creates one by name.
    tiers: The presets of those options: easy, medium and hard.

Gymnasium:
    single, vector: The environment and the vector environment.
    adapter_checks, memory: Their argument checks, and the vector environment's memory check.

Other adapters:
    autoreset, flat_observation: Same-step autoreset in JAX, and observations as one vector.
    gymnax_env, gymnax_spaces: The calling convention and the spaces of gymnax.
    sb3_env, sb3_factory: The Stable-Baselines3 `VecEnv`, and the function that imports it on use.
"""
