import multiprocessing
import pickle

import numpy as np
import pytest
from PIL import Image

from ocl4dnn import Error
from ocl4dnn.batch import Predictor, read
from tests.batch.support import SHAPES, SMALL, WEIGHTS, run, write_net
from tests.batch.test_arrangement import DETECTOR


@pytest.fixture(scope="module")
def predictor():
    return Predictor(SHAPES, WEIGHTS, batch=4)


def test_paths_bytes_and_pixels_give_what_the_command_does(predictor, pictures, tmp_path):
    run(SHAPES, pictures, tmp_path / "out", *SMALL)
    want, paths = [blobs["prob"] for _, blobs in read(tmp_path / "out")], sorted(pictures.iterdir())
    files, pixels = [path.read_bytes() for path in paths], [np.asarray(Image.open(path)) for path in paths]
    for name, column in {"path": paths, "bytes": files, "image": pixels}.items():
        got = predictor({name: column, "id": np.arange(22)})
        assert set(got) - {"path"} == {"id", "prob", "error"} and not any(got["error"])
        np.testing.assert_array_equal(got["prob"], want)


def test_unreadable_rows_keep_their_place(predictor, pictures):
    got = predictor({"bytes": [b"junk", (pictures / "000.png").read_bytes(), None]})
    assert np.isnan(got["prob"]).all(axis=1).tolist() == [True, False, True]
    assert got["error"][:2].tolist() == ["is not a picture of a known format", ""]
    assert predictor({"path": []})["prob"].shape == (0, 6)


def test_detections_come_as_an_array_for_each_row(pictures, tmp_path):
    got = Predictor(write_net(tmp_path, DETECTOR), batch=4)({"path": ["missing.png", *sorted(pictures.iterdir())]})
    assert got["out"][0].shape == (0, 6) and len({rows.shape for rows in got["out"]}) > 2


def test_copies_in_one_process_share_a_net_and_another_process_makes_its_own(predictor, pictures):
    columns = {"path": sorted(map(str, pictures.iterdir()))}
    want = predictor(columns)
    assert pickle.loads(pickle.dumps(predictor))._pipeline() is predictor._pipeline()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_equal(pool.apply(predictor, (columns,)), want)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 3, 32, 32)])
def test_a_mean_array_is_read_like_a_mean_file(pictures, shape):
    mean = np.repeat([10, 100, 200], np.prod(shape) // 3).reshape(shape)
    plain, centred = (
        Predictor(SHAPES, WEIGHTS, blobs=["data"], mean=given, batch=1)({"path": [pictures / "000.png"]})["data"]
        for given in (0, mean)
    )
    assert (plain - centred)[0, :, 0, 0].tolist() == [10, 100, 200]


def test_mistakes_show_at_once(predictor):
    for options in [{"blobs": ["nope"]}, {"mean": (1, 2)}, {"precision": "fp8"}, {"batch": 0}, {"scale": "x"}]:
        with pytest.raises(Error):
            Predictor(SHAPES, WEIGHTS, **options)
    with pytest.raises(Error, match="image, bytes or path"):
        predictor({"file": []})
    with pytest.raises(Error, match='replace the column "prob"'):
        predictor({"path": [], "prob": []})
