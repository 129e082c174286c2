import logging
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import clrl
from clrl.cli.main import app, main
from tests.studies.synthetic import config_of, write_run
from tests.studies.tiny import run_paths, troubled, waiting_process, write_tiny


def start(*arguments, folder):
    command = [sys.executable, "-m", "clrl", *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.slow
def test_a_study_stops_on_a_signal_continues_and_reports_despite_a_failure(tmp_path):
    variants = {
        "[bold]slow": troubled(tmp_path, "wait"),
        "broken": troubled(tmp_path, "raise"),
        "dreams": {"methods.pseudo_rehearsal.generator_steps": 2},
    }
    arguments = ("study", write_tiny(tmp_path, variants=variants), "--workers", 1)
    with start(*arguments, folder=tmp_path) as first:
        waiting_process(tmp_path)
        first.send_signal(signal.SIGTERM)
        errors = first.communicate()[1]
    assert (first.returncode, errors.strip()) == (143, "Stopped. The same command continues the study.")
    out = tmp_path / "studies" / "tiny"
    stopped, *others = run_paths(out).values()
    assert (clrl.load_run(stopped).status, clrl.load_run(stopped).results["steps"]) == ("interrupted", 192)
    assert others == [None, None]

    with start(*arguments, folder=tmp_path) as second:
        printed, errors = second.communicate()
    assert second.returncode == 1
    assert "error: 1 of the study's runs failed: (broken, seed 0)" in errors
    final = clrl.load_run(stopped).metrics["final_score"]
    row = next(line for line in printed.splitlines() if line.startswith("[bold]slow"))
    assert row.split()[1:3] == ["1", f"{final:.2f}"]
    assert printed.rstrip().endswith("Report: studies/tiny/report/report.html")
    assert (out / "report" / "figures" / "samples-dreams-pseudo_rehearsal.png").stat().st_size > 5000


def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path):
    source = write_tiny(tmp_path, variants={"a": {}, "b": {"tune": {"agent.gamma": [0.5, 0.6]}}})
    result = CliRunner().invoke(app, ["study", str(source), "seeds=2", "--dry-run", "--out", str(tmp_path / "out")])
    assert result.exit_code == 0
    assert result.output.count("pending") == 2 + 2 * 3
    assert "After tuning, b adds 2 seeds." in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["study", "compar"], "Did you mean 'compare'"),
        (["study", "compare", "sequence.tasks.2.env=Nonsense-v0"], "Nonsense-v0"),
        (["study", "compare", "--workers", "0"], "--workers"),
        (["study", "compare", "--executor", "cloud"], "--executor"),
        (["report", "absent"], "absent does not exist"),
        (["report", "run", "--baseline", "fine-tunning"], "Did you mean 'fine-tuning'"),
        (["report", "run", "--variant", "fine-tunning"], "Did you mean 'fine-tuning'"),
        (["report", "run", "--column", "forgeting"], "Did you mean 'forgetting'"),
        (["report", "run", "--width", "85"], "from 3 to 20 inches"),
        (["report", "run", "--out", "run/config.yaml"], "cannot write"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    write_run(tmp_path / "run", config_of(["a"]), [[0], [1]])
    before = set(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["clrl", *arguments])
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("clrl"), name, getattr(logging.getLogger("clrl"), name))
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code == 2
    assert message in capsys.readouterr().err
    assert set(tmp_path.rglob("*")) == before


def test_the_commands_load_without_torch():
    check = "import sys, clrl.cli.studying; sys.exit(bool({'torch', 'pandas', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
