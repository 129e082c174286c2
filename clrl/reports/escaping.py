"""Users' text, as text, in each format that a report is written in."""

import re

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "Ω": r"$\Omega$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_LATEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
# At the start of a row, these would be read as part of the line break before it.
_LATEX |= {character: f"{{{character}}}" for character in "[]*"}


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def latex(text: str) -> str:
    # Split after a hyphen that another follows, since the two would be set as a dash.
    parts = re.split("(?<=-)(?=-)", one_line(text))
    return "{}".join("".join(_LATEX.get(character, character) for character in part) for part in parts)


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", one_line(text))
