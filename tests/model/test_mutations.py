"""Damaged files end in a result or an Error, and in nothing else."""

import random

import pytest

from ocl4dnn import Error
from ocl4dnn.model import read_weights
from tests.model.samples import NET, field, layer, messages
from tests.model.test_weights import ENCODINGS, LEGACY

ROUNDS = 1500
LEGACY_NET = b"""input: "x" input_dim: [1, 3, 8, 8] state { stage: "a" }
layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
layers { layer { name: "c" type: "conv" kernelsize: 5 blobs_lr: 1 } bottom: "p" top: "c" }
layers { name: 'd' type: DATA param: "w" data_param < scale: .5 > include: [{ phase: TEST }] }
"""
WEIGHTS = (
    layer("a", *ENCODINGS.values()) + field(2, field(4, "b") + field(6, LEGACY)) + field(2, field(1, field(50, LEGACY)))
)
PIECES = [
    b"{",
    b"}",
    b"<",
    b"[",
    b"]",
    b":",
    b",",
    b'"',
    b"\\",
    b"#",
    b"\n",
    b"-",
    b"9" * 30,
    b"\xff" * 9,
    b"\0",
    b"layer",
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        removed, added = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, bytes([data[at] ^ 1 << rng.randrange(8)])),
                (rng.randrange(1, 12), b""),
                (0, rng.choice(PIECES)),
                (0, data[other : other + rng.randrange(40)]),
            ]
        )
        data[at : at + removed] = added
    return bytes(data)


@pytest.mark.filterwarnings("ignore:.*invalid (octal )?escape sequence")
@pytest.mark.parametrize(
    ("read", "data"),
    [(messages, NET.encode()), (messages, LEGACY_NET), (read_weights, WEIGHTS)],
    ids=["prototxt", "legacy prototxt", "caffemodel"],
)
def test_mutations(read, data):
    read(data)
    rng = random.Random(0)
    refused = 0
    for _ in range(ROUNDS):
        try:
            read(mutate(data, rng))
        except Error as error:
            assert str(error).startswith(("<prototxt>:", "<caffemodel>:")) and str(error).isprintable()
            refused += 1
    assert 0 < refused < ROUNDS
