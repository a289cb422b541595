"""Imports run one way, from the ways in down to the runtime."""

import ast
import graphlib

import pytest

from tests.conftest import ROOT

ROOMS = [
    {"errors", "record", "kernels", "proto", "standin"},
    {"files.atomic"},
    {"runtime", "model"},
    {"ops"},
    {"plan"},
    {"engine"},
    {"blob", "calls"},
    {"layers", "gradients"},
    {"executor"},
    {"net"},
]
"""Lowest first. Whatever is not listed lies above them all."""
STRANGERS = {"ops": "model", "plan": "model", "engine": "model", "runtime": "model", "model": "runtime"}
SOURCES = [path for path in sorted((ROOT / "ocl4dnn").rglob("*.py")) if path != ROOT / "ocl4dnn" / "__init__.py"]


def level(parts):
    """The level of a module, from the parts of its name below the package."""
    names = {parts[0], ".".join(parts[:2])}
    return next((index for index, rooms in enumerate(ROOMS) if names & rooms), len(ROOMS))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def parts_of(path):
    return path.relative_to(ROOT / "ocl4dnn").with_suffix("").parts


def room_of(path):
    return parts_of(path)[0]


def test_no_module_imports_from_above():
    faults = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("ocl4dnn.")
        and (level(other := name.split(".")[1:]) > level(parts_of(path)) or STRANGERS.get(room_of(path)) == other[0])
    ]
    assert not faults


@pytest.mark.parametrize("room", ["model", "ops", "plan", "layers"])
def test_rooms_that_make_no_opencl_calls(room):
    assert not [path for path in SOURCES if room_of(path) == room and "pyopencl" in " ".join(imports(path))]


@pytest.mark.parametrize("folder", ["convolution", "pool", "roi", "softmax"])
def test_the_files_of_an_op_do_not_import_each_other(folder):
    package = f"ocl4dnn.ops.{folder}."
    files = [path for path in (ROOT / "ocl4dnn" / "ops" / folder).glob("*.py") if path.stem != "__init__"]
    needs = {
        path.stem: {name.removeprefix(package).split(".")[0] for name in imports(path) if name.startswith(package)}
        for path in files
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) == set(needs)
