"""`Abduction`: weighted explanations of some fixations, which further evidence can retract."""

from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.api.operator_codec import OperatorCodec
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.precision import use_32_bit
from secondsight.core.results import Explanation
from secondsight.core.validation import (
    map_points,
    validate_fixations,
    validate_point,
    validate_points,
)
from secondsight.forward_models.family import Belief
from secondsight.metacog.abduction.explanations import (
    UNNAMED_KIND,
    WeightedHypotheses,
    build_abducer,
    get_operator,
)
from secondsight.metacog.abduction.posterior import (
    MAX_EVIDENCE_COUNT,
    MIN_HELD_PROBABILITY,
    NO_CHANGE_KIND,
)
from secondsight.metacog.discovery.operators import DiscoveredOperators

_MIN_LISTED_PROBABILITY = 1e-6
_POINT_BATCH_SIZE = 1024  # each point is evaluated under every hypothesis

_KIND_NAMES = dict(enumerate(EDIT_KIND_NAMES)) | {UNNAMED_KIND: "other"}

_get_operator = jax.jit(get_operator)
_predict_colors = jax.jit(WeightedHypotheses.predict)


@use_32_bit
def list_explanations(
    operators: DiscoveredOperators, codec: OperatorCodec, hypotheses: WeightedHypotheses
) -> tuple[Explanation, ...]:
    """Return one explanation for each kind that is not ruled out and for no change, best first."""
    probabilities, best_indexes = jax.device_get(_summarize_kinds(hypotheses))
    explanations = [
        Explanation(
            name,
            float(probabilities[kind]),
            codec.decode(_get_operator(operators, hypotheses, best_indexes[kind])),
        )
        for kind, name in _KIND_NAMES.items()
        if probabilities[kind] > _MIN_LISTED_PROBABILITY
    ]
    explanations.append(Explanation(None, float(probabilities[NO_CHANGE_KIND]), operator=None))
    return tuple(sorted(explanations, key=lambda explanation: -explanation.probability))


class Abduction:
    """The result of `Mind.abduce`: a posterior over the changes that could explain some fixations.

    Attributes:
        point: The point to fixate next, which best discriminates between the kinds of change.
    """

    @use_32_bit
    def __init__(
        self,
        operators: DiscoveredOperators,
        codec: OperatorCodec,
        belief: Belief,
        key: PRNGKeyArray,
        *,
        points: object,
        sensations: object,
        previously_held: tuple[Explanation, ...] = (),
    ) -> None:
        """Sample and weight the hypotheses.

        Args:
            operators: M for discovered operators.
            codec: Decodes the explanations' operators, and supplies the palette.
            belief: The belief before the fixations.
            key: Selects the hypotheses.
            points: The fixated points, oldest first.
            sensations: The color sensed at each.
            previously_held: The explanations that were held before the last fixation.
        """
        evidence = validate_fixations(points, sensations, codec.palette)
        evidence_count = np.count_nonzero(evidence.valid)
        if not 1 <= evidence_count <= MAX_EVIDENCE_COUNT:
            raise InputError(
                f"abduce takes 1 to {MAX_EVIDENCE_COUNT} fixations, got {evidence_count}; "
                "for more, use `learn` and `explain`"
            )
        self._operators = operators
        self._codec = codec
        self._belief = belief
        self._key = key
        self._evidence = evidence
        self._previously_held = previously_held
        self._hypotheses, point = _rank_explanations(operators, belief, key, evidence)
        self.point = np.array(point)

    @cached_property
    def explanations(self) -> tuple[Explanation, ...]:
        """One for each kind of change that is not ruled out and one for no change, best first."""
        return list_explanations(self._operators, self._codec, self._hypotheses)

    @property
    def held(self) -> tuple[Explanation, ...]:
        """The explanations whose probability is at least 0.05."""
        return tuple(
            explanation
            for explanation in self.explanations
            if explanation.probability >= MIN_HELD_PROBABILITY
        )

    @property
    def retracted(self) -> tuple[Explanation, ...]:
        """The explanations that were held before the last call of `given`, and no longer are."""
        held_kinds = {explanation.kind for explanation in self.held}
        return tuple(
            explanation
            for explanation in self._previously_held
            if explanation.kind not in held_kinds
        )

    def given(self, point: object, sensation: object) -> "Abduction":
        """Repeat the abduction with one more fixation.

        Args:
            point: The fixated (x, y) point.
            sensation: The color index or name sensed there.

        Returns:
            A new abduction. This one is not modified.

        Raises:
            InputError: If an argument is invalid, or there would be more than 1,024 fixations.
        """
        evidence = jax.device_get(self._evidence)
        color_index = np.int32(self._codec.palette.get_index(sensation))
        return Abduction(
            self._operators,
            self._codec,
            self._belief,
            self._key,
            points=[*evidence.points[evidence.valid], validate_point(point)],
            sensations=np.append(evidence.sensations[evidence.valid], color_index),
            previously_held=self.held,
        )

    @use_32_bit
    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Predict the color at some points, averaging over all hypotheses by their posterior.

        Args:
            points: Points in the field, of shape [n, 2].

        Returns:
            The probability of each color at each point.
        """
        predict_batch = partial(_predict_colors, self._hypotheses, self._operators.family)
        return map_points(predict_batch, validate_points(points), batch_size=_POINT_BATCH_SIZE)

    def __repr__(self) -> str:
        entries = (f"{entry.kind}: {entry.probability:.2f}" for entry in self.held)
        return f"Abduction({', '.join(entries)})"


@jax.jit
def _rank_explanations(
    operators: DiscoveredOperators, belief: Belief, key: PRNGKeyArray, evidence: Fixations
) -> tuple[WeightedHypotheses, Float[Array, "2"]]:
    hypotheses = build_abducer(operators, belief, key, evidence)(evidence)
    return hypotheses, hypotheses.select_fixation(operators.family)


@jax.jit
def _summarize_kinds(
    hypotheses: WeightedHypotheses,
) -> tuple[Float[Array, "kinds"], Int[Array, "kinds"]]:
    return hypotheses.kind_probabilities, hypotheses.best_indexes
