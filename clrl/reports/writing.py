"""Writing a report: the page, and each figure and table as files of its own."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from clrl.analysis.comparison import Comparison, compare
from clrl.analysis.gathering import Gathered, gather
from clrl.analysis.study import Study
from clrl.analysis.untrusted import reading_only
from clrl.common.errors import ConfigError, RunError, unknown
from clrl.evaluation.video import prepare_video
from clrl.reports.sections import Choices, Section, build_section
from clrl.reports.style import NARROWEST, WIDEST, WIDTH
from clrl.reports.tables import chosen_columns
from clrl.runs.storage.logs import csv_text
from clrl.studies.config import Statistic

_INDEX = ".written"


@dataclass(frozen=True)
class Report:
    path: Path
    """Of the page."""
    notes: list[str]
    figures: dict[str, Figure]
    """By the names of their files. With several sequences, each starts with `sequence-N/`."""
    tables: dict[str, pd.DataFrame] = field(repr=False)
    sections: list[Section] = field(repr=False)

    @property
    def findings(self) -> list[str]:
        """What each variant learned and kept. With several sequences, each sentence names its own."""
        is_named = len(self.sections) > 1
        return [f"On {each.title}, " * is_named + line for each in self.sections for line in each.findings]


def report(
    paths: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    statistic: Statistic | None = None,
    baseline: str | None = None,
    variants: Sequence[str] = (),
    columns: Sequence[str] = (),
    width: float = WIDTH,
    video: bool = False,
    trusted: bool = False,
) -> Report:
    """Write the report of studies, runs or archives. Its `figures` and `tables` are there by name, to restyle.

    `trusted` allows importing what the configs name, which a study that has just run them has done anyway.
    """
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    if not paths or statistic not in (None, *get_args(Statistic)):
        raise ConfigError(unknown("statistic", statistic, get_args(Statistic)) if paths else "no path to report on")
    home = Path(paths[0]).expanduser() if len(paths) == 1 else Path()
    folder = Path(out).expanduser() if out is not None else (home if home.is_dir() else Path()) / "report"
    if not NARROWEST <= width <= WIDEST:
        raise ConfigError(f"--width: must be from {NARROWEST:g} to {WIDEST:g} inches, not {width:g}")
    if video:
        prepare_video()
    with nullcontext() if trusted else reading_only():
        gathered = gather(paths)
        comparisons = _narrowed(compare(gathered, statistic, baseline), variants)
        choices = Choices(chosen_columns(comparisons, columns), width, video, trusted)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            advice = "Choose another folder with --out."
            raise ConfigError(f"cannot write to {folder}: {error.strerror}. {advice}") from None
        sections = [build_section(comparison, choices) for comparison in comparisons]
        return _written(gathered, comparisons, sections, folder)


def _narrowed(comparisons: list[Comparison], names: Sequence[str]) -> list[Comparison]:
    known = [variant.name for comparison in comparisons for variant in comparison.variants]
    for name in names:
        if name not in known:
            raise ConfigError(f"--variant: {unknown('variant', name, known)}")
    for comparison in comparisons:
        comparison.keep_only(names or known)
    return [comparison for comparison in comparisons if comparison.variants]


def _written(gathered: Gathered, comparisons: list[Comparison], sections: list[Section], folder: Path) -> Report:
    notes = list(gathered.notes)
    if len(sections) > 1:
        notes.append(
            f"These runs played {len(sections)} sequences that differ in their tasks, data, budgets or ranges. "
            "Each has its own tables and figures, and their numbers are not comparable."
        )
    metrics = Study(comparisons).metrics
    guarded = metrics.assign(sequence=metrics["sequence"].map(csv_text), variant=metrics["variant"].map(csv_text))
    files: dict[str, str | bytes] = {"metrics.csv": guarded.to_csv(index=False)}
    figures, tables = dict[str, Figure](), {"metrics": metrics}
    for number, section in enumerate(sections, 1):
        prefix = f"sequence-{number}/" if len(sections) > 1 else ""
        files |= {prefix + name: content for name, content in _files(section)}
        figures |= {prefix + picture.name: picture.figure for picture in section.pictures}
        tables |= {prefix + table.name: table.frame() for table in (section.summary, *section.tables)}
    files["report.html"] = _page().render(
        title=", ".join(dict.fromkeys(manifest["name"] for manifest in gathered.manifests)) or "Runs",
        descriptions=[manifest["description"] for manifest in gathered.manifests if manifest["description"]],
        files=[file for manifest in gathered.manifests for file in manifest["files"]],
        sections=sections,
        notes=notes,
        version=version("clrl"),
    )
    try:
        _write(folder, files)
    except OSError as error:
        raise RunError(f"cannot write the report in {folder}: {error}") from error
    return Report(folder / "report.html", notes, figures, tables, sections)


def _files(section: Section) -> Iterator[tuple[str, str | bytes]]:
    for table in (section.summary, *section.tables):
        yield f"tables/{table.name}.csv", table.csv()
        yield f"tables/{table.name}.md", table.markdown()
        yield f"tables/{table.name}.tex", table.latex()
    for picture in section.pictures:
        yield f"figures/{picture.name}.png", picture.png
        yield f"figures/{picture.name}.pdf", picture.pdf
    for films in section.films:
        yield from ((f"videos/{film.name}.mp4", film.mp4) for film in films)
    for name, text in section.compass_json.items():
        yield f"compass/{name}.json", text


def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("page.html")


def _write(folder: Path, files: dict[str, str | bytes]) -> None:
    """An earlier report's files go, or a figure that is no longer made would pass for a current one."""
    index = folder / _INDEX
    earlier = index.read_text(encoding="utf-8").splitlines() if index.is_file() else []
    for name in (_INDEX, *files):
        # A stranger's folder could otherwise have any file of the reader's overwritten.
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ConfigError(f"{folder / name} is a link out of the report. Choose another folder with --out.")
    for name in files:
        if name not in earlier and (folder / name).exists():
            raise ConfigError(f"{folder / name} is not from an earlier report. Choose another folder with --out.")
    for path in (folder / name for name in earlier if name not in files):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            path.unlink()
    index.write_text("".join(f"{name}\n" for name in files), encoding="utf-8")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
