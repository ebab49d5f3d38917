"""Study `teams`: what a team gains by pooling answers, by opting in, and by interacting.

Each member fixates only its own square window of the scene.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from scipy.special import ndtri

from secondsight.agents.teams import interaction, pooling
from secondsight.agents.teams.pooling import Members, PooledAnswer
from secondsight.core.backend import AnyArray
from secondsight.core.fixations import Fixations
from secondsight.core.palette import BACKGROUND
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import tree_merge_axes, tree_take
from secondsight.envs.polygons import Polygons
from secondsight.envs.worlds import World, sample_scene
from secondsight.experiments.results import Comparison
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.measures.bootstrap import Estimate
from secondsight.measures.calibration import calibration
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.cases import draw_case, sample_fixations, sample_visible_edit
from secondsight.sim.team_scenarios import sample_window_points, sense_per_member

INTERACTING = "interacting"
TEAM_SIZE = 5
WINDOW_SIZE = 1.1
FIXATIONS_PER_MEMBER = 96
FIXATIONS_AFTER_CHANGE = 16
QUESTION_COUNT = 1024  # points at which a team is asked for the color
# Each member's reported probabilities are raised to its exponent, so 1 is calibrated.
CONFIDENCE_EXPONENTS = {
    "still, candid": (1.0,) * TEAM_SIZE,
    "still, mixed bravado": (0.4, 0.6, 1.0, 1.6, 2.5),
}

CROWD_SIZE = 12
CROWD_QUESTION_COUNT = 100
ANSWERS_PER_MEMBER = 25
CROWD_BASELINES = ("assigned", "opt in, shuffled")

WEAKER_D_PRIMES = (1.0, 0.6, 0.2)  # the stronger observer of a Gaussian pair has d' = 1
GAUSSIAN_TRIAL_COUNT = 20_000  # for each seed and pair


class TeamAnswers(NamedTuple):
    """A team's answers about the color at some points.

    Attributes:
        true_colors: The ground truth.
        answers: The answers of each method of combining the members' reports.
        is_any_member_correct: Whether an oracle could answer correctly by choosing a member.
    """

    true_colors: Int[AnyArray, "*batch points"]
    answers: dict[str, PooledAnswer]
    is_any_member_correct: Bool[AnyArray, "*batch points"]


def compare_teams(context: StudyContext, settings: SeedSettings) -> Iterator[Comparison]:
    """Compare teams in three conditions, then crowds, then pairs of Gaussian observers."""
    trial_functions: dict[str, Callable[[Model, World, PRNGKeyArray], PyTree]] = {
        "static": _run_static_trial,
        "changed": _run_change_trial,
        "crowd": _run_crowd_trial,
    }
    map_over_scenes = partial(
        map_batched,
        constants=(context.model, context.world),
        batched=(settings.derive_scene_keys(),),
        sequential=True,
    )
    results = context.run_jobs(
        {name: partial(map_over_scenes, function) for name, function in trial_functions.items()}
    )
    for condition in CONFIDENCE_EXPONENTS:
        yield from _compare_answers(condition, results["static"][condition], settings)
    yield from _compare_answers("after a change", results["changed"], settings)

    crowd_accuracies = {
        name: settings.estimate_mean(results["crowd"][name])
        for name in ("opt in", *CROWD_BASELINES)
    }
    condition = f"{ANSWERS_PER_MEMBER} of {CROWD_QUESTION_COUNT} each"
    yield Comparison("accuracy of a crowd", condition, crowd_accuracies)

    for weaker_d_prime in WEAKER_D_PRIMES:
        d_primes = [
            _simulate_gaussian_pair(key, weaker_d_prime) for key in settings.derive_seed_keys()
        ]
        estimates = {
            "following the surer": settings.estimate_mean(d_primes),
            "formula": Estimate.from_constant((1 + weaker_d_prime) / 2**0.5),
        }
        yield Comparison("d' of a Gaussian pair", f"1 and {weaker_d_prime}", estimates)


def _compare_answers(
    condition: str, trials: TeamAnswers, settings: SeedSettings
) -> Iterator[Comparison]:
    true_colors = trials.true_colors
    answers_per_seed = true_colors.size // settings.seed_count
    seeds = np.arange(settings.seed_count).repeat(answers_per_seed).reshape(true_colors.shape)
    results = {}
    for name in (INTERACTING, *sorted(trials.answers.keys() - {INTERACTING})):
        answer = trials.answers[name]
        results[name] = calibration(answer.confidence, answer.colors == true_colors, seeds)

    accuracies = {name: result.accuracy for name, result in results.items()}
    accuracies["any member right (oracle)"] = settings.estimate_mean(trials.is_any_member_correct)
    yield Comparison("accuracy", condition, accuracies)
    errors = {name: result.error for name, result in results.items()}
    yield Comparison("calibration error", condition, errors, lower_is_better=True)
    aurocs = {name: result.auroc2 for name, result in results.items()}
    yield Comparison("type-2 AUROC", condition, aurocs)


def _run_static_trial(model: Model, world: World, key: PRNGKeyArray) -> dict[str, TeamAnswers]:
    """Question a team about an unchanging scene, with each set of confidence exponents."""
    team_key, pooling_key = jax.random.split(key)
    members, questions = _sample_team(model, world, team_key, member_count=TEAM_SIZE)

    def answer_with_exponents(exponents: Float[Array, "members"]) -> TeamAnswers:
        team = members._replace(confidence_exponents=exponents)
        return _answer_questions(model, team, pooling_key, questions)

    stacked = jax.lax.map(answer_with_exponents, jnp.array(list(CONFIDENCE_EXPONENTS.values())))
    joint_belief = model.learn(tree_merge_axes(members.fixations))
    probabilities = model.monitor(joint_belief, questions.points)
    joint_answer = PooledAnswer(probabilities.argmax(axis=1), probabilities.max(axis=1))
    results = {}
    for index, condition in enumerate(CONFIDENCE_EXPONENTS):
        result = tree_take(stacked, index)
        result.answers["one robot, all fixations"] = joint_answer
        results[condition] = result
    return results


def _run_change_trial(model: Model, world: World, key: PRNGKeyArray) -> TeamAnswers:
    """Give all members one belief, change the scene, and let each fixate a few points."""
    case_key, edit_key, window_key, question_key, pooling_key, exchange_key = jax.random.split(
        key, 6
    )
    case = draw_case(case_key, model.family, world)
    _, scene = sample_visible_edit(edit_key, case.scene, world)
    fixations = _sample_member_fixations(
        window_key, scene, member_count=TEAM_SIZE, fixation_count=FIXATIONS_AFTER_CHANGE
    )
    members = Members.from_fixations(model, fixations, case.belief)
    questions = sample_fixations(question_key, scene, QUESTION_COUNT)
    result = _answer_questions(model, members, pooling_key, questions)
    # After a change, interacting members also exchange hypotheses before they delegate.
    updated_members = interaction.exchange_hypotheses(model, members, case.belief, exchange_key)
    result.answers["delegating only"] = result.answers[INTERACTING]
    result.answers[INTERACTING] = _answer_by_delegation(model, updated_members, questions.points)
    return result


def _run_crowd_trial(
    model: Model, world: World, key: PRNGKeyArray
) -> dict[str, Bool[Array, "questions"]]:
    """Return whether the majority is correct, for each way of choosing who answers a question.

    The questions are about the colors of objects. On the background, every member would be
    confident, so opting in could not select the better informed.
    """
    team_key, shuffle_key, assignment_key, pooling_key = jax.random.split(key, 4)
    members, candidates = _sample_team(model, world, team_key, member_count=CROWD_SIZE)
    is_foreground = candidates.sensations != BACKGROUND
    foreground_first = jnp.argsort(~is_foreground)
    indexes = foreground_first[jnp.arange(CROWD_QUESTION_COUNT) % is_foreground.sum()]
    questions = tree_take(candidates, indexes)

    # Drop the background, which is color 0, from both the reports and the true colors.
    reports = members.compute_reports(model.monitor, questions.points)[..., 1:]
    reports /= reports.sum(axis=2, keepdims=True)
    true_colors = questions.sensations - 1
    confidence = reports.max(axis=2)
    priorities = {
        "opt in": confidence,
        "opt in, shuffled": jax.random.permutation(
            shuffle_key, confidence, axis=1, independent=True
        ),
        "assigned": jax.random.uniform(assignment_key, confidence.shape),
    }
    is_correct = {}
    for name, priority in priorities.items():
        is_voting = pooling.opt_in(priority, ANSWERS_PER_MEMBER)
        answer = pooling.select_majority(pooling_key, reports, is_voting=is_voting)
        is_correct[name] = answer.colors == true_colors
    return is_correct


def _simulate_gaussian_pair(key: PRNGKeyArray, weaker_d_prime: float) -> float:
    """Return the d' of two observers with unit noise, when the more confident one decides.

    An observer's confidence grows with the distance of its evidence from the criterion.
    """
    stimuli = np.arange(GAUSSIAN_TRIAL_COUNT) % 2
    means = np.outer((1, weaker_d_prime), stimuli - 0.5)
    evidence = means + jax.random.normal(key, (2, GAUSSIAN_TRIAL_COUNT))
    reports = jax.nn.sigmoid(jnp.stack([-evidence, evidence], axis=2))
    responses = np.asarray(pooling.select_most_confident(key, reports).colors)
    hit_rate = responses[stimuli == 1].mean()
    false_alarm_rate = responses[stimuli == 0].mean()
    return float(ndtri(hit_rate) - ndtri(false_alarm_rate))


def _sample_team(
    model: Model, world: World, key: PRNGKeyArray, *, member_count: int
) -> tuple[Members, Fixations]:
    """Sample a scene. Return members that have observed it, and questions with true answers."""
    scene_key, window_key, question_key = jax.random.split(key, 3)
    scene = sample_scene(scene_key, world)
    fixations = _sample_member_fixations(
        window_key, scene, member_count=member_count, fixation_count=FIXATIONS_PER_MEMBER
    )
    questions = sample_fixations(question_key, scene, QUESTION_COUNT)
    return Members.from_fixations(model, fixations), questions


def _sample_member_fixations(
    key: PRNGKeyArray, scene: Polygons, *, member_count: int, fixation_count: int
) -> Fixations:
    points = sample_window_points(
        key, member_count=member_count, fixation_count=fixation_count, window_size=WINDOW_SIZE
    )
    return sense_per_member(scene, points)


def _answer_questions(
    model: Model, members: Members, key: PRNGKeyArray, questions: Fixations
) -> TeamAnswers:
    reports = members.compute_reports(model.monitor, questions.points)
    answers = {name: rule(key, reports) for name, rule in pooling.POOLING_RULES.items()}
    answers[INTERACTING] = _answer_by_delegation(model, members, questions.points)
    is_member_correct = reports.argmax(axis=2) == questions.sensations[None]
    return TeamAnswers(questions.sensations, answers, is_member_correct.any(axis=0))


def _answer_by_delegation(
    model: Model, members: Members, points: Float[Array, "points 2"]
) -> PooledAnswer:
    trust_model = interaction.fit_trust_model(model.monitor, members)
    return interaction.delegate_questions(model.monitor, members, trust_model, points)


STUDY = Study(
    settings_type=SeedSettings,
    compare=compare_teams,
    baseline_names=(*pooling.POOLING_RULES, *CROWD_BASELINES, "formula"),
    default_subject=SHIPPED_DIRECTORY,
)
