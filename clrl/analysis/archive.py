"""A small copy of runs and studies in one file, which gives the same report and names no folder of this machine."""

import json
import tempfile
from pathlib import Path

import numpy as np

from clrl.analysis.anonymizing import without_paths
from clrl.analysis.gathering import folders_in, gather, load_as_trained
from clrl.analysis.untrusted import reading_only
from clrl.common.errors import ConfigError, RunError
from clrl.common.yaml_files import dump_yaml, read_yaml
from clrl.runs.records.curves import is_reported
from clrl.runs.storage.archives import pack
from clrl.runs.storage.folder import RunFolder, read_json, replacing
from clrl.runs.storage.tables import read_table, scores_of
from clrl.runs.stored_run import Run
from clrl.studies.folder import RANDOM_RESULTS, StudyFolder, checked_name, reevaluated, reported_runs
from clrl.studies.identity import without


def write_archive(source: str | Path, out: str | Path) -> Path:
    """It appears whole or not at all: as the file `out`, or inside `out` if that is an empty folder."""
    source, out = Path(source).expanduser(), Path(out).expanduser()
    # Whatever a report would refuse is refused here too.
    with reading_only():
        variants = gather([source]).variants
    if out.is_dir() and not any(out.iterdir()):
        out /= "results.tar.xz"
    if out.exists():
        raise ConfigError(f"{out} exists already. Choose a new name for the archive's file.")
    tasks = {task for variant in variants for trial in variant.trials for task in trial.results.tasks}
    copier = _Copier(tasks | {variant.name for variant in variants})
    try:
        with tempfile.TemporaryDirectory() as draft:
            for name, folder in folders_in(source).items():
                if StudyFolder(folder).holds_study():
                    copier.study(StudyFolder(folder), StudyFolder(draft / name))
                else:
                    copier.run(load_as_trained(folder, []), RunFolder(draft / name))
            out.parent.mkdir(parents=True, exist_ok=True)
            with replacing(out) as partial:
                pack(Path(draft), partial)
    except OSError as error:
        raise RunError(f"cannot write the archive {out}: {error}") from error
    return out


class _Copier:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def study(self, study: StudyFolder, copy: StudyFolder) -> None:
        """Only the runs that the manifest names. Those of earlier configs may lie beside them."""
        self._copy_json(study.manifest, copy.manifest)
        if study.source.is_file():
            copy.source.write_text(dump_yaml(without_paths(read_yaml(study.source), self._names)), encoding="utf-8")
        manifest = study.read()
        trials = [trial for variant in manifest["variants"] for trial in variant["trials"]]
        trials += [
            trial for variant in manifest["variants"] for each in variant["candidates"] for trial in each["trials"]
        ]
        drawn = {trial.get("run") for trial in trials}
        for name in map(
            checked_name, {*reported_runs(manifest), *drawn, *(each.get("random") for each in trials)} - {None}
        ):
            self._copy_json(study.runs / name / RANDOM_RESULTS, copy.runs / name / RANDOM_RESULTS)
            if RunFolder(study.runs / name).holds_run():
                self.run(run := load_as_trained(study.runs / name, []), RunFolder(copy.runs / name), name in drawn)
                again, copied = (reevaluated(each.runs / name, manifest["episodes"]) for each in (study, copy))
                if again.results.is_file():
                    self._scores(Run(again.path, run.config, read_json(again.results)), copied)

    def run(self, run: Run, copy: RunFolder, with_scalars: bool = True) -> None:
        folder = RunFolder(run.path)
        self._scores(run, copy)
        starts = [without(start, ["config"]) for start in folder.starts()]
        self._write_json(copy.provenance, {"format_version": folder.first_format(), "starts": starts})
        copy.config.write_text(dump_yaml(without_paths(run.config, self._names)), encoding="utf-8")
        if with_scalars and len(run.scalars):
            table = read_table(folder.scalars, dtype=str, keep_default_na=False)
            table[table["tag"].map(is_reported)].to_csv(copy.scalars, index=False)

    def _scores(self, run: Run, copy: RunFolder) -> None:
        self._write_json(copy.results, run.results)
        # The cells are copied as text, so that they are read back to the last digit.
        if len(episodes := run.evaluations):
            table = read_table(RunFolder(run.path).evaluations, dtype=str, keep_default_na=False).iloc[: len(episodes)]
            scores = episodes["score"].to_numpy(float), scores_of(episodes, run.record)
            if np.allclose(*scores, rtol=1e-12, atol=1e-12, equal_nan=True):
                table = table.drop(columns="score", errors="ignore")
            table.assign(task="").to_csv(copy.evaluations, index=False)

    def _copy_json(self, source: Path, copy: Path) -> None:
        if source.is_file() and source.stat().st_size:
            self._write_json(copy, read_json(source))

    def _write_json(self, path: Path, data: object) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(without_paths(data, self._names), separators=(",", ":")) + "\n", encoding="utf-8")
