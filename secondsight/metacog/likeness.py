"""Labels discovered codes with the named operator that has the same effect, if there is one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from secondsight.core.constants import EditKind
from secondsight.core.discovered_operators import EncodedOperator
from secondsight.core.geometry import lattice
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_take
from secondsight.forward_models.family import predict_colors
from secondsight.forward_models.polytope.units import Weights
from secondsight.metacog.discovery.operators import NO_NAMED_KIND
from secondsight.metacog.discovery.polytope.operators import PolytopeOperators
from secondsight.metacog.discovery.transitions import TransitionDataset
from secondsight.metacog.networks.polytope.scripted import ScriptedEditor

_TRIAL_COUNT = 32
_RESOLUTION = 32
_MAX_MISMATCH_FRACTION = 0.1  # of the cells that the code changes


def label_codes(
    operators: PolytopeOperators, dataset: TransitionDataset, inferred: EncodedOperator
) -> PolytopeOperators:
    """Fill in `codebook.kinds`, by applying each code and each named operator to the same beliefs.

    Args:
        operators: The discovered operators.
        dataset: The transitions that they were discovered in.
        inferred: The operator of each transition.
    """
    codebook, inferred, beliefs, transitions = jax.device_get(
        (operators.codebook, inferred, dataset.beliefs, dataset.transitions)
    )
    kinds = np.full_like(codebook.kinds, NO_NAMED_KIND)
    for code in np.flatnonzero(codebook.counts * codebook.is_scene_change):
        rows = np.flatnonzero(inferred.code == code)[:_TRIAL_COUNT]
        changed_counts, mismatch_counts = map_batched(
            _count_mismatches,
            constants=(operators,),
            batched=(beliefs[transitions.before[rows]], tree_take(inferred, rows)),
            sequential=True,
            fixed_batch_size=True,
        )
        mismatches = mismatch_counts.sum(axis=0)
        if mismatches.min() < _MAX_MISMATCH_FRACTION * changed_counts.sum():
            kinds[code] = mismatches.argmin()
    return operators._replace(codebook=operators.codebook._replace(kinds=jnp.asarray(kinds)))


def _count_mismatches(
    operators: PolytopeOperators, belief: Weights, operator: EncodedOperator
) -> tuple[Int[Array, ""], Int[Array, "kinds"]]:
    """Count the cells that `operator` changes, and those on which each named kind differs."""
    family = operators.family
    points = lattice(_RESOLUTION)
    colors = predict_colors(family, operators(belief, operator), points)

    def count_named_mismatches(kind: Array) -> Array:
        edited = ScriptedEditor(family)(belief, operators.to_edit(operator)._replace(kind=kind))
        return (predict_colors(family, edited, points) != colors).sum()

    changed_count = (predict_colors(family, belief, points) != colors).sum()
    return changed_count, jax.lax.map(count_named_mismatches, jnp.arange(len(EditKind)))
