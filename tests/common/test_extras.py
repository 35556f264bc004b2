"""`.ci/wheel-check` tests a real install without extras. These tests hide single libraries."""

import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from strokewise import Recognizer
from strokewise.common.errors import MissingExtraError
from strokewise.common.extras import MODULES_BY_EXTRA
from strokewise.models.model_file import read_model, write_model
from tests.commands import run_cli
from tests.manual import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def list_distributions(extra):
    names = set()
    for requirement in map(Requirement, EXTRAS[extra]):
        if requirement.name == "strokewise":
            names.update(*map(list_distributions, requirement.extras))
        else:
            names.add(requirement.name.lower())
    return names


def test_module_table_matches_the_extras_of_the_package():
    distributions = packages_distributions()
    for extra, modules in MODULES_BY_EXTRA.items():
        # arro3 is a namespace package, which its dependency arro3-core also provides.
        names = {canonicalize_name(max(distributions[module])) for module in modules}
        assert names == list_distributions(extra)


@pytest.mark.parametrize(
    "command",
    ["train d --out m", "evaluate d", "distill d --out m", "reproduce d --out m", "worker"],
)
def test_training_command_gives_the_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert run_cli(*command.split(), exit_code=1).stderr == (
        f"error: strokewise {command.split()[0]} needs the training extra: "
        f"run {sys.executable} -m pip install 'strokewise[training]'\n"
    )


def test_network_without_a_shipped_trace_needs_the_training_extra(tmp_path, monkeypatch):
    _, card, weights = read_model("small")
    dilations = tuple(dilation + 1 for dilation in card.config.dilations)
    write_model(
        tmp_path / "m", replace(card, config=replace(card.config, dilations=dilations)), weights
    )
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"not one of default, small, large.*\[training\]"):
        Recognizer.load(tmp_path / "m")


def test_picture_needs_the_pictures_extra_before_any_download(examples, tmp_path, monkeypatch):
    run_cli("convert", examples / "house.json", "--out", tmp_path / "house.png")
    monkeypatch.setenv("STROKEWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    result = run_cli("classify", tmp_path / "house.png", exit_code=1)
    assert result.stderr.endswith("pip install 'strokewise[pictures]'\n")
