"""Between the ops' strided views of storage and ONNX's values, which are sliced, transposed and joined."""

from collections import defaultdict

from ocl4dnn.export.draft import Draft, Term
from ocl4dnn.ops.constant import Derived, reshaped
from ocl4dnn.ops.regions import places, region_of, viewed
from ocl4dnn.ops.tensor import Storage, Tensor, dense_strides, runs

_FAR = 2**62


class Views:
    """A storage's term has its elements in their order, in any shape. It is reshaped only for a reader who minds."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._terms: dict[Storage, Term] = {}
        self._pieces: defaultdict[Storage, list[tuple[Tensor, Term]]] = defaultdict(list)

    def read(self, tensor: Tensor) -> Term:
        return self.draft.expand(self.operand(tensor), tensor.shape)

    def operand(self, tensor: Tensor) -> Term:
        """The tensor with one entry along the axes that only repeat it."""
        shape = tuple(
            size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.strides, strict=True)
        )
        if constant := tensor.storage.constant:
            view = (constant, shape, tensor.strides, tensor.offset)
            return Term(self.draft.name_of(Derived(shape, viewed, view, constant.dtype)), shape)
        return self.draft.reshape(self._elements(Tensor(tensor.storage, shape, tensor.strides, tensor.offset)), *shape)

    def in_order(self, tensor: Tensor) -> Term:
        """The tensor's elements in row-major order, in whatever shape takes the least work."""
        repeats = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
        return self.read(tensor) if repeats or tensor.storage.constant else self._elements(tensor)

    def write(self, tensor: Tensor, term: Term | str) -> None:
        """A term has the tensor's elements in row-major order, and a bare name has its shape too."""
        term = Term(term, tensor.shape) if isinstance(term, str) else term
        order = sorted(range(len(tensor.shape)), key=lambda axis: -tensor.strides[axis])
        if not tensor.is_dense and tensor.transpose(*order).is_whole:
            term, tensor = (
                self.draft.transpose(self.draft.reshape(term, *tensor.shape), *order),
                tensor.transpose(*order),
            )
        if tensor.is_whole:
            self._terms[tensor.storage] = term
        else:
            self._pieces[tensor.storage].append((tensor, term))
            self._terms.pop(tensor.storage, None)

    def _whole(self, storage: Storage) -> Term:
        if storage not in self._terms:
            pieces = sorted(self._pieces[storage], key=lambda piece: piece[0].offset)
            self._terms[storage] = self._joined(storage, pieces) or self._scattered(storage, self._pieces[storage])
        return self._terms[storage]

    def _elements(self, tensor: Tensor) -> Term:
        whole, draft = self._whole(tensor.storage), self.draft
        if tensor.is_whole:
            return whole
        if region := region_of(tensor, whole.shape):
            return self._cut(draft.reshape(whole, *region.shape), region.ranges, region.order)
        return Term(draft.add("Gather", draft.reshape(whole, tensor.storage.size), places(tensor)), tensor.shape)

    def _cut(self, term: Term, ranges: list[range], order: list[int]) -> Term:
        draft = self.draft
        if axes := [axis for axis, size in enumerate(term.shape) if ranges[axis] != range(size)]:
            starts, steps = ([getattr(ranges[axis], field) for axis in axes] for field in ("start", "step"))
            ends = [_end(ranges[axis], term.shape[axis]) for axis in axes]
            name = draft.add("Slice", term, draft.following(starts, term), draft.following(ends, term), axes, steps)
            term = Term(name, tuple(map(len, ranges)))
        # Axes of one entry stay where they are.
        moving = iter(order)
        return draft.transpose(term, *(next(moving) if axis in order else axis for axis in range(len(ranges))))

    def _joined(self, storage: Storage, pieces: list[tuple[Tensor, Term]]) -> Term | None:
        """The storage as a Concat, if its pieces lie side by side along one of its axes."""
        whole = Tensor(storage, storage.shape, dense_strides(storage.shape))
        for axis, size in enumerate(storage.shape):
            lengths = [tensor.size * size // storage.size for tensor, _ in pieces]
            slots = [whole.narrow(axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]
            pairs = list(zip(slots, pieces, strict=True))
            if sum(lengths) == size and all(_elements_of(slot) == _elements_of(piece[0]) for slot, piece in pairs):
                parts = [self.draft.reshape(term, *slot.shape) for slot, (_, term) in pairs]
                return Term(self.draft.add("Concat", *parts, axis=axis), storage.shape)
        return None

    def _scattered(self, storage: Storage, pieces: list[tuple[Tensor, Term]]) -> Term:
        draft = self.draft
        name = draft.add("ConstantOfShape", [storage.size])
        for tensor, term in pieces:
            where = reshaped(places(tensor), (tensor.size,))
            name = draft.add("ScatterElements", name, where, draft.reshape(term, tensor.size))
        return Term(name, (storage.size,))


def _elements_of(tensor: Tensor) -> object:
    return tensor.offset, runs(tensor.shape, tensor.strides)


def _end(cells: range, size: int) -> int:
    """An end beyond the axis says "all the rest" at every size."""
    return -_FAR if cells.stop < 0 else _FAR if cells.step > 0 and cells.stop >= size else cells.stop
