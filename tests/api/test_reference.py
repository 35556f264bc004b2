"""Checks that docs/api.md matches the public API."""

import inspect
import re
from pathlib import Path

import pytest

import strokewise
from strokewise.services.client.live import LiveDrawing

REFERENCE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^##|\Z)", REFERENCE))


def get_parameter_names(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def find_documented_parameters(section, name):
    signature = re.search(rf"`(?:\w+\.)?{name}\((.*?)\)`", section)
    assert signature, f"docs/api.md has no signature of {name}"
    return re.findall(r"(?:^|, )\**(\w+)", signature[1])


@pytest.mark.parametrize("name", strokewise.__all__)
def test_every_public_name_has_a_section(name):
    assert name in SECTIONS
    value = getattr(strokewise, name)
    if inspect.isfunction(value):
        assert find_documented_parameters(SECTIONS[name], name) == get_parameter_names(value)


@pytest.mark.parametrize(
    "public_class",
    [
        strokewise.Recognizer,
        strokewise.PhotoIndex,
        strokewise.Client,
        strokewise.AsyncClient,
        LiveDrawing,
    ],
)
def test_every_public_method_is_listed_with_its_parameters(public_class):
    section = SECTIONS[public_class.__name__]
    for name, member in inspect.getmembers(public_class):
        if name.startswith("_"):
            continue
        if callable(member):
            assert find_documented_parameters(section, name) == get_parameter_names(member)
        else:
            assert f"`{name}`" in section
