import sys

import pytest

import ocl4dnn
from ocl4dnn import plugins
from ocl4dnn.layers import from_prototxt, installed
from tests.models import SHAPES

PLUGIN = """
from ocl4dnn import plugins

@plugins.register("Gain", fields={"by": 1.0})
class Gain(plugins.Activation):
    param_field = "gain_param"
    expression = "x * by"
"""
GAIN = 'type: "Gain" gain_param { by: 3 }'


def test_a_file_is_loaded_once_under_its_own_name(tmp_path):
    (tmp_path / "gain.py").write_text(PLUGIN)
    assert plugins.load(tmp_path / "gain.py") is plugins.load(f"{tmp_path}/./gain.py") is sys.modules["gain"]
    assert from_prototxt(GAIN)([2.0]) == 6


@pytest.mark.parametrize("name", ["random", "colorsys", "my-layer.v2"])
def test_a_file_never_shadows_another_module(tmp_path, name):
    (tmp_path / f"{name}.py").write_text(PLUGIN)
    assert plugins.load(tmp_path / f"{name}.py").Gain.type == "Gain"
    assert not hasattr(sys.modules.get(name), "Gain")


def test_a_module_is_loaded_by_name(tmp_path, monkeypatch):
    (tmp_path / "gain.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    assert plugins.load("gain") is plugins.load(tmp_path / "gain.py")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), ("1 +", "SyntaxError"), ("import no_such", "ModuleNotFoundError")]
)
def test_a_file_that_does_not_load(tmp_path, content, cause):
    if content:
        (tmp_path / "broken.py").write_text(content)
    with pytest.raises(ocl4dnn.Error, match=rf"broken\.py cannot be loaded: {cause}"):
        plugins.load(tmp_path / "broken.py")
    assert "broken" not in sys.modules


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package with a broken plugin and a sound one."""
    (tmp_path / "gain.py").write_text(PLUGIN)
    info = tmp_path / "gain-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: gain\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ocl4dnn.layers]\nbroken = not_there\ngain = gain\n")
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(("text", "result"), [(GAIN, 6), ('type: "ReLU" gain_param { by: 3 }', 2)])
def test_entry_points_wait_for_an_unknown_type_or_field(package, text, result):
    ocl4dnn.Net(*SHAPES)
    assert not installed.load_installed.cache_info().misses
    assert from_prototxt(text)([2.0]) == result


def test_an_unsupported_type_tells_of_broken_plugins(package):
    with pytest.raises(ocl4dnn.Error, match=r'did you mean "Gain".*not_there failed to load'):
        from_prototxt('type: "Gainn"')


def test_a_file_finds_the_modules_beside_it(tmp_path):
    (tmp_path / "its_helper.py").write_text("GAIN = 2")
    (tmp_path / "needs_helper.py").write_text("from its_helper import GAIN")
    assert plugins.load(tmp_path / "needs_helper.py").GAIN == 2
