version: 1
about: "softmax.prototxt, every layer."
net: "../../softmax.prototxt"
oracle: "Caffe 1.0.0 on the CPU."
tolerance: 0.0001
