"""Field types that the dataset's models share."""

from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

from .document import MAX_BYTES

FILE = "file://"


class Strict(BaseModel):
    """Written by a person, so an unknown key is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="forbid", defer_build=True
    )


class Section(Strict):
    """A mapping that may be left with nothing under its key."""

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: Any) -> Any:
        return {} if value is None else value


def locate(reference: str, folder: Path) -> Path:
    """The existing path that `reference` names, with or without `file://`."""
    path = (folder / Path(reference.removeprefix(FILE)).expanduser()).resolve()
    if not path.exists():
        raise ValueError(f"{path} does not exist; paths are relative to the YAML file")
    return path


def read_text(reference: str, folder: Path) -> str:
    path = locate(reference, folder)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than {MAX_BYTES >> 20} MiB; shorten it")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def text_or_file(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value.startswith(FILE) and "\n" not in value.strip():
        return read_text(value.strip(), folder_of(info))
    return value


def folder_of(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."))


def existing_folder(reference: str, folder: Path) -> Path:
    path = locate(reference, folder)
    if not path.is_dir():
        raise ValueError(f"{path} is a file; name the folder that holds it")
    return path


def _folder(value: Any, info: ValidationInfo) -> Any:
    return existing_folder(value, folder_of(info)) if isinstance(value, str) else value


def _file(value: Any, info: ValidationInfo) -> Any:
    return locate(value, folder_of(info)) if isinstance(value, str) else value


def _inside(path: str) -> str:
    parsed = PureWindowsPath(path)  # The stricter reading: both slashes, and drives.
    if parsed.anchor or ".." in parsed.parts or not parsed.parts or path.startswith("~/"):
        raise ValueError(f"{path} leaves the workspace; write it relative to the workspace")
    return str(PurePosixPath(*parsed.parts))


def _label(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _listed(value: Any) -> Any:
    return [] if value is None else value


Text = Annotated[str, Field(min_length=1)]
Label = Annotated[Text, BeforeValidator(_label, json_schema_input_type=str | float)]
TextOrFile = Annotated[str, AfterValidator(text_or_file)]
Folder = Annotated[Path, BeforeValidator(_folder)]
File = Annotated[Path, BeforeValidator(_file)]
WorkspacePath = Annotated[str, AfterValidator(_inside)]
MayBeEmpty = BeforeValidator(_listed)
