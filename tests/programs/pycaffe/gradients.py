"""Gradients as saliency, DeepDream and style transfer ask for them."""

import caffe
import numpy as np

NET = """
force_backward: true
layer { name: "data" type: "Input" top: "data" top: "label"
        input_param { shape { dim: [2, 3, 9, 9] } shape { dim: 2 } } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a" convolution_param { num_output: 6 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "norm" type: "LRN" bottom: "a" top: "norm" lrn_param { local_size: 3 alpha: 0.5 } }
layer { name: "b" type: "Convolution" bottom: "norm" top: "b" convolution_param { num_output: 6 kernel_size: 1 } }
layer { name: "slope" type: "PReLU" bottom: "b" top: "b" }
layer { name: "sum" type: "Eltwise" bottom: "norm" bottom: "b" top: "sum" }
layer { name: "pool" type: "Pooling" bottom: "sum" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" inner_product_param { num_output: 4 } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
layer { name: "side" type: "TanH" bottom: "fc" top: "side" loss_weight: 0.25 }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" loss_weight: 2 }
"""

with open("gradients.prototxt", "w") as file:
    file.write(NET)
net, random = caffe.Net("gradients.prototxt", caffe.TEST), np.random.RandomState(0)
for name in ("a", "b", "slope", "fc"):
    for blob in net.params[name]:
        blob.data[...] = random.uniform(-0.3, 0.3, blob.data.shape)


def show(title, *names):
    for name in names:
        print(title, name, *(f"{value:.5e}" for value in net.blobs[name].diff.ravel()[::37]))


net.forward(data=random.uniform(-1, 1, (2, 3, 9, 9)), label=np.array([1, 3]))
print(sorted(net.backward(["pool"])))
show("losses", "data", "a", "norm", "b", "pool", "fc", "side", "loss")

net.blobs["prob"].diff[0, 2] = 30
net.backward()
show("and a class", "data", "a", "fc")

net.blobs["pool"].diff[...] = net.blobs["pool"].data
print(sorted(net.backward(start="pool", end="norm")))
show("a range", "a", "norm")
net.blobs["a"].diff[...] += 0.5
net.blobs["data"].data[...] = 0
net.backward(start="relu")
show("the rest", "data", "a")
