"""Formats the contents of `results.json` as tables, and as one Markdown document."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from secondsight.experiments.benchmark.results import PPO_CATEGORY, USER_CATEGORY, TierResult
from secondsight.experiments.sources import flatten_settings
from secondsight.viewer.tables import Table

_MISSING_CELL = "-"
_SUMMARY_TITLES = {
    "memoryless": "Memoryless",
    "script": "Script",
    "first_order": "First-order",
    "metacognitive": "Metacognitive",
    PPO_CATEGORY: "PPO",
    USER_CATEGORY: "Yours",
}
_COMPARISON_TITLES = {
    "blind_gain_share": "Blind share of the agent's gain",
    "lead_over_first_order": "Agent minus first-order",
    "lead_over_scripts": "Agent minus best script",
    "ppo_lead_over_memoryless": "PPO minus best memoryless",
}


def build_summary_table(results: Sequence[TierResult]) -> Table:
    """Tabulate the score of each category's best policy, with a row for each task and tier."""
    scores_by_result = [_select_best_scores(result) for result in results]
    return _build_estimate_table(results, scores_by_result, _SUMMARY_TITLES)


def render_markdown(contents: Mapping[str, Any]) -> str:
    """Render the contents of `results.json`."""
    settings = contents["settings"]
    results = contents["results"]
    comparisons = [result["comparisons"] for result in results]
    tables = {
        "Scores": build_summary_table(results),
        "Comparisons": _build_estimate_table(results, comparisons, _COMPARISON_TITLES),
        "PPO's settings": _build_ppo_table([result for result in results if result["ppo"]]),
    }
    for task_name in dict.fromkeys(result["task"] for result in results):
        task_results = [result for result in results if result["task"] == task_name]
        tables[task_name] = _build_task_table(task_results)
    observability = "fully observable " if settings["fully_observable"] else ""
    sections = [
        "# Benchmark results",
        f"Means over {settings['episodes']} {observability}{settings['split']} episodes, with 95% "
        "bootstrap intervals that are paired by episode.\nA score is 0 for the best blind baseline "
        "and 1 for the oracle. Each category shows its best policy.",
    ]
    for title, table in tables.items():
        if table.rows and len(table.header) > 1:
            sections += [f"## {title}", _render_table(table)]
    return "\n\n".join(sections) + "\n"


def _select_best_scores(result: TierResult) -> dict[str, Any]:
    policies = sorted(result["policies"].values(), key=lambda policy: policy["return"]["value"])
    return {policy["category"]: policy["score"] for policy in policies}


def _build_estimate_table(
    results: Sequence[TierResult], estimates: Sequence[Mapping[str, Any]], titles: Mapping[str, str]
) -> Table:
    """Build a row for each of `results` from its `estimates`, omitting the unused `titles`."""
    keys = [key for key in titles if any(key in row for row in estimates)]
    rows = [
        [_get_label(result), *(_format_estimate(row.get(key)) for key in keys)]
        for result, row in zip(results, estimates, strict=True)
    ]
    return Table(["Task, tier", *(titles[key] for key in keys)], rows)


def _build_task_table(results: Sequence[TierResult]) -> Table:
    """Tabulate every policy's return and score in each tier of one task."""
    categories = {
        name: policy["category"]
        for result in results
        for name, policy in result["policies"].items()
    }
    columns = [(result, measure) for result in results for measure in ("return", "score")]
    rows = []
    for name, category in categories.items():
        estimates = [result["policies"].get(name, {}).get(measure) for result, measure in columns]
        rows.append([name, category, *map(_format_estimate, estimates)])
    titles = [f"{result['tier'].capitalize()} {measure}" for result, measure in columns]
    return Table(["Policy", "Category", *titles], rows)


def _build_ppo_table(results: Sequence[TierResult]) -> Table:
    """Tabulate PPO's settings, with one column for the tiers of a task that share them."""
    tiers_by_column: dict[tuple[str, tuple], list[str]] = {}
    for result in results:
        values = tuple(flatten_settings(result["ppo"]).items())
        tiers_by_column.setdefault((result["task"], values), []).append(result["tier"])
    titles = [f"{task}, {', '.join(tiers)}" for (task, _), tiers in tiers_by_column.items()]
    columns = [dict(values) for _, values in tiers_by_column]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[key, *(str(column[key]) for column in columns)] for key in keys]
    return Table(["Setting", *titles], rows)


def _get_label(result: TierResult) -> str:
    return f"{result['task']}, {result['tier']}"


def _format_estimate(estimate: Mapping[str, Any] | None) -> str:
    if estimate is None or estimate["value"] is None:
        return _MISSING_CELL
    return "{value:z.2f} [{low:z.2f}, {high:z.2f}]".format_map(estimate)


def _render_table(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(map(_render_row, rows))


def _render_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
