"""Filters that write and read JSON and YAML, and how `{{ value }}` prints."""

import io
import json
import pprint
import re
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import yaml
from jinja2 import Undefined
from markupsafe import Markup

_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}
_BREAKS = re.compile(r"[\n\r\t]")
_CONTAINERS = (dict, list, tuple, set)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Sorts the keys of a plain map and keeps those of an ordered one, as Salt's does."""


def _defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


_Dumper.add_representer(OrderedDict, lambda dumper, data: dumper.represent_dict(list(data.items())))
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_representer(None, lambda dumper, data: dumper.represent_scalar("tag:yaml.org,2002:null", _null(data)))


def _all_defined(value: Any) -> Any:
    if isinstance(value, _CONTAINERS):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _all_defined(item)
    return _defined(value)


def _null(value: Any) -> str:
    _defined(value)
    return "NULL"


def _not_json(value: Any) -> Any:
    raise TypeError(f"{type(_defined(value)).__name__} cannot be written as JSON")


def dump_yaml(value: Any, **options: Any) -> str:
    return str(yaml.dump(value, Dumper=_Dumper, allow_unicode=True, **options)).strip().removesuffix("\n...")


def _yaml(value: Any, flow_style: bool | None = True) -> Markup:
    return Markup(dump_yaml(value, default_flow_style=flow_style))


def _json(value: Any, sort_keys: bool = True, indent: int | None = None) -> Markup:
    return Markup(json.dumps(value, sort_keys=sort_keys, indent=indent, ensure_ascii=False, default=_not_json))


def _tojson(value: Any, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, indent=indent, default=_not_json, **options).translate(_HTML_ESCAPES)


def _quoted(style: str) -> Callable[[Any], str]:
    def quote(text: Any) -> str:
        output = io.StringIO()
        getattr(yaml.emitter.Emitter(output, width=sys.maxsize), f"write_{style}_quoted")(str(text))
        return output.getvalue()

    return quote


def _yaml_encode(data: Any) -> str:
    node = yaml.representer.SafeRepresenter().represent_data(_defined(data))
    if not isinstance(node, yaml.ScalarNode):
        raise TypeError(f"yaml_encode takes a single value, not a {type(data).__name__}")
    return _quoted("double")(node.value) if node.tag.endswith(":str") else str(node.value)


def unshared(data: Any) -> Any:
    """What `load_yaml` gives a template: each alias is a copy, and bytes are text where they can be."""
    if isinstance(data, dict):
        return {unshared(key): unshared(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [unshared(item) for item in data]
    return data.decode() if isinstance(data, bytes) else data


class _Printed(dict[Any, Any]):
    """Python's notation, but with line breaks quoted so that YAML reads them back."""

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: {_printed_value(value)}" for key, value in self.items()) + "}"


def _printed_value(value: Any) -> str:
    if isinstance(value, str) and _BREAKS.search(value):
        return dump_yaml(str(value), default_style='"', width=2**31 - 1)
    return repr(value)


def printable(value: Any) -> Any:
    if not isinstance(value, _CONTAINERS):
        return value
    if isinstance(value, dict):
        return _Printed({key: printable(item) for key, item in value.items()})
    kind = list if isinstance(value, list) else tuple if isinstance(value, tuple) else set
    return kind(map(printable, value))


FILTERS: dict[str, Callable[..., Any]] = {
    "dict_to_sls_yaml_params": lambda value, flow_style=False: _yaml([{k: v} for k, v in value.items()], flow_style),
    "json": _json,
    "load_json": lambda value: json.loads(str(value)),
    "load_text": str,
    "python": lambda value: Markup(pprint.pformat(_all_defined(value))),
    "tojson": _tojson,
    "yaml": _yaml,
    "yaml_dquote": _quoted("double"),
    "yaml_encode": _yaml_encode,
    "yaml_squote": _quoted("single"),
}
