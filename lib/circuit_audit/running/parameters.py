"""A chapter's parameters: read from its source, and checked against their annotations."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError

from circuit_audit.settings import parse_yaml, suggestion

TYPES = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)} | {"Literal": Literal}


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    default: Any
    help: str

    def read(self, value: Any) -> Any:
        """Text is read as the annotation says; any other value must already fit it."""
        kind = eval(self.annotation, {"__builtins__": {}}, TYPES)  # the notebook's own source
        adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
        try:
            return adapter.validate_python(self._parse(value) if isinstance(value, str) else value)
        except ValidationError as error:
            cause = error.errors()[-1]["msg"]
            raise ValueError(
                f"The parameter {self.name} has the type {self.annotation}, not {value!r}: {cause}."
            ) from None

    def _parse(self, text: str) -> Any:
        options = [option.strip().partition("[")[0] for option in self.annotation.split("|")]
        if "None" in options and text.strip().lower() in ("none", "null"):
            return None
        if "list" in options and not text.lstrip().startswith("["):
            return text if "str" in options else parse_yaml(f"[{text}]", self.name)
        return parse_yaml(text, self.name) if {"list", "dict"} & set(options) else text


def declared(source: str) -> dict[str, Parameter]:
    """The parameters in a cell: `name: type = default`, with a comment above as its help."""
    lines, parameters = source.splitlines(), {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                first = last = statement.lineno - 1
                while first and lines[first - 1].startswith("#"):
                    first -= 1
                help_text = " ".join(line.lstrip("# ") for line in lines[first:last])
                default = ast.literal_eval(value)
                parameters[name] = Parameter(name, ast.unparse(annotation), default, help_text)
            case ast.ImportFrom():
                pass
            case _:
                raise ValueError(
                    f"Line {statement.lineno} of the parameters cell is not `name: type = value`."
                )
    return parameters


def resolve(
    parameters: Mapping[str, Parameter], given: Mapping[str, Any], owner: str
) -> dict[str, Any]:
    """Every parameter's value: the given one, read by its annotation, or else the default."""
    for name in given:
        if name not in parameters:
            raise ValueError(f"{owner} has no parameter {name!r}. {suggestion(name, parameters)}")
    return {name: p.read(given.get(name, p.default)) for name, p in parameters.items()}


def describe(parameters: Mapping[str, Parameter]) -> str:
    return "\n".join(
        f"  {p.name}: {p.annotation} = {json.dumps(p.default)}\n      {p.help}"
        for p in parameters.values()
    )
