"""Studies: experiments that compare one mechanism with its baselines.

- `base`: the `Study` record, and the settings that studies share.
- `context`: `StudyContext`, which holds the model under study and trains its baselines.
- `agent_comparison`: the agents and ratios of `recovery`, `keep` and `detection`.
- `runner`: runs a study, and writes or reloads its files.
- `mlp_editors`, `nfn_editor`, `torch_mlp`: the weight-space editors that `families` compares.
- `family_table`: the error rates, sizes and times that `families` tabulates.

Every other module is one study. It has the study's command-line name, and defines `STUDY`. To add
one, write such a module and list it in `STUDY_SUMMARIES`.

Importing this package does not import JAX, so the command line can list the studies quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from secondsight.experiments.studies.base import Study

STUDY_SUMMARIES = {
    "discovery": "Operator discovery strategies versus k-means and PCA on raw weights.",
    "edits": "M's named edits versus a scripted editor, also on occluded bars.",
    "recovery": "Fixations to recover from a change, for each agent.",
    "keep": "Lifetime error, Search return and compute, by change rule, rate and noise.",
    "detection": "Detection delay versus uniform gaze, and behavior in static scenes.",
    "baselines": "The return of each baseline in a task, versus PPO or your own policy.",
    "calibration": "The confidence of expect, locate and solve, versus F's softmax.",
    "confidence": "Eight confidence estimators, by the size of F and the number of colors.",
    "acting": "Decisions to answer, decline, look, wait or clarify, versus fixed rules.",
    "gating": "Error against calls of M, for the learned gate and simpler gates.",
    "distillation": "Calls of M per solved request, with and without a distilled policy.",
    "families": "The three families of F; and M on sine MLPs versus nfn and a flat MLP.",
    "hierarchy": "Abstract F and M, virtual versus explicit, and coarse-to-fine planning.",
    "dovetail": "Beliefs that are fitted to be easy to edit, versus plain fits.",
    "learning": "F's error by the number of fixations, versus nearest-neighbor lookup.",
    "shapes": "Edits and recovery on concave and thin shapes that M never trained on.",
    "teams": "Interacting teams versus pooling rules, and opt-in versus assigned crowds.",
    "advice": "The weight that a judge gives to a calibrated and an uncalibrated advisor.",
    "dialectic": "Whether a debate finds a confidently wrong member, and beats the majority.",
    "consistency": "Contradictions with and without maieutic inference.",
    "constraints": "Langevin versus random search, and proposals before and after unlearning.",
    "generics": "How many distilled rules are kept, and how many of them are true.",
    "ambiguity": "Several hypotheses versus one, and which examples train M best.",
    "biases": "Audits of the default agent, and of agents with an injected bias.",
}


def load_study(name: str) -> "Study":
    """Import and return the study `name`, a key of `STUDY_SUMMARIES`. This imports JAX."""
    return import_module(f"{__name__}.{name}").STUDY
