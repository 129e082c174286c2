"""Rewrites the manual's tables of settings from the docstrings of the settings' fields.

python docs/setting_tables.py [--check]

A table follows a comment that names its classes, such as `<!-- settings: PPOSettings -->`. `gem=GEMSettings` writes
that class's keys as `gem.KEY`. A field is listed with the class that holds its docstring. A subclass that only changes
the default needs none, and its default joins the same row. `--check` writes nothing, and fails if a page is stale.
"""

import importlib
import json
import re
import sys
from collections.abc import Iterator
from inspect import get_annotations
from pathlib import Path

from pydantic.fields import FieldInfo

from clrl.common.settings import Settings

DOCS = Path(__file__).parent
_TABLE = re.compile(r"^(<!-- settings: (.+) -->\n\n)(?:\|.*\n)*", re.MULTILINE)
# The prose says what these are: every preset may have a description, and `method` is an inferrer's own name.
_UNLISTED = {"description", "method"}
Section = type[Settings]


def _descendants(section: Section) -> Iterator[Section]:
    for child in section.__subclasses__():
        yield child
        yield from _descendants(child)


def load_sections() -> tuple[dict[str, Section], dict[str, Section]]:
    """Every settings class by its own name, and those of the agents and methods by their names in a config."""
    # Pydantic reads docstrings by parsing each class's source as it is defined, which clrl itself should not wait for.
    Settings.model_config["use_attribute_docstrings"] = True
    for module in ("config.experiment", "envs.datasets.tasks", "envs.suites.atari", "studies.config"):
        importlib.import_module(f"clrl.{module}")
    from clrl.agents.registry import AGENTS
    from clrl.methods.registry import METHODS

    parts = {name: each.find(name).settings_type for each in (AGENTS, METHODS) for name in each.built_in}
    return {section.__name__: section for section in _descendants(Settings)}, parts


def describer(section: Section, key: str) -> Section | None:
    """The class whose docstring says what `key` means in `section`."""
    for each in section.__mro__:
        if issubclass(each, Settings) and key in get_annotations(each) and each.model_fields[key].description:
            return each
    return None


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return f"`{value}`"
    if isinstance(value, bool | list | tuple):
        return json.dumps(value)
    if isinstance(value, float) and 0 < value < 1e-3:
        return f"{value:g}" if float(short := f"{value:.0e}") != value else short.replace("e-0", "e-")
    return f"{value:,}".removesuffix(".0")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory and field.default_factory.__name__ != "<lambda>":
        return ""  # An empty collection, or a value that depends on the machine.
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "") or isinstance(value, Settings) else _spelled(value)


def _defaults(section: Section, key: str, parts: dict[str, Section]) -> str:
    """The commonest default, and then those of the agents or methods that differ."""
    users: dict[str, list[str]] = {}
    for name, part in parts.items():
        if describer(part, key) is section:
            users.setdefault(_default(part.model_fields[key]), []).append(f"`{name}`")
    own = _default(section.model_fields[key])
    if len(users) < 2:
        return next(iter(users), own)
    values = sorted(users, key=lambda value: (-len(users[value]), value != own))
    cells = [f"{value or 'none'} ({', '.join(users[value])})" for value in values]
    if len(users[values[0]]) > 1:
        cells[0] = values[0] or "none"
    return "; ".join(cells)


def table(names: str, sections: dict[str, Section], parts: dict[str, Section]) -> str:
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for prefix, _, name in (each.rpartition("=") for each in names.split()):
        for key, field in (section := sections[name]).model_fields.items():
            if describer(section, key) is section and key not in _UNLISTED:
                meaning = " ".join(str(field.description).split()).replace("|", r"\|").removesuffix(".")
                cells = f"`{prefix}{'.' * bool(prefix)}{key}`", _defaults(section, key, parts), meaning
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def unlisted(listed: list[Section], parts: dict[str, Section]) -> Iterator[str]:
    """Settings that no table shows. A nested section is shown by its own keys."""
    wanted = [*parts.values(), *(each for each in listed if not each.__subclasses__())]
    for section in wanted:
        for key, field in section.model_fields.items():
            if isinstance(field.default, Settings):
                wanted.append(type(field.default))
            elif describer(section, key) not in listed and key not in _UNLISTED:
                yield f"{section.__name__}.{key} has no docstring, or no table names the class that holds it"


def main(check: bool) -> str | None:
    sections, parts = load_sections()
    problems, listed = [], []
    for path in sorted(DOCS.glob("*.md")):
        page = path.read_text(encoding="utf-8")
        listed += [sections[each.rpartition("=")[2]] for _, names in _TABLE.findall(page) for each in names.split()]
        fresh = _TABLE.sub(lambda found: f"{found[1]}{table(found[2], sections, parts)}\n", page)
        if fresh != page and check:
            problems.append(f"{path.name} is stale: run python docs/setting_tables.py")
        elif fresh != page:
            path.write_text(fresh, encoding="utf-8")
    return "\n".join([*problems, *unlisted(listed, parts)]) or None


if __name__ == "__main__":
    sys.exit(main(check="--check" in sys.argv))
