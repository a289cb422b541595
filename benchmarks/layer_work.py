"""The rows of the layer benchmark: what each computes, on which input, and what the right result is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ocl4dnn.layers import Layer, Pool, Softmax
from ocl4dnn.layers.roi import ROIAlign, ROIPool
from tests.layers import pooling_reference, roi_reference

BINS, SCALE, SAMPLES = 7, 1 / 16, 2
ENDS = [0, -1]
"""The entries of the first axis that are checked in float64. The peers vouch for the rest."""


@dataclass(frozen=True)
class Work:
    kind: str
    """MAX, AVE, Softmax, ROI MAX or ROIAlign."""
    shape: tuple[int, ...]
    kernel: int = 0
    """0 is global pooling."""
    stride: int = 1
    pad: int = 0
    mask: bool = False
    rois: int = 0
    dilation: int = 1
    bins: int = 0
    """Adaptive pooling makes this many windows along each axis."""
    dtype: str = "float32"

    @property
    def is_plain(self) -> bool:
        """Whether Caffe has it."""
        return len(self.shape) <= 4 and self.dilation == 1 and not self.bins and self.dtype == "float32"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of a pooling."""
        window = {"kernel_size": self.kernel, "stride": self.stride, "pad": self.pad, "dilation": self.dilation}
        window = window if self.kernel else {"output_size": self.bins} if self.bins else {"global_pooling": True}
        return {"pool": self.kind, "mask": self.mask, **window, **({"dtype": "uint8"} if self.dtype == "uint8" else {})}

    @property
    def is_pooling(self) -> bool:
        return self.kind in ("MAX", "AVE")

    @property
    def name(self) -> str:
        words = [self.kind]
        if self.is_pooling:
            sides = "x".join([str(self.kernel or self.bins)] * (len(self.shape) - 2))
            words = [
                f"{self.kind} {'to ' * bool(self.bins)}{sides}" if self.kernel or self.bins else f"Global {self.kind}"
            ]
            words += [f"dilation {self.dilation}"] * (self.dilation > 1) + ["uint8"] * (self.dtype == "uint8")
            words += [f"stride {self.stride}"] * (self.stride > 1) + [f"pad {self.pad}"] * (self.pad > 0)
        words += ["mask"] * self.mask + [f"{self.rois} ROIs"] * (self.rois > 0)
        return f"{', '.join(words)}: {'x'.join(map(str, self.shape))}"

    def inputs(self) -> list[Any]:
        random = np.random.default_rng(0)
        x = random.random(self.shape, np.float32) * 8 - 4
        if not self.rois:
            return [(32 * (x + 4)).astype(np.uint8) if self.dtype == "uint8" else x]
        image = np.array(self.shape[:1:-1]) / SCALE - 1
        corners = np.sort(random.random((self.rois, 2, 2)), axis=1) * image
        return [x, np.hstack([np.zeros((self.rois, 1)), corners.reshape(-1, 4)]).astype(np.float32)]

    def layer(self, device: Any, layout: str = "NCHW", check: str = "now") -> Layer:
        bins = {"pooled_h": BINS, "pooled_w": BINS, "spatial_scale": SCALE, "device": device, "check": check}
        if self.rois:
            return ROIPool(**bins) if self.kind == "ROI MAX" else ROIAlign(sampling_ratio=SAMPLES, **bins)
        if self.kind == "Softmax":
            return Softmax(axis=layout.index("C"), device=device)
        return Pool(layout=layout, device=device, **self.options)

    @property
    def bottoms(self) -> list[str]:
        return ["x", "rois"][: 1 + bool(self.rois)]

    def prototxt(self) -> bytes:
        """A net of this one layer, whose first top is "y". A plain one has no field that OpenCV lacks."""
        layer = self.layer(None)
        if self.is_pooling and self.dilation == 1:
            layer.param.ClearField("dilation")
        blobs = [f'bottom: "{name}"' for name in self.bottoms] + ['top: "y"'] + ['top: "mask"'] * self.mask
        inputs = "".join(f'input: "{name}" ' for name in self.bottoms)
        return f'{inputs}layer {{ name: "y" {" ".join(blobs)} {layer.message} }}'.encode()

    def expected_ends(self, x: Any, rois: Any = None) -> list[Any]:
        if self.kind == "ROI MAX":
            return [roi_reference.pool(x, rois[ENDS], (BINS, BINS), SCALE, "MAX")[0]]
        if self.kind == "ROIAlign":
            return [roi_reference.align(x, rois[ENDS], (BINS, BINS), SCALE, SAMPLES)]
        if self.kind == "Softmax":
            return [pooling_reference.softmax(x[ENDS])]
        return pooling_reference.by_options(x[ENDS], self.options)


_FEATURES = (1, 512, 38, 50)
_TABLE = [
    Work("MAX", (32, 64, 112, 112), 3, 2),
    Work("MAX", (4, 64, 360, 480), 2, 2, mask=True),
    Work("AVE", (64, 256, 28, 28), 3, pad=1),
    Work("AVE", (128, 2048, 7, 7)),
    Work("MAX", (4, 128, 16, 56, 56), 2, 2),
    Work("MAX", (32, 128, 64, 64), 3, pad=2, dilation=2),
    Work("AVE", (16, 512, 65, 65), bins=6),
    Work("MAX", (128, 64, 112, 112), 3, 2, dtype="uint8"),
    Work("Softmax", (16384, 1000)),
    Work("Softmax", (256, 32768)),
    Work("Softmax", (4, 21, 512, 512)),
]
_ODD = [
    Work("MAX", (1, 96, 55, 55), 3, 2),
    Work("MAX", (7, 33, 113, 111), 3, 2),
    Work("MAX", (16, 832, 7, 7), 3, pad=1),
    Work("MAX", (16, 512, 14, 14), 2, 2),
    Work("MAX", (4, 512, 19, 19), 13, pad=6),
    Work("AVE", (8, 512, 14, 14), 5, 3),
    Work("AVE", (8, 1024, 7, 7), 7),
    Work("AVE", (2, 3, 1001, 999)),
    Work("Softmax", (1, 1000)),
    Work("Softmax", (1917, 21)),
    Work("Softmax", (200000, 2)),
    Work("Softmax", (1001, 1001)),
    Work("Softmax", (1, 2, 283, 379)),
    Work("Softmax", (8, 1000, 6, 6)),
]


def table(*, gpu: bool, odd: bool) -> list[Work]:
    rows = [replace(row, shape=(row.shape[0] * (4 if gpu else 1), *row.shape[1:])) for row in (_ODD if odd else _TABLE)]
    counts = () if odd else (300, 2000) if gpu else (300,)
    return rows + [Work(kind, _FEATURES, rois=count) for kind in ("ROI MAX", "ROIAlign") for count in counts]
