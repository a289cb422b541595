import importlib.util
import os
import subprocess
import sys
import tempfile

import pytest

from ocl4dnn.batch import cluster
from ocl4dnn.batch.listing import Entry
from ocl4dnn.batch.parts import Part
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.batch.worker import Worker, confine_opencl
from ocl4dnn.runtime.cache import cache_folder
from ocl4dnn.runtime.discovery import open_device
from tests.batch.support import SHAPES, SMALL, WEIGHTS, contents, run, run_apart, write_times
from tests.conftest import ROOT

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

# Every Python process of the cluster starts with this. It stops and notes any step beyond loopback.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0] or "0.0.0.0"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] not in (None, os.uname().nodename):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        with open(os.path.join(os.path.dirname(__file__), "strays"), "a") as log:
            print(event, host, sys.argv[0], file=log)
        raise OSError("not loopback")

sys.addaudithook(guard)
"""
KILLER = """
import os, signal
from ocl4dnn.batch import parts

def encode(part, *rest, encode=parts.encode):
    if part.index == 2 and os.path.exists(os.environ["FUSE"]):
        os.rename(os.environ["FUSE"], os.environ["FUSE"] + ".blown")
        os.kill(os.getpid(), signal.SIGKILL)
    return encode(part, *rest)

if "FUSE" in os.environ:
    parts.encode = encode
"""
OWN_DATASET = """
import sys
import numpy as np
from ocl4dnn.batch import Predictor, cluster, read

net, weights, folder, reference = sys.argv[1:]
want = {f"{folder}/{name}": blobs["prob"] for name, blobs in read(reference)}
with cluster.connected("local") as ray:
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    files = ray.data.read_binary_files(folder, include_paths=True).materialize()
    pool = {"fn_constructor_args": (net, weights), "fn_constructor_kwargs": {"batch": 4}, "concurrency": 1}
    for results in files.map_batches(Predictor(net, weights, batch=4)), files.map_batches(Predictor, **pool):
        rows = results.take_all()
        np.testing.assert_equal({row["path"]: row["prob"] for row in rows if not row["error"]}, want)
        assert len(rows) == len(want) + 1
"""


@pytest.fixture
def environment(tmp_path):
    guard = tmp_path / "guard"
    guard.mkdir()
    (guard / "sitecustomize.py").write_text(GUARD)
    paths = os.pathsep.join([str(guard), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # the paths of sockets have a limit
        homes = {"HOME": short, "RAY_TMPDIR": short, "OCL4DNN_CACHE": str(cache_folder())}
        yield {**os.environ, **homes, "PYTHONPATH": paths}
    assert not (guard / "strays").exists(), (guard / "strays").read_text()


@needs_ray
@pytest.mark.ray
def test_a_run_that_loses_a_worker_gives_the_bytes_of_a_local_one(pictures, tmp_path, environment):
    (pictures / "001.png").write_text("no picture")
    (tmp_path / "killer.py").write_text(KILLER)
    (tmp_path / "fuse").touch()
    options = ["--batch", 4, "--part-size", 4, "--plugin", tmp_path / "killer.py"]
    for folder in ("local", "ray"):
        run(SHAPES, pictures, tmp_path / folder, *options)
    for index in range(5):  # the cluster takes over a broken local run
        (tmp_path / "ray" / f"part-{index:08}.npz").unlink()
    kept, environment["FUSE"] = write_times(tmp_path / "ray"), str(tmp_path / "fuse")
    result = run_apart(SHAPES, pictures, tmp_path / "ray", *options, "--ray", "--workers", 2, env=environment)
    assert result.returncode == 1 and "skipped 001.png" in result.stderr, result.stderr
    assert (tmp_path / "fuse.blown").exists()
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
    assert kept.items() <= write_times(tmp_path / "ray").items()


@needs_ray
@pytest.mark.ray
def test_the_predictor_in_a_dataset_of_ones_own(pictures, tmp_path, environment):
    (pictures / "001.png").write_text("no picture")
    run(SHAPES, pictures, tmp_path / "out", *SMALL)
    command = [sys.executable, "-c", OWN_DATASET, SHAPES, WEIGHTS, pictures, tmp_path / "out"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr


def test_without_ray_the_extra_is_named(pictures, tmp_path):
    result = run_apart(SHAPES, pictures, tmp_path / "out", "--ray", first="sys.modules['ray'] = None")
    assert result.returncode == 2 and ".[ray]" in result.stderr


def test_a_worker_that_sees_other_files_refuses(tmp_path):
    recipe, part = (
        Recipe(str(SHAPES), str(WEIGHTS), batch=4),
        Part(0, [Entry("a", str(tmp_path / "a"))], "the driver's"),
    )
    assert "driver's: weights" in Worker(recipe, {**recipe.identity(), "weights": "0"}, 1, 1, None).result(part).fault
    assert "shared storage" in Worker(recipe, recipe.identity(), 1, 1, None).result(part).fault


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"HIP_VISIBLE_DEVICES": "2"}, {"GPU_DEVICE_ORDINAL": "2"}),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, {"ZE_AFFINITY_MASK": "1"}),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:*", "CUDA_VISIBLE_DEVICES": "3"}, {}),
    ],
)
def test_opencl_is_told_the_gpu_that_ray_gave(given, added):
    confine_opencl(environment := dict(given))
    assert environment == given | added


@needs_ray
@pytest.mark.ray
def test_a_part_that_ends_every_worker_is_named_and_the_rest_is_done(pictures, tmp_path, environment):
    (tmp_path / "killer.py").write_text(KILLER.replace("os.rename(", "print("))
    (tmp_path / "fuse").touch()
    environment |= {"FUSE": str(tmp_path / "fuse"), "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    options = ["--batch", 4, "--part-size", 4, "--plugin", tmp_path / "killer.py", "--ray"]
    result = run_apart(SHAPES, pictures, tmp_path / "out", *options, env=environment)
    assert result.returncode == 1 and result.stderr.count("ended a worker 3 times") == 4, result.stderr
    done = sorted(int(path.stem[5:]) for path in (tmp_path / "out").glob("part-*.npz"))
    assert done[:4] == [0, 1, 3, 4]
    device = open_device()
    assert device.name in " ".join(result.stdout.split())
    assert result.stderr.count("was given a GPU that OpenCL cannot use") == (not device.capabilities.is_gpu)


@pytest.mark.parametrize(
    ("nodes", "workers", "wants_gpu", "want"),
    [
        ([{"CPU": 8}, {"CPU": 16}, {}], None, True, (2, {"num_cpus": 8})),
        ([{"CPU": 2}], 4, True, (4, {"num_cpus": 0.5})),
        ([{"CPU": 4}, {"CPU": 16, "GPU": 4}], None, True, (4, {"num_cpus": 4, "num_gpus": 1})),
        ([{"CPU": 16, "GPU": 2}], 4, True, (4, {"num_cpus": 4, "num_gpus": 0.5})),
        ([{"CPU": 16, "GPU": 2}], None, False, (1, {"num_cpus": 16})),
    ],
)
def test_what_workers_reserve(nodes, workers, wants_gpu, want):
    assert cluster.share_out(nodes, workers, wants_gpu=wants_gpu) == want
