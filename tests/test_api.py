"""docs/api.md lists exactly the public names, with their true signatures, and its samples run."""

import importlib
import inspect
import re

import pytest

import ocl4dnn
from tests.conftest import ROOT

TEXT = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"(?ms)^#{2,3} `?([^`\n]+)`?\n(.*?)(?=^##|\Z)", TEXT))
MODULES = [
    "ocl4dnn",
    *(f"ocl4dnn.{name}" for name in ("layers", "io", "dnn", "plugins", "testing", "regression", "batch")),
]


def entries(section):
    """Each name in the first column, and its arguments in brackets or an empty string."""
    cells = " ".join(re.findall(r"(?m)^\| (`.*?`) \|", SECTIONS[section]))
    return dict(re.findall(r"`(\w+)(\(.*?\))?`", cells))


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values() if p.name != "self"]


def assert_signature(function, stated):
    constants = {"TEST": ocl4dnn.TEST, "CV_32F": ocl4dnn.dnn.CV_32F}
    if stated:
        assert parameters(function) == parameters(eval(f"lambda {stated[1:-1]}: None", constants)), function


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_just_the_listed_names(name):
    module, listed = importlib.import_module(name), entries(name)
    assert sorted(listed) == sorted(module.__all__)
    for member, stated in listed.items():
        found = getattr(module, member)
        assert_signature(found.__init__ if inspect.isclass(found) else found, stated)


def test_the_classes_have_the_listed_members():
    net = ocl4dnn.Net(ROOT / "nets" / "shapes.prototxt")
    for name, instance in {"Net": net, "Blob": net.blobs["data"], "Layer": ocl4dnn.layers.Softmax()}.items():
        listed = entries(name)
        assert_signature(getattr(ocl4dnn.layers if name == "Layer" else ocl4dnn, name), listed.pop(name))
        public = {member for member in dir(instance) if not member.startswith("_") or member in listed}
        assert public > listed.keys() if name == "Layer" else public == listed.keys()
        for member, stated in listed.items():
            assert_signature(stated and getattr(instance, member), stated)
    of_parameter = {member for member in dir(net.params["conv1"][0]) if not member.startswith("_")}
    assert of_parameter >= entries("Blob").keys() - {"Blob", "reshape"}


def test_every_environment_variable_is_listed():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ocl4dnn").rglob("*.py"))
    assert set(re.findall(r'"(OCL4DNN_\w+)"', sources)) == set(entries("Environment variables"))


def test_the_samples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    samples = re.findall(r"(?s)```python\n(.*?)```", TEXT)
    assert samples
    for code in samples:
        exec(code, {})
