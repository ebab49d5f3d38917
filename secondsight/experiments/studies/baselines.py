"""Study `baselines`: the mean return of each baseline, PPO policy and user's policy in a task."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from secondsight.core.errors import InputError
from secondsight.envs import registry
from secondsight.experiments.agent_factories import POLICY_FACTORY_PARAMETERS, load_agent_factory
from secondsight.experiments.benchmark.ppo import load_ppo_run
from secondsight.experiments.results import Comparison
from secondsight.experiments.rl import compare_returns, evaluate_seeds
from secondsight.experiments.rl_settings import AbsolutePath, EnvSettings, TaskName
from secondsight.experiments.studies.base import AgentSettings, Study
from secondsight.experiments.studies.context import StudyContext
from secondsight.metacog.model_file import SHIPPED_DIRECTORY
from secondsight.sim.evaluation import Evaluation, Evaluator
from secondsight.sim.rollouts import is_think_task


class BaselineSettings(AgentSettings):
    """Settings of `baselines`. Here `agent` is a function from the environment to a policy."""

    task: TaskName = "Search-v0"
    """The task, such as map or search-v1."""
    episode_count: Annotated[int, Field(alias="episodes", ge=1, le=100_000)] = 100
    """Episodes to score on. Every policy gets the same scenes and changes."""
    ppo_directories: Annotated[tuple[AbsolutePath, ...], Field(alias="ppo")] = ()
    """Output directories of `secondsight rl`, whose policies are added to the table."""
    env: EnvSettings = EnvSettings()

    def check_inputs(self) -> None:
        """Check the user's factory, the task's options, and that each PPO run is usable."""
        if self.agent:
            load_agent_factory(self.agent, POLICY_FACTORY_PARAMETERS)
        if not is_think_task(self.task):  # which needs the model, and that may not be trained yet
            registry.task(self.task, **self.env.get_task_options())
        for directory in map(Path, self.ppo_directories):
            trained_task = load_ppo_run(directory).settings.task
            if trained_task != self.task:
                raise InputError(f"{directory} was trained on {trained_task}, not on {self.task}")


def compare_policies(context: StudyContext, settings: BaselineSettings) -> Iterator[Comparison]:
    """Compare mean returns. The policy under study is the user's, else PPO, else our own agent."""
    progress = context.progress
    evaluator = Evaluator(
        settings.task,
        range(settings.episode_count),
        run=context.directory,
        split=settings.split,
        **settings.env.get_task_options(),
    )
    subjects: dict[str, Evaluation] = {}
    if settings.agent:
        factories = {settings.agent: load_agent_factory(settings.agent, POLICY_FACTORY_PARAMETERS)}
        subjects |= evaluator.score_policies(factories, stage_name="Scoring", progress=progress)
    for directory in map(Path, settings.ppo_directories):
        rl_settings, policies = load_ppo_run(directory)
        label = rl_settings.policy_label
        if label in subjects:
            label = f"{label} ({directory})"
        subjects[label] = evaluate_seeds(evaluator, label, policies, progress)[label]

    first_subject = next(iter(subjects.values()), None)
    baselines = evaluator.score_baselines(first_subject, progress=progress)
    if not subjects:
        subjects = {name: baselines[name] for name in evaluator.select_baselines("metacognitive")}
    comparison = compare_returns(evaluator.task_name, settings.split, subjects | baselines)
    yield replace(comparison, baseline_names=evaluator.non_oracle_names)


STUDY = Study(
    settings_type=BaselineSettings,
    compare=compare_policies,
    baseline_names=("PPO", "memoryless PPO"),
    default_subject=SHIPPED_DIRECTORY,
)
