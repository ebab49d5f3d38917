"""The frozen result objects that a `Mind` and its agents return to users."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Operator, format_point


@dataclass(frozen=True)
class ColorLocation:
    """Where a belief predicts a color.

    Attributes:
        point: The point to fixate.
        confidence: The probability of sensing the color there.
    """

    point: Float[np.ndarray, "2"]
    confidence: float


@dataclass(frozen=True)
class Plan:
    """The result of `Mind.solve`.

    Attributes:
        operators: The operators to apply, in order.
        point: The point to fixate afterwards.
        confidence: The probability that the requested color is then sensed.
        paints: Whether the plan introduces the color by recoloring or adding, which would satisfy
            any request.
        alternatives: Other plans that Langevin search found, best first.
    """

    operators: tuple[Operator | Discovered, ...]
    point: Float[np.ndarray, "2"]
    confidence: float
    paints: bool
    alternatives: tuple["Plan", ...] = ()


@dataclass(frozen=True)
class CodeSummary:
    """One entry in a mind's codebook of discovered operators.

    Attributes:
        code: The entry's index.
        frequency: Its number of occurrences in training, as a fraction of the scene changes.
        kind: The name of the most similar edit kind, or None if the code is like no named
            operator or changes only the belief.
        family: The label of its group of codes, such as "become more cautious".
        is_scene_change: False if the code changes only the belief.
        codebook_digest: Identifies the codebook that `code` indexes.
    """

    code: int
    frequency: float
    kind: str | None
    family: str
    is_scene_change: bool = field(default=True, repr=False, kw_only=True)
    codebook_digest: str | None = field(default=None, repr=False, compare=False, kw_only=True)


@dataclass(frozen=True)
class RegionSummary:
    """What a belief predicts in one region of the field.

    Attributes:
        center: The region's center.
        color: The name of its most common color.
        pattern: The label of its sensation pattern, such as "edge".
        thing: The label of the object class at its center.
    """

    center: tuple[float, float]
    color: str
    pattern: str
    thing: str


@dataclass(frozen=True)
class BeliefAbstraction:
    """A belief at the higher levels of the abstraction hierarchy.

    Attributes:
        regions: A summary of each region.
        state: The label of the belief's cluster, such as "vague".
    """

    regions: tuple[RegionSummary, ...]
    state: str


@dataclass(frozen=True)
class Explanation:
    """One hypothesis about how the scene changed.

    Attributes:
        kind: The name of an edit kind, or None for no change.
        probability: The posterior probability of that kind.
        operator: The most probable operator of that kind, or None for no change.
    """

    kind: str | None
    probability: float
    operator: Discovered | None


@dataclass(frozen=True)
class QueryResponse:
    """An agent's decision about a question, with its best answer whatever the decision.

    Attributes:
        act: `answer`, `decline`, `look`, `wait` or `clarify`.
        color: The name of the color that was asked about or is predicted.
        point: The point concerned, or None if the agent believes in no such object or in several.
        confidence: The probability that `color` is at `point`.
        steps: For `wait`, the number of upcoming fixations to wait for.
        costs: The expected cost of each action.
        options: For `clarify`, the objects that the question may refer to.
    """

    act: str
    color: str
    point: Float[np.ndarray, "2"] | None
    confidence: float
    steps: int = 0
    costs: dict[str, float] = field(default_factory=dict)
    options: tuple[ColorLocation, ...] = ()

    def __str__(self) -> str:
        if self.options:
            points = " or at ".join(format_point(option.point) for option in self.options)
            return f"Which {self.color} one: at {points}?"
        if self.point is None:
            return f"I know of nothing {self.color}."
        point = format_point(self.point)
        plural_suffix = "s" if self.steps > 1 else ""
        text_by_action = {
            "answer": f"It is {self.color} at {point}, {self.confidence:.0%} sure.",
            "decline": "I would rather not say.",
            "look": f"Let me look at {point} first.",
            "wait": f"Ask me after {self.steps} more fixation{plural_suffix}.",
        }
        return text_by_action[self.act]


@dataclass(frozen=True)
class UncertainRegion:
    """A disc in which an agent needs more fixations.

    Attributes:
        point: The disc's center.
        radius: Its radius, in field coordinates.
        wrong: The expected error rate inside it.
    """

    point: Float[np.ndarray, "2"]
    radius: float
    wrong: float
