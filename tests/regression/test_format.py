import re

import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.regression.description import read_description
from tests.cli.commands import NETS, layer, ocl4dnn, refusal
from tests.harness import input_layer
from tests.regression.cases import alter, append, record


def described(folder, text, encoding="utf-8"):
    (folder / "case.yaml").write_bytes(text.encode(encoding))
    return read_description(folder / "case.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_people_write_it(tmp_path, encoding):
    about = described(tmp_path, "tolerance: 1e-3\r\nskip: [007, no, é, 1.10]\r\nexact:\r\nphase: train\r\n", encoding)
    assert (about.tolerance, about.skip, about.exact, about.phase) == (1e-3, ["007", "no", "é", "1.10"], [], 0)


def test_only_a_star_is_special_and_the_last_match_counts(tmp_path):
    about = described(tmp_path, 'tolerances: {"c*": 1, "c[1].": 2}')
    assert [about.tolerance_for(name) for name in ("c1x", "c[1].", "ac")] == [1, 2, 1e-4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold keys"),
        ("novelty: 1\nversion: 3", "version: 3 is newer than 2"),
        ("tolerence: 1", 'did you mean "tolerance"'),
        ("tolerance: 0,001", '"0,001" is not a number'),
        ("tolerance: nan", "not a number"),
        ("tolerance: -1", "negative"),
        ("tolerances: [a]", "a value for each blob"),
        ("skip: [a]\nskip: [b]", 'case.yaml:2: "skip" is given twice'),
        ("about: a\nskip: [*a]", 'case.yaml:2: .*"quotes"'),
        ("sample: {a: {step: 0, shape: [1]}}", "whole number from 1"),
        ("inputs: {a: {shape: [99999, 99999], low: 0, high: 1}}", "limit"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(Error, match=message):
        described(tmp_path, text)


def test_a_misspelt_blob_is_no_silent_rule(tmp_path):
    case = record(tmp_path, NETS / "softmax.prototxt")
    append(case, "tolerances: {prop: 1}")
    assert 'tolerances: the net has no blob "prop"; did you mean "prob"' in refusal("check", case)


def test_seeded_params_and_inputs_and_samples(tmp_path):
    product = layer("y", "InnerProduct", "x", extra="inner_product_param { num_output: 4 bias_term: false }")
    (tmp_path / "net.prototxt").write_text(input_layer("x", 1, 3) + product)
    (tmp_path / "params.tsv").write_text("layer\tindex\tshape\tlow\thigh\ny\t0\t4x3\t-1\t1\n")
    inputs = "inputs: {x: {shape: [2, 3], low: 0, high: 9}}"
    (tmp_path / "case.yaml").write_text(f"seed: 5\n{inputs}\nsample: {{y: {{step: 3, shape: [2, 4]}}}}")
    random = np.random.RandomState(5)
    weights, x = random.uniform(-1, 1, (4, 3)), random.uniform(0, 9, (2, 3))
    np.savez(tmp_path / "expected.npz", y=(x @ weights.T).ravel()[::3])
    ocl4dnn("check", tmp_path)
    alter(tmp_path, "y", lambda sample: sample + np.float32([0, 0, 1]))
    assert '"y" at [1, 2]' in ocl4dnn("check", tmp_path, code=1).out
    (tmp_path / "params.tsv").write_text("layer\tindex\tshape\tlow\thigh\ny\t0\t4x4\t-1\t1\n")
    assert re.search("params.tsv:2: .* 4x4", refusal("check", tmp_path))
