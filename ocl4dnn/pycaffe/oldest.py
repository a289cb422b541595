"""The methods that a net had in 2014, before `Transformer` and the global switches took their place."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ocl4dnn import net as core
from ocl4dnn.errors import BadValue
from ocl4dnn.pycaffe import modes
from ocl4dnn.runtime.memory import Array

if TYPE_CHECKING:
    from ocl4dnn.io import Transformer


class OldestNet(core.Net):
    def _preparer(self) -> "Transformer":
        """A Classifier's own transformer, or else one that is made at the first use."""
        if "transformer" not in vars(self):
            from ocl4dnn.io import Transformer

            self.transformer = Transformer({name: self.blobs[name].shape for name in self.inputs})
            for name in self.inputs:
                if len(self.blobs[name].shape) == 4:
                    self.transformer.set_transpose(name, (2, 0, 1))
        return self.transformer

    def set_mean(self, input_: str, mean: Any, mode: str = "elementwise") -> None:
        """The mean is an array of C x H x W, or the path of an .npy file of one."""
        if mode not in ("elementwise", "channel"):
            raise BadValue(f'the mode of set_mean must be "elementwise" or "channel", not {mode!r:.80}')
        if isinstance(mean, str):
            from ocl4dnn.files.archives import read_array

            mean = read_array(mean)
        mean = np.asarray(mean)
        self._preparer().set_mean(input_, mean.reshape(len(mean), -1).mean(axis=1) if mode == "channel" else mean)

    def set_input_scale(self, input_: str, scale: float) -> None:
        self._preparer().set_input_scale(input_, scale)

    def set_raw_scale(self, input_: str, scale: float) -> None:
        self._preparer().set_raw_scale(input_, scale)

    def set_channel_swap(self, input_: str, order: Any) -> None:
        self._preparer().set_channel_swap(input_, order)

    def preprocess(self, input_name: str, input_: Array) -> Array:
        self._preparer().inputs = {name: self.blobs[name].shape for name in self.inputs}
        return self.transformer.preprocess(input_name, input_)

    def deprocess(self, input_name: str, input_: Array) -> Array:
        return self._preparer().deprocess(input_name, input_)

    # This net has its device already, so these choose that of later ones.
    set_mode_cpu = staticmethod(modes.set_mode_cpu)
    set_mode_gpu = staticmethod(modes.set_mode_gpu)
    set_device = staticmethod(modes.set_device)
    set_phase_test = staticmethod(modes.set_phase_test)
