"""Fits one convex region that contains some points and excludes others.

The half-planes start from the region inflation of IRIS (Deits and Tedrake, 2015). Newton's method
then centers each one between the points on its two sides.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from secondsight.forward_models.polytope.evidence import Evidence
from secondsight.forward_models.polytope.units import (
    MAX_EXPONENT,
    PLANE_COUNT,
    compute_plane_distances,
    compute_region_distances,
)

COARSE_STEP_COUNT = 4  # enough to assign fixations to a region
FINE_STEP_COUNT = 16

_INFLATION_ROUND_COUNT = 2
_COVARIANCE_FLOOR = 0.7  # in squared spacings
# A half-plane that excludes no point keeps one of these directions, a golden angle apart.
_SPARE_ANGLES = np.arange(PLANE_COUNT, dtype=np.float32) * np.float32(np.pi * (3 - 5**0.5))
_SPARE_OFFSET = 4.0

_BAND_FRACTION = 1 / 5  # of the points, nearest to the boundary, that Newton's method uses
_MIN_BAND_SIZE = 128
# Slopes are in logits per spacing.
_INITIAL_SLOPE = 5.0
_ANNEALING_SPEED = 1.5  # the slopes are final for the last third of the steps
_BASE_SLOPE = 4.0
_SLOPE_PER_SUPPORT = 0.8
_POSITIVE_OUTLIER_LIKELIHOOD = 0.01
_MIN_NEGATIVE_OUTLIER_LIKELIHOOD = 1e-6
_MISFIT_CURVATURE = 0.1
_OFFSET_DAMPING = 0.05
_ANGLE_DAMPING = 0.03
_MAX_OFFSET_STEP = 0.5  # in spacings
_MAX_ANGLE_STEP = 0.2


class Region(NamedTuple):
    """A convex region. `Units` defines the fields."""

    center: Float[Array, "*batch 2"]
    angles: Float[Array, "*batch planes"]
    offsets: Float[Array, "*batch planes"]
    slopes: Float[Array, "*batch planes"]

    def compute_distances(self, points: Float[Array, "n 2"]) -> Float[Array, "*batch n"]:
        """Return each point's largest signed distance from a half-plane: negative inside."""
        distances = compute_plane_distances(self.center, self.angles, self.offsets, points)
        return compute_region_distances(distances)

    def shrink_to(
        self, points: Float[Array, "n 2"], is_member: Bool[Array, "n"], *, margin: Float[Array, ""]
    ) -> "Region":
        """Move inward each half-plane that is more than `margin` from all members."""
        distances = compute_plane_distances(self.center, self.angles, self.offsets, points)
        slack = -jnp.where(is_member[None], distances, -2 * _SPARE_OFFSET).max(axis=1)
        return self._replace(offsets=self.offsets - jnp.maximum(slack - margin, 0))


class RegionTask(NamedTuple):
    """The points that a region should contain and exclude. All others may lie on either side.

    Attributes:
        is_seed: The positive points from whose mean and covariance the region grows.
        is_positive: The points to contain.
        is_negative: The points to exclude.
    """

    is_seed: Bool[Array, "n"]
    is_positive: Bool[Array, "n"]
    is_negative: Bool[Array, "n"]


def compute_mean(
    values: Float[Array, "*batch n"], mask: Bool[Array, "n"]
) -> Float[Array, "*batch"]:
    """Average the last axis where `mask` is true. The mean of no values is 0."""
    mask = mask.reshape(*(1,) * (values.ndim - 1), -1)
    return jnp.where(mask, values, 0).sum(axis=-1) / jnp.maximum(mask.sum(), 1)


def fit_region(evidence: Evidence, task: RegionTask, *, step_count: int) -> Region:
    """Inflate a region from the task's seed, and refine it by `step_count` Newton steps."""
    spacing = compute_mean(evidence.spacings, task.is_seed) + 1e-6
    is_obstacle = task.is_negative & evidence.is_trusted

    def run_round(_index: Array, carry: tuple[Region, Array]) -> tuple[Region, Array]:
        _, is_enclosed = carry
        region = inflate_region(evidence.points, is_enclosed, is_obstacle, spacing)
        is_inside = task.is_positive & (region.compute_distances(evidence.points) < 0)
        return region, jnp.where(is_inside.any(), is_inside, is_enclosed)

    placeholder = Region(jnp.zeros(2), *jnp.zeros((3, PLANE_COUNT)))
    region, _ = jax.lax.fori_loop(0, _INFLATION_ROUND_COUNT, run_round, (placeholder, task.is_seed))
    return _refine_region(region, evidence, task, spacing, step_count=step_count)


def inflate_region(
    points: Float[Array, "n 2"],
    is_enclosed: Bool[Array, "n"],
    is_obstacle: Bool[Array, "n"],
    spacing: Float[Array, ""],
) -> Region:
    """Grow the enclosed points' covariance ellipse, with a tangent at each obstacle it meets."""
    center = compute_mean(points.T, is_enclosed)
    x, y = points.T - center[:, None]
    xx, xy, yy = compute_mean(jnp.stack([x * x, x * y, y * y]), is_enclosed)
    floor = _COVARIANCE_FLOOR * spacing**2
    normals = jnp.stack([(yy + floor) * x - xy * y, (xx + floor) * y - xy * x])
    squared_radii = jnp.where(is_obstacle, normals[0] * x + normals[1] * y, jnp.inf)

    def should_continue(carry: tuple[Array, Array, Array]) -> Array:
        index, remaining_radii, _ = carry
        return (index < PLANE_COUNT) & (remaining_radii.min() < jnp.inf)

    def add_plane(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, remaining_radii, rows = carry
        row = remaining_radii.argmin()
        heights = normals[0, row] * (x - x[row]) + normals[1, row] * (y - y[row])
        return index + 1, jnp.where(heights < 0, remaining_radii, jnp.inf), rows.at[index].set(row)

    initial = (jnp.zeros((), int), squared_radii, jnp.zeros(PLANE_COUNT, int))
    plane_count, _, rows = jax.lax.while_loop(should_continue, add_plane, initial)
    is_used = jnp.arange(PLANE_COUNT) < plane_count
    angles = jnp.where(is_used, jnp.arctan2(normals[1, rows], normals[0, rows]), _SPARE_ANGLES)
    offsets = jnp.cos(angles) * x[rows] + jnp.sin(angles) * y[rows] - 1e-3 * spacing
    slopes = jnp.full(PLANE_COUNT, _BASE_SLOPE / spacing)
    return Region(center, angles, jnp.where(is_used, offsets, _SPARE_OFFSET), slopes)


def _refine_region(
    region: Region,
    evidence: Evidence,
    task: RegionTask,
    spacing: Float[Array, ""],
    *,
    step_count: int,
) -> Region:
    """Minimize a robust log loss. Each slope rises with the negatives that support its plane."""
    points = evidence.points
    band_size = min(len(points), max(_MIN_BAND_SIZE, int(_BAND_FRACTION * len(points))))
    is_used = task.is_positive | task.is_negative
    closeness = jnp.where(is_used, -abs(region.compute_distances(points)), -jnp.inf)
    _, rows = jax.lax.top_k(closeness, band_size)
    x, y = ((points[rows] - region.center[None]) / spacing).T[:, None]
    is_positive = task.is_positive[rows][None]
    is_negative = task.is_negative[rows][None]
    # Another unit may explain a positive point that is left out, but only noise a negative one.
    outlier_likelihoods = jnp.where(
        is_negative & evidence.is_trusted[rows][None],
        _MIN_NEGATIVE_OUTLIER_LIKELIHOOD + evidence.noise_rate / 8,
        _POSITIVE_OUTLIER_LIKELIHOOD + evidence.noise_rate,
    )

    def run_step(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        angles, offsets, final_slopes = carry
        progress = jnp.minimum(_ANNEALING_SPEED * step / step_count, 1)
        slopes = _INITIAL_SLOPE * (final_slopes / _INITIAL_SLOPE) ** progress
        cosines, sines, slopes = jax.lax.optimization_barrier(
            (jnp.cos(angles), jnp.sin(angles), slopes)
        )
        distances = cosines[:, None] * x + sines[:, None] * y - offsets[:, None]
        laterals = cosines[:, None] * y - sines[:, None] * x
        odds = jnp.exp(jnp.clip(slopes[:, None] * distances, -MAX_EXPONENT, MAX_EXPONENT))
        total_odds = odds.sum(axis=0, keepdims=True)
        coverage = 1 / (1 + total_odds)
        likelihood = is_positive * coverage + is_negative * (1 - coverage)
        weight = likelihood / (likelihood + outlier_likelihoods)
        shares = odds / total_odds
        residuals = shares * (weight * (is_positive - coverage))
        point_curvatures = coverage * (1 - coverage) + _MISFIT_CURVATURE * (1 - likelihood)
        curvatures = shares * (weight * point_curvatures)
        supports = shares * (is_negative & (abs(distances.max(axis=0, keepdims=True)) < 1))

        offset_steps, angle_steps = _solve_newton_steps(
            residuals, curvatures, laterals, offsets, slopes
        )
        supported_slopes = _BASE_SLOPE + _SLOPE_PER_SUPPORT * supports.sum(axis=1)
        return angles + angle_steps, offsets + offset_steps, supported_slopes

    initial = (region.angles, region.offsets / spacing, region.slopes * spacing)
    angles, offsets, slopes = jax.lax.fori_loop(0, step_count, run_step, initial)
    return Region(region.center, angles, offsets * spacing, slopes / spacing)


def _solve_newton_steps(
    residuals: Float[Array, "planes n"],
    curvatures: Float[Array, "planes n"],
    laterals: Float[Array, "planes n"],
    offsets: Float[Array, "planes"],
    slopes: Float[Array, "planes"],
) -> tuple[Float[Array, "planes"], Float[Array, "planes"]]:
    """Solve each half-plane's damped 2 x 2 system, and return its bounded offset and angle steps.

    Args:
        residuals: The derivative of each point's log likelihood by each half-plane's logit.
        curvatures: The corresponding second derivatives, negated.
        laterals: The position of each point along each half-plane's boundary.
        offsets: The half-planes' offsets, which give an angle its lever.
        slopes: Their logits per unit of distance.
    """
    offset_gradient = residuals.sum(axis=1)
    angle_gradient = -(residuals * laterals).sum(axis=1)
    offset_curvature = curvatures.sum(axis=1) + _OFFSET_DAMPING
    cross_curvature = -(curvatures * laterals).sum(axis=1)
    angle_curvature = (curvatures * laterals**2).sum(axis=1) + _ANGLE_DAMPING * (1 + offsets**2)
    scale = 1 / (slopes * (offset_curvature * angle_curvature - cross_curvature**2))
    offset_steps = scale * (angle_curvature * offset_gradient - cross_curvature * angle_gradient)
    angle_steps = scale * (offset_curvature * angle_gradient - cross_curvature * offset_gradient)
    excess = jnp.maximum(abs(offset_steps) / _MAX_OFFSET_STEP, abs(angle_steps) / _MAX_ANGLE_STEP)
    step_scale = 1 / jnp.maximum(excess, 1)
    return step_scale * offset_steps, step_scale * angle_steps
