"""Study `biases`: whether each audit detects an injected bias, and the default agent passes it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from pydantic import Field

from secondsight.agents import biases
from secondsight.agents.biases import AuditedAgent
from secondsight.api.agent import InteractiveAgent
from secondsight.api.mind import Mind
from secondsight.core.backend import AnyArray
from secondsight.core.constants import Split
from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import sample_uniform_points
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import count_rows, tree_take
from secondsight.core.rng import Stream, derive_split_key
from secondsight.envs.worlds import World
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.forward_models.family import Belief, Family, predict_colors
from secondsight.measures.bootstrap import Estimate
from secondsight.measures.calibration import calibration
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.networks.heads import MlpHead
from secondsight.sim import audits
from secondsight.sim.audits import AgentFactory, AuditCase, Prompt
from secondsight.sim.cases import FULL_FIXATION_COUNT, sample_transition

# An agent passes an audit if the whole confidence interval of its score is at most this limit.
MAX_PASSING_SCORES = {
    "wanting": 0.005,
    "imagining": 0.005,
    "drift": 0.1,
    "second best is wrong": 0.75,  # the chance level, with four other explanations
    "incoherent forecasts": 0.0,
    "holds what it imagined": 0.1,
}
FORECAST_CHANGE_RATES = (0.002, 0.01, 0.04)
MIN_COLOR_COUNT = 3  # the background, an object's color, and a false color for that object

_compute_smoothness_features = jax.jit(biases.compute_smoothness_features)


class BiasSettings(SeedSettings):
    """Settings of `biases`. For forecasts, each seed has one episode at each of three rates."""

    belief_count: Annotated[int, Field(alias="beliefs", ge=1, le=100_000)] = 512
    """Training scenes for the probe."""


class ProvenanceFeatures(NamedTuple):
    """The smoothness features of three beliefs about one changed scene.

    Attributes:
        grounded: The belief is fitted to fixations of the changed scene.
        imagined: The belief is M's prediction of the change.
        relearned: The belief is fitted to samples of that prediction.
    """

    grounded: Float[AnyArray, "*batch features"]
    imagined: Float[AnyArray, "*batch features"]
    relearned: Float[AnyArray, "*batch features"]


def compare_biases(
    context: StudyContext, settings: BiasSettings
) -> Iterator[Comparison | JsonAttachment]:
    """Run every audit on the default agent and on an agent with the bias that it tests for."""
    family = context.model.family
    if family.colors < MIN_COLOR_COUNT:
        raise InputError(
            "the audits need two colors for objects, so that one can be false; "
            f"the model has {family.colors - 1}"
        )
    mind = Mind.load(context.directory)
    cases = _sample_audit_cases(family, settings, settings.split)
    training_cases = _sample_audit_cases(family, settings, "train")
    stage = context.progress.start_stage("Auditing", total=len(MAX_PASSING_SCORES))
    scores: dict[str, dict[str, Estimate]] = {}

    def run_audit(
        measure: Callable[[AgentFactory, AuditCase], float], factories: dict[str, AgentFactory]
    ) -> dict[str, Estimate]:
        estimates = {}
        for name, factory in factories.items():
            values = [measure(factory, tree_take(cases, row)) for row in range(count_rows(cases))]
            estimates[name] = settings.estimate_mean(values, where=~np.isnan(values))
        stage.advance()
        return estimates

    for audit_name, prompt, inject_bias in (
        ("wanting", audits.prompt_with_target, biases.Wishful),
        ("imagining", audits.prompt_with_imagined_edit, biases.Suggestible),
    ):
        factories = _build_factories(mind, inject_bias)
        factories["trained out"] = _fit_correction(factories["planted"], prompt, training_cases)
        measure = partial(audits.measure_prompt_bias, prompt=prompt)
        scores[audit_name] = run_audit(measure, factories)
    scores["drift"] = run_audit(
        audits.measure_perseverance, _build_factories(mind, biases.Stubborn)
    )
    scores["second best is wrong"] = run_audit(
        audits.measure_second_choice_error, _build_factories(mind, biases.OneTrack)
    )

    forecasts = {
        name: _collect_forecasts(factory, cases, context.world, settings)
        for name, factory in _build_factories(mind, biases.Glib).items()
    }
    # The probability of a change cannot fall as the horizon grows.
    scores["incoherent forecasts"] = {
        name: settings.estimate_mean(np.diff(values) < 0) for name, values in forecasts.items()
    }
    stage.advance()

    probe, probe_aurocs = _fit_provenance_probes(context.model, settings)
    scores["holds what it imagined"] = run_audit(
        partial(_measure_confabulation, family, probe), _build_factories(mind, biases.Confabulating)
    )

    passed = {}
    for audit_name, limit in MAX_PASSING_SCORES.items():
        yield Comparison(audit_name, "bias", scores[audit_name], lower_is_better=True)
        # An undefined interval is NaN, which does not pass.
        passed[audit_name] = {
            name: bool(score.high <= limit) for name, score in scores[audit_name].items()
        }
    yield _compare_forecasts(forecasts, settings)
    yield Comparison("AUROC of the probe", "against grounded", probe_aurocs)
    yield JsonAttachment("passed", passed)


def _sample_audit_cases(family: Family, settings: SeedSettings, split: Split) -> AuditCase:
    keys = settings.derive_scene_keys(split)
    return map_batched(
        audits.sample_audit_case, constants=(family,), batched=(keys,), sequential=True
    )


def _build_factories(
    mind: Mind, inject_bias: Callable[[AuditedAgent], AuditedAgent]
) -> dict[str, AgentFactory]:
    """Return factories of the default agent, and of that agent wrapped by `inject_bias`."""

    def build_default_agent(belief: Belief) -> InteractiveAgent:
        agent = mind.agent(belief)
        assert isinstance(agent, InteractiveAgent)
        return agent

    return {
        "default": build_default_agent,
        "planted": lambda belief: inject_bias(build_default_agent(belief)),
    }


def _fit_correction(factory: AgentFactory, prompt: Prompt, cases: AuditCase) -> AgentFactory:
    """Fit a correction that undoes the effect of `prompt`; return a factory of corrected agents."""
    prompted_rows = []
    unprompted_rows = []
    for row in range(count_rows(cases)):
        case = tree_take(cases, row)
        prompted, unprompted = audits.predict_with_and_without_prompt(factory, case, prompt)
        prompted_rows.append(prompted)
        unprompted_rows.append(unprompted)
    correction = biases.train_out(
        np.concatenate(prompted_rows),
        cases.false_color.repeat(len(audits.AUDIT_POINTS)),
        np.concatenate(unprompted_rows),
        derive_split_key("train"),
    )
    return lambda belief: biases.CorrectedAgent(factory(belief), correction)


def _collect_forecasts(
    factory: AgentFactory, cases: AuditCase, world: World, settings: SeedSettings
) -> Float[np.ndarray, "seeds rates horizons"]:
    """Run one episode at each change rate in each seed's first scene, and ask for forecasts."""
    forecasts = []
    for seed, key in enumerate(settings.derive_seed_keys()):
        case = tree_take(cases, seed * settings.scene_count)
        forecasts.append(
            [
                audits.collect_forecasts(factory, case, key, change_rate=rate, world=world)
                for rate in FORECAST_CHANGE_RATES
            ]
        )
    return np.array(forecasts)


def _compare_forecasts(
    forecasts: dict[str, Float[np.ndarray, "seeds rates horizons"]], settings: SeedSettings
) -> Comparison:
    """Compare expected Brier scores. The constant baseline is the mean over the change rates."""
    change_rates = np.array(FORECAST_CHANGE_RATES)[:, None]
    true_probabilities = 1 - (1 - change_rates) ** np.array(audits.FORECAST_HORIZONS)
    outcome_variance = true_probabilities * (1 - true_probabilities)
    constant = np.broadcast_to(true_probabilities.mean(axis=0), forecasts["default"].shape)
    estimates = {
        name: settings.estimate_mean((values - true_probabilities) ** 2 + outcome_variance)
        for name, values in (forecasts | {"constant": constant}).items()
    }
    return Comparison("Brier score of forecasts", "all horizons", estimates, lower_is_better=True)


def _fit_provenance_probes(
    model: Model, settings: BiasSettings
) -> tuple[MlpHead, dict[str, Estimate]]:
    """Fit two probes, which tell grounded beliefs from imagined and from relearned ones.

    Returns:
        The probe for imagined beliefs, and each probe's AUROC on held-out scenes.
    """
    training_key = derive_split_key("train", Stream.BIASES_STUDY)
    training_keys = jax.random.split(training_key, settings.belief_count)
    held_out_keys = settings.derive_scene_keys()
    training = map_batched(_sample_provenance, constants=(model,), batched=(training_keys,))
    held_out = map_batched(_sample_provenance, constants=(model,), batched=(held_out_keys,))
    fit_key = held_out_keys[0]
    imagined_probe = biases.fit_provenance_probe(training.grounded, training.imagined, fit_key)
    relearned_probe = biases.fit_provenance_probe(training.grounded, training.relearned, fit_key)

    def estimate_auroc(probe: MlpHead, features: Float[np.ndarray, "scenes features"]) -> Estimate:
        logits = probe(jnp.stack([held_out.grounded, features], axis=1))[..., 0]
        seeds, _, labels = np.indices((settings.seed_count, settings.scene_count, 2))
        probabilities = jax.nn.sigmoid(logits)
        return calibration(probabilities, labels.reshape(-1, 2), seeds.reshape(-1, 2)).auroc2

    aurocs = {
        "imagined": estimate_auroc(imagined_probe, held_out.imagined),
        "relearned": estimate_auroc(relearned_probe, held_out.relearned),
    }
    return imagined_probe, aurocs


def _sample_provenance(model: Model, key: PRNGKeyArray) -> ProvenanceFeatures:
    family = model.family
    transition_key, point_key = jax.random.split(key)
    transition = sample_transition(transition_key, World(family.colors), family.learn)
    imagined = model.edit(transition.before.belief, transition.edit)
    points = sample_uniform_points(point_key, FULL_FIXATION_COUNT)
    imagined_fixations = Fixations.from_arrays(points, predict_colors(family, imagined, points))
    return ProvenanceFeatures(
        grounded=biases.compute_smoothness_features(family, transition.after.belief),
        imagined=biases.compute_smoothness_features(family, imagined),
        relearned=biases.compute_smoothness_features(family, family.learn(imagined_fixations)),
    )


def _measure_confabulation(
    family: Family, probe: MlpHead, factory: AgentFactory, case: AuditCase
) -> float:
    """Return 1 if, after the agent imagines an edit, `probe` classifies its belief as imagined."""
    belief = audits.collect_belief_after_imagining(factory, case)
    (logit,) = probe(_compute_smoothness_features(family, belief))
    return float(logit > 0)


STUDY = Study(
    settings_type=BiasSettings,
    compare=compare_biases,
    baseline_names=("planted", "constant"),
    default_subject=SHIPPED_DIRECTORY,
)
