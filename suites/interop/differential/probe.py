"""A custom execution module that both masters load. It makes the generated calls and writes down what came of them."""

import ast
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping

Parameter = tuple[str, str, bool]  # Its name, its kind, and whether it must be given.


def caller():
    """For the template to call by itself: in Salt, what a module calls does not see the pillar that a template does."""
    return _make_calls


def _make_calls(folder, functions, filters):
    """`functions` is a template's `salt`. `filters` has a macro for each filter that this master knows."""
    if os.path.exists(f"{folder}/answers.json"):  # tmaster compiles each case several times.
        return
    os.environ.update(KEPT="kept", PATH=f"{folder}/bin:/usr/bin:/bin")
    with open(f"{folder}/calls") as file:
        calls = ast.literal_eval(file.read().replace("HERE", folder))
    environment = next(iter(filters.values()))._environment
    answers = {}
    for name, (shape, generated) in calls.items():
        if name.startswith("|") and name[1:] in filters:
            function, declared = _through(filters[name[1:]]), environment.filters[name[1:]]
        elif name in functions:
            function = functions[name]
            declared = getattr(function, "func", function)
        else:
            continue
        if name == "|list_files":  # Salt's order is that of a set.
            function = _in_order(function)
        outcomes = [_outcome(folder, function, shape, *call).replace(folder, "HERE") for call in generated]
        answers[name] = {"signature": parameters_of(declared), "outcomes": outcomes}
    with open(f"{folder}/answers.json", "w") as file:
        json.dump({"calls": answers, "filters": list(environment.filters), "tests": list(environment.tests)}, file)


def parameters_of(function):
    """Without the context or environment that Jinja passes to some filters. None for a function written in C."""
    if inspect.isclass(inspect.unwrap(function)):
        return None
    signature = inspect.signature(function, follow_wrapped=True)
    parameters = [
        (one.name, one.kind.name, one.default is one.empty and "VAR_" not in one.kind.name)
        for one in signature.parameters.values()
    ]
    return parameters[hasattr(inspect.unwrap(function), "jinja_pass_arg") :]


def _through(macro):
    def apply(*args, **kwargs):
        kept = []
        macro(kept, args[0], args[1:], kwargs)
        return kept[0]

    return apply


def _in_order(function):
    return lambda *args: sorted(function(*args))


def _outcome(folder, function, shape, args, kwargs):
    """The result, the arguments as the call left them, and the one file that calls may write."""

    def state():
        with open(f"{folder}/out", newline="") as file:
            return _spelt([args, kwargs, file.read(), os.path.getmtime(file.name) == 1000])

    with open(f"{folder}/out", "w") as file:
        file.write("before")
    before = state()
    try:
        outcome = _spelt(function(*args, **kwargs))
    except Exception as error:  # noqa: BLE001 (any failure fails a pillar file alike)
        return f"fails: {error!r:.200}"
    outcome += "" if state() == before else f" leaving {state()}"
    return re.sub(shape, "", outcome) if shape else outcome


def _spelt(value):
    """Without the subclasses that a template cannot tell apart. Markup escapes what is added to it, so it can."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_spelt(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple, Iterator)):
        return ("(%s)" if isinstance(value, tuple) else "[%s]") % ", ".join(map(_spelt, value))
    if isinstance(value, set):
        return f"set({sorted(map(_spelt, value))})"
    return repr(value)
