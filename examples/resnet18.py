"""Write timm's ImageNet ResNet-18 as a prototxt and a caffemodel, and classify photos with it.

    pip install huggingface_hub safetensors
    python examples/resnet18.py FOLDER [PHOTO ...]

The first run downloads 47 MB from huggingface.co. FOLDER gets resnet18.prototxt, .caffemodel and .labels.
The net normalises its input itself, so `ocl4dnn run FOLDER/resnet18.prototxt --input PHOTO` needs no mean or scale.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import ocl4dnn
from ocl4dnn.proto import caffe_pb2

MEAN_RGB, STD_RGB = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SIDE, CROP_SHARE = 224, 0.95


class Builder:
    """Collects layers, and the arrays that they will get, from PyTorch's tensors by name."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.tensors = tensors
        self.message = caffe_pb2.NetParameter(name="ResNet-18")
        self.blobs: dict[str, list[np.ndarray]] = {}

    def add(self, name: str, kind: str, *bottoms: str, blobs=(), in_place: bool = False, **fields) -> str:
        """Returns the name of the layer's top."""
        top = bottoms[0] if in_place else name
        self.message.layer.add(name=name, type=kind, bottom=bottoms, top=[top], **fields)
        if blobs:
            self.blobs[name] = blobs
        return top

    def normalised_convolution(self, name: str, norm: str, bottom: str, stride: int = 1) -> str:
        weights = self.tensors[f"{name}.weight"]
        outputs, _, side, _ = weights.shape
        sizes = {"num_output": outputs, "kernel_size": [side], "stride": [stride], "pad": [side // 2]}
        top = self.add(name, "Convolution", bottom, blobs=[weights], convolution_param={**sizes, "bias_term": False})
        mean, variance, scale, shift = (
            self.tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        self.add(norm, "BatchNorm", top, blobs=[mean, variance, np.ones(1)], in_place=True)
        self.add(f"{norm}.scale", "Scale", top, blobs=[scale, shift], in_place=True, scale_param={"bias_term": True})
        return top

    def relu(self, bottom: str) -> str:
        return self.add(f"{bottom}.relu", "ReLU", bottom, in_place=True)

    def residual_block(self, name: str, bottom: str) -> str:
        stride = 2 if f"{name}.downsample.0.weight" in self.tensors else 1
        branch = self.relu(self.normalised_convolution(f"{name}.conv1", f"{name}.bn1", bottom, stride))
        branch = self.normalised_convolution(f"{name}.conv2", f"{name}.bn2", branch)
        if stride == 2:
            bottom = self.normalised_convolution(f"{name}.downsample.0", f"{name}.downsample.1", bottom, stride)
        return self.relu(self.add(name, "Eltwise", bottom, branch))

    def resnet18(self) -> None:
        """Its input is BGR from 0 to 255, as is usual in Caffe. The first layer normalises it."""
        top = self.add("data", "Input", input_param={"shape": [{"dim": [1, 3, SIDE, SIDE]}]})
        affine = [1 / (255 * STD_RGB[::-1]), -(MEAN_RGB / STD_RGB)[::-1]]
        top = self.add("normalised", "Scale", top, blobs=affine, scale_param={"bias_term": True})
        top = self.relu(self.normalised_convolution("conv1", "bn1", top, stride=2))
        self.blobs["conv1"] = [self.tensors["conv1.weight"][:, ::-1]]
        window = {"pool": "MAX", "kernel_size": 3, "stride": 2, "pad": 1, "ceil_mode": False}
        top = self.add("maxpool", "Pooling", top, pooling_param=window)
        for stage in range(1, 5):
            for block in range(2):
                top = self.residual_block(f"layer{stage}.{block}", top)
        top = self.add("avgpool", "Pooling", top, pooling_param={"pool": "AVE", "global_pooling": True})
        dense = [self.tensors["fc.weight"], self.tensors["fc.bias"]]
        top = self.add("fc", "InnerProduct", top, blobs=dense, inner_product_param={"num_output": len(dense[1])})
        self.add("prob", "Softmax", top)


def convert(stem: Path) -> None:
    builder = Builder(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    builder.resnet18()
    # timm's repository has no class names. This one lists ImageNet's in the usual order.
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".labels").write_text("".join(f"{names[str(index)]}\n" for index in range(len(names))))
    stem.with_suffix(".prototxt").write_text(str(builder.message))
    net = ocl4dnn.Net(stem.with_suffix(".prototxt"), ocl4dnn.TEST)
    for name, arrays in builder.blobs.items():
        for blob, array in zip(net.params[name], arrays, strict=True):
            blob.data[...] = array
    net.save(stem.with_suffix(".caffemodel"))


def centre(path: str) -> np.ndarray:
    """The middle of a photo, cut as timm does for this model, as an input of 1 x 3 x 224 x 224."""
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    scaled = int(SIDE / CROP_SHARE)
    square = ImageOps.fit(photo, (scaled, scaled), Image.Resampling.BICUBIC)
    margin = (scaled - SIDE) // 2
    return np.asarray(square)[margin : margin + SIDE, margin : margin + SIDE, ::-1].transpose(2, 0, 1)[None]


def main(folder: str, *photos: str) -> None:
    stem = Path(folder) / "resnet18"
    if not stem.with_suffix(".caffemodel").exists():
        convert(stem)
    net = ocl4dnn.Net(stem.with_suffix(".prototxt"), stem.with_suffix(".caffemodel"), ocl4dnn.TEST)
    labels = stem.with_suffix(".labels").read_text().splitlines()
    for photo in photos:
        prob = net.forward(data=centre(photo))["prob"][0]
        print(photo)
        for index in np.argsort(-prob)[:3]:
            print(f"  {prob[index]:.3f} {labels[index]}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
