"""The base of every config section, and numbers as people write them."""

import math
import numbers
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from clrl.common.errors import ConfigError, unknown

_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:[1-9]\d{0,2}(?:[, ']\d{3})+|\d[\d_]*|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d{1,3})?)"
    r" ?(?P<unit>[kmb%]?)",
    re.IGNORECASE,
)
_UNITS = {"": Decimal(1), "k": Decimal(10**3), "m": Decimal(10**6), "b": Decimal(10**9), "%": Decimal("0.01")}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"})
# Much of the world writes one and a half as 1,500. Nobody writes one as 1,000.
_DECIMAL_COMMA = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2},(?!000)\d{3}(?P<scale>e[-+]?\d+| ?[kmb%])?\s*", re.IGNORECASE)
DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


class DottedThousands(float):
    """A number written like 50.000, which is fifty to some and fifty thousand to others."""


def _decimal(value: object, may_be_fraction: bool) -> Decimal:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if not isinstance(value, int) and not math.isfinite(value):
            raise ValueError(f"must be finite, not {value}")
        return Decimal(str(value))
    if isinstance(value, str) and (comma := _DECIMAL_COMMA.fullmatch(value)) and (may_be_fraction or comma["scale"]):
        raise ValueError(f"{value} is ambiguous: write {value.replace(',', '.')} or {value.replace(',', '')}")
    match = _NUMBER.fullmatch(value.translate(_TYPOGRAPHY).strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"must be a number such as 0.001, 1e-3, 50k or 50,000, not {value!r}")
    return Decimal(re.sub("[, '_]", "", match["digits"])) * _UNITS[match["unit"].lower()]


def parse_real(value: object) -> float:
    return float(_decimal(value, may_be_fraction=True))


def parse_integer(value: object) -> int:
    if isinstance(value, DottedThousands) or (isinstance(value, str) and DOTTED_THOUSANDS.fullmatch(value)):
        whole = int(float(value))
        raise ValueError(f"{whole}.000 is ambiguous: write {whole} or {whole}k")
    number = _decimal(value, may_be_fraction=False)
    if number != number.to_integral_value():
        raise ValueError(f"must be a whole number, not {value!r}")
    if abs(number) >= 2**63:
        raise ValueError(f"{value!r} is too large")
    return int(number)


Real = Annotated[float, BeforeValidator(parse_real)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Whole = Annotated[int, BeforeValidator(parse_integer), Field(ge=0)]
Count = Annotated[int, BeforeValidator(parse_integer), Field(ge=1)]


class Settings(BaseModel):
    """A section of a config. Unknown keys are refused, with the nearest valid spelling."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, ser_json_inf_nan="constants"
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return data

    @classmethod
    def parse(cls, data: object, key: str = "") -> Self:
        """Validate `data`, which stands at the dotted `key` of a config."""
        try:
            return cls.model_validate({} if data is None else data)
        except ValidationError as error:
            problems = dict.fromkeys(_describe(details, key) for details in error.errors()[:5])
            raise ConfigError("\n".join(problems)) from None


def _describe(details: ErrorDetails, key: str) -> str:
    # Pydantic also lists the branch of a union in the location; those parts are not keys.
    parts = [str(part) for part in (key, *details["loc"]) if re.fullmatch(r"[\w.]+", str(part))]
    given = details["input"]
    if details["type"] == "value_error":
        problem = str(details["ctx"]["error"])
    elif details["type"] == "literal_error":
        problem = unknown("value", given, re.findall(r"'(.*?)'", details["ctx"]["expected"]))
    elif details["type"] == "missing":
        problem = "is required"
    elif details["type"] in ("model_type", "dict_type"):
        problem = f"must hold 'key: value' pairs, not {given!r:.80}"
    else:
        problem = f"{details['msg'].replace('Input should', 'must')}, not {given!r:.80}"
    return f"{'.'.join(parts)}: {problem}" if parts else problem


def merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """`overlay` on top of `base`, section by section. An empty section replaces rather than merges."""
    result = dict(base)
    for key, value in overlay.items():
        deep = value and isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if deep else value
    return result
