"""The public Python names, as facts: each one's kind, signature and members."""

import dataclasses
import dis
import inspect
import pkgutil
import re
from enum import Enum
from importlib import import_module
from types import GenericAlias

from pydantic import BaseModel

PACKAGES = ("dsh_assertions", "dsh_dataset_loader", "dsh_provider", "dsh_evals")
_DOCUMENTS = ("README*.md", "docs/*.md", "datasets/*.md", "packages/*/README.md")
_CODE = ("examples/**/*.py", "tasks.py", "pyproject.toml")
_PACKAGE = f"(?:{'|'.join(PACKAGES)})"
_SPECIAL_METHODS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
_SOME_DEFAULT = "..."


def public_facts(source):
    """Of the installed packages. `source` is their checkout, for the manual and the examples."""
    files = [file for glob in (*_DOCUMENTS, *_CODE) for file in source.glob(glob)]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    facts = facts_of({*_exported(), *_mentioned(text)})
    # What a constructor stores is its own business, unless the manual names it.
    quoted = set(re.findall(r"`(\w+)`", text))
    stored = {name for name, fact in facts.items() if fact == "attribute set in __init__"}
    kept = {name: "attribute" for name in stored if name.rpartition(".")[2] in quoted}
    return {name: fact for name, fact in facts.items() if name not in stored} | kept


def current_facts(recorded):
    """What the installed packages now have under the names of the `recorded` facts."""
    kinds = ("class", "function", "module", "value")
    names = [name.split()[1] for name, fact in recorded.items() if fact in kinds]
    facts = facts_of(names)
    return facts | {n: "attribute" for n, f in facts.items() if f == "attribute set in __init__"}


def facts_of(names):
    found = {}
    for name in names:
        try:
            found[name] = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            continue
    classes = {name: value for name, value in found.items() if inspect.isclass(value)}
    return {
        f"python {name}{suffix}": fact
        for name, value in found.items()
        for suffix, fact in describe(value, classes).items()
    }


def describe(value, public_classes):
    if inspect.ismodule(value):
        return {"": "module"} | {f" exports {n}": True for n in getattr(value, "__all__", [])}
    # Python 3.10 takes an alias such as `tuple[int]` for a class.
    if inspect.isclass(value) and type(value) is not GenericAlias:
        return {"": "class"} | _class_facts(value, public_classes)
    if inspect.isroutine(value):
        return {"": "function", "()": _signature(value)}
    keys = value if isinstance(value, dict) else []
    return {"": "value"} | {f" has {key}": True for key in keys}


def _exported():
    for package in map(import_module, PACKAGES):
        inside = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        modules = [import_module(m.name) for m in inside if not m.name.endswith("__main__")]
        for module in (package, *modules):
            if names := getattr(module, "__all__", None):
                yield module.__name__
                yield from (f"{module.__name__}.{name}" for name in names)


def _mentioned(text):
    for name in re.findall(rf"\b{_PACKAGE}(?:[.:]\w+)+", text):
        yield name.replace(":", ".")
    for module, names in re.findall(rf"from ({_PACKAGE}[.\w]*) import (\([^)]*|[\w, ]+)", text):
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))


def _class_facts(cls, public_classes):
    bases = {name for name, base in public_classes.items() if base in cls.__mro__[1:]}
    bases |= {b.__name__ for b in cls.__mro__[1:] if b.__module__ == "builtins" or b is BaseModel}
    facts = {f" is a {base}": True for base in bases - {"object"}}
    for owner in reversed(cls.__mro__):
        if owner is cls or owner.__module__.startswith(PACKAGES):
            facts |= _members(cls, owner)
    if issubclass(cls, BaseModel):
        facts |= _model_facts(cls)
    elif _has_a_constructor(cls):
        facts["()"] = _signature(cls)
    if dataclasses.is_dataclass(cls):
        facts |= {f".{field.name}": "attribute" for field in dataclasses.fields(cls)}
    if inspect.isabstract(cls):
        facts[" needs of a subclass"] = {"required": sorted(cls.__abstractmethods__)}
    return facts


def _has_a_constructor(cls):
    written = inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__)
    return written and not issubclass(cls, Enum) and not getattr(cls, "_is_protocol", False)


def _members(cls, owner):
    facts = {}
    if inspect.isfunction(constructor := vars(owner).get("__init__")):
        stored = [i.argval for i in dis.get_instructions(constructor) if i.opname == "STORE_ATTR"]
        facts |= {f".{name}": "attribute set in __init__" for name in stored if name[0] != "_"}
    for name, member in vars(owner).items():
        is_private = name[0] == "_" and name not in _SPECIAL_METHODS
        if is_private or (issubclass(cls, BaseModel) and hasattr(BaseModel, name)):
            continue
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            facts[f".{name}()"] = _signature(getattr(cls, name))
        else:
            facts[f".{name}"] = "attribute"
    return facts


def _model_facts(model):
    """A model's constructor is read from its fields, since each may have two names."""
    model.model_rebuild()
    config, facts, parameters = model.model_config, {}, []
    for name, field in model.model_fields.items():
        facts[f".{name}"] = "attribute"
        facts[f".{name} alias"] = field.alias or name
        by_name = config.get("populate_by_name") or config.get("validate_by_name")
        default = None if field.is_required() else _default(field.default)
        parameters.append([name if by_name else field.alias or name, "KEYWORD_ONLY", default])
    return facts | {"()": {"parameters": parameters}}


def _signature(function):
    return {
        "parameters": [
            [p.name, p.kind.name, None if p.default is p.empty else _default(p.default)]
            for p in inspect.signature(function).parameters.values()
        ]
    }


def _default(value):
    """Only a plain value is held to: an object's text changes whenever it gains a field."""
    return repr(value) if value is None or type(value) in (bool, int, float, str) else _SOME_DEFAULT
