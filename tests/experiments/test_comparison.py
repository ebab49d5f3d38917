import json

from secondsight.cli import main
from secondsight.metacog.model_file import SHIPPED_DIRECTORY


def test_compare_reads_headline_metrics_of_run(trained_run, tmp_path):
    assert main(["compare", str(trained_run.directory), "--out", str(tmp_path)]) == 0
    first_row, *_ = json.loads((tmp_path / "table.json").read_text())
    assert first_row["value"] == trained_run.metrics["edit"]["changed"]["value"]


def test_compare_refuses_run_without_evaluation(tmp_path, capsys):
    (tmp_path / "config.json").write_bytes((SHIPPED_DIRECTORY / "config.json").read_bytes())
    (tmp_path / "metrics.json").write_text('{"training": "grounded"}')
    assert main(["compare", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert "run --train-only" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
