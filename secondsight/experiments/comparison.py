"""`secondsight compare`: merges the results of several directories into one table and figure."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from secondsight.core.errors import InputError, error_context
from secondsight.core.labels import escape_text
from secondsight.core.outputs import reserve_directory, write_missing_files
from secondsight.core.settings import CONFIG_FILE, read_config
from secondsight.core.storage import read_json
from secondsight.experiments.results import (
    TABLE_JSON_FILE,
    ResultRow,
    ResultTable,
    render_result_files,
)
from secondsight.experiments.sources import flatten_settings
from secondsight.viewer.tables import get_headline_metrics

_RUN_METRICS_FILE = "metrics.json"  # `run_directory` also names it, but imports JAX


class _StoredResult(BaseModel, allow_inf_nan=False):
    """The columns of a result table that a comparison keeps."""

    measure: str
    condition: str
    method: str
    value: float | None
    low: float | None
    high: float | None
    model: str | None = None


def compare_directories(
    directories: Sequence[Path], output_directory: Path | None = None
) -> ResultTable:
    """Write one table and figure with the results of runs, RL runs or studies.

    Each row names its directory, and the settings in which that directory differs from another.

    Args:
        directories: Output directories of `run`, `rl` or `study`. Repeats are ignored.
        output_directory: A new or empty directory, or None for the next one in `comparisons`.

    Returns:
        The output directory, and the rows as plotted: their condition names their directory.

    Raises:
        InputError: If a directory has no valid results.
    """
    directories = list(dict.fromkeys(directories))
    with reserve_directory(output_directory, default_root=Path("comparisons")) as output_directory:
        rows = _merge_rows(directories)
        figure_rows = [row | {"condition": _format_condition(row, rows)} for row in rows]
        title = f"{len(directories)} directories compared"
        files = render_result_files(title, rows, figure_rows=figure_rows)
        write_missing_files(output_directory, files)
    return ResultTable(output_directory, figure_rows)


def _merge_rows(directories: list[Path]) -> list[ResultRow]:
    results = {directory: _read_results(directory) for directory in directories}
    configs = {directory: _read_flat_config(directory) for directory in directories}
    rows = []
    for directory, config in configs.items():
        differences = [
            f"{key}={value}"
            for key, value in config.items()
            if any(other.get(key, value) != value for other in configs.values())
        ]
        origin = {"folder": escape_text(str(directory)), "settings": " ".join(differences)}
        rows += [origin | result.model_dump() for result in results[directory]]
    return rows


def _format_condition(row: ResultRow, rows: list[ResultRow]) -> str:
    """Label a row by its directory, and also by its condition if its measure has several."""
    label = f"{row['folder']} ({row['model']})" if row["model"] else row["folder"]
    conditions = {other["condition"] for other in rows if other["measure"] == row["measure"]}
    return label if len(conditions) == 1 else f"{label}: {row['condition']}"


def _read_flat_config(directory: Path) -> dict[str, object]:
    config = read_config(directory / CONFIG_FILE)
    with error_context(directory / CONFIG_FILE):  # reports excessive nesting
        return flatten_settings(config)


def _read_results(directory: Path) -> list[_StoredResult]:
    """Read the table of a study or an RL run, or else the headline metrics of a run."""
    has_table = (directory / TABLE_JSON_FILE).is_file()
    path = directory / (TABLE_JSON_FILE if has_table else _RUN_METRICS_FILE)
    if not (path.is_file() and (directory / CONFIG_FILE).is_file()):
        raise InputError(f"{directory} has no results of `run`, `rl` or `study`")
    with error_context(path):
        contents = read_json(path)
        rows = contents if has_table else _convert_headline_metrics(contents)
        results = TypeAdapter(list[_StoredResult]).validate_python(rows)
        if all(result.value is None for result in results):
            raise InputError("the file has no results: no row has a value")
    return results


def _convert_headline_metrics(metrics: object) -> list[ResultRow]:
    if not (isinstance(metrics, dict) and metrics.keys() >= {"training", "edit"}):
        raise InputError("the file has no evaluation metrics, as after `run --train-only`")
    try:
        headline_metrics = get_headline_metrics(metrics)
    except KeyError as error:
        raise InputError(f"the evaluation metrics have no key {error}") from None
    return [
        {
            "measure": metric.name,
            "condition": "unseen scenes",
            "method": method,
            "model": metrics["training"],
            **estimate,
        }
        for metric in headline_metrics
        for method, estimate in (("with M", metric.estimate), ("without M", metric.baseline))
        if estimate
    ]
