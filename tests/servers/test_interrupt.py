import signal

import numpy as np
import pyopencl as cl
import pytest

from ocl4dnn.runtime import launches
from tests.harness import random
from tests.servers.support import chain


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell makes its background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_leaves_the_rest_of_a_long_pass_undone_and_the_net_usable(monkeypatch):
    monkeypatch.setattr(launches, "_BRIEF_SECONDS", 0)
    net, x = chain(20, 64), random(1, 64, 64, 64)
    want, events, enqueue = net.forward(data=x)["out"].copy(), [], cl.enqueue_nd_range_kernel

    def interrupted(*arguments):
        assert all(event.command_execution_status == cl.command_execution_status.COMPLETE for event in events[:-1])
        events.append(enqueue(*arguments))
        if len(events) == 6:
            signal.raise_signal(signal.SIGINT)
        return events[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cl, "enqueue_nd_range_kernel", interrupted)
        net.forward(data=-x)
    assert len(events) == 6
    np.testing.assert_array_equal(net.forward(data=x)["out"], want)


@pytest.mark.parametrize(("seconds", "is_paced"), [(0.01, False), (5, True)])
def test_only_a_pass_that_took_long_is_paced(monkeypatch, seconds, is_paced):
    net, clock, calls = chain(20, 64), iter([0, seconds]), []
    with monkeypatch.context() as patch:
        patch.setattr(launches, "time", type("Clock", (), {"perf_counter": clock.__next__}))
        net.forward()
    monkeypatch.setattr(launches.LaunchList, "enqueue", lambda *arguments: calls.append(arguments))
    net.forward()
    assert bool(calls) != is_paced
