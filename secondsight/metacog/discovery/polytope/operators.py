"""`PolytopeOperators`: M for the discovered codes on polytope weights, and M's inverse.

Of an operator's 18 arguments, 0 and 1 hold the translation, 2 and 3 a color, and 4 to 7 the linear
coordinates. They lie in the code's subspace, so most are 0. A code without a source has the outline
of its new unit in 4 to 17 instead.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from secondsight.core.discovered_operators import (
    ARGUMENT_COUNT,
    COLOR_ARGUMENTS,
    RADIUS_ARGUMENTS,
    EncodedOperator,
    compute_unit_vectors,
    convert_from_edit,
    convert_to_edit,
)
from secondsight.core.edits import Edit
from secondsight.core.precision import use_32_bit_methods, use_float32_matmul
from secondsight.core.pytrees import tree_select, tree_take
from secondsight.core.schema import stored_as
from secondsight.forward_models.polytope.family import PolytopeFamily
from secondsight.forward_models.polytope.outline import convert_outline
from secondsight.forward_models.polytope.units import Units, Weights, compute_front_depth
from secondsight.metacog.discovery.change_prior import ChangePrior
from secondsight.metacog.discovery.operators import Codebook
from secondsight.metacog.discovery.polytope.candidates import (
    Candidates,
    NewRegion,
    list_candidates,
)
from secondsight.metacog.discovery.polytope.changes import (
    COORDINATE_COUNT,
    TRANSLATION_COORDINATES,
    build_copy,
    get_structure,
)
from secondsight.metacog.discovery.polytope.comparison import (
    CELL_AREA,
    compute_color_maps,
    compute_differences,
    compute_sharpening,
)
from secondsight.metacog.discovery.polytope.mixture import MAX_RANK, Component, compute_posterior
from secondsight.metacog.discovery.polytope.objects import compute_centroid, select_object
from secondsight.metacog.discovery.polytope.sampling import init_change_prior
from secondsight.metacog.networks.polytope.operations import insert_units

COORDINATE_ARGUMENTS = np.array([0, 1, 4, 5, 6, 7])

_OUTLINE_LOG_SLOPE = 4.3  # an outline from the arguments is an estimate, so its edges are soft
# An operator explains a transition only if this area differs, and it removes this fraction of it.
_MIN_DIFFERING_AREA = 0.0015
_MIN_EXPLAINED_FRACTION = 0.2
_EXPLAINED_FRACTION_PER_SHARPENING = 0.4  # beliefs of unequal certainty differ without any change
# The candidates' likelihoods are approximate, so each code that is within this many nats of the
# best is applied. The differing area that it leaves adds to its cost.
_MAX_APPLIED_MARGIN = 12.0
_REBUILDING_WEIGHT = 3.0
_NEGLIGIBLE_AREA = 0.01
_MIN_CHANGED_COVERAGE = 0.1  # of a cell that counts as changed


class Explanation(NamedTuple):
    """An inferred operator, the differing area, and the part that the best scene change leaves."""

    operator: EncodedOperator
    initial_error: Float[Array, "*batch"]
    remaining_error: Float[Array, "*batch"]


@stored_as(
    family="family",
    codebook="repertoire",
    components="components",
    depth_rules="depth_rules",
    sharpenings="sharpenings",
    change_prior="prior",
)
@use_32_bit_methods
class PolytopeOperators(NamedTuple):
    """The `DiscoveredOperators` of the polytope family. They have no trained network.

    Attributes:
        family: Evaluates beliefs.
        codebook: What is known of each code.
        components: The structure and the subspace of each scene-change code. The columns of the
            loadings are orthogonal, and padded with zeros.
        depth_rules: The `DepthRule` of each such code.
        sharpenings: What each belief-only code adds to the log slope of every object's edges.
        change_prior: Weighted samples of the scene changes.
    """

    family: PolytopeFamily
    codebook: Codebook
    components: Component
    depth_rules: Int[Array, "codes"]
    sharpenings: Float[Array, "codes"]
    change_prior: ChangePrior

    @classmethod
    def init_untrained(cls, family: PolytopeFamily, code_count: int) -> "PolytopeOperators":
        """Create a placeholder, whose codes are all of the first of `STRUCTURES`."""
        codebook = Codebook.init_uniform(code_count)
        return cls(
            family=family,
            codebook=codebook._replace(kinds=jnp.zeros_like(codebook.kinds)),
            components=Component(
                structure=jnp.zeros(code_count, int),
                mean=jnp.zeros((code_count, COORDINATE_COUNT)),
                loadings=jnp.zeros((code_count, COORDINATE_COUNT, MAX_RANK)),
            ),
            depth_rules=jnp.zeros(code_count, int),
            sharpenings=jnp.zeros(code_count),
            change_prior=init_change_prior(),
        )

    def __call__(self, belief: Weights, operator: EncodedOperator) -> Weights:
        """Return the belief after `operator`. One that needs a source and misses has no effect."""
        code = operator.code
        units = Units.from_weights(belief)
        structure = get_structure(tree_take(self.components, code).structure)
        edit = self.to_edit(operator)
        color = jax.nn.one_hot(edit.color, units.color.shape[1])
        is_source = select_object(units, operator.at) & structure.has_source
        copy = build_copy(
            units,
            structure,
            self._project_coordinates(operator.arguments[COORDINATE_ARGUMENTS], code),
            pivot=compute_centroid(units, is_source),
            color=color,
            depth_rule=self.depth_rules[code],
        )
        copy = jnp.where((is_source & structure.writes_copy)[:, None], copy, 0)
        kept = jnp.where((is_source & ~structure.keeps_source)[:, None], copy, belief)
        outline = convert_outline(
            edit.vertices,
            color,
            compute_front_depth(units),
            is_enabled=jnp.logical_not(structure.has_source),
        )
        outline = outline._replace(log_slopes=jnp.full_like(outline.angles, _OUTLINE_LOG_SLOPE))
        new_rows = jnp.concatenate([outline.to_weights(), copy * structure.keeps_source])
        changed = insert_units(kept, new_rows, may_replace=jnp.asarray(structure.keeps_source))

        log_slopes = units.log_slopes + self.sharpenings[code] * units.is_object[:, None]
        reconsidered = units._replace(log_slopes=log_slopes).to_weights()
        return jnp.where(self.codebook.is_scene_change[code], changed, reconsidered)

    def apply_edit(self, belief: Weights, edit: Edit, code: Int[Array, ""]) -> Weights:
        """Return the belief after the operator `code`, whose arguments are given as an `Edit`."""
        return self(belief, convert_from_edit(edit, code, self.family.colors))

    def constrain_edit(self, edit: Edit, code: Int[Array, ""]) -> Edit:
        """Return the edit nearest to `edit` that lies in the subspace of `code`."""
        coordinates = jnp.zeros(COORDINATE_COUNT).at[TRANSLATION_COORDINATES].set(edit.by)
        return edit._replace(
            by=self._project_coordinates(coordinates, code)[TRANSLATION_COORDINATES]
        )

    def to_edit(self, operator: EncodedOperator) -> Edit:
        """Convert `operator` to the named edit of its code's kind."""
        return convert_to_edit(operator, self.codebook.kinds[operator.code], self.family.colors)

    def explain(
        self, before: Weights, after: Weights, *, allowed_codes: ArrayLike = True
    ) -> EncodedOperator:
        """Invert M: infer the operator that leads from one belief to another.

        Args:
            before: The earlier belief.
            after: The later belief.
            allowed_codes: A boolean mask of the codes to choose from. The default allows all.

        Returns:
            The scene change with the shortest description or, if that does not bring `before`
            closer to `after`, a belief-only operator.
        """
        candidates, region = list_candidates(before, after)
        return self.select_candidate(before, after, candidates, region, allowed_codes).operator

    @use_float32_matmul
    def select_candidate(
        self,
        before: Weights,
        after: Weights,
        candidates: Candidates,
        region: NewRegion,
        allowed_codes: ArrayLike,
    ) -> Explanation:
        """Implement `explain`, given the results of `list_candidates`."""
        codebook = self.codebook
        is_allowed = (codebook.counts > 0) & allowed_codes
        scene_codes = is_allowed & codebook.is_scene_change
        belief_codes = is_allowed & ~codebook.is_scene_change
        operators, scores = jax.vmap(self._fit_code, in_axes=(0, None, None))(
            jnp.arange(len(scene_codes)), candidates, region
        )
        scores = jnp.where(scene_codes, scores, -jnp.inf)

        old_maps = compute_color_maps(before)
        new_maps = compute_color_maps(after)
        differences = compute_differences(old_maps, new_maps)
        initial_error = differences.sum()
        is_changed = jnp.minimum(differences / (_MIN_CHANGED_COVERAGE * CELL_AREA), 1)

        def compute_remaining_error(inputs: tuple[EncodedOperator, Array]) -> Array:
            operator, is_plausible = inputs
            return jax.lax.cond(
                is_plausible,
                lambda: (
                    is_changed
                    @ compute_differences(compute_color_maps(self(before, operator)), new_maps)
                ),
                lambda: initial_error,
            )

        is_plausible = scores > scores.max() - _MAX_APPLIED_MARGIN
        errors = jax.lax.map(compute_remaining_error, (operators, is_plausible))
        code = (scores - _REBUILDING_WEIGHT * jnp.log1p(errors / _NEGLIGIBLE_AREA)).argmax()
        scene_change = tree_take(operators, code)
        remaining_error = errors[code]
        sharpening = compute_sharpening(old_maps, new_maps)
        fraction = _MIN_EXPLAINED_FRACTION + _EXPLAINED_FRACTION_PER_SHARPENING * abs(sharpening)
        is_explained = scene_codes.any() & (remaining_error < (1 - fraction) * initial_error)
        is_explained &= initial_error > _MIN_DIFFERING_AREA
        distances = abs(self.sharpenings - sharpening)
        belief_code = jnp.where(belief_codes, distances, jnp.inf).argmin()
        belief_change = EncodedOperator(belief_code, scene_change.at, jnp.zeros(ARGUMENT_COUNT))
        operator = tree_select(is_explained | ~belief_codes.any(), scene_change, belief_change)
        return Explanation(operator, initial_error, remaining_error)

    def _fit_code(
        self, code: Int[Array, ""], candidates: Candidates, region: NewRegion
    ) -> tuple[EncodedOperator, Float[Array, ""]]:
        """Return the most probable operator of one code, and its unnormalized log posterior."""
        component = tree_take(self.components, code)
        structure = get_structure(component.structure)
        posterior = compute_posterior(component, candidates)
        is_eligible = candidates.structure == component.structure
        index = jnp.where(is_eligible, posterior.log_likelihood, -jnp.inf).argmax()
        coordinates = component.mean + component.loadings @ posterior.latents[index]
        color_vector = compute_unit_vectors(candidates.color[index], self.family.colors)
        arguments = jnp.zeros(ARGUMENT_COUNT).at[COORDINATE_ARGUMENTS].set(coordinates)
        arguments = arguments.at[COLOR_ARGUMENTS].set(color_vector * structure.sets_color)
        arguments = arguments.at[RADIUS_ARGUMENTS].add(region.radii * ~structure.has_source)
        score = posterior.log_likelihood[index] + jnp.log(self.codebook.counts[code])
        return EncodedOperator(code, candidates.at[index], arguments), score

    @use_float32_matmul
    def _project_coordinates(
        self, coordinates: Float[Array, "6"], code: Int[Array, ""]
    ) -> Float[Array, "6"]:
        """Return the point in the subspace of `code` that is nearest to `coordinates`."""
        _, mean, loadings = tree_take(self.components, code)
        variances = jnp.maximum((loadings**2).sum(axis=0), 1e-12)
        return mean + loadings @ ((coordinates - mean) @ loadings / variances)
