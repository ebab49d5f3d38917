"""Measures the fraction of the devices' peak arithmetic rate that M's training achieves."""

import time

import jax

from secondsight.core.devices import get_devices, time_call, uses_accelerator
from secondsight.core.edits import Edit
from secondsight.core.pytrees import tree_take
from secondsight.experiments.pipeline import init_model
from secondsight.experiments.settings import PresetName, build_preset
from secondsight.experiments.simulated_data import SimulatedData
from secondsight.experiments.training_keys import TrainingKeys
from secondsight.forward_models.family import Belief
from secondsight.metacog.model import Editor, build_family
from secondsight.metacog.training import (
    STEPS_PER_REPORT,
    Example,
    get_training_dtype,
    iterate_example_batches,
    train,
)

TRAINING_SCENE_COUNT = 256
TIMED_STEP_COUNT = 4 * STEPS_PER_REPORT
TRAINING_FLOPS_PER_FORWARD_FLOP = 3  # a backward pass costs twice as much as a forward pass
CPU_MATRIX_SIZE = 2048
ACCELERATOR_MATRIX_SIZE = 8192
MATMUL_REPEAT_COUNT = 5


def measure_training_throughput() -> dict[str, str | float]:
    """Time the editor's training, and compare its arithmetic rate with a large matrix product's.

    The editor is that of the `gpu` preset on an accelerator, and of `shipped` on a CPU.

    Returns:
        A row with the keys `preset`, `examples` (training examples per second), `matrix` (the
        product's FLOP/s, over all devices) and `share` (training's FLOP/s divided by that).
    """
    preset_name: PresetName = "gpu" if uses_accelerator() else "shipped"
    # The steps up to the first report include compilation, so they are not timed.
    settings = build_preset(
        preset_name,
        experience={"scenes": TRAINING_SCENE_COUNT},
        editor={"steps": STEPS_PER_REPORT + TIMED_STEP_COUNT},
    )
    keys = TrainingKeys.from_seed(settings.seed)
    family = build_family(settings.model)
    editor = init_model(settings.model, keys.initialization, family).edit
    generator = SimulatedData.from_settings(settings, family).build_main_data().edit_generator

    reports = train(family, editor, generator, settings.editor, keys.editor)
    report_times = [time.perf_counter() for _ in reports]
    timed_example_count = TIMED_STEP_COUNT * settings.editor.batch_size
    examples_per_second = timed_example_count / (report_times[-1] - report_times[0])

    batch = next(iterate_example_batches(generator, settings.editor, keys.editor))
    forward_flops = _count_forward_flops(editor, tree_take(batch, 0))
    flops_per_example = TRAINING_FLOPS_PER_FORWARD_FLOP * forward_flops
    peak_flop_rate = _measure_matmul_flop_rate() * len(get_devices())
    return {
        "preset": preset_name,
        "examples": examples_per_second,
        "matrix": peak_flop_rate,
        "share": examples_per_second * flops_per_example / peak_flop_rate,
    }


def _count_forward_flops(editor: Editor, example: Example) -> float:
    """Return XLA's count for one example. It is taken on the CPU, to be equal on every device."""

    def apply_editor(editor: Editor, belief: Belief, edit: Edit) -> Belief:
        return editor(belief, edit)

    cpu = jax.local_devices(backend="cpu")[0]
    arguments = jax.device_put((editor, example.belief, example.argument), cpu)
    cost_analysis = jax.jit(apply_editor).lower(*arguments).cost_analysis()
    assert cost_analysis is not None
    return cost_analysis["flops"]


def _measure_matmul_flop_rate() -> float:
    """Return one device's FLOP/s in a large matrix product, in the dtype that training uses."""
    size = ACCELERATOR_MATRIX_SIZE if uses_accelerator() else CPU_MATRIX_SIZE
    # A constant matrix would multiply faster than real data.
    matrix = jax.random.normal(jax.random.key(0), (size, size), get_training_dtype())
    timings = [time_call(lambda: matrix @ matrix)[1] for _ in range(MATMUL_REPEAT_COUNT)]
    return 2 * size**3 / min(timings)
