import io
import json
import lzma
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

import clrl
from clrl.analysis.archive import write_archive
from clrl.analysis.comparison import compare
from clrl.analysis.gathering import gather
from clrl.reports.tables import detail_tables, summary_table
from clrl.runs.storage.archives import unpacked
from tests.studies.synthetic import config_of, write_manifest, write_run, write_study


def tables(*paths):
    (comparison,) = compare(gather(paths))
    return [table.csv() for table in (summary_table(comparison), *detail_tables(comparison))]


def test_a_studys_archive_gives_its_tables_to_the_digit_once_the_original_is_gone(tmp_path, cli):
    study = write_study(tmp_path / "study", ["plain", "=ewc"], ["a", "1"], range(3), friction=True)
    with (study / "runs" / "run-1-0" / "scalars.csv").open("a") as file:
        file.write("2000,probe/own,0.30000000000000004\n2000,loss/value,1.5\n")
    loaded, expected = clrl.load_study(study), tables(study)
    frames = {name: getattr(loaded, name) for name in ("metrics", "summary", "visits", "evaluations")}
    frames["scalars"] = loaded.scalars.query("tag != 'loss/value'").reset_index(drop=True)
    status, printed, _ = cli("archive", study, "--out", tmp_path / "kept")
    assert (status, printed.startswith("Archive: ")) == (0, True)
    shutil.rmtree(study)
    assert tables(tmp_path / "kept") == expected
    kept = clrl.load_study(tmp_path / "kept")
    for name, frame in frames.items():
        pd.testing.assert_frame_equal(getattr(kept, name), frame, check_exact=True)


def test_archives_of_different_seeds_are_reported_together(tmp_path):
    study = write_study(tmp_path / "study", ["plain", "ewc"], ["a", "b"], range(3))
    expected, manifest = tables(study), json.loads((study / "study.json").read_text())
    for name, seeds in (("early", slice(2)), ("late", slice(2, 3))):
        variants = [variant | {"trials": variant["trials"][seeds]} for variant in manifest["variants"]]
        (study / "study.json").write_text(json.dumps(manifest | {"variants": variants}))
        write_archive(study, tmp_path / name)
    assert len(list(unpacked(tmp_path / "late").glob("runs/*"))) == 4
    assert tables(tmp_path / "late", tmp_path / "early") == expected
    shutil.rmtree(study)
    assert tables(tmp_path) == expected


def test_a_runs_archive_is_one_small_file_that_holds_its_episodes_and_can_be_archived_again(tmp_path):
    run = write_run(tmp_path / "run", config_of(["a", "b"]), [[0, 1], [50, 2], [20, 70]])
    (tmp_path / "empty").mkdir()
    once = write_archive(run, tmp_path / "empty")
    assert list((tmp_path / "empty").iterdir()) == [once] and once.stat().st_size < 2000
    assert write_archive(once, tmp_path / "twice").read_bytes() == once.read_bytes()
    original, kept = clrl.load_run(run), clrl.load_run(unpacked(tmp_path / "twice"))
    assert (kept.results, kept.config) == (original.results, original.config)
    pd.testing.assert_frame_equal(kept.evaluations, original.evaluations, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../../out.json", tarfile.REGTYPE), ("link.json", tarfile.SYMTYPE), ("sitecustomize.py", tarfile.REGTYPE)],
)
def test_an_archive_with_anything_but_plain_records_is_refused(tmp_path, name, kind):
    member = tarfile.TarInfo(f"clrl-archive/{name}")
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open(tmp_path / "theirs", "w:xz") as packed:
        packed.addfile(member, io.BytesIO())
    with pytest.raises(clrl.ConfigError, match="which clrl did not write"):
        clrl.load_study(tmp_path / "theirs")


@pytest.mark.parametrize("kept", [20, -20])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, kept):
    study = write_study(tmp_path / "study", ["plain"], ["a", "b"], range(2))
    archive = write_archive(study, tmp_path / "all/results.tar.xz")
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(clrl.ConfigError, match="cannot be read as an archive"):
        clrl.load_study(tmp_path / "all")


def test_an_archive_names_no_folder_of_the_machine_and_keeps_apart_what_only_a_folder_sets_apart(tmp_path):
    for seed, (parent, final) in enumerate((("one", 10), ("one", 30), ("two", 90))):
        start = f"/home/secret name/{parent}/weights.zip"
        config = config_of(["/maze/left"], seed, init_from=start, imports=["/home/secret/own.py"], description="1/2 /3")
        warnings = ["Cannot read '/home/secret/x.xml', see https://example.org/a/b.", "No /home/a secret/x: gone"]
        run = write_run(tmp_path / "runs" / str(seed), config, [[0], [final]], warnings=warnings)
        command = ["/home/secret/bin/clrl", "--out=/home/secret/run", "imports=[/home/secret/a.py]"]
        start = {"command": command, "directory": "/home/secret.name", "folder": "/data/secret"}
        (run / "provenance.json").write_text(json.dumps({"format_version": 1, "starts": [start]}))
    write_archive(tmp_path / "runs", tmp_path / "kept")
    text = lzma.decompress((tmp_path / "kept").read_bytes()).decode()
    assert [word for word in ("secret", "/home", str(tmp_path)) if word in text] == []
    assert all(word in text for word in ("weights.zip", "1/2 /3", "https://example.org/a/b"))
    assert set(clrl.load_study(tmp_path / "kept").evaluations["task"]) == {"/maze/left"}
    finals = clrl.load_study(tmp_path / "kept").summary.query("metric == 'final_score'")["value"]
    np.testing.assert_allclose(finals, [0.2, 0.9])


def test_a_refused_archive_leaves_nothing_behind(tmp_path):
    run = write_run(tmp_path / "study" / "runs" / "run", config_of(["a"]), [[0], [1]])
    write_manifest(tmp_path / "study", {"own": (config_of(["a"]), [{"seed": 0, "run": "../runs/run"}])})
    before = set(tmp_path.rglob("*"))
    with pytest.raises(clrl.ConfigError, match="exists already"):
        write_archive(run, tmp_path / "study")
    with pytest.raises(clrl.ConfigError, match="is not the name of a run"):
        write_archive(tmp_path / "study", tmp_path / "kept")
    assert set(tmp_path.rglob("*")) == before
