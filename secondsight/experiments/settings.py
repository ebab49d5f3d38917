"""The settings of a training run, and its presets. This module imports neither JAX nor `envs`.

A field's docstring is its help text on the command line, and its alias is its flag.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from secondsight.core.constants import ChangeKindName
from secondsight.core.settings import Settings
from secondsight.metacog.families import DEFAULT_FAMILY
from secondsight.metacog.settings import ModelSettings, TrainingSettings

PresetName = Literal["smoke", "default", "shipped", "long", "gpu"]
TrainingMode = Literal["supervised", "grounded"]

NETWORK_NAMES = ("editor", "operators", "reviser", "completer")
"""M's networks. Each name is a group of `RunSettings`, a checkpoint file and a loss curve."""
FINE_TUNING_NAME = "finishing"
"""The stored name of the checkpoint and the loss curve of the editor's fine-tuning."""
FINE_TUNING_RATE_DIVISOR = 3


class _LogGenerationSettings(Settings):
    change_count: Annotated[int, Field(alias="changes", ge=48, le=250_000)] = 8192
    """Scene changes in the fixation log, which has about 1,500 fixations per change."""
    noise: Annotated[float, Field(ge=0, lt=1)] = 0.002
    """Probability that a sensation is wrong."""
    kinds: Annotated[tuple[ChangeKindName, ...], Field(min_length=1)] = (
        "remove",
        "recolor",
        "move",
        "add",
    )
    """Kinds of change in the fixation log, out of remove, recolor, move, add, rotate and scale."""


class LogSettings(_LogGenerationSettings):
    """The contents of a generated fixation log."""

    color_count: Annotated[int, Field(alias="colors", ge=2, le=32)] = 7
    """Colors in the palette, including the background."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Random seed of the scenes, which are from the training split."""


class ExperienceSettings(_LogGenerationSettings):
    """The data that M is trained on."""

    scene_count: Annotated[int, Field(alias="scenes", ge=1, le=4_000_000)] = 8192
    """Scenes for supervised training, each with a belief fitted to fixations."""
    sparse_fraction: Annotated[float, Field(alias="glimpsed", ge=0, le=1)] = 0.25
    """Fraction of those beliefs that are fitted to fewer than 2,048 fixations, down to none."""
    drawn_fraction: Annotated[float, Field(alias="drawn", ge=0, le=1)] = 0.0
    """Fraction of those scenes that are drawn scenes, with thin walls, small objects and stacks."""
    concave_fraction: Annotated[float, Field(alias="concave", ge=0, le=1)] = 0.0
    """Fraction of the polygons in the editor's main training scenes that are concave."""
    meta_learning_rounds: Annotated[int, Field(alias="rounds", ge=0, le=100_000)] = 256
    """Rounds of meta-learning an MLP's initial weights from the log."""


class PostTrainingSettings(Settings):
    """Fitting of the calibrators, the proposal policy and the gate, after M is trained."""

    belief_count: Annotated[int, Field(alias="beliefs", ge=1, le=100_000)] = 1024
    """Scenes in which the calibrator sees fitted beliefs. As many are used for edited beliefs."""
    episode_count: Annotated[int, Field(alias="lives", ge=1, le=10_000)] = 32
    """Episodes of 256 fixations in each of the gate's two rounds. The calibrator has double."""
    search_count: Annotated[int, Field(alias="searches", ge=1, le=100_000)] = 512
    """Requests that beam search solves, as demonstrations for the proposal policy."""
    plan_count: Annotated[int, Field(alias="plans", ge=1, le=100_000)] = 1024
    """Plans that are executed to fit the plan calibrator, unless the run is grounded."""
    steps: Annotated[int, Field(ge=16)] = 4000
    """Gradient steps for the calibrator. The policy takes 1/4, and the plan calibrator 1/16."""
    fit_gate: Annotated[bool, Field(alias="gate")] = False
    """Also fit and save the learned gate. Otherwise gate="learned" fits one on first use."""


class EvaluationSettings(Settings):
    """Evaluation of the trained model."""

    split: Literal["test", "validation"] = "test"
    """The fixed, held-out scenes to evaluate on. Tune on validation."""
    edit_scene_count: Annotated[int, Field(alias="edits", ge=1, le=100_000)] = 1024
    """Scenes for the metrics of named and discovered operators."""
    recovery_scene_count: Annotated[int, Field(alias="recovery", ge=1, le=100_000)] = 512
    """Scenes for the recovery metric."""
    solve_scene_count: Annotated[int, Field(alias="solve", ge=1, le=100_000)] = 256
    """Scenes for the solve metric."""
    abduction_scene_count: Annotated[int, Field(alias="abduction", ge=1, le=100_000)] = 512
    """Scenes for the abduction metric."""
    calibration_scene_count: Annotated[int, Field(alias="calibration", ge=1, le=10_000)] = 256
    """Scenes for the calibration metric."""


class RunSettings(Settings):
    """Everything that determines the results of a run.

    The default values are those of the grid's `default` preset, and give the meaning of a stored
    file that omits a key. Use `build_preset` for the settings of a new run.
    """

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Random seed of the training scenes and of M's initial weights."""
    grounded: bool = False
    """Train all of M from the fixation log alone, as discovered operators always are."""
    strategy: Literal["weights", "sensations", "inflections"] = "weights"
    """The features by which operator discovery clusters belief transitions."""
    half_precision: bool = False
    """Save M's weights in 16 bits. The run is evaluated as saved."""
    model: ModelSettings = ModelSettings()
    experience: ExperienceSettings = ExperienceSettings()
    editor: TrainingSettings = TrainingSettings(steps=2500)
    """Training of the editor, which applies named operators."""
    fine_tuning_steps: Annotated[int, Field(alias="finishing_steps", ge=0)] = 0
    """Further steps for the editor on scenes with concave shapes, which a long training needs."""
    operators: TrainingSettings = TrainingSettings(steps=2500)
    """Training of the discovered operators and their inverse."""
    reviser: TrainingSettings = TrainingSettings(steps=1200, learning_rate=0.01)
    """Training of the reviser, which updates a belief from evidence."""
    completer: TrainingSettings = TrainingSettings(steps=400, learning_rate=0.015)
    """Training of the completer, which fills in a belief that is fitted to few fixations."""
    post_training: Annotated[PostTrainingSettings, Field(alias="practice")] = PostTrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def training_by_network(self) -> dict[str, TrainingSettings]:
        """The training settings of each name in `NETWORK_NAMES`."""
        groups = (self.editor, self.operators, self.reviser, self.completer)
        return dict(zip(NETWORK_NAMES, groups, strict=True))

    @property
    def fine_tuning(self) -> TrainingSettings:
        """The editor's settings, with `fine_tuning_steps` and a lower learning rate."""
        learning_rate = self.editor.learning_rate / FINE_TUNING_RATE_DIVISOR
        return self.editor.model_copy(
            update={"steps": self.fine_tuning_steps, "learning_rate": learning_rate}
        )

    @property
    def log_settings(self) -> LogSettings:
        """The settings of the log that the run generates if it is not given one."""
        return LogSettings(
            change_count=self.experience.change_count,
            noise=self.experience.noise,
            kinds=self.experience.kinds,
            color_count=self.model.colors,
            seed=self.seed,
        )

    @property
    def training_mode(self) -> TrainingMode:
        """The label that every table and figure of this run carries."""
        return "grounded" if self.grounded else "supervised"


_FULL_POST_TRAINING = {
    "beliefs": 3072,
    "lives": 96,
    "searches": 1024,
    "plans": 3072,
    "steps": 12000,
    "gate": True,
}
PRESETS: dict[PresetName, dict[str, object]] = {
    "smoke": {
        "model": {"width": 8},
        "experience": {"changes": 48, "scenes": 64, "rounds": 4},
        "editor": {"steps": 50, "batch": 8},
        "operators": {"steps": 50, "batch": 8},
        "reviser": {"steps": 50, "batch": 8},
        "completer": {"steps": 50, "batch": 8},
        "practice": {"beliefs": 8, "lives": 2, "searches": 8, "plans": 8, "steps": 40},
        "evaluation": {"edits": 8, "recovery": 8, "solve": 8, "abduction": 8, "calibration": 8},
    },
    "default": {},
    "shipped": {
        "half_precision": True,
        "model": {"width": 32, "codes": 24},
        "experience": {"changes": 12288, "scenes": 24576},
        "editor": {"steps": 18000, "rate": 0.004},
        "finishing_steps": 2000,
        "operators": {"steps": 4500, "rate": 0.006},
        "reviser": {"steps": 14000, "rate": 0.004},
        "completer": {"steps": 4000, "rate": 0.01},
        "practice": _FULL_POST_TRAINING,
    },
    "long": {
        "model": {"width": 32},
        "experience": {"changes": 32768, "scenes": 65536},
        "editor": {"steps": 30000, "rate": 0.004},
        "finishing_steps": 4000,
        "operators": {"steps": 30000, "rate": 0.004},
        "reviser": {"steps": 30000, "rate": 0.004},
        "completer": {"steps": 10000, "rate": 0.007},
        "practice": _FULL_POST_TRAINING,
    },
    "gpu": {
        "model": {"width": 48, "codes": 24},
        "experience": {"changes": 16384, "scenes": 65536},
        "editor": {"steps": 4500, "batch": 256},
        "finishing_steps": 500,
        "operators": {"steps": 2000, "batch": 256},
        "reviser": {"steps": 4000, "batch": 256, "rate": 0.007},
        "completer": {"steps": 1000, "batch": 256, "rate": 0.01},
        "practice": _FULL_POST_TRAINING,
    },
}
"""The values that each preset overrides, by stored key, unless `PRESETS_BY_FAMILY` has others."""

_POLYTOPE_SCENE_FRACTIONS = {"drawn": 0.15, "concave": 0.1}
POLYTOPE_PRESETS: dict[PresetName, dict[str, object]] = {
    "smoke": PRESETS["smoke"]
    | {"experience": {"changes": 48, "scenes": 64, **_POLYTOPE_SCENE_FRACTIONS}},
    "default": {
        "model": {"width": 32},
        "experience": {"changes": 512, "scenes": 1536, **_POLYTOPE_SCENE_FRACTIONS},
        "editor": {"steps": 600, "rate": 0.01},
        "completer": {"steps": 300, "rate": 0.01},
        "practice": {"beliefs": 128, "lives": 4, "searches": 192, "plans": 256, "steps": 2000},
        "evaluation": {
            "edits": 512,
            "recovery": 128,
            "solve": 128,
            "abduction": 128,
            "calibration": 64,
        },
    },
    "shipped": {
        "half_precision": True,
        "model": {"width": 32},
        "experience": {"changes": 1536, "scenes": 5120, **_POLYTOPE_SCENE_FRACTIONS},
        "editor": {"steps": 2000, "rate": 0.01},
        "finishing_steps": 800,
        "completer": {"steps": 2400, "rate": 0.01},
        "practice": {"beliefs": 384, "lives": 16, "searches": 512, "plans": 512, "gate": True},
        "evaluation": {"recovery": 256, "abduction": 256, "calibration": 128},
    },
    "long": {
        "model": {"width": 32},
        "experience": {"changes": 8192, "scenes": 32768, **_POLYTOPE_SCENE_FRACTIONS},
        "editor": {"steps": 20000},
        "completer": {"steps": 10000},
        "practice": _FULL_POST_TRAINING,
    },
    "gpu": {
        "model": {"width": 48},
        "experience": {"changes": 8192, "scenes": 32768, **_POLYTOPE_SCENE_FRACTIONS},
        "editor": {"steps": 4500, "batch": 256},
        "completer": {"steps": 2000, "batch": 256},
        "practice": _FULL_POST_TRAINING,
    },
}
PRESETS_BY_FAMILY = {"polytope": POLYTOPE_PRESETS}
"""The families that have their own table, which replaces `PRESETS`."""


def build_preset(name: PresetName = "default", **overrides: object) -> RunSettings:
    """Return the settings of a preset, as in `build_preset("smoke", editor={"steps": 10})`.

    Args:
        name: A key of `PRESETS`.
        overrides: Values by stored key. A dictionary overrides only the keys that it has.
    """
    return build_run_settings(name, overrides)


def build_run_settings(preset_name: PresetName, *layers: Mapping[str, object]) -> RunSettings:
    """Apply `layers` to the preset of the family that they select, or of `DEFAULT_FAMILY`.

    Raises:
        ValidationError: If a key is unknown or a value is invalid.
    """
    layers = ({"model": {"family": DEFAULT_FAMILY}}, *layers)
    family_name = RunSettings.from_layers(*layers).model.family
    presets = PRESETS_BY_FAMILY.get(family_name, PRESETS)
    return RunSettings.from_layers(presets[preset_name], *layers)


def migrate_run_config(config: Mapping[str, object]) -> dict[str, object]:
    """Add `practice.gate` to a `config.json` from version 0.1.0, whose runs always fit a gate.

    Args:
        config: Values by stored key. Unless it lists every other setting, it is returned as it is.
    """
    defaults = RunSettings().model_dump()
    practice = config.get("practice")
    if (
        config.keys() == defaults.keys()
        and isinstance(practice, dict)
        and practice.keys() == defaults["practice"].keys() - {"gate"}
    ):
        return {**config, "practice": practice | {"gate": True}}
    return dict(config)
