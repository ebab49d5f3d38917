"""A debate about one location, after Ricky Sethi's dialectic, in which fixations settle objections.

The expert claims a color for each point of a disc. In each round, the critic selects the fixations
most likely to refute that claim, and the evaluator records which members each sensation refutes.
The synthesizer combines the reports of the members that are still trusted. The generalist then
checks the argument, and a fault that more fixations can fix leads to another round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from secondsight.agents.teams.pooling import Members, Reports
from secondsight.agents.teams.roles import assign_roles, compute_reactions, should_debate
from secondsight.core.edits import format_point
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.palette import Palette
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import FlatTree
from secondsight.forward_models.family import update_online
from secondsight.metacog.monitoring.calibrator import Calibrator

DISC_RADIUS = 0.3
DISC_RESOLUTION = 11
DISC_POINT_COUNT = 97  # the lattice's points inside the disc
FIXATIONS_PER_ROUND = 3
MAX_ROUND_COUNT = 2

FAMILIARITY_BANDWIDTH = 0.13
MIN_FAMILIARITY = 2.0  # nearby fixations, above which a member is accountable for a point
REFUTATION_THRESHOLD = 0.05  # a sensation refutes an accountable member that gave it less
REFUTATION_LIMIT = 2  # refutations that flag a member, since one may be an accident at an edge

# A member's weight in the conclusion is its familiarity, with this floor and cap.
BASE_MEMBER_WEIGHT = 0.02
MAX_FAMILIARITY_WEIGHT = 3
FLAGGED_WEIGHT_SCALE = 1e-4

# The offsets keep the critic's score positive where it agrees, or where nobody can be refuted.
DISAGREEMENT_OFFSET = 1.05
STAKE_OFFSET = 0.1
TEST_SPACING = 0.08

_UNFAMILIAR_FAULT = "Nobody who is still trusted knew the place."


def _build_disc_offsets() -> Float[np.ndarray, "n 2"]:
    points = lattice(DISC_RESOLUTION, np)
    center_first = np.argsort((points**2).sum(axis=1), kind="stable")
    return DISC_RADIUS * points[center_first[:DISC_POINT_COUNT]]


_DISC_OFFSETS = _build_disc_offsets()


class Remark(NamedTuple):
    """One line of a debate's transcript.

    Attributes:
        role: The speaker's role, or "team".
        member: The speaker's index, or None for the team.
        words: The text.
    """

    role: str
    member: int | None
    words: str

    def __str__(self) -> str:
        speaker = self.role if self.member is None else f"{self.role} (member {self.member})"
        return f"{speaker.capitalize()}: {self.words}"


class DebateFixation(NamedTuple):
    """A fixation that all members observed: its index in `Debate.points`, and the sensed color."""

    point_index: int
    sensation: int


@dataclass
class Debate:
    """A team's conclusion about the disc around a point. It prints as a transcript.

    Attributes:
        points: The center, followed by the rest of the disc.
        expected: The team's color probabilities at `points`.
        roles: The index of the member in each role. It is empty if no debate was needed.
        looks: The fixations that the critic selected.
        flagged: The indexes of the members that were refuted repeatedly.
        faults: The generalist's remaining objections to the argument.
        remarks: The transcript.
    """

    points: Float[np.ndarray, "n 2"]
    expected: Float[np.ndarray, "n colors"]
    roles: dict[str, int] = field(default_factory=dict)
    looks: list[DebateFixation] = field(default_factory=list)
    flagged: tuple[int, ...] = ()
    faults: tuple[str, ...] = ()
    remarks: list[Remark] = field(default_factory=list)

    def add_remark(self, role: str, words: str) -> None:
        """Append a line to the transcript."""
        self.remarks.append(Remark(role, self.roles.get(role), words))

    def __str__(self) -> str:
        return "\n".join(map(str, self.remarks))


def run_debate(
    calibrator: FlatTree[Calibrator],
    members: Members,
    center: Float[np.ndarray, "2"],
    fixate: Callable[[Float[np.ndarray, "2"]], int],
    palette: Palette,
) -> Debate:
    """Debate the colors around `center`, unless the members' state vectors show no conflict.

    Args:
        calibrator: The members' calibrator.
        members: A team with at least one member for each role.
        center: The center of the disc.
        fixate: Returns the color index at a point. All members observe the result.
        palette: Names the colors in the transcript.

    Returns:
        The conclusion and the transcript.
    """
    names = palette.names
    points = np.clip(center + _DISC_OFFSETS, -1, 1)
    reactions, familiarity = jax.device_get(_assess_members(calibrator, members, points))
    reports = compute_updated_reports(calibrator, members, points, [])
    debate = Debate(points, expected=combine_reports(reports, familiarity, ()))

    def describe_center(probabilities: Float[np.ndarray, "n colors"]) -> str:
        name = names[probabilities[0].argmax()]
        return f"It is {name} at {format_point(center)}, {probabilities[0].max():.0%} sure."

    if not should_debate(reactions):
        conclusion = describe_center(debate.expected)
        debate.add_remark("team", f"There is nothing to argue about. {conclusion}")
        return debate

    debate.roles = assign_roles(reactions)
    expert = debate.roles["expert"]
    critic = debate.roles["critic"]
    claimed_colors = reports[expert].argmax(axis=1)
    debate.add_remark("expert", describe_center(reports[expert]))
    # Whether each sensation at each point would refute each member's initial report.
    would_refute = (reports < REFUTATION_THRESHOLD) & (familiarity > MIN_FAMILIARITY)[..., None]
    refutation_counts = np.zeros(len(reports), int)

    for _ in range(MAX_ROUND_COUNT):
        for _ in range(FIXATIONS_PER_ROUND):
            index = _select_test_point(debate, claimed_colors, reports[critic], would_refute)
            claimed_color = claimed_colors[index]
            doubt = 1 - reports[critic, index, claimed_color]
            debate.add_remark(
                "critic",
                f"Look at {format_point(points[index])}: "
                f"I make it {doubt:.0%} that it is not {names[claimed_color]}.",
            )
            sensation = fixate(points[index])
            debate.looks.append(DebateFixation(index, sensation))
            is_refuted = would_refute[:, index, sensation]
            refutation_counts += is_refuted
            debate.add_remark(
                "evaluator", f"It is {names[sensation]}, which refutes {_list_members(is_refuted)}."
            )
            reports = compute_updated_reports(calibrator, members, points, debate.looks)

        is_flagged = refutation_counts >= REFUTATION_LIMIT
        debate.flagged = tuple(np.flatnonzero(is_flagged).tolist())
        debate.expected = combine_reports(reports, familiarity, debate.flagged)
        conclusion = describe_center(debate.expected)
        debate.add_remark("synthesizer", f"I set aside {_list_members(is_flagged)}. {conclusion}")
        debate.faults = find_faults(debate, refutation_counts, familiarity[:, 0])
        debate.add_remark("generalist", " ".join(debate.faults) or "The argument is sound.")
        if set(debate.faults) <= {_UNFAMILIAR_FAULT}:  # more fixations cannot fix that fault
            break
    return debate


def find_faults(
    debate: Debate,
    refutation_counts: Int[np.ndarray, "members"],
    center_familiarity: Float[np.ndarray, "members"],
) -> tuple[str, ...]:
    """Check the argument of a debate, without reference to the scene.

    Args:
        debate: The debate so far.
        refutation_counts: The number of fixations that refuted each member.
        center_familiarity: Each member's familiarity with the center.

    Returns:
        A sentence for each fault.
    """
    faults = []
    is_unresolved = (refutation_counts > 0) & (refutation_counts < REFUTATION_LIMIT)
    if is_unresolved.any():
        faults.append(f"An objection to {_list_members(is_unresolved)} is left open.")
    concluded_colors = debate.expected.argmax(axis=1)
    if any(concluded_colors[look.point_index] != look.sensation for look in debate.looks):
        faults.append("The conclusion goes against a look that it cites.")
    trusted_familiarity = np.delete(center_familiarity, debate.flagged)
    if not (trusted_familiarity > MIN_FAMILIARITY).any():
        faults.append(_UNFAMILIAR_FAULT)
    return tuple(faults)


def compute_updated_reports(
    calibrator: FlatTree[Calibrator],
    members: Members,
    points: Float[np.ndarray, "n 2"],
    looks: Sequence[DebateFixation],
) -> Float[np.ndarray, "members n colors"]:
    """Return the members' reports at `points`, after a gradient step on each of `looks`."""
    capacity = FIXATIONS_PER_ROUND * MAX_ROUND_COUNT
    padding = [DebateFixation(0, 0)] * (capacity - len(looks))
    point_indexes, sensations = np.array([*looks, *padding], np.int32).T
    fixations = Fixations(
        points=jax.device_put(points[point_indexes]),
        sensations=jax.device_put(sensations),
        valid=jax.device_put(np.arange(capacity) < len(looks)),
    )
    return np.asarray(_report_after_fixations(calibrator, members, points, fixations))


def combine_reports(
    reports: Float[np.ndarray, "members n colors"],
    familiarity: Float[np.ndarray, "members n"],
    flagged: tuple[int, ...],
) -> Float[np.ndarray, "n colors"]:
    """Average the reports by familiarity, giving almost no weight to the `flagged` members."""
    weights = BASE_MEMBER_WEIGHT + np.minimum(familiarity, MAX_FAMILIARITY_WEIGHT)
    weights[list(flagged)] *= FLAGGED_WEIGHT_SCALE
    return np.einsum("mn,mnc->nc", weights / weights.sum(axis=0), reports)


def _select_test_point(
    debate: Debate,
    claimed_colors: Int[np.ndarray, "n"],
    critic_report: Float[np.ndarray, "n colors"],
    would_refute: Bool[np.ndarray, "members n colors"],
) -> int:
    """Select where the critic most doubts the claim, and where either side can be refuted."""
    point_count, color_count = critic_report.shape
    indexes = np.arange(point_count)
    is_unclaimed = np.arange(color_count) != claimed_colors[:, None]
    alternative_colors = (critic_report * is_unclaimed).argmax(axis=1)
    expert_stake = would_refute[debate.roles["expert"], indexes, alternative_colors]
    critic_stake = would_refute[debate.roles["critic"], indexes, claimed_colors]
    disagreement = DISAGREEMENT_OFFSET - critic_report[indexes, claimed_colors]
    scores = disagreement * (STAKE_OFFSET + expert_stake + critic_stake)
    # Prefer the center of the disc, and avoid earlier fixations.
    scores *= np.exp(-2 * (_DISC_OFFSETS**2).sum(axis=1) / DISC_RADIUS**2)
    for look in debate.looks:
        offsets = debate.points - debate.points[look.point_index]
        scores *= -np.expm1(-(offsets**2).sum(axis=1) / TEST_SPACING**2)
    return int(scores.argmax())


def _list_members(is_listed: Bool[np.ndarray, "members"]) -> str:
    return " and ".join(f"member {index}" for index in np.flatnonzero(is_listed)) or "nobody"


@use_32_bit
@jax.jit
def _assess_members(
    calibrator: FlatTree[Calibrator], members: Members, points: Float[Array, "n 2"]
) -> tuple[Float[Array, "members features"], Float[Array, "members n"]]:
    reactions = compute_reactions(calibrator.unflatten(), members, points[0])
    return reactions, members.compute_familiarity(points, FAMILIARITY_BANDWIDTH)


@use_32_bit
@jax.jit
def _report_after_fixations(
    flat_calibrator: FlatTree[Calibrator],
    members: Members,
    points: Float[Array, "n 2"],
    fixations: Fixations,
) -> Reports:
    calibrator = flat_calibrator.unflatten()
    update_belief = jax.vmap(lambda belief: update_online(calibrator.family, belief, fixations))
    updated_members = members._replace(beliefs=update_belief(members.beliefs))
    return updated_members.compute_reports(calibrator, points)
