"""Lists what programs and scripts can name in the installed Python package and command."""

import dataclasses
import inspect
import re
import subprocess

import tilestitch

_SPECIAL_METHODS = {"__call__", "__enter__", "__exit__", "__getitem__"}


def parameters_of(function):
    """Such as "path, *, log=None, **options"."""
    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([it.replace(annotation=it.empty) for it in given]))[1:-1]


def _members_of(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else []
    members = {}
    for name in [*vars(kind), *(it.name for it in fields)]:
        member = getattr(kind, name, None)
        if name in _SPECIAL_METHODS or not name.startswith("_"):
            members[name] = parameters_of(member) if inspect.isroutine(member) else None
    return members


def python_names():
    """Each public name with its parameters, or with None if users do not call it."""
    names = {}
    for prefix, module in [("", tilestitch), ("layout.", tilestitch.layout)]:
        for name in module.__all__:
            value = getattr(module, name)
            names[prefix + name] = None
            if inspect.ismodule(value) or name.endswith("Error"):
                continue
            # Only the package makes a class that takes a private field or a type of the extension.
            if not re.search(r"\b_\w", str([*inspect.signature(value).parameters.values()])):
                names[prefix + name] = parameters_of(value)
            if inspect.isclass(value):
                names |= {f"{name}.{key}": it for key, it in _members_of(value).items()}
    return names


def exceptions():
    """Each exception with those that catch it."""
    return {
        name: [it.__name__ for it in getattr(tilestitch, name).__mro__[1:]]
        for name in tilestitch.__all__
        if name.endswith("Error")
    }


def flags(*command):
    """For each subcommand, its positional arguments and its flags. One with a value ends in =."""
    usage = subprocess.check_output(["tilestitch", *command, "--help"], text=True)
    own, _, subcommands = usage.lower().partition("subcommands:")
    rows = re.findall(r"^ +(?:-\w, *)?(--[\w-]+|\w+(?= text))( text| int)?", own, re.M)
    found = {" ".join(["tilestitch", *command]): [name + "=" * bool(it) for name, it in rows]}
    for name in re.findall(r"^  (\w+)", subcommands, re.M):
        found |= flags(*command, name)
    return found


def listing():
    return {
        "python": python_names(),
        "exceptions": exceptions(),
        "stats": [*tilestitch.stats()],
        "command": flags(),
    }
