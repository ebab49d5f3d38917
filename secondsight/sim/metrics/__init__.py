"""Scores models and agents against the ground truth. docs/results.md defines each measure.

Modules:
    schema: The result records, and their keys in `metrics.json`. It does not import JAX.
    editing: The accuracy of beliefs edited by named operators.
    operators: The purity, accuracy and transfer of discovered operators.
    occlusion: Whether an edit reaches both ends of a bar behind another object.
    recovery: The fixations that an agent needs to correct its belief after a change.
    detection: The fixations from an unannounced change until the first one inside it.
    static_scenes: An agent's error rate, lost objects and false reports when nothing changes.
    trials: The visible changes and the loops that the measures of agents share.
    lifetime: An agent's mean error rate and return over whole episodes.
    abduction: Whether a few fixations identify the kind of a change.
    planning: Whether plans succeed in the true scene.
    constraints: Requests with constraints, and whether an edited scene satisfies them.
    calibration: Whether confidence matches accuracy.
    hierarchy: The accuracy of the abstract levels of F and M.
"""
