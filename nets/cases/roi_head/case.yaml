version: 1
about: "roi_head.prototxt, every layer."
net: "../../roi_head.prototxt"
oracle: "OpenCV 4.14.0 on the CPU."
tolerance: 0.0001
