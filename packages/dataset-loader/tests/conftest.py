import tempfile
import textwrap
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict, model_validator

from dsh_dataset_loader import DatasetError, load_datasets


class ToolRules(BaseModel):
    model_config = ConfigDict(extra="forbid")

    required: list[str] = []
    forbidden: list[str] = []

    @model_validator(mode="after")
    def _has_a_rule(self):
        if not self.required and not self.forbidden:
            raise ValueError("toolBehavior has no rule")
        return self


class Datasets:
    """Each call writes a new folder. `files` maps paths to text or bytes, or is just d.yaml."""

    def __init__(self, base):
        self._base = base
        self.root = None

    def write(self, files):
        self.root = Path(tempfile.mkdtemp(dir=self._base)).resolve()
        for name, content in (files if isinstance(files, dict) else {"d.yaml": files}).items():
            if isinstance(content, str):
                content = textwrap.dedent(content).removeprefix("\n").encode()
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content)
        return self.root

    def domains(self, files=None):
        root = self.root if files is None else self.write(files)
        return load_datasets(root, {"toolBehavior": ToolRules})

    def cases(self, files=None):
        return [case for domain in self.domains(files) for case in domain.cases]

    def case(self, files=None):
        (case,) = self.cases(files)
        return case

    def refuses(self, files, *expected):
        """Exactly these faults in order, each as `file:line part of the message`."""
        with pytest.raises(DatasetError) as refusal:
            self.domains(files)
        faults = refusal.value.faults
        places = [f"{f.file.relative_to(self.root).as_posix()}:{f.line or ''}" for f in faults]
        assert places == [text.partition(" ")[0] for text in expected], str(refusal.value)
        for fault, text in zip(faults, expected, strict=True):
            assert text.partition(" ")[2] in fault.message


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    return Datasets(tmp_path_factory.mktemp("datasets"))
