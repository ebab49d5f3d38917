import jax
import jax.numpy as jnp
import numpy as np

from secondsight import Remove
from secondsight.core.geometry import lattice
from secondsight.core.pytrees import pytree_dataclass
from secondsight.envs.polygons import sense
from secondsight.sim.cases import Case
from secondsight.sim.metrics.recovery import count_recovery_fixations

ABSENT_COLOR = 6


@pytree_dataclass
class ScriptedAgent:
    """After n fixations, predicts the colors in row n of `script`, or in its last row."""

    script: jax.Array

    def init(self, belief):
        return jnp.zeros((), int)

    def act(self, state, key, target):
        return state, jnp.zeros(2)

    def observe(self, state, point, sensation):
        return state + 1

    def expect(self, state, points):
        return jax.nn.one_hot(self.script[jnp.minimum(state, len(self.script) - 1)], 7)


def test_count_recovery_fixations_matches_definition(three_square_scene):
    scene = three_square_scene.to_arrays()
    changed_scene = three_square_scene.apply(Remove((-0.5, 0.5))).to_arrays()
    old = np.asarray(sense(scene, lattice(48)))
    new = np.asarray(sense(changed_scene, lattice(48)))
    changed_cells = np.flatnonzero(old != new)
    unchanged_cells = np.flatnonzero(old == new)
    limit = len(changed_cells) // 4

    def inject_errors(colors, *, inside=0, outside=0):
        colors = colors.copy()
        colors[[*changed_cells[:inside], *unchanged_cells[:outside]]] = ABSENT_COLOR
        return colors

    def count_fixations(*script):
        agent = ScriptedAgent(jnp.array(script))
        case = Case(scene, None)
        return int(count_recovery_fixations(agent, jax.random.key(0), case, changed_scene))

    at_limit = inject_errors(new, inside=limit)
    over_limit = inject_errors(new, inside=limit + 1)
    assert count_fixations(old, new) == 1
    assert count_fixations(old, old, over_limit, at_limit) == 3
    assert count_fixations(old, inject_errors(new, inside=limit, outside=1), new) == 2
    # Only a net increase outside the changed area counts, and a decrease earns no credit.
    inaccurate = inject_errors(old, outside=90)
    assert count_fixations(inaccurate, inject_errors(new, inside=limit, outside=90), new) == 1
    assert count_fixations(inaccurate, over_limit, new) == 2
    assert count_fixations(*[old] * 64, new) == 64
    assert count_fixations(*[old] * 65, new) == 65
