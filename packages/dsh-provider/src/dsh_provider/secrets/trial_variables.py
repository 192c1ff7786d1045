"""Chooses which of the user's variables a trial's own processes get, and which values to mask."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from dsh_assertions.workspace import fill_variables

from ..errors import SetupError
from .environment import real_keys
from .masking import Masker, is_secret_name

_BASIC = re.compile(
    r"PATH|PATHEXT|HOME|USERPROFILE|SYSTEMROOT|COMSPEC|TMPDIR|TE?MP|LANG|XDG_CACHE_HOME"
    r"|(HTTPS?|ALL|NO)_PROXY|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)",
    re.IGNORECASE,
)
_PROXY = re.compile(r"(HTTPS?|ALL)_PROXY", re.IGNORECASE)
_LOGIN = re.compile(r"^(\s*[\w+.-]+://)?.*@", re.DOTALL)
_PASSWORD = re.compile(r"^(?:[\w+.-]+://)?[^/:@]*:(?!//)(.+)@")
_SECRET_NAME = re.compile(
    r"KEY|PASS|PW|SECRET|TOKEN|CRED|AUTH|LOGIN|PHRASE|PRIVATE|SALT|SEED|HOOK|(?<![A-Z])PIN",
    re.IGNORECASE,
)
# A word such as `staging`, a version or a loopback address. `real_keys` drops shorter values.
_COMMON = re.compile(r"[A-Z]?[a-z]{1,11}|[A-Z]{1,11}|(?=.{1,9}$)\d+(\.\d+)+")
# A value such as `CACHE_KEY=v2` is no secret, so a key must be long and have a digit.
_WRITTEN_KEY = re.compile(
    r"(?i)(?:[^=]*(?:KEY|AUTH|[-_]PAT)=(?=.*\d)\S{16,}|(?:[^=]*[-_])?(?:PASS|PWD?)=.+)"
)
_ONLY_REFERENCES = re.compile(r"(?:[A-Za-z]{1,11} )?(?:\$\{\w+\}\W?)+")
"""A value that is taken from the user's variables, such as `Bearer ${TOKEN}`."""


def basic_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that any program needs. A proxy's address loses its login."""
    return {
        name: _LOGIN.sub(r"\1", value) if _PROXY.fullmatch(name) else value
        for name, value in variables.items()
        if _BASIC.fullmatch(name)
    }


def given_variables(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return an `env` setting with each `${NAME}` filled in from `variables`.

    `variables` must hold no model's key. Raises `SetupError` if one is missing.
    """
    try:
        return fill_variables(env, variables)
    except KeyError as error:
        raise SetupError(
            f"`env` needs the variable {error.args[0]}, which is not set or holds a model's key; "
            "add it to .env"
        ) from None


def values_to_mask(env: Mapping[str, str], variables: Mapping[str, str]) -> frozenset[str]:
    """Return the values that an `env` takes from the user's `variables`, and the passwords in them.

    Paths of this machine, and single words and versions under a name that marks no secret, are left
    out. Masking them would also change texts that have nothing to do with the variable.
    """
    values = []
    for name, template in env.items():
        source = re.match(r"\$\{(\w+)", template)
        if not (source and (value := variables.get(source[1], "").strip())):
            continue
        is_common = _COMMON.fullmatch(value) and not _SECRET_NAME.search(f"{name} {source[1]}")
        is_path = any(os.path.isabs(p) and os.path.exists(p) for p in value.split(os.pathsep))
        values += [] if is_common or (is_path and value.startswith("/")) else [value]
        for password in _PASSWORD.findall(value):
            is_a_name_too = value.count(password) > 1  # As in postgres://postgres:postgres@db.
            values += [] if is_a_name_too else [password, unquote(password)]
    return real_keys(values)


def written_secrets(settings: Iterable[tuple[str, str]], names: Iterable[str]) -> frozenset[str]:
    """Return the secrets that are written out in named values, such as those of an `env`.

    `names` mark further secrets. A `${NAME}` is no secret, but its default may be one.
    """
    names = [name.lower() for name in names]
    masker, found = Masker([], names), []
    for name, template in settings:
        value = re.sub(r"\A\$\{[^}:]+(?::-(.*))?\}\Z", r"\1", template).strip()
        found += masker.likely_secrets(value)
        is_named = is_secret_name(name) or name.lower().lstrip("-") in names
        if is_named or _WRITTEN_KEY.fullmatch(f"{name}={value}"):
            found.append(value)
    written = (each for each in found if not _ONLY_REFERENCES.fullmatch(each))
    return real_keys(each for each in written if not (os.path.isabs(each) and os.path.exists(each)))


def without_plain_words(values: Iterable[str]) -> frozenset[str]:
    """Return the values but for words such as `postgres`, which unrelated texts hold too."""
    return frozenset(value for value in values if not _COMMON.fullmatch(value))
