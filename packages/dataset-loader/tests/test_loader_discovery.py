import gc
import os
import sys

import pytest

from dsh_dataset_loader import DatasetError, load_datasets

CASE = "vars: {prompt: Hi}"


def test_a_root_file_and_a_folder_make_one_domain(datasets):
    names = ["b.yaml", "b/x.YML", "a.Yaml", "中文 域/题.yml", "cafe\u0301.yaml", "#1.yaml"]
    domains = datasets.domains(dict.fromkeys(names, CASE) | {"b/_defaults.yaml": ""})
    found = [(domain.name, len(domain.files), len(domain.cases)) for domain in domains]
    assert found == [("#1", 1, 1), ("a", 1, 1), ("b", 2, 2), ("café", 1, 1), ("中文 域", 1, 1)]


def test_litter_and_fixtures_are_not_scanned(datasets):
    litter = (
        ".DS_Store ._d.yaml .#d.yaml #d.yaml# d.yaml~ d.yaml.bak ~$d.yaml Thumbs.db README.md"
        " __MACOSX/d/x.yaml d/.ipynb_checkpoints/x.yaml _fixtures/app/deep/ci.yaml"
    )
    domains = datasets.domains(dict.fromkeys(litter.split(), b"\xff[") | {"d.yaml": CASE})
    assert [file.name for domain in domains for file in domain.files] == ["d.yaml"]


def test_yaml_in_the_wrong_place_is_never_skipped(datasets):
    files = {
        "_defaults.yaml": "",
        "a/deep/x.yaml": CASE,
        "b/_defaults.yaml": "",
        "c/_defaults.yaml": "",
        "c/_defaults.yml": "",
        "c/x.yaml": "# nothing yet",
    }
    datasets.refuses(
        files,
        "_defaults.yaml: belong to a domain",
        "a/deep/x.yaml: move it up to a/",
        "b/_defaults.yaml: no case uses",
        "c/_defaults.yml: keep one",
        "c/x.yaml:1 holds no case",
    )


@pytest.mark.parametrize("name", ["missing", "x" * 5000, "a\0b"], ids=["missing", "long", "nul"])
def test_a_root_that_is_no_folder_is_a_fault(tmp_path, name):
    with pytest.raises(DatasetError, match="no such datasets folder"):
        load_datasets(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, links and raw file names")
def test_odd_files_neither_hang_nor_crash(datasets):
    root = datasets.write({"d/x.yaml": "vars: {prompt: file://loop}"})
    (root / "d/loop").symlink_to("loop")
    (root / "d/up").symlink_to("..")
    (root / "gone.yaml").symlink_to("nowhere")
    os.mkfifo(root / "pipe.yaml")
    (root / "z\udcff.yaml").write_text(CASE)
    datasets.refuses(
        None,
        "d/x.yaml:1 loop",
        "gone.yaml: cannot read",
        "pipe.yaml: not a regular file",
        "z\udcff.yaml: rename it",
    )


def test_garbage_collection_is_on_again_afterwards(datasets):
    datasets.case(CASE)
    assert gc.isenabled()
