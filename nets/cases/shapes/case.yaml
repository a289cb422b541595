version: 1
about: "shapes.prototxt, every layer."
net: "../../shapes.prototxt"
weights: "../../shapes.caffemodel"
oracle: "Caffe 1.0.0 on the CPU."
tolerance: 0.0001
