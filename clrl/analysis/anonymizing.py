"""Taking a machine's folders out of what is to be published."""

import re
from collections.abc import Container
from pathlib import Path
from typing import Any

from clrl.studies.identity import digest

# A folder's name may hold spaces, so a path runs to its closing quote or to the end of its line.
_ABSOLUTE_PATH = re.compile(r"""(?<=(['"]))/[^\s/]+/.*?(?=\1|$)|(?<![\w./~)\]}>…-])/[^\s/]+/.*""", re.MULTILINE)
_FILE_NAME = re.compile(r"[\w-]+(\.\w+)+")


def without_paths(data: Any, names: Container[str] = ()) -> Any:
    """`names` are those of tasks and variants, which stay as they are even if they look like paths."""
    if isinstance(data, dict):
        return {without_paths(key, names): without_paths(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [without_paths(each, names) for each in data]
    if not isinstance(data, str) or data in names:
        return data
    return _ABSOLUTE_PATH.sub(lambda found: found[0] if found[0] in names else _stand_in(Path(found[0])), data)


def _stand_in(path: Path) -> str:
    """A digest in place of the folder, or two experiments that differ only in a file's folder would be pooled."""
    is_home = path.name == Path.home().name or path.parent.name.lower() in ("home", "users")
    if _FILE_NAME.fullmatch(path.name) and not is_home:
        return f"folder-{digest(str(path.parent))}/{path.name}"
    return f"folder-{digest(str(path))}"
