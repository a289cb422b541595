import copy
import gc
import operator
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import empty, to_device, zeros

import ocl4dnn
from ocl4dnn.calls.prepared import MOST_FORMS
from ocl4dnn.layers import Layer, Pool, ROIPool, from_prototxt
from ocl4dnn.ops.host import Host
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.runtime import recycling
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close, random


class Reverse(Layer):
    """Goes wrong if it is run in place."""

    def reshape(self, bottom):
        return [bottom[0]]

    def lower(self, bottom, top):
        return [Pointwise(bottom[0].narrow(0, bottom[0].shape[0] - 1, bottom[0].shape[0], -1), top[0])]


class Positives(Layer):
    ends_on_host = True

    def reshape(self, bottom):
        return [(0,)]

    def lower(self, bottom, top):
        return [Host((bottom[0],), lambda values: [values[values > 0]])]


def layer_of(kind, fields="", **options):
    return from_prototxt(f'layer {{ type: "{kind}" {fields} }}', **options)


def pooled(x):
    n, c, h, w = np.shape(x)
    return np.asarray(x).reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


@pytest.fixture
def pool():
    return Pool(kernel_size=2, stride=2)


@pytest.fixture
def relu():
    return layer_of("ReLU")


@pytest.fixture
def queue():
    return open_device().new_queue()


X = np.round(random(2, 3, 4, 6) * 50)
FORMS = {
    "fortran": np.asfortranarray(X),
    "reversed": X[::-1, :, :, ::-1],
    "stepped": np.repeat(X, 2, axis=3)[..., ::2],
    "broadcast": np.broadcast_to(X[:1], X.shape),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "read_only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "big_endian": X.astype(">f4"),
    "float64": X.astype(float),
    "int8": X.astype(np.int8),
    "bool": X > 0,
    "list": X.tolist(),
    "empty": X[:0],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_numpy_array_works(pool, form):
    np.testing.assert_array_equal(pool(FORMS[form]), pooled(FORMS[form]).astype(np.float32), strict=True)


def test_half_stays_half_also_where_the_layer_computes_in_float(pool, relu, queue):
    x = X.astype(np.float16)
    np.testing.assert_array_equal(pool(x), pooled(x), strict=True)
    np.testing.assert_array_equal(relu(x), np.maximum(x, 0), strict=True)
    np.testing.assert_array_equal(relu(to_device(queue, x)).get(), np.maximum(x, 0), strict=True)


def test_scalars_and_empty_device_arrays(relu, queue):
    assert relu(np.float32(2)).tolist() == relu(to_device(queue, np.array(2, np.float32))).get().tolist() == 2
    assert relu(empty(queue, (0, 3), np.float32)).get().shape == (0, 3)


@pytest.mark.parametrize("values", [[[1, 2], [3]], "text", None, np.ones(2, complex), {"x": 1}])
def test_what_is_no_real_array_is_refused(relu, values):
    with pytest.raises(ocl4dnn.Error, match=r"ReLU.*the input"):
        relu(values)


def test_numpy_out_is_filled_whatever_its_strides(pool):
    whole = np.full((2, 3, 2, 6), 99, np.float32)
    for out in np.empty((2, 3, 2, 3), np.float32), np.empty((2, 3, 2, 3), np.float32, "F"), whole[..., ::-2]:
        assert pool(X, out=out) is out
        np.testing.assert_array_equal(out, pooled(X))
    assert (whole[..., ::2] == 99).all()


@pytest.mark.parametrize("shift", [0, 1, 700])
@pytest.mark.parametrize("on_device", [False, True])
def test_out_may_overlap_the_input(relu, queue, on_device, shift):
    for layer, function in (Reverse(), np.flip), (relu, lambda values: np.maximum(values, 0)):
        x = random(20000 + shift)
        memory = to_device(queue, x) if on_device else x.copy()
        layer(memory[:20000], out=memory.copy()[shift:])  # the same form, but apart
        layer(memory[:20000], out=memory[shift:])
        np.testing.assert_array_equal((memory.get() if on_device else memory)[shift:], function(x[:20000]))


def test_elementwise_work_in_place_is_one_kernel(relu, queue):
    x = to_device(queue, X)
    relu(x, out=x)
    (call,) = relu._caller._calls.values()
    assert len(call._prepared.compiled.bound) == 1


def test_several_tops_take_several_outs(queue):
    layer = Pool(kernel_size=2, stride=2, mask=True)
    want = layer(X)
    out = [np.empty_like(array) for array in want]
    on_device = [to_device(queue, array) for array in out]
    assert all(got is given for got, given in zip(layer(X, out=out), out, strict=True))
    layer(X, out=on_device)
    for expected, got, other in zip(want, out, on_device, strict=True):
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(other.get(), expected)


@pytest.mark.parametrize("container", [None, list, tuple])
def test_a_repeated_call_fills_several_tops(queue, container):
    layer = Pool(kernel_size=2, stride=2, mask=True)
    for seed in range(4):
        x = random(*X.shape, seed=seed)
        want = Pool(kernel_size=2, stride=2, mask=True)(x)
        out = container and container(to_device(queue, 0 * array) for array in want)
        got = layer(to_device(queue, x), out=out)
        np.testing.assert_equal(tuple(array.get() for array in got), want)
        assert isinstance(got, tuple) and all(map(operator.is_, got, out or ()))
    with pytest.raises(ocl4dnn.Error, match="out must be"):
        layer(to_device(queue, x), out=got[::-1])


def test_the_wrong_out_is_refused(pool, queue):
    right = pooled(X)
    for x, out, complaint in [
        (X, right[:1], "must be float32 of 2x3x2x3, not float32 of 1x3x2x3"),
        (X, right.astype(float), "not float64"),
        (X, (right, right), "out needs 1 array"),
        (X, 5, "must be a NumPy array"),
        (X, np.broadcast_to(right, right.shape), "read-only"),
        (to_device(queue, X), right, "must be a pyopencl array"),
        (to_device(queue, X), to_device(queue, right.astype(np.float16)), "not float16"),
        (to_device(queue, X.astype(float)), None, "must be float32, float16, int32, .*, not float64"),
    ]:
        with pytest.raises(ocl4dnn.Error, match=complaint):
            pool(x, out=out)


def test_device_views_are_read_and_written_where_they_lie(pool, queue):
    big = random(3, 4, 8, 6)
    on_device = to_device(queue, big)
    for view in (lambda a: a[1:], lambda a: a[:2], lambda a: a[::-1, 1:, ::2], lambda a: a.transpose((1, 0, 3, 2))):
        result = pool(view(on_device))
        assert result.queue is queue
        np.testing.assert_array_equal(result.get(), pooled(view(big)))
    want = np.zeros((4, 4, 4, 6), np.float32)
    whole = to_device(queue, want)
    pool(on_device, out=whole[1:, :, :, 1::2])
    want[1:, :, :, 1::2] = pooled(big)
    np.testing.assert_array_equal(whole.get(), want)


def test_a_mask_on_the_device_can_be_an_input(relu, queue):
    indices = np.arange(-20, 20, dtype=np.int32)
    np.testing.assert_array_equal(relu(to_device(queue, indices)).get(), relu(indices), strict=True)


def test_arrays_stay_in_their_own_context(pool, queue):
    context = cl.Context([queue.device])
    own = cl.CommandQueue(context)
    result = pool(to_device(own, X))
    assert (result.context, result.queue) == (own.context, own)
    np.testing.assert_array_equal(result.get(), pooled(X))
    np.testing.assert_array_equal(pool(to_device(own, X).with_queue(None)).get(own), pooled(X))
    with pytest.raises(ocl4dnn.Error, match="different contexts"):
        pool(to_device(own, X), out=to_device(queue, pooled(X)))


@pytest.mark.parametrize("case", ["event", "no_queue", "queue_of_out", "out_of_order"])
def test_work_on_other_queues_is_waited_for(relu, queue, case):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if case == "out_of_order" and not queue.device.queue_properties & unordered:
        pytest.skip("the device has no such queues")
    other = cl.CommandQueue(queue.context, properties=unordered if case == "out_of_order" else 0)
    x, ones = to_device(queue, np.zeros(64, np.float32)), to_device(queue, np.ones(64, np.float32))
    out = to_device(other, np.full(64, 5, np.float32)) if case == "queue_of_out" else None
    source = x.with_queue({"no_queue": None, "out_of_order": other}.get(case, queue))
    for _ in range(3):
        relu(source, out=out).finish()
    gate = cl.UserEvent(queue.context)
    written = cl.enqueue_copy(other, (x if out is None else out).data, ones.data, wait_for=[gate])
    if case in ("event", "no_queue"):
        x.add_event(written)
    result = relu(source, out=out)
    queue.flush()
    np.sort(random(200000))  # time for a kernel that does not wait to run
    gate.set_status(cl.command_execution_status.COMPLETE)
    other.finish()
    assert (result.get() == (out is None)).all()


def test_a_dropped_result_is_not_reused_while_another_queue_reads_it(relu, queue):
    ones, twos = (to_device(queue, np.full(64, value, np.float32)) for value in (1, 2))
    other, reader = open_device().new_queue(), layer_of("ReLU")
    first = relu(ones)
    reader(first.with_queue(other)).finish()
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(other, [gate])
    late = reader(first.with_queue(other))
    del first
    relu(twos)
    queue.flush()
    np.sort(random(200000))
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert (late.get() == 1).all()


def test_results_that_are_held_never_share_memory(relu, queue):
    x = np.ones(recycling.LEAST_BYTES, np.float32)
    views = [relu(x * step)[5:].reshape(-1, 1).T for step in range(12)]
    raw = [memoryview(relu(x * step)) for step in range(12)]
    on_device = [relu(to_device(queue, x * step))[5:] for step in range(12)]
    assert [view[0, 0] for view in views] == [view[0] for view in raw] == list(range(12))
    assert [view.get()[0] for view in on_device] == list(range(12))


def test_memory_of_dropped_results_is_used_again(relu):
    x = np.ones(1 << 20, np.float32)
    relu(x)
    tracemalloc.start()
    relu(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_nothing_piles_up(relu, queue):
    x = random(100)
    on_device = to_device(queue, x)
    for size in range(1, MOST_FORMS + 10):
        relu(x[:size]), relu(on_device[:size])
    caller = relu._caller
    assert len(caller._calls) == len(caller._idle_hosts[0].calls) == MOST_FORMS
    results = [relu(on_device) for _ in range(50)]
    del results
    out = relu(on_device)
    assert caller._lanes[queue].pool.held_blocks < 5
    for _ in range(50):
        relu(on_device, out=out)
    assert len(out.events) == 1
    out.finish()
    alive = [weakref.ref(item) for item in (x, on_device, out)]
    del x, on_device, out
    gc.collect()
    assert not any(item() is not None for item in alive)


def test_a_dropped_layer_frees_its_memory_at_once(queue):
    layer, x = layer_of("ReLU"), to_device(queue, X)
    layer(X), layer(x), layer(x)
    streams = weakref.ref(layer._caller._idle_hosts[0].stream), weakref.ref(layer._caller._lanes[queue].stream)
    del layer
    assert [stream() for stream in streams] == [None, None]


def test_a_repeated_call_derives_no_shapes(pool, queue, monkeypatch):
    x, out = to_device(queue, X), zeros(queue, (2, 3, 2, 3), np.float32)
    pool(x), pool(x, out=out), pool(X)
    monkeypatch.setattr(pool, "reshape", None)
    for result in pool(to_device(queue, -X)).get(), pool(to_device(queue, -X), out=out).get(), pool(-X):
        np.testing.assert_array_equal(result, pooled(-X))


@pytest.mark.parametrize("with_out", [False, True])
def test_a_repeated_call_notices_every_change_of_form(queue, with_out):
    layer, big = Reverse(), random(8, 8)
    x, spare = to_device(queue, big), to_device(queue, big)
    for view in (lambda a: a[4:], lambda a: a[::2], lambda a: a[:3]):
        for _ in range(3):
            layer(x[:4], out=spare[:4] if with_out else None)
        np.testing.assert_array_equal(layer(view(x)).get(), view(big)[::-1])
    for _ in range(3):
        layer(x[:4], out=spare[:4] if with_out else None)
    layer(x[:4], out=x[:4])
    np.testing.assert_array_equal(x.get()[:4], big[3::-1])


def test_large_arrays_that_come_again_are_looked_at_again(pool):
    memory = np.concatenate([random(2, 4, 64, 64).ravel(), np.zeros(16384, np.float32)])
    x, out, other = memory[:32768].reshape(2, 4, 64, 64), memory[-8192:].reshape(2, 4, 32, 32), random(2, 4, 64, 64)
    for source in (x, x, other, x, x.transpose(0, 1, 3, 2), x):
        source *= -1
        np.testing.assert_array_equal(pool(source, out=out), pooled(source))
        np.testing.assert_array_equal(pool(source), pooled(source))
    assert_close(pool(x, out=out.transpose(0, 1, 3, 2)), pooled(x))
    out.flags.writeable = False
    with pytest.raises(ocl4dnn.Error, match="read-only"):
        pool(x, out=out)


def test_boxes_on_the_device_are_checked_on_every_call(queue):
    layer, x = ROIPool(pooled_h=1, pooled_w=1), to_device(queue, X)
    rois = np.array([[1, 0, 0, 9, 9], [2, 0, 0, 9, 9]], np.float32)
    on_device, stepped = to_device(queue, rois), to_device(queue, np.repeat(rois, 2, axis=1))[:, ::2]
    for source in rois, on_device, stepped:
        np.testing.assert_array_equal(layer(x, source[:1]).get().ravel(), X[1].max(axis=(1, 2)))
        for _ in range(2):
            with pytest.raises(ocl4dnn.Error, match="ROI 0 has batch index 2"):
                layer(x, source[1:])


def test_a_layer_that_ends_on_the_host(queue):
    layer, want = Positives(), X[X > 0]
    np.testing.assert_array_equal(layer(X), want)
    np.testing.assert_array_equal(layer(to_device(queue, X)).get(), want)
    whole = to_device(queue, np.zeros(2 * want.size, np.float32))
    layer(to_device(queue, X), out=whole[::2])
    np.testing.assert_array_equal(whole.get()[::2], want)
    with pytest.raises(ocl4dnn.Error, match=f"out must be float32 of {want.size}"):
        layer(X, out=np.empty(1, np.float32))


def test_edited_weights_take_effect(queue):
    layer, x = layer_of("Scale"), to_device(queue, X)
    for factor in 1, 2, 3:
        for _ in range(2):
            assert_close(layer(x).get(), X * factor)
            assert_close(layer(X), X * factor)
        layer.blobs[0].data[...] = factor + 1


def test_threads_may_share_a_layer(pool, queue):
    def work(seed):
        own = queue if seed % 2 else open_device().new_queue()
        for step in range(30):
            x = random(2, 3, 4, 6, seed=seed * 100 + step)
            np.testing.assert_array_equal(pool(x) if step % 3 == 0 else pool(to_device(own, x)).get(), pooled(x))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_threads_never_share_the_memory_that_small_arrays_pass_through(pool):
    def work(seed):
        x = random(2, 3, 4, 6 + 2 * (seed % 2), seed=seed)
        return all((pool(x) == want).all() for want in [pooled(x)] * 1000)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))
    assert len(pool._caller._idle_hosts) <= 4


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_and_pickles_stand_alone(duplicate, queue):
    pool = Pool(kernel_size=2, stride=2, layout="NHWC", device=queue)
    x = random(1, 4, 4, 3)
    np.testing.assert_array_equal(pool(x), duplicate(pool)(x))
    scale = layer_of("Scale")
    scale(X)
    scale.blobs[0].data[...] = 2
    other = duplicate(scale)
    scale.blobs[0].data[...] = 3
    assert_close(other(X), X * 2)
    assert_close(scale(X), X * 3)
