"""A small copy of runs and studies, which gives the same report and names no folder of this machine."""

import json
import lzma
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clrl.analysis.gathering import folders_in, gather
from clrl.analysis.untrusted import reading_only
from clrl.common.errors import ConfigError, RunError
from clrl.common.yaml_files import dump_yaml
from clrl.runs.records.curves import is_reported
from clrl.runs.storage.folder import RunFolder, read_json
from clrl.runs.storage.tables import packed, read_table, scores_of
from clrl.runs.stored_run import Run, load_run
from clrl.studies.folder import RANDOM_RESULTS, StudyFolder
from clrl.studies.identity import digest

# A text that is all one path may hold spaces. One inside a message ends at a space or a quote.
_ABSOLUTE_PATH = re.compile(r"""\A/[^/\n]+/[^\n]*\Z|(?<![\w./~)\]}>…-])/[^\s/'"]+/[^\s'"]*""")


def write_archive(source: str | Path, out: str | Path) -> int:
    """Returns the archive's size in bytes. It appears whole or not at all."""
    source, out = Path(source).expanduser(), Path(out).expanduser()
    # Whatever a report would refuse is refused here too.
    with reading_only():
        gather([source])
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is not empty. Choose a new or an empty folder.")
    folders, target = folders_in(source), out.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".archive-", dir=target.parent) as temporary:
            draft = Path(temporary, "draft")
            for folder in folders:
                copy = draft / folder.relative_to(source)
                if StudyFolder(folder).holds_study():
                    _copy_study(StudyFolder(folder), StudyFolder(copy))
                else:
                    _copy_run(load_run(folder), RunFolder(copy))
            # Entry by entry if the folder exists, since a shell may be standing in it.
            for entry in list(draft.iterdir()) if target.exists() else [draft]:
                shutil.move(entry, target)
    except OSError as error:
        raise RunError(f"cannot write the archive in {out}: {error}") from error
    return sum(path.stat().st_size for path in target.rglob("*") if path.is_file())


def _copy_study(study: StudyFolder, copy: StudyFolder) -> None:
    """Only the runs that the manifest names. Those of earlier configs may lie beside them."""
    _copy_json(study.manifest, copy.manifest)
    variants = study.read()["variants"]
    trials = [trial for variant in variants for trial in variant["trials"]]
    tuning = [trial for variant in variants for candidate in variant["candidates"] for trial in candidate["trials"]]
    reported = {trial.get("run") for trial in (*trials, *tuning)}
    names = {trial.get(kind) for trial in (*trials, *tuning) for kind in ("run", "joint", "random")}
    names |= {name for trial in trials for name in trial.get("scratch", {}).values()}
    for name in names - {None}:
        if Path(name).name != name or name == "..":
            raise ConfigError(f"{study.manifest}: was not written by clrl: {name!r} is not the name of a run")
        _copy_json(study.runs / name / RANDOM_RESULTS, copy.runs / name / RANDOM_RESULTS)
        if RunFolder(study.runs / name).holds_run():
            _copy_run(load_run(study.runs / name), RunFolder(copy.runs / name), with_scalars=name in reported)


def _copy_run(run: Run, copy: RunFolder, with_scalars: bool = True) -> None:
    folder = RunFolder(run.path)
    _write_json(copy.results, run.results)
    _copy_json(folder.provenance, copy.provenance)
    copy.config.write_text(dump_yaml(_without_paths(run.config)), encoding="utf-8")
    # The cells are copied as text, so that they are read back to the last digit.
    if len(episodes := run.evaluations):
        table = read_table(folder.evaluations, dtype=str, keep_default_na=False).iloc[: len(episodes)].assign(task="")
        scores = episodes["score"].to_numpy(float), scores_of(episodes, run.record)
        if np.allclose(*scores, rtol=1e-12, atol=1e-12, equal_nan=True):
            table = table.drop(columns="score", errors="ignore")
        _pack(table, copy.evaluations)
    if with_scalars and len(run.scalars):
        table = read_table(folder.scalars, dtype=str, keep_default_na=False)
        _pack(table[table["tag"].map(is_reported)], copy.scalars)


def _pack(table: pd.DataFrame, path: Path) -> None:
    packed(path).write_bytes(lzma.compress(table.to_csv(index=False, lineterminator="\n").encode()))


def _copy_json(source: Path, copy: Path) -> None:
    if source.is_file() and source.stat().st_size:
        _write_json(copy, read_json(source))


def _write_json(path: Path, data: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(_without_paths(data), separators=(",", ":")) + "\n", encoding="utf-8")


def _without_paths(data: Any) -> Any:
    if isinstance(data, dict):
        return {_without_paths(key): _without_paths(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_without_paths(each) for each in data]
    return _ABSOLUTE_PATH.sub(_stand_in, data) if isinstance(data, str) else data


def _stand_in(path: re.Match[str]) -> str:
    """A digest in place of the folder, or two experiments that differ only in a file's folder would be pooled."""
    folder, _, name = path[0].rstrip("/").rpartition("/")
    return f"folder-{digest(folder)}/{name}"
