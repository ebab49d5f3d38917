"""Progress bars and tables in the terminal."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import rich
import rich.box
import rich.progress
import rich.table
from rich.cells import cell_len
from rich.markup import escape
from rich.text import Text

from secondsight.core.labels import escape_for_stream, get_encoding, print_line
from secondsight.core.progress import Progress
from secondsight.measures.trials.summary import MeasureResult
from secondsight.viewer.tables import Table, build_study_tables, build_subject_table


@contextmanager
def show_progress_bars() -> Iterator[Progress]:
    """Display one progress bar for each stage that the body starts.

    Yields:
        The `Progress` to pass to long functions. Nothing is displayed until a stage starts.
    """
    *columns, _time_remaining_column = rich.progress.Progress.get_default_columns()
    display = rich.progress.Progress(
        *columns, rich.progress.TimeElapsedColumn(), refresh_per_second=2
    )
    bar_ids: dict[str, rich.progress.TaskID] = {}

    def update_bar(stage_name: str, completed_count: int, total: int) -> None:
        if stage_name not in bar_ids:
            display.start()
            label = escape(escape_for_stream(stage_name))
            bar_ids[stage_name] = display.add_task(label, total=total)
        display.update(bar_ids[stage_name], completed=completed_count, total=total)

    try:
        yield Progress(update_bar)
    finally:
        if bar_ids:
            display.stop()


def print_table(table: Table, caption: str) -> None:
    """Print `table` to standard output, with `caption` below it. Markup in cells is not parsed."""
    rich_table = rich.table.Table(
        *(rich.table.Column(_to_plain_text(title), overflow="fold") for title in table.header),
        caption=Text(escape_for_stream(caption), style="table.caption"),
        box=rich.box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    # Without wrapping, a label wider than the terminal would be cropped and hide every value.
    label_width = max((cell_len(escape_for_stream(label)) for label, *_ in table.rows), default=0)
    rich_table.columns[0].no_wrap = label_width <= rich.get_console().width // 2
    for row in table.rows:
        rich_table.add_row(*map(_to_plain_text, row))
    rich.print(rich_table)


def print_results(output_directory: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Print a table for each measure in the `rows` of `table.json`, and where they were saved."""
    for measure, table in build_study_tables(rows).items():
        print_table(table, measure)
    table_path = output_directory / "table.csv"
    print_line(f"The whole table is in {table_path}, and the figure is beside it")


def print_subjects(results_by_file: Mapping[str, MeasureResult], *, as_json: bool) -> None:
    """Print the output of `secondsight measure`.

    Args:
        results_by_file: The result of `ss.measure` for each file name. If there are several, each
            note and each JSON object names its file.
        as_json: Whether to print one JSON array instead of tables. The notes then go to standard
            error.
    """
    has_several_files = len(results_by_file) > 1
    note_stream = sys.stderr if as_json else None
    json_rows = []
    for file_name, result in results_by_file.items():
        if as_json:
            file_column = {"file": file_name} if has_several_files else {}
            json_rows += [file_column | row for row in result.rows]
        else:
            table = build_subject_table(result.rows, encoding=get_encoding())
            print_table(table, f"{file_name}, with 95% intervals")
        for note in result.notes:
            print_line(f"{file_name}: {note}" if has_several_files else note, note_stream)
    if as_json:
        print(json.dumps(json_rows, indent=2, allow_nan=False))


def _to_plain_text(text: str) -> Text:
    return Text(escape_for_stream(text))
