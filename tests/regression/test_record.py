import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ocl4dnn.regression import recording
from tests.cli.commands import NETS, SHAPES, STAR, layer, ocl4dnn, refusal, write_array, write_net
from tests.harness import input_layer
from tests.regression.cases import alter, altered_weights, append, contents, failing, record, verdicts

POOL = NETS / "pool_mask.prototxt"


def test_a_recording_holds_what_caffes_does(tmp_path):
    case = record(tmp_path, SHAPES, "--input", STAR)
    for file in ("inputs.npz", "expected.npz", "overwritten.npz"):
        ours, caffes = np.load(case / file), np.load(NETS / "cases/shapes" / file)
        assert list(ours) == list(caffes)
        for name in ours:
            np.testing.assert_allclose(ours[name], caffes[name], atol=1e-4 * abs(caffes[name]).max())
    assert (case / "weights.caffemodel").read_bytes() == (NETS / "shapes.caffemodel").read_bytes()


def test_every_write_of_an_input_is_kept_with_the_nets_state(tmp_path):
    twice = layer("twice", "Power", "file", "file", 'power_param { scale: 2 } include { phase: TRAIN stage: "s" }')
    net = write_net(tmp_path, input_layer("file", 1), twice * 3)
    case = record(tmp_path, net, "--input", write_array(tmp_path, [1]), "--phase", "TRAIN", "--stage", "s")
    stored = [
        {name: array.item() for name, array in np.load(case / file).items()}
        for file in ("inputs.npz", "overwritten.npz", "expected.npz")
    ]
    assert stored == [{"file": 1}, {"file@1": 2, "file@2": 4}, {"file": 8}]
    assert "3 of 3 layers" in ocl4dnn("check", case).out


def test_fillers_are_saved_and_a_linked_case_can_move(tmp_path):
    (tmp_path / "here").mkdir()
    case = record(tmp_path / "here", shutil.copy(NETS / "roi_head.prototxt", tmp_path / "here"), "--link")
    assert (case / "weights.caffemodel").exists() and not (case / "net.prototxt").exists()
    ocl4dnn("check", (tmp_path / "here").rename(tmp_path / "there"))


def test_only_force_overwrites_and_only_the_cases_files(tmp_path):
    case = record(tmp_path, SHAPES)
    (case / "notes.txt").write_text("mine")
    before = contents(case)
    assert "--force" in refusal("record", POOL, "--out", case) and contents(case) == before
    record(tmp_path, POOL, "--force")
    own = {"case.yaml", "expected.npz", "inputs.npz", "net.prototxt", "provenance.json"}
    assert set(os.listdir(case)) == own | {"notes.txt"}
    record(tmp_path, case / "net.prototxt", "--force", "--link")
    ocl4dnn("check", case)


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_all_as_it_was(tmp_path, monkeypatch, exists):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if exists:
        record(tmp_path, POOL, "--seed", 1)
    before = contents(tmp_path)
    monkeypatch.setattr(recording, "write_arrays", full)
    assert "No space left" in refusal("record", POOL, "--out", tmp_path / "case", "--force")
    assert contents(tmp_path) == before


def test_ctrl_c_between_two_files_restores_the_old_case(tmp_path, monkeypatch):
    record(tmp_path, POOL, "--seed", 1)
    before, rename, calls = contents(tmp_path), os.rename, []

    def interrupted(source, target):
        calls.append(source)
        if len(calls) == 6:
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "rename", interrupted)
    ocl4dnn("record", POOL, "--out", tmp_path / "case", "--force", code=130)
    assert contents(tmp_path) == before


def test_update_keeps_edits_and_leaves_passing_cases_alone(tmp_path):
    case = record(tmp_path, SHAPES, "--input", STAR)
    text = "oracle: >\n  Caffe, on\n  two lines.\n# my note\ntolerances: {prob: 0.5}\nversion: 1\n"
    (case / "case.yaml").write_text(text)
    before = contents(case)
    ocl4dnn("check", case, "--update")
    assert contents(case) == before
    altered_weights(case / "weights.caffemodel")
    assert failing(case)[0] == "conv2"
    updated = ocl4dnn("check", case, "--update")
    assert "Updated" in updated.out and "replace an independent reference (Caffe, on two lines)" in updated.err
    assert (case / "replaced-expected.npz").read_bytes() == before[Path("expected.npz")]
    assert set(verdicts(case).values()) == {"ok"}
    oracle, *rest = (case / "case.yaml").read_text().splitlines()
    assert oracle.startswith('oracle: "ocl4dnn on') and rest == text.splitlines()[3:]


def test_update_follows_a_renamed_blob_and_keeps_samples(tmp_path):
    case = record(tmp_path, POOL)
    append(case, "sample: {mask: {step: 5, shape: [1, 2, 2, 3]}}")
    alter(case, "mask", lambda mask: mask.ravel()[::5])
    (case / "net.prototxt").write_text(POOL.read_text().replace('top: "pool"', 'top: "pooled"'))
    assert 'no blob "pool"' in refusal("check", case)
    assert not ocl4dnn("check", case, "--update").err
    assert {name: array.size for name, array in np.load(case / "expected.npz").items()} == {"pooled": 12, "mask": 3}
    ocl4dnn("check", case)


@pytest.mark.parametrize("text", ["{level: 0}", '{"oracle":"x", level: 0}', "  # oracle: x\n  oracle: x\n...\n"])
def test_update_leaves_any_style_of_yaml_readable(tmp_path, text):
    case = record(tmp_path, POOL)
    (case / "case.yaml").write_text(text)
    (case / "expected.npz").unlink()
    ocl4dnn("check", case, "--update")
    assert ("Expected  ocl4dnn on" in ocl4dnn("check", case).out) == ("oracle" in text)


def test_a_cases_weights_are_not_lost_in_silence(tmp_path):
    case = record(tmp_path, SHAPES)
    assert "--weights" in refusal("record", case / "net.prototxt", "--out", case, "--force")
    (case / "weights.caffemodel").unlink()
    assert "weights.caffemodel: no such file" in refusal("check", case, "--update")


def test_update_never_empties_a_case(tmp_path):
    case = record(tmp_path, POOL)
    (case / "case.yaml").write_text("about: it has no version")
    np.savez(case / "expected.npz", gone=[1])
    assert "none of its blobs" in refusal("check", case, "--update")


def test_what_spoils_every_case_is_said_once_and_first(tmp_path):
    assert "no OpenCL device matches" in refusal("check", NETS / "cases", "--device", "abacus")
    assert not ocl4dnn("check", NETS / "cases", "--report", tmp_path / "no" / "a.html", code=2).out


def test_the_first_blob_that_is_not_finite_is_named(tmp_path):
    net = write_net(tmp_path, input_layer("x", 3), layer("log", "Log", "x"), layer("y", "ReLU", "log"))
    result = ocl4dnn("record", net, "--input", write_array(tmp_path, [1, -1, 0]), "--out", tmp_path / "case")
    (line,) = result.err.splitlines()
    assert '2 of the 3 values of "log" are NaN or infinite' in line
    alter(tmp_path / "case", "log", np.flip)
    assert "NaN or infinite" in ocl4dnn("check", tmp_path / "case", "--update", "--json").json["warnings"][0]


def test_chosen_and_sampled_blobs_find_a_fault_and_outlast_an_update(tmp_path):
    def sizes():
        return {name: array.size for name, array in np.load(case / "expected.npz").items()}

    case = record(tmp_path, SHAPES, "--input", STAR, "--blob", "pool*", "--sample", 200)
    recorded = sizes()
    assert {"pool1", "pool2", "prob"} <= recorded.keys() and "conv1" not in recorded
    assert 150 < recorded["pool1"] <= 200 and not (case / "overwritten.npz").exists()
    assert verdicts(case)["pool1"] == "ok"
    altered_weights(case / "weights.caffemodel")
    assert failing(case)[0] == "pool2"
    ocl4dnn("check", case, "--update")
    assert sizes() == recorded and verdicts(case)["pool2"] == "ok"
    assert 'did you mean "pool1"' in refusal("record", SHAPES, "--blob", "poool1", "--out", tmp_path / "other")


def test_a_sample_meets_every_column_and_leaves_masks_whole(tmp_path):
    case = record(tmp_path, POOL, "--sample", 3)
    assert {name: array.size for name, array in np.load(case / "expected.npz").items()} == {"pool": 3, "mask": 12}
    assert "step: 5" in (case / "case.yaml").read_text()
