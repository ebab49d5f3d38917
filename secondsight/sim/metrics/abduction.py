"""The abduction measure: whether a few fixations identify the true kind of a change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice, sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_set
from secondsight.envs.polygons import Polygons, sense
from secondsight.envs.worlds import World
from secondsight.measures.bootstrap import estimate_mean
from secondsight.metacog.abduction.explanations import WeightedHypotheses, build_abducer
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.sim.cases import RECOVERY_RESOLUTION, Case, sample_index, sample_visible_edit
from secondsight.sim.metrics.schema import AbductionMetrics

ABDUCTION_FIXATION_COUNT = 8


class AbductionTrial(NamedTuple):
    """One change of a scene, and the posterior over its explanations after each fixation.

    Attributes:
        true_kind: The change's `EditKind` (ground truth).
        scene: The changed scene (ground truth).
        hypotheses: For each step, the weighted explanations.
        kind_probabilities: For each step, the posterior probability of each kind of change.
    """

    true_kind: Int[Array, ""]
    scene: Polygons
    hypotheses: WeightedHypotheses
    kind_probabilities: Float[Array, "steps kinds"]


class _InferredKinds(NamedTuple):
    """The most probable kind after each fixation, with `chosen` and with `random` fixations."""

    true_kind: Int[Array, "*batch"]
    chosen: Int[Array, "*batch steps"]
    random: Int[Array, "*batch steps"]


def measure_abduction(
    operators: DiscoveredOperators, world: World, cases: Case, key: PRNGKeyArray
) -> AbductionMetrics:
    """Run an abduction trial on each case, with chosen fixations and with random ones.

    Args:
        operators: Propose and apply the hypotheses.
        world: The distribution of changes.
        cases: The scenes and their beliefs before the change, stacked along the first axis.
        key: Determines the changes, the hypotheses and the fixations.
    """
    trial_keys = jax.random.split(key, count_rows(cases))
    kinds = map_batched(
        _infer_kinds, constants=(operators, world), batched=(trial_keys, cases), sequential=True
    )
    is_correct = kinds.chosen == kinds.true_kind[:, None]
    return AbductionMetrics(
        accuracy=estimate_mean(is_correct[:, -1]),
        by_kind={
            name: estimate_mean(is_correct[kinds.true_kind == kind, -1])
            for kind, name in enumerate(EDIT_KIND_NAMES)
        },
        by_fixation_count={
            step + 1: estimate_mean(is_correct[:, step]) for step in range(ABDUCTION_FIXATION_COUNT)
        },
        random_fixation_accuracy=estimate_mean(kinds.random[:, -1] == kinds.true_kind),
    )


def run_abduction_trial(
    operators: DiscoveredOperators,
    world: World,
    key: PRNGKeyArray,
    case: Case,
    *,
    use_random_fixations: bool | Bool[Array, ""] = False,
) -> AbductionTrial:
    """Change a scene, and gather `ABDUCTION_FIXATION_COUNT` fixations of evidence about the change.

    The first fixation is at a random changed point, and the hypotheses are proposed from it. Each
    later one is at the point that the posterior selects to discriminate among them.

    Args:
        operators: Propose and apply the hypotheses.
        world: The distribution of changes.
        key: Determines the change, the hypotheses and the fixations.
        case: The scene and the belief before the change.
        use_random_fixations: Whether the later fixations are uniformly random instead.
    """
    change_key, first_point_key, proposal_key, random_point_key = jax.random.split(key, 4)
    edit, scene = sample_visible_edit(change_key, case.scene, world)
    points = lattice(RECOVERY_RESOLUTION)
    true_colors = sense(scene, points)
    first_index = sample_index(first_point_key, true_colors != sense(case.scene, points))
    first_point = points[first_index]
    steps = jnp.arange(ABDUCTION_FIXATION_COUNT)
    initial_evidence = Fixations(
        points=jnp.tile(first_point, (len(steps), 1)),
        sensations=jnp.full(len(steps), true_colors[first_index]),
        valid=steps == 0,
    )
    abduce = build_abducer(operators, case.belief, proposal_key, initial_evidence)

    def fixate(
        evidence: Fixations, inputs: tuple[Int[Array, ""], Float[Array, "2"]]
    ) -> tuple[Fixations, WeightedHypotheses]:
        step, random_point = inputs
        hypotheses = abduce(evidence)
        point = jax.lax.cond(
            use_random_fixations,
            lambda: random_point,
            lambda: hypotheses.select_fixation(operators.family),
        )
        fixation = Fixations(point, sense(scene, point[None])[0], jnp.array(True))
        return tree_set(evidence, step + 1, fixation), hypotheses

    random_points = sample_uniform_points(random_point_key, len(steps))
    _, hypotheses = jax.lax.scan(fixate, initial_evidence, (steps, random_points))
    kind_probabilities = jax.vmap(lambda row: row.kind_probabilities)(hypotheses)
    return AbductionTrial(edit.kind, scene, hypotheses, kind_probabilities)


def _infer_kinds(
    operators: DiscoveredOperators, world: World, key: PRNGKeyArray, case: Case
) -> _InferredKinds:
    def run_trial(use_random_fixations: Bool[Array, ""]) -> tuple[Array, Array]:
        trial = run_abduction_trial(
            operators, world, key, case, use_random_fixations=use_random_fixations
        )
        return trial.true_kind, trial.kind_probabilities.argmax(axis=1)

    true_kinds, (chosen, random) = jax.lax.map(run_trial, jnp.array([False, True]))
    return _InferredKinds(true_kinds[0], chosen, random)
