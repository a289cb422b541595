import os

import pytest

from tests.servers.support import output, start

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's /proc")

SCRIPT = """
from ocl4dnn.runtime.process import keeping_signal_handlers

def caught():
    mask = int(next(line for line in open("/proc/self/status") if line.startswith("SigCgt")).split()[1], 16)
    return {number for number in range(1, 32) if mask >> (number - 1) & 1} - {signal.SIGFPE}

heard = []
signal.signal(signal.SIGUSR1, lambda *_: heard.append("reopen"))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
before = caught()
worker = threading.Thread(target=lambda: ocl4dnn.layers.Softmax()(random(2, 3)))
worker.start()
worker.join()
assert caught() == before, caught() - before
with keeping_signal_handlers():  # as if another thread were building a program
    signal.signal(signal.SIGTERM, lambda *_: heard.append("shut down"))
for number in (signal.SIGUSR1, signal.SIGHUP, signal.SIGTERM):
    signal.raise_signal(number)
print(heard)
"""


def test_the_callers_handlers_survive_building_and_loading_in_any_thread(tmp_path):
    for _ in ("build", "load"):
        assert output(start(SCRIPT, {"OCL4DNN_CACHE": str(tmp_path)})) == "['reopen', 'shut down']\n"
