import threading

import numpy as np
import pytest

from ocl4dnn.engine.stream import Stream
from ocl4dnn.executor.blobs import BlobMemory
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.memory import allocate, download
from ocl4dnn.runtime.staging import Arrival, Filling, is_worth_threads


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 1_100_001)])
def test_every_value_arrives(shape):
    values, memory = np.random.default_rng(0).random(shape, np.float32), BlobMemory("data", Stream())
    memory.set(np.full(shape, np.nan, np.float32))
    memory.set(values)
    np.testing.assert_array_equal(memory.lend(shape), values)


def test_the_values_may_overlap_the_target():
    memory = BlobMemory("data", Stream())
    memory.set(np.arange(4_000_000, dtype=np.float32))
    memory.set(memory.lend((4_000_000,))[1000:])
    np.testing.assert_array_equal(memory.lend((3_999_000,)), np.arange(1000, 4_000_000))


@pytest.mark.parametrize("shape", [(5,), (3, 1_700_001)])
def test_values_arrive_from_the_first_on(shape):
    values, device = np.random.default_rng(0).random(shape), open_device()
    want, queue = values.astype(np.float32).ravel(), device.new_queue()
    arrival = Arrival(queue, allocate(device, want.nbytes), np.full(shape, np.nan, np.float32), values)
    for count in (want.size // 5, None):
        arrival.wait(count and 4 * count)
        download(queue, got := np.empty_like(want[:count]), arrival.buffer).wait()
        np.testing.assert_array_equal(got, want[:count])


def test_a_failed_copy_is_raised_by_the_wait():
    with pytest.raises(TypeError):
        Filling(np.empty(9, np.float32), np.ones(9, complex)).wait()


def test_a_piece_whose_copy_was_interrupted_is_copied_by_the_next_wait(monkeypatch):
    copy, waiting = np.copyto, threading.current_thread()
    interrupted = threading.Event()

    def copy_or_stop(target, values):
        if threading.current_thread() is waiting and not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait()
        copy(target, values)

    monkeypatch.setattr(np, "copyto", copy_or_stop)
    target, values = np.zeros(4_000_000, np.float32), np.arange(4_000_000, dtype=np.float32)
    filling = Filling(target, values)
    with pytest.raises(KeyboardInterrupt):
        filling.wait()
    filling.wait()
    assert (target == values).all()


def test_values_that_overlap_the_target_are_left_to_one_thread(monkeypatch):
    monkeypatch.setattr("ocl4dnn.runtime.staging.usable_cores", lambda: 4)
    memory = np.empty(8_000_000, np.float32)
    assert is_worth_threads(memory[:4_000_000], memory[4_000_000:])
    assert not is_worth_threads(memory[1000:], memory[:-1000])
