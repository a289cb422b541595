"""Draws a net, and looks at the graph."""

import sys

import caffe.draw
from caffe.proto import caffe_pb2
from google.protobuf import text_format

net = caffe_pb2.NetParameter()
with open(sys.argv[1]) as file:
    text_format.Merge(file.read(), net)
net.layer.add(name="loss", type="EuclideanLoss", bottom=["prob", "data"], top=["loss"]).include.add(phase=caffe.TRAIN)
for direction, phase in ("LR", None), ("TB", caffe.TEST):
    graph = caffe.draw.get_pydot_graph(net, direction, phase=phase)
    print(sorted(node.get_name().strip('"') for node in graph.get_nodes()))
    for edge in graph.get_edges():
        print(*(str(text or "").strip('"') for text in (edge.get_source(), edge.get_destination(), edge.get_label())))
