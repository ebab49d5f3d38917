"""The metacognitive state vector: eleven parts, grouped into five dimensions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import SupportsFloat

PARTS_BY_DIMENSION = {
    "correctness": ("confidence", "accuracy"),
    "match": ("place", "sensation"),
    "conflict": ("estimates", "time"),
    "importance": ("stakes", "urgency", "extent"),
    "affect": ("valence", "arousal"),
}
STATE_VECTOR_PARTS = tuple(part for parts in PARTS_BY_DIMENSION.values() for part in parts)

GATE_PRESETS = {
    "careful": {"correctness": 1, "conflict": 2, "importance": 2, "affect": 1, "threshold": 0.25},
    "hurried": {"conflict": 2, "importance": 1, "affect": 2, "threshold": 0.5},
}
"""A gate's weights on the dimensions and its threshold, for costly errors and for costly time."""

# A low value of one of these parts indicates a need for revision, so a gate reads 1 - value.
_NEGATED_FEATURES = ("confidence", "accuracy", "place", "sensation", "valence")


@dataclass(frozen=True)
class StateVector:
    """An agent's metacognitive state at its latest fixation.

    Attributes:
        parts: A value from 0 to 1 for each name in `STATE_VECTOR_PARTS`.
        thinking: Whether the gate chose System 2, which revises the belief through M.
    """

    parts: dict[str, float]
    thinking: bool

    @classmethod
    def from_values(cls, values: Iterable[SupportsFloat], *, thinking: bool) -> "StateVector":
        """Name `values` in the order of `STATE_VECTOR_PARTS`. Any further values are ignored."""
        return cls(dict(zip(STATE_VECTOR_PARTS, map(float, values), strict=False)), thinking)

    @property
    def dimensions(self) -> dict[str, float]:
        """The mean of each dimension's parts. Affect measures unease, so it uses 1 - valence."""
        values = self.parts | {"valence": 1 - self.parts["valence"]}
        return {
            dimension: sum(values[part] for part in parts) / len(parts)
            for dimension, parts in PARTS_BY_DIMENSION.items()
        }


def compute_part_weights(dimension_weights: Mapping[str, float]) -> tuple[dict[str, float], float]:
    """Express a weighted mean of the dimensions as an affine function of the parts.

    The mean measures the need for revision: correctness and match add to it when they are low, and
    the other dimensions when they are high.

    Args:
        dimension_weights: Non-negative weights by dimension name, with a positive sum.

    Returns:
        The signed weight of each part of those dimensions, and the constant term.
    """
    total_weight = sum(dimension_weights.values())
    weights = {
        part: weight / total_weight / len(PARTS_BY_DIMENSION[dimension])
        for dimension, weight in dimension_weights.items()
        for part in PARTS_BY_DIMENSION[dimension]
    }
    signed_weights = {
        part: -weight if part in _NEGATED_FEATURES else weight for part, weight in weights.items()
    }
    offset = sum(weights.get(part, 0.0) for part in _NEGATED_FEATURES)
    return signed_weights, offset
