import sys

import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, input_layer, make_net, random
from tests.models import layer, run_python

X = random(2, 3)
MODULE = """
import caffe
from caffe.proto import caffe_pb2

class Times(caffe.Layer):
    def setup(self, bottom, top):
        import caffe.io
        assert self.phase == caffe.TEST == caffe_pb2.TEST and caffe.io.Transformer
        self.factor = float(self.param_str)
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top):
        top[0].data[...] = self.factor * bottom[0].data
"""


def python(cls, bottoms="data", tops="out", module=__name__, text=""):
    rest = f'python_param {{ module: "{module}" layer: "{cls}" param_str: "{text}" }}'
    return layer("custom", "Python", bottoms, tops, rest)


DATA = input_layer("data", 2, 3)


class Positives(ocl4dnn.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        kept = bottom[0].data[bottom[0].data > 0]
        top[0].reshape(len(kept))
        top[0].data[...] = kept


class AddLearned(ocl4dnn.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(bottom[0].channels)
        self.blobs[0].data[...] = 1

    def forward(self, bottom, top):
        top[0].data[...] += self.blobs[0].data


class Counter(ocl4dnn.Layer):
    count = 0

    def setup(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.count += 1
        top[0].data[...] = self.count


class Watcher(ocl4dnn.Layer):
    def forward(self, bottom, top):
        self.seen = bottom[0].data.copy(), len(top)


class Broken(ocl4dnn.Layer):
    def setup(self, bottom, top):
        self.forward = lambda *_: 1 / int(self.param_str)


def test_tops_may_depend_on_the_data():
    net = make_net(DATA + python("Positives") + layer("twice", "Power", "out", "twice", "power_param { scale: 2 }"))
    for x in X, -X, random(5, 2), -np.abs(X):
        assert_close(net.forward(data=x)["twice"], 2 * x[x > 0])


def test_in_place_with_a_learned_blob_that_is_saved_and_loaded(tmp_path):
    text = DATA + layer("relu", "ReLU", "data", "out") + python("AddLearned", "out", "out")
    net = make_net(text)
    assert_close(net.forward(data=X)["out"], np.maximum(X, 0) + 1)
    net.params["custom"][0].data[...] = [1, 2, 3]
    net.save(tmp_path / "w.caffemodel")
    for each in net, make_net(text, tmp_path / "w.caffemodel"):
        assert_close(each.forward(data=X)["out"], np.maximum(X, 0) + np.array([1, 2, 3]))


def test_a_layer_without_bottoms_keeps_its_state_and_shows_it():
    net = make_net(python("Counter", bottoms="") + layer("relu", "ReLU", "out", "kept"))
    assert [net.forward()["kept"].item() for _ in range(2)] == [1, 2]
    net.layers[0].count = 10
    assert (net.forward()["kept"].item(), net.layer_dict["custom"].count) == (11, 11)


def test_a_layer_without_tops_still_runs():
    net = make_net(DATA + python("Watcher", tops=""))
    net.forward(data=X)
    np.testing.assert_array_equal(net.layers[1].seen[0], X)
    assert net.layers[1].seen[1] == 0


@pytest.mark.parametrize(("text", "cause"), [("0", ZeroDivisionError), ("x", ValueError)])
def test_the_layers_own_exception_is_located_and_kept(text, cause):
    with pytest.raises(ocl4dnn.Error, match=rf'"custom".*Broken.forward raised {cause.__name__}') as caught:
        make_net(DATA + python("Broken", text=text)).forward()
    assert isinstance(caught.value.__cause__, cause)


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "times_layer.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield "times_layer"
    sys.modules.pop("times_layer", None)


def test_a_model_imports_its_module_only_with_consent(module):
    text = DATA + python("Times", module=module, text="3")
    with pytest.raises(ocl4dnn.Error, match=r'"times_layer" is not imported.*python_layers=True'):
        make_net(text)
    assert module not in sys.modules
    assert_close(make_net(text, python_layers=True).forward(data=X)["out"], 3 * X)
    assert "caffe" not in sys.modules


def test_a_real_caffe_is_neither_used_nor_displaced(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "caffe", np)
    assert_close(
        make_net(DATA + python("Times", module=module, text="2"), python_layers=True).forward(data=X)["out"], 2 * X
    )
    assert sys.modules["caffe"] is np


def test_a_program_may_import_the_module_itself(module, tmp_path):
    text = (DATA + python("Times", module=module, text="4")).encode()
    code = f"import ocl4dnn, times_layer; print(ocl4dnn.Net({text}, 1).forward(data=[[2]])['out'])"
    assert run_python("-c", code, path=[tmp_path]).stdout == "[[8.]]\n"


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize(("module", "name"), [("builtins", "print"), ("builtins", "dict"), (__name__, "Countre")])
def test_only_layer_classes_are_within_a_models_reach(module, name, allowed):
    with pytest.raises(ocl4dnn.Error, match=f'no subclass of ocl4dnn.Layer named "{name}"'):
        make_net(DATA + python(name, module=module), python_layers=allowed)


def test_a_missing_module_is_named():
    with pytest.raises(ocl4dnn.Error, match=r'"no_such.layers" cannot be imported: ModuleNotFoundError'):
        make_net(DATA + python("X", module="no_such.layers"), python_layers=True)
