import numpy as np
import pytest

from ocl4dnn.runtime.staging import Filling, is_worth_threads


@pytest.mark.parametrize("shape", [(5,), (3, 1_100_001)])
def test_every_value_arrives_and_is_sent_once(shape):
    values = np.random.default_rng(0).random(shape)
    target, sent = np.full(shape, np.nan, np.float32), np.zeros(values.size, np.float32)

    def send(piece, place):
        sent[place // 4 :][: piece.size] += piece

    Filling(target, values, send).wait()
    np.testing.assert_array_equal(target, values.astype(np.float32))
    np.testing.assert_array_equal(sent, target.ravel())


def test_a_failed_transfer_is_raised_by_the_wait():
    def send(piece, place):
        raise MemoryError

    with pytest.raises(MemoryError):
        Filling(np.empty(9, np.float32), np.ones(9), send).wait()


def test_values_that_overlap_the_target_are_left_to_one_thread(monkeypatch):
    monkeypatch.setattr("ocl4dnn.runtime.staging.usable_cores", lambda: 4)
    memory = np.empty(8_000_000, np.float32)
    assert is_worth_threads(memory[:4_000_000], memory[4_000_000:])
    assert not is_worth_threads(memory[1000:], memory[:-1000])
