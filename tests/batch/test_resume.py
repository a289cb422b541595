import json
import os
import shutil
import signal

import pytest
from PIL import Image

from ocl4dnn import Error, batch
from ocl4dnn.batch import decoding, parts
from ocl4dnn.batch.store import Store
from tests.batch.support import SHAPES, SMALL, WEIGHTS, contents, noise, run, run_apart, write_times

AT_THE_SECOND_PART = """
import itertools, os, resource, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell makes its background jobs ignore it
calls, fsync = itertools.count(), os.fsync
os.fsync = lambda handle: {} if next(calls) == {} else fsync(handle)
"""
BREAKS = {
    "killed while writing": (AT_THE_SECOND_PART.format("os.kill(os.getpid(), signal.SIGKILL)", 2), -signal.SIGKILL, ""),
    "Ctrl-C": (AT_THE_SECOND_PART.format("os.kill(os.getpid(), signal.SIGINT)", 1), 130, "the same command resumes"),
    "no room": (
        AT_THE_SECOND_PART.format("resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))", 1),
        2,
        "part-00000001.npz: cannot be written",
    ),
}


@pytest.fixture
def done(pictures, tmp_path):
    assert run(SHAPES, pictures, tmp_path / "done", *SMALL) == 0
    return tmp_path / "done"


@pytest.mark.parametrize("kind", BREAKS)
def test_a_broken_run_resumes_to_the_same_bytes(kind, pictures, tmp_path):
    (pictures / "001.png").write_text("no picture")
    out, (first, code, words), options = tmp_path / "out", BREAKS[kind], ["--batch", 4, "--part-size", 4]
    run(SHAPES, pictures, tmp_path / "unbroken", *options)
    broken = run_apart(SHAPES, pictures, out, *options, first=first)
    assert broken.returncode == code and words in broken.stderr and "Traceback" not in broken.stderr
    kept = write_times(out)
    assert 0 < len(kept) < 6
    with pytest.raises(Error, match=f"only {len(kept)} of 6 parts"):
        batch.read(out)
    assert len(list(batch.read(out, unfinished=True))) == 4 * len(kept) - 1
    assert run(SHAPES, pictures, out, *options) == 1
    assert contents(out) == contents(tmp_path / "unbroken")
    assert kept.items() <= write_times(out).items()


def test_damaged_and_missing_parts_are_made_again(pictures, done):
    before = contents(done)
    (done / "part-00000000.npz").write_bytes(before["part-00000000.npz"][:-100])
    with pytest.raises(Error, match=r"part-00000000.npz: is damaged"):
        list(batch.read(done))
    (done / "part-00000001.npz").unlink()
    flipped = bytearray(before["part-00000002.npz"])
    flipped[flipped.index(b"values/prob") + 200] ^= 1
    (done / "part-00000002.npz").write_bytes(flipped)
    assert run(SHAPES, pictures, done, *SMALL) == 0
    assert contents(done) == before


def test_a_changed_picture_renews_its_part_alone(pictures, done, tmp_path):
    before = write_times(done)
    Image.fromarray(noise(99)).save(pictures / "009.png")
    run(SHAPES, pictures, done, *SMALL)
    run(SHAPES, pictures, tmp_path / "fresh", *SMALL)
    assert contents(done) == contents(tmp_path / "fresh")
    assert [name for name, time in write_times(done).items() if time != before[name]] == ["part-00000001.npz"]


def test_a_picture_that_was_out_of_reach_is_tried_again(pictures, done, tmp_path, monkeypatch):
    def refusing(path, channels, opened=decoding._opened):
        if path.endswith("003.png"):
            raise PermissionError(13, "Permission denied")
        return opened(path, channels)

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_opened", refusing)
        assert run(SHAPES, pictures, tmp_path / "out", *SMALL) == 1
    assert run(SHAPES, pictures, tmp_path / "out", *SMALL) == 0
    assert contents(tmp_path / "out") == contents(done)


def assert_refused(capsys, cause, net, pictures, folder, *options):
    before = contents(folder)
    assert run(net, pictures, folder, *SMALL, *options) == 2
    assert cause in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mean", "1"], "mean: [0.0] then, [1.0] now"),
        (["--scale", "2"], "scale"),
        (["--channel-order", "RGB"], "channel order"),
        (["--batch", 1], "batch: 4 then, 1 now"),
        (["--part-size", 4], "part size"),
        (["--blob", "data"], "blobs"),
        (["--keep-size"], "size"),
        (["--precision", "tf32"], "precision"),
    ],
)
def test_other_options_are_refused(pictures, done, capsys, options, cause):
    (done / "part-00000002.npz").unlink()
    assert_refused(capsys, cause, SHAPES, pictures, done, *options)


def test_a_model_counts_by_content(pictures, done, tmp_path, capsys):
    net, weights = shutil.copy(SHAPES, tmp_path), tmp_path / WEIGHTS.name
    content = bytearray(WEIGHTS.read_bytes())
    weights.write_bytes(content)
    assert run(net, pictures.rename(tmp_path / "moved"), done, *SMALL) == 0
    assert "22 from an earlier run" in capsys.readouterr().out
    content[len(content) // 2] ^= 1
    weights.write_bytes(content)
    assert_refused(capsys, "weights: changed", net, tmp_path / "moved", done)
    (tmp_path / SHAPES.name).write_text(SHAPES.read_text().replace("pool: MAX", "pool: AVE"))
    assert_refused(capsys, "net: changed", net, tmp_path / "moved", done, "--weights", WEIGHTS)


def test_another_set_of_pictures_is_refused(pictures, done, capsys):
    os.rename(pictures / "021.png", pictures / "021b.png")
    assert_refused(capsys, "another set of pictures (22 then, 22 now)", SHAPES, pictures, done)


def test_results_outlast_a_list_whose_pictures_are_gone(pictures, tmp_path, capsys):
    (tmp_path / "all.txt").write_text("\n".join(map(str, pictures.iterdir())))
    run(SHAPES, tmp_path / "all.txt", tmp_path / "out", *SMALL)
    shutil.rmtree(pictures)
    assert_refused(capsys, "000.png, which is no longer there", SHAPES, tmp_path / "all.txt", tmp_path / "out")


def test_parts_of_another_device_are_refused(pictures, tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "encode", lambda *arguments, encode=parts.encode: encode(*arguments[:-1], "Abacus"))
        run(SHAPES, pictures, tmp_path / "out", *SMALL)
    assert_refused(capsys, "holds results of Abacus", SHAPES, pictures, tmp_path / "out")


def test_a_folder_that_is_not_understood_is_left_alone(pictures, done, capsys):
    job = json.loads((done / "job.json").read_text())
    for text, cause in [(json.dumps({**job, "version": 2}), "version 2"), ("[]", "not describe"), ("{", "be read")]:
        (done / "job.json").write_text(text)
        assert_refused(capsys, cause, SHAPES, pictures, done)
    (done / "job.json").unlink()
    assert_refused(capsys, "no job.json", SHAPES, pictures, done)


def test_one_run_at_a_time(pictures, done, capsys):
    with Store(done).claimed(Store(done).description()):
        assert_refused(capsys, "another run is writing", SHAPES, pictures, done)
