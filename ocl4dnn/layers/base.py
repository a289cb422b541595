"""What every layer type has in common."""

import builtins
import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

import numpy as np
from google.protobuf import text_format

from ocl4dnn.blob import Blob, ParamBlob, require_storable
from ocl4dnn.errors import Error
from ocl4dnn.model import TEST, LayerSpec, Message, StoredBlob, fillers, layer_message, schema
from ocl4dnn.ops.base import Op, Origin
from ocl4dnn.ops.constant import Array, Constant, reshaped
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.runtime.discovery import DeviceChoice

if TYPE_CHECKING:
    from ocl4dnn.calls.call import Caller

AnyLayer = TypeVar("AnyLayer", bound="Layer")


@dataclass(frozen=True)
class Count:
    """How many bottoms or tops a layer type takes."""

    exactly: int | None = None
    least: int = 0
    most: int | None = None

    @property
    def fewest(self) -> int:
        return self.least if self.exactly is None else self.exactly

    def allows(self, count: int) -> bool:
        return self.fewest <= count <= next((n for n in (self.exactly, self.most) if n is not None), count)

    def __str__(self) -> str:
        if self.exactly is not None:
            return f"exactly {self.exactly}"
        return f"at least {self.least}" if self.most is None else f"{self.least} to {self.most}"


@dataclass(frozen=True)
class Param:
    """One learned blob of a layer."""

    name: str
    shape: Shape
    filler: Message | None = None
    """The filler that the prototxt states, if it states one: see `Layer.stated`."""
    default: float = 0.0
    """The value where it states none."""

    def fill(self, seed: Sequence[int]) -> Array:
        if self.filler is None:
            return np.full(self.shape, self.default, np.float32)
        return fillers.fill(self.filler, self.shape, np.random.default_rng(seed))


class Layer:
    """A layer type reads its parameters in `setup`, derives shapes in `reshape`, and names its ops in `lower`.

    Keywords are the fields of the type's parameter message. Call the layer on arrays to run it alone.
    """

    type: str = ""
    phase: int = TEST
    param_field: ClassVar[str | None] = None
    bottoms: ClassVar[Count] = Count(exactly=1)
    tops: ClassVar[Count] = Count(exactly=1)
    ends_on_host: ClassVar[bool] = False
    """The last op is a `Host` op, which makes the tops. `reshape` then gives the shapes to assume until it has run."""
    takes_half: ClassVar[bool] = False
    """Its ops take float16 tensors. Other layers are given float32 copies."""
    late_fault: str | None = None
    """What to say, in a later call on device arrays, of the row whose number plus one its kernels left in a flag."""

    def __init__(
        self, *, device: DeviceChoice = None, candidate: str | None = None, tops: int | None = None, **fields: Any
    ) -> None:
        message = layer_message(self.type, self.param_field, fields, self._keywords)
        self._start(message, self.type, self._usual_top_count() if tops is None else tops)
        self._call_choices = device, candidate

    @classmethod
    def from_spec(cls: builtins.type[AnyLayer], spec: LayerSpec, *, device: DeviceChoice = None) -> AnyLayer:
        layer = cls.__new__(cls)
        layer.phase = spec.phase
        layer._start(spec.message(), spec.where, len(spec.tops) or cls._usual_top_count())
        layer._call_choices = device, None
        return layer

    @classmethod
    def _keywords(cls) -> list[str]:
        """The keywords that its constructor spells out, if it does."""
        import inspect

        parameters = inspect.signature(cls.__init__).parameters
        return [name for name in parameters if name not in ("self", "unknown")] * ("unknown" in parameters)

    @classmethod
    def _usual_top_count(cls) -> int:
        return 1 if cls.tops.allows(1) else cls.tops.fewest

    def _start(self, message: Message, where: str, top_count: int) -> None:
        self._settings = dict(vars(self))
        self.message = message
        self.param: Message = getattr(message, self.param_field) if self.param_field else None
        self.name: str = message.name
        self.type = message.type
        self.where = where
        self.top_count = top_count
        self.blobs: list[ParamBlob] = []
        self._require_count("top", self.tops, top_count)
        self.setup()

    @functools.cached_property
    def _caller(self) -> "Caller":
        """The layers of a net never need one. Threads that make their first calls together get the same."""
        from ocl4dnn.calls.call import Caller

        caller: Caller = vars(self).setdefault("_caller", Caller(*self._call_choices))
        return caller

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds the layer's description and weights, and is set up anew."""
        described = self.message.SerializePartialToString(), self.where, self.top_count
        weights = [blob.peek() for blob in self.blobs]
        return _restore, (builtins.type(self), self._settings, described, weights, copy.copy(self._caller))

    def __repr__(self) -> str:
        fields = text_format.MessageToString(self.param, as_one_line=True) if self.param_field else ""
        return f"<{' '.join(filter(None, (self.type, self.name and repr(self.name), fields)))}>"

    def setup(self) -> None:
        """Read and check `self.param`, once."""

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        """The learned blobs that these bottoms call for."""
        return []

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        """The shapes of the tops. Changes no state and needs no device."""
        raise NotImplementedError

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> Sequence[Op]:
        """The ops that compute the tops. All tensors are dense, and no two share memory. Changes no state."""
        raise NotImplementedError

    def state_shapes(self, bottom: Sequence[Shape]) -> list[Shape]:
        """What a net keeps for the layer between forward passes, starting from zeros.

        In a net, `lower` gets the old states after its bottoms and writes the new ones after its tops.
        """
        return []

    @property
    def shares_bottom(self) -> bool:
        """Whether in a net its tops are other names for the memory of its bottom, as they are in Caffe."""
        return False

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        """The element types of the tops when the layer is called alone. In a net every blob is float32."""
        return [bottom[0] if bottom else "float32"] * self.top_count

    def call_dtypes(self, bottom: Sequence[str], out: Sequence[str]) -> tuple[list[str], list[str]]:
        """For a call on arrays of these types, the types that it reads them as and those of its results."""
        read = ["float16" if dtype == "float16" else "float32" for dtype in bottom]
        return read, self.top_dtypes(read)

    def call_inputs(self, bottom: Sequence[Any]) -> Sequence[Any]:
        """The bottoms of a call, for a type that takes them in other forms than arrays too."""
        return bottom

    def arrange_stored(self, stored: Sequence[StoredBlob], params: Sequence[Param]) -> Sequence[StoredBlob]:
        """A caffemodel's blobs in the order and shapes of `params`, for types that forks store in several ways."""
        return stored

    def fail(self, cause: str) -> NoReturn:
        raise Error(f"{self.where}: {cause}")

    def stated(self, field: str, message: Message | None = None) -> Any:
        """A field of the parameter message, or None if the prototxt leaves it out."""
        message = self.param if message is None else message
        return getattr(message, field) if message.HasField(field) else None

    def enum(self, field: str) -> str:
        """The name of the value of an enum in the parameter message."""
        values = self.param.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
        return str(values[getattr(self.param, field)].name)

    def require_axis(self, axis: int, shape: Shape, name: str = "axis") -> int:
        """The axis, counted from the front."""
        if not -len(shape) <= axis < len(shape):
            self.fail(f"{name} {axis} is out of range for a bottom of {format_shape(shape)}")
        return axis % len(shape)

    def require_rank(self, shape: Shape, rank: int, meaning: str = "N x C x H x W") -> None:
        if len(shape) != rank:
            self.fail(f"the bottom must have {rank} axes ({meaning}), but is {format_shape(shape)}")

    def require_equal_shapes(self, shapes: Sequence[Shape]) -> None:
        for shape in shapes:
            if shape != shapes[0]:
                self.fail(f"the bottoms must have one shape, not {format_shape(shapes[0])} and {format_shape(shape)}")

    def weights(self, index: int, shape: Shape | None = None) -> Constant:
        """The present values of a learned blob, for use in `lower`."""
        blob = self.blobs[index]
        return reshaped(blob.constant(), blob.shape if shape is None else shape)

    def top_shapes(self, bottom: Sequence[Shape], seed: int = 0) -> list[Shape]:
        """`reshape`, with the checks that all types share. The first call makes the learned blobs."""
        self._require_count("bottom", self.bottoms, len(bottom))
        shapes = self._reshape_result(bottom)
        for shape in shapes:
            require_storable(shape, f"{self.where}: a top")
        params = self.params(bottom)
        for index, param in enumerate(params):
            if index == len(self.blobs):
                require_storable(param.shape, f"{self.where}: the {param.name}")
                self.blobs.append(ParamBlob(param.shape, functools.partial(_fill, param, (seed, index), self.where)))
            elif self.blobs[index].shape != param.shape:
                self.fail(
                    f"a bottom of {format_shape(bottom[0])} needs {param.name} of {format_shape(param.shape)}, "
                    f"but the layer has {format_shape(self.blobs[index].shape)}"
                )
        return shapes

    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor], position: int = 0) -> list[Op]:
        """`lower`, with each op marked as this layer's."""
        origins = (Origin(position, self.where),)
        return [replace(op, origins=origins) for op in self._lower_result(bottom, top)]

    # Plugins check their authors' results in these two.
    def _reshape_result(self, bottom: Sequence[Shape]) -> list[Shape]:
        return self.reshape(bottom)

    def _lower_result(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> Sequence[Op]:
        return self.lower(bottom, top)

    def __call__(self, *bottom: Any, out: Any = None) -> Any:
        """Run on NumPy or pyopencl arrays. One top comes back as it is, several as a tuple."""
        return self._caller.call(self, bottom, out)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Run on blobs. The tops are reshaped to fit."""
        self._require_count("top", Count(exactly=self.top_count), len(top))
        results = self(*(blob.data for blob in bottom))
        for blob, result in zip(top, results if isinstance(results, tuple) else [results], strict=True):
            blob.reshape(result.shape)
            blob.data[...] = result

    def require_blob_counts(self, bottoms: int, tops: int) -> None:
        self._require_count("bottom", self.bottoms, bottoms)
        self._require_count("top", self.tops, tops)

    def _require_count(self, side: str, allowed: Count, count: int) -> None:
        if not allowed.allows(count):
            self.fail(f"it takes {allowed} {side} blob(s), not {count}")


def _restore(
    cls: type[Layer],
    settings: dict[str, Any],
    described: tuple[bytes, str, int],
    weights: list[Array],
    caller: "Caller",
) -> Layer:
    layer = cls.__new__(cls)
    vars(layer).update(settings)
    layer._start(schema.message_class("LayerParameter").FromString(described[0]), *described[1:])
    layer._caller = caller
    layer.blobs[:] = [ParamBlob(array.shape, array.copy().view) for array in weights]
    return layer


def _fill(param: Param, seed: Sequence[int], where: str) -> Array:
    try:
        return param.fill(seed)
    except Error as error:
        raise Error(f"{where}: {error}") from None
