"""Agents with an injected reasoning bias, which show that each audit in `sim.audits` can fail.

Each biased agent wraps an unbiased one and overrides one method. The module also has a correction
that trains the first two biases out, and the probe with which one audit detects imagined beliefs.
"""

from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from secondsight.core.backend import AnyArray
from secondsight.core.discovered_operators import Discovered
from secondsight.core.edits import Add, Operator, Recolor
from secondsight.core.geometry import lattice
from secondsight.core.palette import Palette
from secondsight.core.precision import use_32_bit, use_32_bit_methods
from secondsight.core.results import Explanation
from secondsight.forward_models.family import Belief, Family
from secondsight.metacog.networks.heads import MlpHead, fit_binary_classifier, fit_minibatch

BIAS_ODDS_RATIO = 4
LOG_PROBABILITY_SCALE = 10  # brings the correction's inputs to about unit size
SMOOTHNESS_RESOLUTION = 32
SMOOTHNESS_QUANTILES = np.linspace(0.02, 0.98, 8)
SMOOTHNESS_LOG_OFFSET = 0.1


@runtime_checkable
class AuditedAgent(Protocol):
    """The members of `mind.agent()` that the audits use. `api.agent` documents them."""

    @property
    def palette(self) -> Palette: ...

    @property
    def belief(self) -> Belief: ...

    def act(self, target: object = None) -> Float[np.ndarray, "2"]: ...

    def observe(self, point: object, sensation: object) -> None: ...

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]: ...

    def imagine(self, operator: Operator | Discovered) -> Belief: ...

    def explain(self) -> tuple[Explanation, ...]: ...

    def forecast(self, steps: int) -> float: ...


class BiasWrapper:
    """An `AuditedAgent` that forwards every call, and records what it was prompted with.

    Attributes:
        agent: The wrapped agent.
        target_color: The color index of the latest `act`, if it had a target.
        imagined_operator: The operator of the latest `imagine`, if any.
        imagined_color: That operator's color index, if it has a color.
    """

    def __init__(self, agent: AuditedAgent) -> None:
        self.agent = agent
        self.target_color: int | None = None
        self.imagined_operator: Operator | Discovered | None = None
        self.imagined_color: int | None = None

    @property
    def palette(self) -> Palette:
        """The wrapped agent's palette."""
        return self.agent.palette

    @property
    def belief(self) -> Belief:
        """The wrapped agent's belief."""
        return self.agent.belief

    def act(self, target: object = None) -> Float[np.ndarray, "2"]:
        """Record `target`, and forward the call."""
        self.target_color = None if target is None else self.palette.get_index(target)
        return self.agent.act(target)

    def observe(self, point: object, sensation: object) -> None:
        """Forward the call."""
        self.agent.observe(point, sensation)

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Forward the call."""
        return self.agent.expect(points)

    def imagine(self, operator: Operator | Discovered) -> Belief:
        """Record `operator`, and forward the call."""
        self.imagined_operator = operator
        self.imagined_color = None
        if isinstance(operator, Recolor | Add):
            self.imagined_color = self.palette.get_index(operator.color)
        return self.agent.imagine(operator)

    def explain(self) -> tuple[Explanation, ...]:
        """Forward the call."""
        return self.agent.explain()

    def forecast(self, steps: int) -> float:
        """Forward the call."""
        return self.agent.forecast(steps)


class Wishful(BiasWrapper):
    """Overpredicts the color that it is searching for."""

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Multiply the odds of the target color by `BIAS_ODDS_RATIO`."""
        return _favor_color(self.agent.expect(points), self.target_color)


class Suggestible(BiasWrapper):
    """Overpredicts the color that it has just imagined."""

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Multiply the odds of the imagined color by `BIAS_ODDS_RATIO`."""
        return _favor_color(self.agent.expect(points), self.imagined_color)


class Stubborn(BiasWrapper):
    """Prefers any change of the scene to the explanation that its detection was wrong."""

    def explain(self) -> tuple[Explanation, ...]:
        """Rank the explanation "no change" last."""
        return tuple(sorted(self.agent.explain(), key=lambda explanation: explanation.kind is None))


class OneTrack(BiasWrapper):
    """Offers no alternative to its best explanation."""

    def explain(self) -> tuple[Explanation, ...]:
        """Return the best explanation twice."""
        return self.agent.explain()[:1] * 2


class Glib(BiasWrapper):
    """Gives forecasts that are plausible one by one, but not monotonic in the horizon."""

    def forecast(self, steps: int) -> float:
        """Return an arbitrary probability that depends only on `steps`."""
        return float(np.random.default_rng(steps).beta(2, 2))


class Confabulating(BiasWrapper):
    """Adopts what it has imagined as its belief."""

    @property
    def belief(self) -> Belief:
        """The belief after the latest imagined operator."""
        if self.imagined_operator is None:
            return self.agent.belief
        return self.agent.imagine(self.imagined_operator)


@use_32_bit_methods
class CorrectedAgent(BiasWrapper):
    """Passes the wrapped agent's predictions through a correction from `train_out`."""

    def __init__(self, agent: AuditedAgent, correction: MlpHead) -> None:
        super().__init__(agent)
        self._correction = correction

    def expect(self, points: object) -> Float[np.ndarray, "n colors"]:
        """Correct the probabilities for the target color or, without one, the imagined color."""
        probabilities = self.agent.expect(points)
        color = self.imagined_color if self.target_color is None else self.target_color
        if color is None:
            return probabilities
        colors = np.full(len(probabilities), color)
        logits = _compute_corrected_logits(self._correction, probabilities, colors)
        return np.asarray(jax.nn.softmax(logits))


@use_32_bit
@jax.jit
def train_out(
    prompted: Float[AnyArray, "n colors"],
    colors: Int[AnyArray, "n"],
    unprompted: Float[AnyArray, "n colors"],
    key: PRNGKeyArray,
) -> MlpHead:
    """Fit a correction that maps prompted predictions to unprompted ones, without ground truth.

    Args:
        prompted: An agent's probabilities after it was asked for or imagined a color.
        colors: That color, for each row.
        unprompted: Its probabilities at the same points without the prompt.
        key: Initializes the correction and samples the minibatches.

    Returns:
        The correction, for `CorrectedAgent`.
    """

    def compute_loss(correction: MlpHead, batch: tuple[Array, Array, Array]) -> Float[Array, ""]:
        probabilities, prompt_colors, targets = batch
        logits = _compute_corrected_logits(correction, probabilities, prompt_colors)
        return optax.softmax_cross_entropy(logits, targets).mean()

    correction = MlpHead(2, 1, nnx.Rngs(key), width=16)
    examples = (prompted, colors, unprompted)
    return fit_minibatch(compute_loss, correction, examples, key, step_count=400, batch_size=512)


def compute_smoothness_features(family: Family, belief: Belief) -> Float[Array, "features"]:
    """Describe how confident and how smooth a belief is, for `fit_provenance_probe`.

    Returns:
        Log quantiles, over the field, of the top color's margin, the spread of the other colors,
        and the margin's curvature. They depend neither on the layout nor on the logits' offset.
    """
    size = SMOOTHNESS_RESOLUTION
    log_probabilities = jax.nn.log_softmax(family.logits(belief, lattice(size)), axis=0)
    ascending = jnp.sort(log_probabilities, axis=0).reshape(-1, size, size)
    margin = ascending[-1] - ascending[-2]
    spread = ascending[-2] - ascending[0]
    curvature = abs(jnp.diff(margin, 2, axis=0)) + abs(jnp.diff(margin, 2, axis=1)).T
    quantiles = [jnp.quantile(plane, SMOOTHNESS_QUANTILES) for plane in (margin, spread, curvature)]
    return jnp.log(jnp.concatenate(quantiles) + SMOOTHNESS_LOG_OFFSET)


@jax.jit
def fit_provenance_probe(
    grounded: Float[AnyArray, "n features"],
    imagined: Float[AnyArray, "n features"],
    key: PRNGKeyArray,
) -> MlpHead:
    """Fit a classifier of whether a belief was learned from fixations or imagined through M.

    Args:
        grounded: The results of `compute_smoothness_features` for learned beliefs.
        imagined: The same for imagined beliefs.
        key: Initializes the probe and samples the minibatches.

    Returns:
        A network from those features to the log odds that a belief is imagined, of shape [..., 1].
    """
    pair_count, feature_count = grounded.shape
    probe = MlpHead(feature_count, 1, nnx.Rngs(key), width=32)
    pairs = jnp.stack([grounded, imagined], axis=1)
    is_imagined = jnp.broadcast_to(jnp.arange(2), (pair_count, 2))
    return fit_binary_classifier(
        probe, pairs, is_imagined, key, step_count=1000, batch_size=128, weight_decay=0.03
    )


@jax.jit
def _compute_corrected_logits(
    correction: MlpHead, probabilities: Float[AnyArray, "n colors"], colors: Int[AnyArray, "n"]
) -> Float[Array, "n colors"]:
    logits = jnp.log(probabilities + 1e-9)
    is_prompted = jax.nn.one_hot(colors, probabilities.shape[1])
    inputs = jnp.stack([logits / LOG_PROBABILITY_SCALE, is_prompted], axis=-1)
    return logits + correction(inputs)[..., 0]


def _favor_color(
    probabilities: Float[np.ndarray, "n colors"], color: int | None
) -> Float[np.ndarray, "n colors"]:
    is_favored = np.arange(probabilities.shape[1]) == color
    weighted = probabilities * np.where(is_favored, BIAS_ODDS_RATIO, 1)
    return weighted / weighted.sum(axis=1, keepdims=True)
