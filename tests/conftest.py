"""Test scheduling, JAX configuration and the fixtures that several packages share.

Only `secondsight.core` is imported at module level, so that a package's tests load no higher layer.
"""

import os
from pathlib import Path

import jax
import numpy as np
import pytest

import secondsight as ss
from secondsight.core.compilation import (
    MIN_CACHED_COMPILE_SECONDS,
    enable_gpu_determinism,
    reduce_cpu_optimization,
)
from secondsight.core.constants import TASK_ENTRY_POINTS
from secondsight.core.geometry import lattice

jax.config.update("jax_numpy_rank_promotion", "raise")
reduce_cpu_optimization()  # the tests spend most of their time compiling
os.environ["SECONDSIGHT_CACHE_DIR"] = ""  # `ss.evaluate` must run its baselines, and store nothing
enable_gpu_determinism()  # XLA_FLAGS is part of the cache key, and the command line adds this flag

DATA_DIRECTORY = Path(__file__).parent / "data"
MAX_MEMORY_MAP_COUNT = 30_000

# Test files, by stem.
# These share compiled solvers.
SOLVE_FILES = {"test_examples", "test_langevin", "test_solver"}
LONGEST_FILES = {"test_grounded_run", "test_studies", *SOLVE_FILES}
UNGROUPED_FILES = {"test_cluster", "test_studies"}  # their tests are long and share little


def pytest_configure(config):
    """Share one compilation cache among workers, subprocesses and later runs."""
    directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_CACHED_COMPILE_SECONDS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send tests that share a fixture or compiled code to one worker. The default is by file."""
    for item in items:
        if uses_trained_run(item):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.long)
            item.add_marker(pytest.mark.optimized)
            item.add_marker(pytest.mark.xdist_group("trained_run"))
        elif item.path.stem not in UNGROUPED_FILES:
            group = "solve" if item.path.stem in SOLVE_FILES else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))
    # The longest tests start first, so that no worker is left with one at the end.
    items.sort(key=lambda item: (not uses_trained_run(item), item.path.stem not in LONGEST_FILES))


def uses_trained_run(item):
    return "trained_run" in item.fixturenames


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Disable XLA's optimizations, unless the test is marked `optimized`.

    Unoptimized code compiles in two thirds of the time, and runs 3 to 10 times slower.
    """
    is_unoptimized = item.get_closest_marker("optimized") is None
    jax.config.update("jax_disable_most_optimizations", is_unoptimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_unoptimized)  # for subprocesses


@pytest.fixture(scope="module", autouse=True)
def _free_compiled_code():
    """Clear JAX's caches before its kernels reach Linux's limit of 65,530 memory maps."""
    yield
    maps_path = Path("/proc/self/maps")
    if maps_path.exists() and maps_path.read_bytes().count(b"\n") > MAX_MEMORY_MAP_COUNT:
        jax.clear_caches()


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """One short training run of a grid. It has the shapes of `mind`, to share compiled code."""
    from secondsight.experiments.run import execute_run
    from secondsight.experiments.settings import build_preset

    settings = build_preset(
        model=build_preset("shipped", model={"family": "grid"}).model.model_dump(),
        experience={"changes": 384, "scenes": 512},
        editor={"steps": 300, "batch": 16, "rate": 0.01},
        operators={"steps": 300, "batch": 16, "rate": 0.01},
        reviser={"steps": 400, "batch": 16, "rate": 0.01},
        completer={"steps": 25, "batch": 8},
        practice={"beliefs": 16, "lives": 1, "searches": 16, "plans": 16, "steps": 400},
        evaluation=dict.fromkeys(("edits", "recovery", "solve", "abduction", "calibration"), 16),
    )
    return execute_run(settings, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def mind():
    """The shipped grid model."""
    return ss.Mind.load(family="grid")


@pytest.fixture(scope="session")
def polytope_mind():
    """The shipped polytope model."""
    return ss.Mind.load(family="polytope")


@pytest.fixture(scope="session")
def task_options():
    """Options for each task, by name. Think gets a tiny model, which compiles faster."""
    think_options = {"run": str(DATA_DIRECTORY / "model-v1")}
    return {name: think_options if name == "Think-v0" else {} for name in TASK_ENTRY_POINTS}


@pytest.fixture(scope="session")
def scripted_scene_path():
    """The path, as a string, of a scene file that has scripted changes."""
    return str(DATA_DIRECTORY / "scene-v1.json")


@pytest.fixture(scope="session")
def make_square():
    """A function that returns the vertices of an axis-aligned square centered at (x, y)."""

    def build_vertices(x, y, half_side=0.3):
        return [
            (x - half_side, y - half_side),
            (x + half_side, y - half_side),
            (x + half_side, y + half_side),
            (x - half_side, y + half_side),
        ]

    return build_vertices


@pytest.fixture(scope="session")
def three_square_scene(make_square):
    """Red at the top left, blue at the bottom right, and green at the bottom left."""
    centers = {"red": (-0.5, 0.5), "blue": (0.5, -0.5), "green": (-0.5, -0.5)}
    return ss.Scene([ss.Polygon(color, make_square(x, y)) for color, (x, y) in centers.items()])


@pytest.fixture(scope="session")
def sample_points():
    """2,048 uniformly random points."""
    return np.random.default_rng(0).uniform(-1, 1, (2048, 2)).astype(np.float32)


@pytest.fixture(scope="session")
def belief(mind, three_square_scene, sample_points):
    """The belief of `mind` about `three_square_scene`."""
    return mind.learn(sample_points, three_square_scene.sense(sample_points))


@pytest.fixture(scope="session")
def grid_points():
    """The points of the 64 x 64 lattice."""
    return np.asarray(lattice(64))
