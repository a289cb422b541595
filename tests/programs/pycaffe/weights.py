"""Steps through a net, and takes its weights through HDF5."""

import sys

import caffe
import numpy as np

caffe.init_log(3)
net = caffe.Net(sys.argv[1], 1, weights=sys.argv[2])
print({"Pooling", "Softmax", "Python"} <= set(caffe.layer_type_list()))
print(type(net.params["conv1"]) is caffe._caffe.BlobVec, isinstance(net, caffe._caffe.Net))
net.save_hdf5("weights.h5")
other = caffe.Net(sys.argv[1], caffe.TEST)
other.load_hdf5("weights.h5")
features = other.blobs["pool2"].data
other.blobs["data"].data[...] = np.arange(other.blobs["data"].count).reshape(other.blobs["data"].data.shape) % 251
for index in range(len(other.layers)):
    other._forward(index, index)
print(other.blobs["prob"].data.tolist(), float(features.sum()))
try:
    net.forward(end="absent")
except ValueError:
    print("ValueError")
