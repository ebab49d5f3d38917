"""Takes snapshots of an agent's belief, scores them, and describes how the belief has changed."""

import math
from collections import deque
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from secondsight.api.external_agent import Predictor, query_probabilities
from secondsight.api.mind import Mind
from secondsight.core.backend import AnyArray
from secondsight.core.belief_image import BeliefImage
from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Add, Move, Operator, Point, Recolor
from secondsight.core.geometry import lattice
from secondsight.core.palette import BACKGROUND
from secondsight.core.state_vector import StateVector
from secondsight.core.validation import implements_protocol
from secondsight.envs.polygons import Polygons, survey
from secondsight.forward_models.family import Belief
from secondsight.sim.cases import SCORING_RESOLUTION
from secondsight.sim.episode import AgentSnapshot, Episode, EpisodeStep, PredictedEdit

SCORING_POINTS = lattice(SCORING_RESOLUTION, np)

# A belief is changing while it differs on this fraction of the field from that of a window ago.
_MIN_CHANGED_FRACTION = 0.012
_CHANGE_WINDOW_STEPS = 10
_MIN_PROBABILITY = 1e-9  # keeps surprisal finite
_BACKGROUND_DISCOUNT = 0.1  # near an object's edge, M applies an operator to the object
# Counterclockwise, in steps of 45 degrees.
_DIRECTION_NAMES = (
    "right",
    "up and right",
    "up",
    "up and left",
    "left",
    "down and left",
    "down",
    "down and right",
)


@runtime_checkable
class BeliefHolder(Protocol):
    """An agent whose weights M can read."""

    @property
    def belief(self) -> Belief:
        """The current weights of F."""


@runtime_checkable
class StateVectorHolder(Protocol):
    """An agent that reports its metacognitive state."""

    @property
    def state_vector(self) -> object:
        """The state at the latest fixation. Anything but a `StateVector` is ignored."""


class _RecentBelief(NamedTuple):
    belief: Belief
    image: BeliefImage


class BeliefTracker:
    """Follows an agent through an episode.

    For each fixation, call `record_surprisal` before the agent observes it, and `take_snapshot`
    afterwards.

    Attributes:
        surprisal: Of the latest recorded sensation, in nats.
    """

    def __init__(self, agent: Predictor, *, color_count: int, mind: Mind | None = None) -> None:
        """Start tracking.

        Args:
            agent: Anything that has `expect(points)`.
            color_count: The number of probabilities that it predicts at a point.
            mind: Explains the changes of `agent.belief`, which must then exist.
        """
        self.surprisal = 0.0
        self._agent = agent
        self._color_count = color_count
        self._mind = mind
        self._recent_beliefs: deque[_RecentBelief] = deque(maxlen=_CHANGE_WINDOW_STEPS)
        self._before_change: _RecentBelief | None = None
        self._predicted_edit: PredictedEdit | None = None

    def record_surprisal(self, point: AnyArray | Point, sensation: int | np.integer) -> None:
        """Set `surprisal` from a fixation that the agent has not yet observed."""
        probability = float(self._predict_probabilities(np.array([point]))[0, sensation])
        self.surprisal = -math.log(max(probability, _MIN_PROBABILITY))

    def take_snapshot(self) -> AgentSnapshot:
        """Return the agent's current state, with the latest surprisal and explanation."""
        image = BeliefImage.from_probabilities(self._predict_probabilities(SCORING_POINTS))
        if self._mind is not None:
            assert implements_protocol(self._agent, BeliefHolder)
            self._explain_change(self._mind, self._agent.belief, image)
        return AgentSnapshot(
            self.surprisal, image, self._predicted_edit, _get_state_vector(self._agent)
        )

    def _explain_change(self, mind: Mind, belief: Belief, image: BeliefImage) -> None:
        """While the belief is changing, explain its difference from the last stable belief."""
        self._recent_beliefs.append(_RecentBelief(belief, image))
        oldest = self._recent_beliefs[0]
        if (image.colors != oldest.image.colors).mean() < _MIN_CHANGED_FRACTION:
            self._before_change = None
            return
        before = self._before_change = self._before_change or oldest
        operator = mind.explain(before.belief, belief)
        if not (operator.named or operator.is_unnamed_change):
            return
        edit = predict_edit(mind, before.belief, operator)
        # A belief that was only refined may be explained by an operator that does not lead to it.
        remaining_count = (edit.belief_image.colors != image.colors).sum()
        if remaining_count < (before.image.colors != image.colors).sum():
            self._predicted_edit = edit

    def _predict_probabilities(self, points: np.ndarray) -> Float[np.ndarray, "n colors"]:
        return query_probabilities(self._agent, points, self._color_count)


class SnapshotScorer:
    """Scores snapshots against the ground truth, which it senses once for each scene."""

    def __init__(self) -> None:
        self._scene: Polygons | None = None
        self._true_colors = np.zeros(0, np.int32)

    def attach_snapshot(self, step: EpisodeStep, snapshot: AgentSnapshot) -> EpisodeStep:
        """Return `step` with `snapshot`, and with its error rate in the step's scene."""
        if step.scene is not self._scene:
            self._scene = step.scene
            self._true_colors = survey(step.scene, SCORING_POINTS)
        is_error = snapshot.belief_image.colors.ravel() != self._true_colors
        return step._replace(snapshot=snapshot, error_rate=float(is_error.mean()))


def add_observer_beliefs(episode: Episode, mind: Mind) -> Episode:
    """Return `episode` with the snapshots of a new agent that observes the same fixations."""
    observer = mind.agent()
    tracker = BeliefTracker(observer, color_count=len(mind.palette), mind=mind)
    scorer = SnapshotScorer()
    steps = []
    for step in episode.steps:
        tracker.record_surprisal(step.point, step.sensation)
        observer.observe(step.point, step.sensation)
        steps.append(scorer.attach_snapshot(step, tracker.take_snapshot()))
    return Episode(steps, episode.palette, episode.about | {"onlooker": True, "explained": True})


def predict_edit(mind: Mind, belief: Belief, *operators: Operator | Discovered) -> PredictedEdit:
    """Apply one or more operators to `belief` in turn, through M.

    Returns:
        Their joined descriptions, the point of the first one, and the final belief.
    """
    descriptions = []
    for operator in operators:
        descriptions.append(describe_operator(mind, belief, operator))
        belief = mind.apply(belief, operator)
    first = operators[0]
    point = np.mean(first.vertices, axis=0) if isinstance(first, Add) else first.at
    return PredictedEdit(
        description=", then ".join(descriptions).capitalize(),
        point=np.array(point, np.float32),
        belief_image=BeliefImage.from_probabilities(mind.expect(belief, SCORING_POINTS)),
    )


def describe_operator(
    mind: Mind, belief: Belief, operator: Operator | Discovered, *, brief: bool = False
) -> str:
    """Describe an operator for display, such as "move the red thing down and right".

    Args:
        mind: Supplies the names of the colors.
        belief: Determines the color by which the operator's object is identified.
        operator: A named operator, or a discovered one, described by its nearest named one.
        brief: Whether to call the object "it".
    """
    named = operator.named if isinstance(operator, Discovered) else operator
    if named is None:
        is_change = isinstance(operator, Discovered) and operator.is_unnamed_change
        return "change something" if is_change else "think again"
    if isinstance(named, Add):
        return f"add something {named.color}"
    object_name = "it" if brief else _describe_object(mind, belief, named.at)
    if isinstance(named, Move):
        delta_x, delta_y = named.by
        direction = round(math.atan2(delta_y, delta_x) / (math.pi / 4)) % len(_DIRECTION_NAMES)
        return f"move {object_name} {_DIRECTION_NAMES[direction]}"
    if isinstance(named, Recolor):
        return f"make {object_name} {named.color}"
    return f"remove {object_name}"


def _describe_object(mind: Mind, belief: Belief, point: Point) -> str:
    probabilities = mind.expect(belief, [point])[0]
    probabilities[BACKGROUND] *= _BACKGROUND_DISCOUNT
    color = probabilities.argmax()
    return "what is there" if color == BACKGROUND else f"the {mind.palette.names[color]} thing"


def _get_state_vector(agent: object) -> StateVector | None:
    state_vector = agent.state_vector if implements_protocol(agent, StateVectorHolder) else None
    return state_vector if isinstance(state_vector, StateVector) else None
