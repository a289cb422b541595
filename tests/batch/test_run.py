import contextlib
import json
import os
import pty
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image

from ocl4dnn import batch
from ocl4dnn.batch import pipeline
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.runtime.discovery import open_device
from tests.batch.support import SHAPES, SMALL, WEIGHTS, contents, noise, one_by_one, run, run_apart, write_net
from tests.harness import assert_close


def test_results_are_those_of_single_runs(pictures, tmp_path, capsys):
    assert run(SHAPES, pictures, tmp_path / "out", *SMALL, "--blob", "pool1", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["pictures"], report["skipped"], report["batch"]) == (22, 0, 4)
    results = dict(batch.read(tmp_path / "out"))
    assert list(results) == sorted(os.listdir(pictures))
    for got, want in zip(results.values(), one_by_one(SHAPES, sorted(pictures.iterdir()), WEIGHTS), strict=True):
        assert_close(got["prob"], want["prob"][0], 1e-4)
        assert got["pool1"].shape == (16, 14, 14)


def test_plain_numpy_opens_the_documented_format(pictures, tmp_path):
    (pictures / "001.png").write_text("no picture")
    run(SHAPES, pictures, tmp_path / "out", *SMALL)
    job = json.loads((tmp_path / "out" / "job.json").read_text())
    assert (job["format"], job["version"], job["parts"], job["blobs"]) == ("ocl4dnn-batch", 1, 3, ["prob"])
    with np.load(tmp_path / "out" / "part-00000000.npz") as part:
        assert set(part) == {"names", "skipped", "reasons", "stamp", "device", "values/prob"}
        assert part["names"][:2].tolist() == ["000.png", "002.png"] and part["skipped"].tolist() == ["001.png"]
        assert (part["values/prob"].shape, part["values/prob"].dtype) == ((7, 6), np.float32)


def test_kinds_of_pictures_and_names(tmp_path):
    folder, colour, grey = tmp_path / "in", noise(0, 4, 4), noise(1, 4, 4)[..., 0]
    folder.mkdir()
    palette = Image.fromarray(colour).quantize(16)
    turned = Image.Exif()
    turned[0x0112] = 6
    latin = os.fsdecode(b"caf\xe9.png")
    Image.fromarray(grey).save(folder / "grey.PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "deep.png")
    palette.save(folder / "palette.gif")
    Image.fromarray(np.dstack([colour, grey])).save(folder / "alpha 猫.png")
    Image.fromarray(np.rot90(colour)).save(folder / "turned.png", exif=turned)
    Image.fromarray(colour).save(folder / latin)
    Image.fromarray(colour).save(folder / "two\nlines.bmp")
    assert run(write_net(tmp_path), folder, tmp_path / "out", "--channel-order", "RGB", "--batch", 4) == 0
    want = dict.fromkeys(["alpha 猫.png", "turned.png", latin, "two\nlines.bmp"], colour)
    want |= dict.fromkeys(["grey.PNG", "deep.png"], np.dstack([grey] * 3))
    want["palette.gif"] = np.asarray(palette.convert("RGB"))
    got = {name: blobs["copy"].transpose(1, 2, 0) for name, blobs in batch.read(tmp_path / "out")}
    np.testing.assert_equal(got, want)


def test_unreadable_pictures_are_reported_and_change_no_other_result(pictures, tmp_path, capsys):
    run(SHAPES, pictures, tmp_path / "whole", *SMALL)
    (pictures / "002.png").write_bytes((pictures / "002.png").read_bytes()[:80])
    (pictures / "003.png").write_bytes(b"")
    for index in range(8, 16):  # a whole part
        (pictures / f"{index:03}.png").write_text("<html>")
    (pictures / "020.png").unlink()
    (pictures / "020.png").symlink_to("nowhere")
    (pictures / "021.png").unlink()
    os.mkfifo(pictures / "021.png")
    for _ in range(2):  # a run with nothing left to do says the same
        capsys.readouterr()
        assert run(SHAPES, pictures, tmp_path / "out", *SMALL) == 1
        out, err = capsys.readouterr()
        assert "10 done, 12 skipped" in out and len(err.splitlines()) == 12
        assert "skipped 002.png: cannot be read" in err and "skipped 021.png: is not a regular file" in err
    whole, rest = dict(batch.read(tmp_path / "whole")), dict(batch.read(tmp_path / "out"))
    assert len(rest) == 10
    np.testing.assert_equal(rest, {name: whole[name] for name in rest})


def test_the_bytes_depend_neither_on_threads_nor_on_how_pictures_are_named(pictures, tmp_path):
    (pictures / "all.txt").write_text("\n".join(sorted(os.listdir(pictures), reverse=True) * 2))
    run(SHAPES, pictures, tmp_path / "one", *SMALL, "--threads", 1)
    run(SHAPES, f"data={pictures / 'all.txt'}", tmp_path / "many", *SMALL, "--threads", 7)
    assert contents(tmp_path / "one") == contents(tmp_path / "many")


def test_a_pattern_that_the_shell_has_expanded(pictures, tmp_path):
    net = write_net(tmp_path)
    assert (
        run(net, sorted(pictures.iterdir()), tmp_path / "shell") == run(net, pictures / "*.png", tmp_path / "own") == 0
    )
    assert contents(tmp_path / "shell") == contents(tmp_path / "own")
    assert run(net, pictures / "000.png", f"{tmp_path}/single/") == 0
    assert len(list(batch.read(tmp_path / "single"))) == 1


def test_mean_scale_and_shape(pictures, tmp_path):
    options = "--mean", "1,2,3", "--scale", "0.5", "--shape", "2x3x12x10"
    run(write_net(tmp_path), pictures, tmp_path / "out", *options)
    want = np.maximum((noise(0)[..., ::-1] - np.float32([1, 2, 3])) * 0.5, 0).transpose(2, 0, 1)
    np.testing.assert_array_equal(dict(batch.read(tmp_path / "out"))["000.png"]["copy"], want)
    assert json.loads((tmp_path / "out" / "job.json").read_text())["batch"] == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "x.npz"], "give --output DIR"),
        (["--draw", "x.png"], "single picture"),
        (["--threshold", "0.9"], "--threshold takes a single picture"),
        (["--workers", 2], "needs --ray"),
        (["--blob", "prbo"], 'did you mean "prob"'),
        (["--mean", "1,2"], "the mean has 2 channels"),
        (["--shape", "1x3x2x2"], 'layer "conv1"'),
        (["--output", SHAPES], "cannot be the output folder"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(pictures, tmp_path, capsys, options, cause):
    assert run(SHAPES, pictures, tmp_path / "out", *options) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_terminal_shows_progress(pictures, tmp_path):
    ours, theirs = pty.openpty()
    streams = {"capture_output": False, "stderr": theirs, "stdout": subprocess.DEVNULL}
    run_apart(SHAPES, pictures, tmp_path / "out", *SMALL, env={**os.environ, "TERM": "xterm"}, **streams)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"22/22" in shown


def test_decoding_runs_ahead_of_the_net_but_not_far(pictures, monkeypatch):
    line = pipeline.Pipeline(Recipe(str(SHAPES), str(WEIGHTS), batch=4), threads=2)
    decode, forward, decoded, leads = pipeline.decode, line._forward, [], []
    progress = threading.Condition()

    def counted(*arguments):
        with progress:
            decoded.append(threading.current_thread())
            progress.notify()
        return decode(*arguments)

    def held_back(values):
        with progress:
            assert progress.wait_for(lambda: len(decoded) >= min(4 * len(leads) + 8, 400), timeout=20)
        leads.append(len(decoded) - 4 * len(leads))
        return forward(values)

    monkeypatch.setattr(pipeline, "decode", counted)
    monkeypatch.setattr(line, "_forward", held_back)
    assert sum(len(outcomes) for _, outcomes in line.run([(None, [str(pictures / "000.png")] * 8)] * 50)) == 400
    assert max(leads) <= 12 and threading.current_thread() not in decoded


def test_a_device_with_memory_of_its_own_gets_the_same_pictures(pictures):
    paths, apart = sorted(map(str, pictures.iterdir())), open_device().posing_as()
    apart.shares_memory = False
    lines = (pipeline.Pipeline(Recipe(str(SHAPES), str(WEIGHTS), batch=4, device=device)) for device in (None, apart))
    np.testing.assert_equal(*(list(line.run([(0, paths)])) for line in lines))
