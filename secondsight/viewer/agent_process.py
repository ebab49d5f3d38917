"""The agent of the play window. It runs in a subprocess, so that it never stalls a frame.

`AgentClient` runs in the window's process, holds the ground truth and never blocks. `AgentWorker`
runs in the subprocess, and receives only points and sensations.
"""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable
from multiprocessing.pool import AsyncResult
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from secondsight.api.mind import Mind
from secondsight.api.network_diagram import draw_network, list_object_units
from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Point, Remove
from secondsight.core.palette import BACKGROUND, Palette
from secondsight.envs.polygons import Polygons, survey
from secondsight.envs.scene import Scene
from secondsight.forward_models.family import Belief
from secondsight.sim.belief_tracking import (
    BeliefTracker,
    SnapshotScorer,
    describe_operator,
    predict_edit,
)
from secondsight.sim.demo import sample_initial_points
from secondsight.sim.episode import AgentSnapshot, EpisodeStep, PredictedEdit

HISTORY_STEP_COUNT = 300
_WORKER_NICENESS = 5


class AgentWorker:
    """An agent, and the queries that the play window can make about its belief."""

    def __init__(
        self, mind: Mind, points: Float[np.ndarray, "n 2"], sensations: Int[np.ndarray, "n"]
    ) -> None:
        """Create an agent whose initial belief is fitted to `points` and `sensations`."""
        self._mind = mind
        self._agent = mind.agent(mind.learn(points, sensations))
        self._tracker = BeliefTracker(self._agent, color_count=len(mind.palette), mind=mind)

    def observe_fixation(
        self, point: Float[np.ndarray, "2"], sensation: int
    ) -> tuple[AgentSnapshot, Float[np.ndarray, "2"]]:
        """Update the agent with one fixation.

        Returns:
            The agent's snapshot afterwards, and the point that it would fixate next.
        """
        self._tracker.record_surprisal(point, sensation)
        self._agent.observe(point, sensation)
        return self._tracker.take_snapshot(), self._agent.act()

    def draw_network_diagram(self, side: int) -> Image.Image:
        """Draw the units of the agent's belief, as an RGBA image of `side` pixels."""
        units = list_object_units(self._mind.model.family, self._agent.belief)
        return draw_network(units, self._mind.palette, side)

    def predict_removal(self, point: Point) -> PredictedEdit:
        """Predict, with M, the belief after the object at `point` is removed."""
        belief = self._agent.belief
        removal = Remove(point)
        edit = predict_edit(self._mind, belief, removal)
        if self._predict_color(belief, point) == BACKGROUND:
            return edit._replace(description="It believes that nothing is there")
        revealed_color = self._predict_color(self._mind.apply(belief, removal), point)
        color_name = self._mind.palette.names[revealed_color]
        return edit._replace(description=f"{edit.description}, and it would see {color_name} here")

    def find_plan(self, point: Point, color: int) -> PredictedEdit:
        """Find edits after which `point` would show `color`, and predict their result."""
        belief = self._agent.belief
        color_name = self._mind.palette.names[color]
        plan = self._mind.solve(belief, color, point)
        if plan and plan.operators:
            edit = predict_edit(self._mind, belief, *plan.operators)
            steps = edit.description.lower()
            description = f"To see {color_name} here: {steps} ({plan.confidence:.0%} sure)"
            return PredictedEdit(description, plan.point, edit.belief_image)
        if plan:
            description = f"It expects {color_name} here already"
        else:
            description = f"It knows no way to see {color_name} here"
        belief_image = self._tracker.take_snapshot().belief_image
        return PredictedEdit(description, np.array(point), belief_image)

    def preview_operators(self, point: Point, color: int) -> list[PredictedEdit]:
        """Predict the result of each named and discovered operator at `point`, with `color`."""
        belief = self._agent.belief
        previews = []
        for operator in self._mind.operators_at(point, color):
            edit = predict_edit(self._mind, belief, operator)
            description = describe_operator(self._mind, belief, operator, brief=True)
            if isinstance(operator, Discovered):
                description = f"{operator.code}: {description}"
            previews.append(edit._replace(description=description))
        return previews

    def _predict_color(self, belief: Belief, point: Point) -> int:
        return int(self._mind.expect(belief, [point]).argmax())


class _PendingFixation(NamedTuple):
    step: EpisodeStep
    result: AsyncResult


class AgentClient:
    """Starts an `AgentWorker` process, sends it requests, and polls for its results.

    Requests are processed in order. A new query replaces one that is still unanswered.

    Attributes:
        steps: The latest `HISTORY_STEP_COUNT` fixations that the agent has processed.
        fixation_count: The total number that it has processed.
        answer: The result of the latest removal or plan query. Set it to None to dismiss it.
        operator_previews: The result of the latest preview query. Clear it to dismiss it.
        network_diagram: The latest result of `request_network_diagram`.
    """

    def __init__(self, run_directory: Path | None, scene: Scene) -> None:
        """Start the process, which loads a model and fits its first belief to `scene`.

        Args:
            run_directory: The model's directory, or None for the shipped model.
            scene: The initial scene.
        """
        points = sample_initial_points().astype(np.float32)
        sensations = survey(scene.to_arrays(xp=np), points)
        self._pool = multiprocessing.get_context("spawn").Pool(1, _configure_worker_process)
        self._startup = self._pool.apply_async(
            _init_worker, (run_directory, scene.palette, points, sensations)
        )
        self.steps: deque[EpisodeStep] = deque(maxlen=HISTORY_STEP_COUNT)
        self.fixation_count = 0
        self.answer: PredictedEdit | None = None
        self.operator_previews: list[PredictedEdit] = []
        self.network_diagram: Image.Image | None = None
        self._scorer = SnapshotScorer()
        self._next_point = np.zeros(2, np.float32)
        self._pending_fixation: _PendingFixation | None = None
        self._pending_query: AsyncResult | None = None
        self._pending_diagram: AsyncResult | None = None
        self._diagram_fixation_count = 0  # `fixation_count` at the latest request of a diagram

    @property
    def has_pending_query(self) -> bool:
        """Whether a query is unanswered."""
        return self._pending_query is not None

    @property
    def predicted_edit(self) -> PredictedEdit | None:
        """The edit to show: `answer`, or else M's explanation of the latest change of belief."""
        snapshot = self.steps[-1].snapshot if self.steps else None
        return self.answer or (snapshot.predicted_edit if snapshot else None)

    def request_fixation(self, scene: Polygons, point: Point | None = None) -> None:
        """Send the agent one fixation, unless it is starting up or has not processed the last one.

        Args:
            scene: The true scene. It is sensed here, so the agent gets only the sensation.
            point: Where to fixate. With None, the agent's own choice is used.
        """
        if self._pending_fixation or not self._startup.ready():
            return
        self._startup.get()  # raises any error from loading the model
        fixation = self._next_point if point is None else np.array(point, np.float32)
        [sensation] = survey(scene, fixation[None]).tolist()
        result = self._submit_call(AgentWorker.observe_fixation, fixation, sensation)
        self._pending_fixation = _PendingFixation(EpisodeStep(scene, fixation, sensation), result)

    def request_removal(self, point: Point) -> None:
        """Query `AgentWorker.predict_removal`. The result becomes `answer`."""
        self._pending_query = self._submit_call(AgentWorker.predict_removal, point)

    def request_plan(self, point: Point, color: int) -> None:
        """Query `AgentWorker.find_plan`. The result becomes `answer`."""
        self._pending_query = self._submit_call(AgentWorker.find_plan, point, color)

    def request_operator_previews(self, point: Point, color: int) -> None:
        """Query `AgentWorker.preview_operators`. The result becomes `operator_previews`."""
        self._pending_query = self._submit_call(AgentWorker.preview_operators, point, color)

    def request_network_diagram(self, side: int) -> None:
        """Query `AgentWorker.draw_network_diagram`, at most once for each processed fixation."""
        if self._pending_diagram or self._diagram_fixation_count == self.fixation_count:
            return
        self._diagram_fixation_count = self.fixation_count
        self._pending_diagram = self._submit_call(AgentWorker.draw_network_diagram, side)

    def poll_results(self) -> None:
        """Store the results that are ready, or raise the error that a request ended in."""
        fixation = self._pending_fixation
        if fixation and fixation.result.ready():
            self._pending_fixation = None
            snapshot, self._next_point = fixation.result.get()
            self.steps.append(self._scorer.attach_snapshot(fixation.step, snapshot))
            self.fixation_count += 1
        diagram = self._pending_diagram
        if diagram and diagram.ready():
            self._pending_diagram = None
            self.network_diagram = diagram.get()
        query = self._pending_query
        if query and query.ready():
            self._pending_query = None
            result = query.get()
            if isinstance(result, PredictedEdit):
                self.answer = result
            else:
                self.operator_previews = result

    def close(self) -> None:
        """Terminate the process, even during a request."""
        self._pool.terminate()

    def _submit_call(self, method: Callable[..., object], *arguments: object) -> AsyncResult:
        return self._pool.apply_async(_call_worker, (method, *arguments))


# The remaining definitions are used only in the subprocess.

_worker: AgentWorker | None = None


def _configure_worker_process() -> None:
    """Leave Ctrl-C to the window's process, and give that process priority for the CPU."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_WORKER_NICENESS)


def _init_worker(
    run_directory: Path | None, palette: Palette, points: np.ndarray, sensations: np.ndarray
) -> None:
    global _worker
    _worker = AgentWorker(Mind.load(run_directory, palette), points, sensations)


def _call_worker(method: Callable[..., object], *arguments: object) -> object:
    if _worker is None:
        raise RuntimeError("the agent's process failed to start")
    return method(_worker, *arguments)
