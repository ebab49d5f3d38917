"""Study `dialectic`: whether a debate finds the team member that is confidently wrong."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from secondsight.agents.teams import pooling
from secondsight.agents.teams.debate import (
    FAMILIARITY_BANDWIDTH,
    Debate,
    combine_reports,
    compute_updated_reports,
)
from secondsight.agents.teams.pooling import Members
from secondsight.core.backend import AnyArray
from secondsight.core.palette import Palette
from secondsight.core.parallel import map_batched
from secondsight.core.pytrees import FlatTree, tree_take
from secondsight.envs.polygons import Polygons, survey
from secondsight.experiments.results import Comparison, JsonAttachment
from secondsight.experiments.studies.base import SeedSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.metacog.monitoring.calibrator import Calibrator
from secondsight.sim.team_scenarios import run_debate_in_scene, sample_dispute

MISLED_MEMBER = 0  # in a misled team, the member that observed the scene before it changed
MAX_TRANSCRIPT_COUNT = 8

_select_majority = jax.jit(pooling.select_majority)
_select_most_confident = jax.jit(pooling.select_most_confident)


def compare_debates(
    context: StudyContext, settings: SeedSettings
) -> Iterator[Comparison | JsonAttachment]:
    """Run a debate about each scene twice: with one member misled, and with none."""
    keys = settings.derive_scene_keys()
    disputes = map_batched(
        sample_dispute, constants=(context.model,), batched=(keys,), sequential=True
    )
    calibrator = FlatTree.from_tree(context.model.monitor)
    palette = Palette.of_size(context.world.color_count)
    transcripts = []

    for condition, is_misled in {"one in five wrong": True, "none wrong": False}.items():
        accuracy_rows = []
        fixation_count_rows = []
        event_rows = []
        for index, key in enumerate(keys):
            dispute = tree_take(disputes, index)
            members = dispute.misled_team if is_misled else dispute.informed_team
            debate = run_debate_in_scene(calibrator, dispute.scene, members, dispute.point, palette)
            accuracy_rows.append(_score_answers(calibrator, dispute.scene, members, debate, key))
            fixation_count_rows.append({"dialectic": len(debate.looks)})
            event_rows.append(_detect_events(debate, is_misled=is_misled))
            if is_misled and dispute.is_valid:
                transcripts.append(str(debate).splitlines())

        for measure, rows in (
            ("accuracy", accuracy_rows),
            ("extra fixations", fixation_count_rows),
            ("share of debates", event_rows),
        ):
            estimates = {
                name: settings.estimate_mean([row[name] for row in rows], where=disputes.is_valid)
                for name in rows[0]
            }
            yield Comparison(measure, condition, estimates)
    yield JsonAttachment("debates", transcripts[:MAX_TRANSCRIPT_COUNT])


def _score_answers(
    calibrator: FlatTree[Calibrator],
    scene: Polygons,
    members: Members,
    debate: Debate,
    key: PRNGKeyArray,
) -> dict[str, Float[AnyArray, ""]]:
    """Return each method's accuracy over the disputed disc.

    The pooling rules get the same extra fixations that the debate's critic chose.
    """
    initial_reports = compute_updated_reports(calibrator, members, debate.points, [])
    updated_reports = compute_updated_reports(calibrator, members, debate.points, debate.looks)
    familiarity = members.compute_familiarity(jnp.asarray(debate.points), FAMILIARITY_BANDWIDTH)
    weighted_reports = combine_reports(updated_reports, np.asarray(familiarity), ())
    answers = {
        "dialectic": debate.expected.argmax(axis=1),
        "majority": _select_majority(key, updated_reports).colors,
        "most confident": _select_most_confident(key, updated_reports).colors,
        "majority, no looks": _select_majority(key, initial_reports).colors,
        "weighted, nobody flagged": weighted_reports.argmax(axis=1),
    }
    true_colors = survey(scene, debate.points)
    return {method: np.mean(colors == true_colors) for method, colors in answers.items()}


def _detect_events(debate: Debate, *, is_misled: bool) -> dict[str, bool]:
    """Return whether each event of interest occurred in `debate`, by its label in the table."""
    events = {}
    falsely_flagged = set(debate.flagged)
    if is_misled:
        events["flags the wrong member"] = MISLED_MEMBER in debate.flagged
        falsely_flagged.discard(MISLED_MEMBER)
    events["flags any other"] = bool(falsely_flagged)
    events["argues"] = bool(debate.roles)
    events["ends with no fault"] = not debate.faults
    return events


STUDY = Study(
    settings_type=SeedSettings,
    compare=compare_debates,
    baseline_names=("majority", "most confident", "majority, no looks", "weighted, nobody flagged"),
    default_subject=SHIPPED_DIRECTORY,
)
