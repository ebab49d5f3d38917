"""`Team`: the stateful, validating handle on a team of agents."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from secondsight.agents.teams.debate import Debate, run_debate
from secondsight.agents.teams.interaction import (
    TrustModel,
    delegate_questions,
    exchange_hypotheses,
    fit_trust_model,
)
from secondsight.agents.teams.pooling import POOLING_RULES, Members, PooledAnswer
from secondsight.agents.teams.roles import ROLE_WEIGHTS
from secondsight.core.errors import InputError, error_context
from secondsight.core.fixations import Fixations
from secondsight.core.palette import Palette
from secondsight.core.precision import use_32_bit
from secondsight.core.pytrees import FlatTree, tree_take
from secondsight.core.validation import (
    get_padded_size,
    map_points,
    pad_rows,
    validate_observations,
    validate_point,
    validate_points,
)
from secondsight.forward_models.family import Belief
from secondsight.metacog.abduction.posterior import MAX_EVIDENCE_COUNT
from secondsight.metacog.model import Model
from secondsight.metacog.monitoring.calibrator import Calibrator

MIN_MEMBER_COUNT = 2
MAX_MEMBER_COUNT = 32
MAX_MEMBER_FIXATIONS = 8192
QUESTION_BATCH_SIZE = 512
INTERACTING_RULE = "interacting"
RULE_NAMES = (INTERACTING_RULE, *POOLING_RULES)

_build_members = jax.jit(Members.from_fixations)
_exchange_hypotheses = jax.jit(exchange_hypotheses)


class Team:
    """Agents that share one model, each with its own fixations of one scene."""

    @use_32_bit
    def __init__(
        self,
        model: Model,
        palette: Palette,
        fixations: object,
        *,
        briefing: Belief | None,
        key: PRNGKeyArray,
        annotate_belief: Callable[[Belief], Belief],
    ) -> None:
        """Fit each member's belief.

        Args:
            model: F and M.
            palette: Converts color names.
            fixations: A sequence with one (points, sensations) pair for each member.
            briefing: A belief that all members held before those fixations, or None.
            key: Determines the hypotheses and the pooling rules' random choices.
            annotate_belief: Is applied to each item of the property `beliefs`.

        Raises:
            InputError: If `fixations` is invalid or too large.
        """
        self._model = model
        self._calibrator = FlatTree.from_tree(model.monitor)
        self._palette = palette
        self._briefing = briefing
        self._key = key
        self._annotate_belief = annotate_belief
        max_count = MAX_MEMBER_FIXATIONS if briefing is None else MAX_EVIDENCE_COUNT
        stacked_fixations = _validate_team_fixations(fixations, palette, max_count)
        self._members = _build_members(model, stacked_fixations, briefing)

    @property
    @use_32_bit
    def beliefs(self) -> list[Belief]:
        """Each member's belief, before any interaction."""
        return [
            self._annotate_belief(tree_take(self._members.beliefs, index))
            for index in range(self._members.member_count)
        ]

    @use_32_bit
    def answer(self, points: object, rule: object = INTERACTING_RULE) -> PooledAnswer:
        """Return the team's color index and confidence at each point.

        Args:
            points: The points, of shape [n, 2].
            rule: "interacting", or the name of a rule that pools the members' separate answers:
                "random member", "majority" or "most confident".

        Raises:
            InputError: If an argument is invalid.
        """
        if not isinstance(rule, str) or rule not in RULE_NAMES:
            raise InputError(f"unknown rule {rule!r:.80}: choose from {', '.join(RULE_NAMES)}")
        checked_points = validate_points(points)
        if rule == INTERACTING_RULE:
            members, trust = self._interaction
            answer_batch = partial(_delegate_questions, self._calibrator, members, trust)
        else:
            answer_batch = partial(_pool_answers, rule, self._calibrator, self._members, self._key)
        answers = map_points(answer_batch, checked_points, batch_size=QUESTION_BATCH_SIZE)
        colors, confidence = answers.T
        return PooledAnswer(colors.astype(np.int32), confidence)

    def debate(self, at: object, look: object) -> Debate:
        """Debate the colors around a point, settling objections by further fixations.

        Args:
            at: The (x, y) center of the disputed disc.
            look: A function from points to their sensations, such as `scene.sense`.

        Returns:
            The conclusion and the transcript.

        Raises:
            InputError: If an argument is invalid, or there are fewer members than roles.
        """
        if self._members.member_count < len(ROLE_WEIGHTS):
            raise InputError(
                f"a debate needs {len(ROLE_WEIGHTS)} members, one for each role, "
                f"but the team has {self._members.member_count}"
            )
        if not callable(look):
            raise InputError(f"look must be a function such as scene.sense, got {look!r:.80}")

        def fixate(point: Float[np.ndarray, "2"]) -> int:
            sensations = self._palette.get_indexes(look(point[None]))
            return self._palette.get_index(np.squeeze(sensations))

        center = validate_point(at, "at")
        return run_debate(self._calibrator, self._members, center, fixate, self._palette)

    @cached_property
    def _interaction(self) -> tuple[Members, TrustModel]:
        """The members after exchanging hypotheses about the briefing, and their mutual trust."""
        members = self._members
        if self._briefing is not None:
            members = _exchange_hypotheses(self._model, members, self._briefing, self._key)
        return members, _fit_trust_model(self._calibrator, members)


def _validate_team_fixations(fixations: object, palette: Palette, max_count: int) -> Fixations:
    """Validate each member's pair, and stack them in buffers of one padded size."""
    valid_counts = range(MIN_MEMBER_COUNT, MAX_MEMBER_COUNT + 1)
    if not isinstance(fixations, Sequence) or len(fixations) not in valid_counts:
        raise InputError(
            f"fixations must be a list of {MIN_MEMBER_COUNT} to {MAX_MEMBER_COUNT} pairs of "
            f"(points, sensations), got {fixations!r:.80}"
        )
    member_points = []
    member_sensations = []
    for index, pair in enumerate(fixations):
        with error_context(f"member {index}"):
            if not isinstance(pair, Sequence) or len(pair) != 2:
                raise InputError(f"expected a pair of (points, sensations), got {pair!r:.80}")
            points, sensations = pair
            points, sensations = validate_observations(points, sensations, palette)
            if len(points) > max_count:
                raise InputError(
                    f"a member has at most {max_count:,} fixations here, got {len(points):,}"
                )
        member_points.append(points)
        member_sensations.append(sensations)

    counts = np.array([len(points) for points in member_points])
    size = get_padded_size(int(counts.max()))
    return Fixations(
        points=jax.device_put(np.stack([pad_rows(rows, size) for rows in member_points])),
        sensations=jax.device_put(np.stack([pad_rows(rows, size) for rows in member_sensations])),
        valid=jax.device_put(np.arange(size)[None] < counts[:, None]),
    )


@jax.jit
def _fit_trust_model(calibrator: FlatTree[Calibrator], members: Members) -> TrustModel:
    return fit_trust_model(calibrator.unflatten(), members)


@jax.jit
def _delegate_questions(
    calibrator: FlatTree[Calibrator],
    members: Members,
    trust: TrustModel,
    points: Float[Array, "n 2"],
) -> Float[Array, "n 2"]:
    """Return the colors and the confidence as two columns, for `map_points`."""
    answer = delegate_questions(calibrator.unflatten(), members, trust, points)
    return jnp.stack([answer.colors, answer.confidence], axis=1)


@partial(jax.jit, static_argnames="rule")
def _pool_answers(
    rule: str,
    calibrator: FlatTree[Calibrator],
    members: Members,
    key: PRNGKeyArray,
    points: Float[Array, "n 2"],
) -> Float[Array, "n 2"]:
    """Return the colors and the confidence as two columns, for `map_points`."""
    # Folding in the first point gives each question its own random choices.
    question_key = jax.random.fold_in(key, points[0].sum().view(jnp.uint32))
    reports = members.compute_reports(calibrator.unflatten(), points)
    answer = POOLING_RULES[rule](question_key, reports)
    return jnp.stack([answer.colors, answer.confidence], axis=1)
