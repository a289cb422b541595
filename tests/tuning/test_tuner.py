import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.cli import main
from ocl4dnn.engine.selection import choice_of, ranked_candidates
from ocl4dnn.net import executor_of
from ocl4dnn.ops.base import Candidate, Launch, Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.programs import EXACT_DIVISION, build_options
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.tuning import Choice, TuningStore
from ocl4dnn.tuning.tuner import pick_winner, tunable, tune
from tests.harness import assert_close, input_layer, make_net, random

KERNEL = """
kernel void scale(global float *x, int x_offset, global float *y, int y_offset, float factor, int delay, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[i] * factor;
    volatile int spin = 0;
    while (spin < delay) ++spin;
}"""


class Doubling(Op):
    source: Tensor
    target: Tensor
    file: str

    def candidates(self, device):
        def launches(factor, delay, count=8, options=()):
            arguments = [self.source, self.target, factor, delay, count]
            return [Launch(Source(self.file, options=options), "scale", arguments, (1,), (1,))]

        yield Candidate("slow", partial(launches, 2.0, 2_000_000))
        yield Candidate("wrong", partial(launches, 2.01, 0))
        yield Candidate("incomplete", partial(launches, 2.0, 0, 7))
        yield Candidate("broken", partial(launches, 2.0, 0, options=("-Dspin=+",)))
        yield Candidate("quick", partial(launches, 2.0, 0))
        yield Candidate("universal", partial(launches, 2.0, 2_000_000))


@pytest.fixture(scope="module")
def op(tmp_path_factory):
    file = tmp_path_factory.mktemp("kernels") / "scale.cl"
    file.write_text(KERNEL)
    return Doubling(Tensor.new((8,)), Tensor.new((8,)), str(file))


@pytest.fixture
def device(tmp_path, monkeypatch):
    """The default device, with an empty store."""
    device = open_device()
    monkeypatch.setattr("ocl4dnn.runtime.tuning.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(device, "tuning", TuningStore(device.fingerprint))
    return device


def reopen(device):
    device.tuning = TuningStore(device.fingerprint)


def first(op, device, forced=None):
    return next(ranked_candidates(op, device, forced)).name


def choose(op, device, name):
    candidates = {candidate.name: candidate for candidate in op.candidates(device.capabilities)}
    device.tuning.put(op.signature(), choice_of(candidates[name], next(iter(candidates.values()))), {})


def test_wrong_candidates_are_left_out_and_the_winner_is_kept(op, device, monkeypatch):
    monkeypatch.setattr("ocl4dnn.tuning.tuner.pick_winner", lambda times, default: "quick")
    verdict = tune(op, device, {}, 0.001)
    assert verdict.default == "slow"
    assert set(verdict.seconds) == {"slow", "quick", "universal"}
    assert "differs" in verdict.rejected["wrong"] and "differs" in verdict.rejected["incomplete"]
    assert "does not build" in verdict.rejected["broken"]
    reopen(device)
    assert (first(op, device), first(op, device, "universal"), first(op, device, "other")) == (
        "quick",
        "universal",
        "quick",
    )


def test_only_a_clear_and_steady_gain_replaces_the_default():
    times = {"default": [10.0] * 8, "slightly": [9.5] * 8, "at_times": [1.0, 11.0] * 4}
    assert pick_winner(times, "default") == "default"
    assert pick_winner({**times, "good": [9.0] * 8, "best": [8.0] * 7 + [50.0]}, "default") == "best"


def test_a_choice_is_for_one_shape_one_driver_and_unchanged_kernels(op, device, monkeypatch):
    choose(op, device, "quick")
    assert first(op, device) == "quick"
    assert first(replace(op, source=Tensor.new((9,))), device) == "slow"
    assert not TuningStore(device.fingerprint + ".1")
    usual = Doubling.candidates
    for changed in "slow", "quick":

        def candidates(self, capabilities, changed=changed):
            for candidate in usual(self, capabilities):
                edited = [
                    replace(item, source=item.source._replace(options=("-DNEW",))) for item in candidate.launches()
                ]
                yield Candidate(changed, edited.copy) if candidate.name == changed else candidate

        monkeypatch.setattr(Doubling, "candidates", candidates)
        assert first(op, device) == "slow"


def test_an_empty_store_is_not_asked(op, device, monkeypatch):
    monkeypatch.setattr(Doubling, "signature", None)
    assert first(op, device) == "slow"


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff\x00",
        b"[]",
        b"7",
        b"[" * 100_000,
        b'{"version": 1}',
        b'{"version": 1, "candidate": [], "kernels": 0}',
    ],
    ids=range(7),
)
def test_a_damaged_file_counts_as_no_choice(op, device, damage):
    choose(op, device, "quick")
    (file,) = device.tuning.folder.iterdir()
    file.write_bytes(damage)
    reopen(device)
    assert first(op, device) == "slow"
    choose(op, device, "quick")
    reopen(device)
    assert first(op, device) == "quick"


@pytest.mark.parametrize(("version", "expected"), [(1, Choice("quick", "0f")), (2, None)])
def test_the_first_format_stays_readable(device, tmp_path, version, expected):
    file = tmp_path / "tuning-1" / "ba7816bf8f01cfea414140de5dae2223" / "e3b0c44298fc1c149afbf4c8996fb924.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"version": version, "candidate": "quick", "kernels": "0f", "later": 1}))
    assert TuningStore("abc").get("") == expected


def test_writers_at_once_lose_nothing(device):
    def write(number):
        store = TuningStore("device")
        for index in range(10):
            store.put(f"op {index}", Choice("shared", ""), {})
            store.put(f"op {number} {index}", Choice("own", ""), {})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    store = TuningStore("device")
    assert len(store) == len(os.listdir(store.folder)) == 50
    assert store.get("op 3") == Choice("shared", "")


NET = (
    input_layer("x", 1, 16, 12, 12)
    + input_layer("rois", 6, 5)
    + "".join(
        f"""layer {{ name: "{top}" type: "Convolution" bottom: "{bottom}" top: "{top}"
                     convolution_param {{ num_output: 16 kernel_size: 1 weight_filler {{ type: "xavier" }} }} }}"""
        for bottom, top in ("xa", "ab", "bc")
    )
    + """layer { name: "y" type: "ROIPooling" bottom: "c" bottom: "rois" top: "y"
                 roi_pooling_param { pooled_h: 2 pooled_w: 2 } }"""
)


def run_net():
    net = make_net(NET)
    result = net.forward(x=random(1, 16, 12, 12), rois=np.tile([0, 1, 2, 9, 7], (6, 1)))["y"].copy()
    return result, [timing.bound for timing in executor_of(net).profile()]


def test_the_command_tunes_each_distinct_op_and_later_nets_follow(device, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ocl4dnn.tuning.tuner.pick_winner", lambda times, default: list(times)[-1])
    want, stages = run_net()
    (tmp_path / "net.prototxt").write_text(NET)
    assert main(["tune", str(tmp_path / "net.prototxt"), "--race-ms", "1", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["ops"]
    assert len(rows) == len(tunable((stage.op for stage in stages), device)) < len(stages)
    assert any(row["layers"] == ["a", "b", "c"] for row in rows)
    assert all("universal" in row["ms"] and not row["rejected"] for row in rows)
    reopen(device)
    got, stages = run_net()
    used = {stage.op.signature(): stage.candidate for stage in stages}
    assert [used[row["op"]] for row in rows] == [row["chosen"] for row in rows]
    assert_close(got, want)
    assert main(["tune", str(tmp_path / "net.prototxt"), "--race-ms", "1"]) == 0
    assert "a and 2 more" in capsys.readouterr().out


@pytest.mark.parametrize("default_is_wrong", [False, True])
def test_a_large_batch_is_checked_on_its_last_image(device, monkeypatch, default_is_wrong):
    monkeypatch.setattr("ocl4dnn.tuning.tuner._MOST_REFERENCE_FLOPS", 0)
    net = make_net(NET.replace("dim: 1 ", "dim: 3 ", 1))
    op = next(timing.bound.op for timing in executor_of(net).profile() if isinstance(timing.bound.op, Convolution))
    usual = Convolution.candidates

    def candidates(self, capabilities):
        wrong = next(usual(replace(self, bias=filled(self.bias.shape, 1)), capabilities))
        yield from [Candidate("wrong", wrong.launches)] * default_is_wrong
        yield from usual(self, capabilities)

    monkeypatch.setattr(Convolution, "candidates", candidates)
    assert set(tune(op, device, {}, 0.001).rejected) == ({"wrong"} if default_is_wrong else set())


def test_an_unusable_folder_stops_only_the_tuner(device, tmp_path):
    (tmp_path / "tuning-1").write_text("a file in the way")
    assert run_net()[0].any()
    with pytest.raises(ocl4dnn.Error, match="set OCL4DNN_CACHE"):
        device.tuning.require_writable()


@pytest.mark.parametrize(
    ("extensions", "version", "expected"),
    [
        ("cl_khr_subgroups", "OpenCL 2.1 x", ["-cl-std=CL2.0"]),
        ("cl_khr_subgroups", "OpenCL 3.0 x", ["-cl-std=CL3.0"]),
        ("cl_khr_subgroups cl_intel_subgroups", "OpenCL 3.0 x", []),
        ("", "OpenCL 1.2 x", []),
    ],
)
def test_build_options_follow_the_device(extensions, version, expected):
    handle = SimpleNamespace(name="GPU", extensions=extensions, version=version, single_fp_config=0)
    assert build_options(Source("generated.h", generated="sub_group_reduce_add(x)"), handle) == expected
    assert build_options(Source("generated.h", options=(EXACT_DIVISION,)), handle) == []
