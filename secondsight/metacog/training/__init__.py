"""The training of M's networks. One loop, `train`, serves all of them.

**Examples.** An `Example` is a belief w, an argument O, and target fixations from the scene as it
is after O. An `ExampleGenerator` samples examples inside the compiled step, so there is no stored
data set. Each network has its own generators:

| Network | Argument | Generator |
| --- | --- | --- |
| editor | a named operator | `NamedEditGenerator`, or the simulator's in `sim.teachers` |
| coded editor | a discovered operator | `DiscoveredEditGenerator` |
| reviser | fixations since a surprise | `agents.revision_examples`, where an agent chooses them |
| completer | a few fixations | `CompletionGenerator` |

**Loss.** M's output w' is scored by F's log loss on the targets, so the gradient passes through F
into M. Weights are never compared with target weights. A small penalty bounds the size of w'.

**Chains.** A generator keeps a *chain state* between examples, and is given M's output. It can
make that output the next example's belief, so M trains on its own errors at no extra forward pass.

**Optimizer.** Gradients are clipped, and applied by Muon to hidden matrices and by Adam to the
other parameters, with a linear warmup and decay.

Modules:

- `protocols`: `Example`, `ExampleGenerator` and `SceneSource`.
- `loop`: `train`, its state and its step.
- `optimizer`: the optimizer and the learning-rate schedule.
- `log_examples`: generators that use only the robot's own log.
- `sparse_examples`: sparse fixations, and the completer's generator.
- `post_training_data`: examples for the calibrators and the proposal policy, once M is trained.

`experiments.pipeline` runs the stages of a complete training run in order.
"""

from secondsight.metacog.training.loop import (
    STEPS_PER_REPORT,
    TrainReport,
    TrainState,
    get_training_dtype,
    init_train_state,
    iterate_example_batches,
    train,
)
from secondsight.metacog.training.optimizer import compute_learning_rate_scale
from secondsight.metacog.training.protocols import Example, ExampleGenerator, SceneSource

__all__ = [
    "STEPS_PER_REPORT",
    "Example",
    "ExampleGenerator",
    "SceneSource",
    "TrainReport",
    "TrainState",
    "compute_learning_rate_scale",
    "get_training_dtype",
    "init_train_state",
    "iterate_example_batches",
    "train",
]
