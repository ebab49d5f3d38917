"""The report's worked examples, which show a mind's answers beside the ground truth."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from secondsight.api.mind import Mind
from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Add, Move, Operator, Point, Remove, format_point
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.raster import find_object_centers
from secondsight.core.results import CodeSummary
from secondsight.envs.rendering import draw_rings
from secondsight.envs.scene import Scene
from secondsight.forward_models.family import Belief
from secondsight.sim.demo import learn_scene

_MAX_QUERY_COORDINATE = 0.95  # keeps the marker inside the image
_GOAL_LATTICE_SIZE = 16
_ATLAS_IMAGE_SIZE = 128
_ATLAS_RING_RADIUS = 5

_DEBATE_LATTICE_SIZE = 32
_DEBATE_MEMBER_COUNT = 5
_DEBATE_FIXATION_COUNT = 192  # for each member
_DEBATE_MAX_WINDOW_OFFSET = 0.5  # from the changed object to the center of a member's view
_DEBATE_WINDOW_HALF_WIDTH = 0.7


class Example(NamedTuple):
    """One worked example.

    Attributes:
        question: The query or edit, as a sentence.
        answer: The mind's answer and the truth. It may be empty.
        images: The illustrations, by caption.
        remarks: The transcript of a debate, in order.
    """

    question: str
    answer: str
    images: dict[str, Image.Image]
    remarks: Sequence[object] = ()


class AtlasEntry(NamedTuple):
    """One discovered code, with images of beliefs before and after M applies it."""

    summary: CodeSummary
    image_pairs: list[tuple[Image.Image, Image.Image]]


def build_edit_examples(mind: Mind, scripted_scene: Scene) -> list[Example]:
    """Apply each scripted change through M, to a belief fitted to the scene just before it."""
    examples = []
    scene = scripted_scene
    for _, operator in scripted_scene.changes:
        assert isinstance(operator, Operator)
        marked_points = [] if isinstance(operator, Add) else [operator.at]
        images = _render_edit(
            mind, scene, learn_scene(mind, scene), [operator], points_before=marked_points
        )
        examples.append(Example(str(operator).capitalize(), "", images))
        scene = scene.apply(operator)
    return examples


def build_query_examples(mind: Mind, scripted_scene: Scene) -> dict[str, Example]:
    """Ask the three cross-level queries about the first move in the script, which must have one.

    Returns:
        The examples, by the name of the method of `Mind`.
    """
    scene, move = _find_first_move(scripted_scene)
    belief = learn_scene(mind, scene)
    [moved_color] = scene.sense([move.at])
    color_name = mind.palette.names[moved_color]
    return {
        "would_see": _build_would_see_example(mind, scene, belief, move),
        "would_look": _build_would_look_example(mind, scene, belief, move, color_name),
        "solve": _build_solve_example(mind, scene, belief, color_name),
    }


def build_debate_example(mind: Mind, scripted_scene: Scene) -> Example:
    """Run a debate among members with overlapping views. Member 0 saw the scene before a change."""
    _, first_change = scripted_scene.changes[0]
    changed_scene = scripted_scene.apply(first_change)
    cells = lattice(_DEBATE_LATTICE_SIZE, np)
    is_changed = scripted_scene.sense(cells) != changed_scene.sense(cells)
    changed_centers = find_object_centers(is_changed)
    point = cells[changed_centers[0] if changed_centers else is_changed.argmax()]

    rng = np.random.default_rng(0)
    window_offsets = rng.uniform(
        -_DEBATE_MAX_WINDOW_OFFSET, _DEBATE_MAX_WINDOW_OFFSET, (_DEBATE_MEMBER_COUNT, 1, 2)
    )
    fixation_offsets = rng.uniform(
        -_DEBATE_WINDOW_HALF_WIDTH,
        _DEBATE_WINDOW_HALF_WIDTH,
        (_DEBATE_MEMBER_COUNT, _DEBATE_FIXATION_COUNT, 2),
    )
    stale_points, *current_points = np.clip(point + window_offsets + fixation_offsets, -1, 1)
    fixations = [(stale_points, scripted_scene.sense(stale_points))]
    fixations += [(points, changed_scene.sense(points)) for points in current_points]
    team = mind.team(fixations)
    debate = team.debate(point, changed_scene.sense)

    checked_points = [debate.points[fixation.point_index] for fixation in debate.looks]
    return Example(
        question=f"What is around {format_point(point)}?",
        answer="Member 0 saw the scene before it changed.",
        images={
            "Member 0": draw_rings(mind.picture(team.beliefs[0]), [point]),
            "Member 1": draw_rings(mind.picture(team.beliefs[1]), [point]),
            "Truth, and the looks": draw_rings(changed_scene.picture(), checked_points),
        },
        remarks=debate.remarks,
    )


def build_operator_atlas(
    mind: Mind, transitions_by_code: Mapping[int, Sequence[tuple[Belief, Belief]]]
) -> list[AtlasEntry]:
    """Illustrate each discovered code by having M reproduce transitions that were assigned to it.

    Args:
        mind: The model whose codes are shown.
        transitions_by_code: A few (before, after) pairs of beliefs for each code in use.
    """
    entries = []
    for summary in mind.codes:
        image_pairs = []
        for belief_before, belief_after in transitions_by_code[summary.code]:
            operator = mind.explain(belief_before, belief_after, summary.code)
            image_before = mind.picture(belief_before, _ATLAS_IMAGE_SIZE)
            draw_rings(image_before, [operator.at], radius=_ATLAS_RING_RADIUS)
            image_after = mind.picture(mind.apply(belief_before, operator), _ATLAS_IMAGE_SIZE)
            image_pairs.append((image_before, image_after))
        entries.append(AtlasEntry(summary, image_pairs))
    return entries


def _find_first_move(scripted_scene: Scene) -> tuple[Scene, Move]:
    """Return the scene just before the script's first move, and that move."""
    scene = scripted_scene
    for _, operator in scripted_scene.changes:
        if isinstance(operator, Move):
            return scene, operator
        scene = scene.apply(operator)
    raise ValueError("scripted_scene.changes must contain a Move")


def _build_would_see_example(mind: Mind, scene: Scene, belief: Belief, move: Move) -> Example:
    point = np.clip(np.add(move.at, move.by), -_MAX_QUERY_COORDINATE, _MAX_QUERY_COORDINATE)
    [probabilities] = mind.would_see(belief, move, [point])
    color_name = mind.palette.names[probabilities.argmax()]
    truth = _describe_true_color(scene.apply(move), point)
    return Example(
        question=f"If I were to {move}, what would I see at {format_point(point)}?",
        answer=f"{color_name.capitalize()}, with probability {probabilities.max():.2f}. {truth}",
        images=_render_edit(
            mind, scene, belief, [move], points_before=[move.at], points_after=[point]
        ),
    )


def _build_would_look_example(
    mind: Mind, scene: Scene, belief: Belief, move: Move, color_name: str
) -> Example:
    location = mind.would_look(belief, move, color_name)
    answer = "Nowhere."
    found_points = []
    if location:
        truth = _describe_true_color(scene.apply(move), location.point)
        answer = (
            f"At {format_point(location.point)}, with confidence {location.confidence:.2f}. {truth}"
        )
        found_points = [location.point]
    return Example(
        question=f"If I were to {move}, where would I look for {color_name}?",
        answer=answer,
        images=_render_edit(
            mind, scene, belief, [move], points_before=[move.at], points_after=found_points
        ),
    )


def _build_solve_example(mind: Mind, scene: Scene, belief: Belief, color_name: str) -> Example:
    # The goal is the most confident point on another object, which makes a more informative plan.
    cells = lattice(_GOAL_LATTICE_SIZE, np)
    true_colors = scene.sense(cells)
    has_other_color = true_colors != mind.palette.get_index(color_name)
    confidences = mind.expect(belief, cells).max(axis=1)
    goal = cells[np.argmax(has_other_color * (confidences + (true_colors != BACKGROUND)))]

    plan = mind.solve(belief, color_name, at=goal, using=(Move, Remove))
    answer = "I see no way."
    if plan:
        steps = ", then ".join([*map(str, plan.operators), f"look at {format_point(plan.point)}"])
        truth = _describe_true_color(reduce(Scene.apply, plan.operators, scene), plan.point)
        answer = f"{steps.capitalize()}, with confidence {plan.confidence:.2f}. {truth}"
    images = _render_edit(
        mind,
        scene,
        belief,
        plan.operators if plan else (),
        points_before=[goal],
        points_after=[plan.point] if plan else [],
    )
    return Example(f"How could I see {color_name} at {format_point(goal)}?", answer, images)


def _describe_true_color(scene: Scene, point: np.ndarray) -> str:
    [color] = scene.sense([point])
    return f"In truth that point shows {scene.palette.names[color]}."


def _render_edit(
    mind: Mind,
    scene: Scene,
    belief: Belief,
    operators: Sequence[Operator | Discovered],
    *,
    points_before: Sequence[Point | np.ndarray],
    points_after: Sequence[Point | np.ndarray] = (),
) -> dict[str, Image.Image]:
    """Draw `belief`, the result of `operators` through M, and their true result."""
    edited_belief = reduce(mind.apply, operators, belief)
    edited_scene = reduce(Scene.apply, operators, scene)
    return {
        "Belief before": draw_rings(mind.picture(belief), points_before),
        "M's result": draw_rings(mind.picture(edited_belief), points_after),
        "Truth": draw_rings(edited_scene.picture(), points_after),
    }
