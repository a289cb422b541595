"""How a program is started, and who gets this library as `caffe`."""

import sys

import pytest

from tests.harness import input_layer
from tests.models import layer, run_python

WHOSE = "import caffe; print(caffe.Net.__module__.split('.')[0])"


def execute(*arguments, **options):
    return run_python("-m", "ocl4dnn", "exec", *arguments, **options)


@pytest.mark.parametrize("words", [["tool.py"], ["-m", "tool"]])
def test_arguments_path_and_exit_code_are_as_under_python(words, tmp_path):
    (tmp_path / "tool.py").write_text("import sys; print(__name__, sys.argv, sys.path); sys.exit(7)")
    words = [*words, "-m", "--help", "--", "--python-layers", "-c"]
    ours, plain = execute(*words, cwd=tmp_path, check=False), run_python(*words, cwd=tmp_path, check=False)
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, plain.stdout, "")


def test_a_missing_script_is_one_line():
    done = execute("python3", "tool.py", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "python3: no such file; leave out" in done.stderr


def test_nothing_is_imported_early_and_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'site'")
    code = "import sys, sitecustomize; print(sitecustomize.OWNER, {'numpy', 'ocl4dnn', 'cv2'} & set(sys.modules))"
    assert execute("-c", code, path=[tmp_path]).stdout == "site set()\n"


def test_install_goes_before_a_real_caffe_here_and_in_children(tmp_path):
    (tmp_path / "caffe.py").write_text("class Net: pass")
    code = f"""
import subprocess, sys, ocl4dnn
{WHOSE}
ocl4dnn.install()
{WHOSE}
import caffe.proto.caffe_pb2 as messages, caffe.draw, importlib.util
from caffe import *
print(layers is caffe.net_spec.layers, caffe.layers is not ocl4dnn.layers, caffe.io.load_image is ocl4dnn.io.load_image)
print(messages.NetParameter is type(NetSpec().to_proto()), importlib.util.find_spec("caffe").name, flush=True)
subprocess.run([sys.executable, "-c", {WHOSE!r}])
"""
    assert run_python("-c", code, path=[tmp_path]).stdout == "caffe\nocl4dnn\nTrue True True\nTrue caffe\nocl4dnn\n"


def test_a_python_of_another_installation_keeps_its_own_caffe(tmp_path):
    (tmp_path / "caffe.py").write_text("class Net: pass")
    run_python("-m", "venv", "--without-pip", tmp_path / "other")
    other = tmp_path / "other" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    code = f"import subprocess; subprocess.run([{str(other)!r}, '-c', {WHOSE!r}])"
    assert execute("-c", code, cwd=tmp_path).stdout == "caffe\n"


def test_asking_whether_opencv_exists_does_not_use_up_the_patch():
    pytest.importorskip("cv2")
    code = (
        "import importlib.util as u; u.find_spec('cv2'); from cv2.dnn import readNetFromCaffe as f; print(f.__module__)"
    )
    assert execute("-c", code).stdout == "ocl4dnn.dnn.reading\n"


def test_python_layers_need_consent_under_exec_too(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import caffe\nclass Mine(caffe.Layer):\n    def setup(self, bottom, top): print(self.param_str_)"
    )
    text = input_layer("x", 1) + layer(
        "y", "Python", "x", "y", "python_param {module:'mine' layer:'Mine' param_str:'7'}"
    )
    code = f"import caffe; caffe.Net({text.encode()}, caffe.TEST)"
    assert "ocl4dnn exec --python-layers" in execute("-c", code, cwd=tmp_path, check=False).stderr
    assert execute("--python-layers", "-c", code, cwd=tmp_path).stdout == "7\n"


USERS = [
    "import caffe\nclass A(caffe.Layer): pass",
    "import caffe as c\nclass A(c.Layer): pass",
    "import caffe.proto.caffe_pb2\nBase = caffe.Layer",
    "from caffe import io, Layer as Base",
    "from caffe import *\nclass A(Layer): pass",
    "try:\n    import caffe\n    class A(caffe.Layer): pass\nexcept ImportError:\n    raise",
]
PROBERS = [
    "import caffe",
    "from other import Layer\nimport caffe",
    "import caffe\nfrom other import Layer",
    "import caffe, other\nclass A(other.Layer): pass",
    "import caffe\nclass Layer: pass",
]


def test_only_a_module_that_takes_layer_from_caffe_gets_it_without_install(tmp_path):
    (tmp_path / "other.py").write_text("class Layer: pass")
    code = f"""
import importlib.util, sys, ocl4dnn
if importlib.util.find_spec("caffe"): sys.exit("real")
for source in {USERS + PROBERS}:
    try:
        exec(source, {{}})
    except ImportError:
        pass
    print(bool(sys.modules.pop("caffe", None)))
"""
    done = run_python("-c", code, path=[tmp_path], check=False)
    if done.stderr == "real\n":
        pytest.skip("a real Caffe is installed")
    assert done.stdout.split() == ["True"] * len(USERS) + ["False"] * len(PROBERS), done.stderr
