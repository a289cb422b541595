"""Writes nets with NetSpec and coord_map, and runs one."""

import caffe
import numpy as np
from caffe import layers as L
from caffe import params as P
from caffe.coord_map import coord_map_from_to, crop


def show(net):
    print(str(net))


def lenet():
    n = caffe.NetSpec()
    n.data, n.label = L.Data(
        batch_size=4,
        backend=P.Data.LMDB,
        source="train",
        transform_param={"scale": 0.25, "mean_value": [1.5, 2.5]},
        include={"phase": caffe.TRAIN},
        ntop=2,
    )
    n.conv = L.Convolution(
        n.data,
        kernel_size=5,
        num_output=2,
        engine=P.Convolution.CAFFE,
        weight_filler={"type": "xavier"},
        param=[{"lr_mult": 1.5}, {"name": "shared"}],
    )
    n.relu = L.ReLU(n.conv, in_place=True)
    n["pool/1"] = L.Pooling(L.ReLU(L.LRN(n.relu), in_place=True), kernel_size=2, pool=P.Pooling.AVE, name="own")
    n.sum = L.Eltwise(n["pool/1"], L.Power(n["pool/1"]), operation=P.Eltwise.SUM, coeff=[0.5, -1.5])
    n.silence = L.Silence(n.label, ntop=0)
    n.loss = L.SoftmaxWithLoss(n.sum, n.label, loss_weight=0.5, loss_param={"ignore_label": 255})
    n.conv.fn.params["stride"] = 2
    print(list(n.tops), n.conv.fn.type_name, n.label.n)
    return n.to_proto()


def unnamed():
    left, right = L.Slice(L.DummyData(shape=[{"dim": [1, 4]}]), ntop=2, slice_point=1)
    joined = L.Concat(L.TanH(right), L.TanH(left))
    show(left.to_proto())
    return caffe.to_proto(joined, L.Silence(left, ntop=0).inputs[0], L.TanH(joined))


def segmenter():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 9, 9]})
    one = {"type": "constant", "value": 0.5}
    n.conv = L.Convolution(n.data, num_output=1, kernel_size=3, pad=5, dilation=2, weight_filler=one)
    n.pool = L.Pooling(L.ReLU(n.conv), kernel_size=2, stride=2)
    n.up = L.Deconvolution(
        n.pool, convolution_param={"num_output": 1, "kernel_size": 4, "stride": 2, "weight_filler": one}
    )
    n.score = crop(n.up, n.data)
    for pair in (n.up, n.data), (n.data, n.pool), (n.score, n.conv):
        axis, scale, shift = coord_map_from_to(*pair)
        print(axis, float(scale[0]), float(shift[0]) + 0)
    for pair in (n.data, n.up), (n.pool, n.data), (n.up, L.InnerProduct(n.data)):
        try:
            crop(*pair)
        except AssertionError:
            print("misaligned")
        except RuntimeError:
            print("unrelated")
    return n.to_proto()


for make in lenet, unnamed, segmenter:
    written = make()
    show(written)
with open("segmenter.prototxt", "w") as file:
    file.write(str(written))
net = caffe.Net("segmenter.prototxt", caffe.TEST)
print(net.forward(data=np.arange(81, dtype=np.float32).reshape(1, 1, 9, 9))["score"].tolist())
for mistake in (
    lambda: L.ReLU(L.Input(), no_such=1).to_proto(),
    lambda: L.Pooling(L.Input(), pool=77).to_proto(),
    lambda: L.Pooling("data"),
    lambda: P.Pooling.NO_SUCH,
):
    try:
        mistake()
    except AttributeError:
        print("AttributeError")
    except TypeError:
        print("TypeError")
    except ValueError:
        print("ValueError")
