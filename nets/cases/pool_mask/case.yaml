version: 1
about: "pool_mask.prototxt on small whole numbers, so that the first of equal values must win."
net: "../../pool_mask.prototxt"
oracle: "Caffe 1.0.0 on the CPU."
tolerance: 0.0001
exact: [pool, mask]
