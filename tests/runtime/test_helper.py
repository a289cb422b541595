"""Work that another thread does ahead of the caller."""

import threading
import weakref

import numpy as np
import pytest

from ocl4dnn.engine import constants, selection
from ocl4dnn.net import executor_of
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.helper import Helper
from ocl4dnn.runtime.programs import Programs
from tests.harness import random
from tests.servers.support import small_net


def test_results_last_until_the_block_ends_and_a_failure_stops_no_later_job():
    made, is_done, threads = weakref.WeakSet(), threading.Event(), threading.active_count()

    def make():
        made.add(result := threading.Event())
        return result

    with Helper() as helper:
        helper.do(make)
        helper.do(int, "no number")
        helper.do(is_done.set)
        assert is_done.wait(60) and len(made) == 1
    assert (len(made), threading.active_count()) == (0, threads)


def test_the_end_of_the_block_waits_for_the_running_job_and_drops_the_others():
    has_begun, done = threading.Event(), []

    def outlast_the_block():
        has_begun.set()
        while not helper._is_over:
            pass
        done.append("running")

    with Helper() as helper:
        helper.do(outlast_the_block)
        helper.do(done.append, "waiting")
        assert has_begun.wait(60)
    assert done == ["running"]


@pytest.mark.parametrize("can_start", [True, False])
def test_a_net_packs_each_constant_once_with_a_helper_or_without(monkeypatch, can_start):
    x, packers, is_packing = random(1, 3, 16, 16), [], threading.Event()
    want, usual = small_net().forward(data=x)["out"].copy(), open_device()
    freeze, prepare = constants.freeze, Programs.prepare

    def noting(*arguments, **options):
        packers.append(threading.current_thread())
        is_packing.set()
        return freeze(*arguments, **options)

    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(constants, "freeze", noting)
    monkeypatch.setattr(selection, "usable_cores", lambda: 2)
    if can_start:
        monkeypatch.setattr(Programs, "prepare", lambda *given: prepare(*given) or is_packing.wait(60))
    else:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(usual, "programs", Programs(usual.context, usual.handle, usual.fingerprint))
    net = small_net()
    np.testing.assert_array_equal(net.forward(data=x)["out"], want)
    assert len(packers) == len(set(executor_of(net).last_pass[0].compiled.constants))
    assert (packers[0] is not threading.main_thread()) == can_start
