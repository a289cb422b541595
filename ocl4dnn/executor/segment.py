"""A run of layers that needs the host only at its end, with a plan for each set of input shapes that it meets."""

from collections.abc import Callable, Sequence, Set

from ocl4dnn.blob import ParamBlob
from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.stream import Options
from ocl4dnn.executor.blobs import BlobMemory, BlobStore
from ocl4dnn.executor.plan import Plan
from ocl4dnn.executor.recompute import Recompute
from ocl4dnn.executor.wiring import Node
from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import Buffer, format_bytes

MOST_PLANS = 32
"""A segment keeps enough plans for the sizes of an image pyramid."""
PLAIN_PASSES = 2
"""After so many in a row, a GPU's plan gets its quicker form."""
_FEW_SIZES, _SETTLING_PASSES = 2, 20

Detour = Callable[[Plan, tuple[str, ...]], tuple[CompiledOps, list[Buffer]]]
"""For a plan and its watched blobs, a compiled form with the further buffers that it takes."""


class Segment:
    plan: Plan
    compiled: CompiledOps
    """The plan of the last pass, and the form of it that was launched."""

    def __init__(
        self,
        nodes: Sequence[Node],
        wanted: Set[BlobMemory],
        store: BlobStore,
        options: Options,
        keeps_inner: bool,
        *,
        patient: bool = False,
    ) -> None:
        self.nodes, self._store, self._options = nodes, store, options
        self._is_patient = patient
        """Whether even its first size must settle, since its quicker form takes long to build."""
        self._reads: dict[str, None] = {}
        """The blobs whose shapes come from outside."""
        self.entering = {value for node in nodes for value in node.bottoms if value.writer < nodes[0].position}
        self.sources: set[BlobMemory] = set()
        self.written: dict[BlobMemory, None] = {}
        self._trace()
        self._from_host = [top.name for top in nodes[-1].tops] if nodes[-1].layer.ends_on_host else []
        on_host = {store.memories[name] for name in self._from_host}
        on_device = [memory for memory in self.written if memory not in on_host]
        # A source that is overwritten in place is stored, since the next pass may start from it.
        self._results = [memory for memory in on_device if memory in wanted or memory in self.sources]
        self._inner = [memory for memory in on_device if keeps_inner and memory not in self._results]
        self._inner_set = set(self._inner)
        self.recompute = Recompute(self._inner, store.stream)
        self._plans: dict[tuple[Shape, ...], Plan] = {}
        self._parameters = [blob for node in nodes for blob in node.layer.blobs]
        self._weights: list[Given] = []
        self._last_edit: int | None = None
        self._streak = 0, 0
        self.detour: Detour | None = None
        """It stands in for `Plan.compiled` in the next pass alone."""
        self.last_detour: Detour | None = None

    def _trace(self) -> None:
        memories, shaped = self._store.memories, set[str]()
        for node in self.nodes:
            self._reads |= {bottom.name: None for bottom in node.bottoms if bottom.name not in shaped}
            read = {memories[bottom.name] for bottom in node.bottoms}
            self.sources |= read - self.written.keys()
            tops = [memories[top.name] for top in node.tops]
            if not (node.layer.shares_bottom and read.issuperset(tops)):
                self.written |= dict.fromkeys(tops)
            shaped.update(top.name for top in node.tops)

    def forget_last_pass(self) -> None:
        """Its inner blobs are about to be replaced, so its sources need no longer be kept for them."""
        self.recompute.plan = None
        for memory in self.sources:
            memory.readers.pop(self.recompute.reader, None)

    @property
    def is_up_to_date(self) -> bool:
        """Whether its last pass is the net's, and would give the same again."""
        shapes = self._store.shapes
        if not (plan := self.recompute.plan) or any(shapes[name] != own for name, own in plan.source_shapes.items()):
            return False
        return self._last_edit == ParamBlob.last_edit or self._weights == [own.constant() for own in self._parameters]

    def run(self, watched: Set[BlobMemory], waits: bool) -> None:
        """Launch the kernels, and run the last layer's part on the host if it has one."""
        store, stream, recompute = self._store, self._store.stream, self.recompute
        _outdated = self._drop_outdated_plans()  # held, so that the device copies of unchanged weights live on
        self.plan = plan = self._plan()
        results, lazy = self._results, self._inner
        names: tuple[str, ...] = ()
        if not watched.isdisjoint(self._inner_set):
            lazy = [memory for memory in self._inner if memory not in watched]
            names = tuple(memory.name for memory in self._inner if memory in watched)
        self.last_detour, self.detour = (detour := self.detour), None
        plain, further = detour(plan, names) if detour else (plan.compiled(names), [])
        self.compiled = compiled = self._quickest(plain)
        sources = [self._source(store.memories[name], nbytes, bool(lazy)) for name, nbytes in plan.source_sizes]
        written = [memory.to_write(plan.size(memory.name)) for memory in results]
        for node, shapes in plan.stateful:
            old, new = node.states.advance(shapes, stream)
            sources += old
            written += new
        for name in names:
            written.append(store.memories[name].to_write(plan.size(name)))
        compiled.launch(stream, sources + written + further, paced=waits)
        recompute.record(plan, sources)
        store.shapes.update(plan.top_shapes)
        for memory in lazy:
            memory.pending = recompute
        if compiled.needs_host:
            for name, array in zip(self._from_host, compiled.finish(stream), strict=False):
                store.shapes[name] = array.shape
                store.memories[name].set(array)

    def _quickest(self, plain: CompiledOps) -> CompiledOps:
        """Where sizes keep changing, one that comes a few times in a row by chance is not worth a build."""
        last, streak = self._streak
        self._streak = id(plain), (streak := streak + 1 if last == id(plain) else 0)
        is_patient = self._is_patient or self.last_detour or len(self._plans) > _FEW_SIZES
        needed = _SETTLING_PASSES if is_patient else PLAIN_PASSES
        return plain.quicker(self._store.stream, has_settled=streak >= needed)

    def _source(self, memory: BlobMemory, nbytes: int, is_read_later: bool) -> Buffer:
        buffer = memory.to_read(nbytes)
        # No op writes what it reads, and a write through an array that the caller holds comes without warning.
        if memory in self.written or (is_read_later and memory.is_held() and self._store.stream.device.shares_memory):
            return self.recompute.copy_of(memory, nbytes)
        if is_read_later:
            memory.readers[self.recompute.reader] = buffer
        return buffer

    def _plan(self) -> Plan:
        store = self._store
        key = tuple([store.shapes[name] for name in self._reads])
        if (plan := self._plans.get(key)) is None:
            sources, models = dict(zip(self._reads, key, strict=True)), self._plans.values()
            with store.blaming_inputs():
                model = next((own for own in reversed(models) if own.can_resize), None)
                plan = (model and not self.detour and model.resized(sources)) or self._new_plan(sources)
            if len(self._plans) >= MOST_PLANS:
                # A program that goes round one size too many would always find the least recently used one gone.
                spare = [other for other, own in self._plans.items() if own is not model]
                del self._plans[spare[hash(key) % len(spare)]]
            self._plans[key] = plan
        return plan

    def _new_plan(self, sources: dict[str, Shape]) -> Plan:
        homes = {name: memory.name for name, memory in self._store.memories.items()}
        results = [memory.name for memory in self._results]
        return Plan(self.nodes, sources, homes, results, self._store.stream.device, self._options)

    def _drop_outdated_plans(self) -> object:
        last_edit, plans = ParamBlob.last_edit, self._plans
        if self._last_edit != last_edit:
            if not self._weights:
                self._require_room_for_weights()
            weights = [blob.constant() for blob in self._parameters]
            if weights != self._weights:
                self._plans, self._weights, self._streak = {}, weights, (0, 0)
            self._last_edit = None if any(blob.values.is_lent for blob in self._parameters) else last_edit
        return plans

    def _require_room_for_weights(self) -> None:
        """This comes before any filler runs, since filling could take minutes or all of the host's memory."""
        device = self._store.stream.device
        owners = {blob.values: (4 * blob.count, node.layer) for node in self.nodes for blob in node.layer.blobs}
        needed, room = sum(size for size, _ in owners.values()), device.handle.global_mem_size
        if needed > room:
            _, layer = max(owners.values(), key=lambda owner: owner[0])
            layer.fail(
                f"its weights are the largest of {format_bytes(needed)} in all, "
                f"but {device.name} has {format_bytes(room)} of memory"
            )


def cut(
    nodes: Sequence[Node], wanted: Set[BlobMemory], store: BlobStore, options: Options, keeps_inner: bool
) -> list[Segment]:
    """The layers as segments, which end after each layer that needs the host."""
    nodes = [node for node in nodes if not node.is_input]
    # Silence hides a blob from the outputs, but the caller may well have come for it.
    needed = {*wanted, *(store.memories[bottom.name] for node in nodes if not node.tops for bottom in node.bottoms)}
    segments: list[Segment] = []
    end = len(nodes)
    for start in reversed(range(end)):
        if start == 0 or nodes[start - 1].layer.ends_on_host:
            segments.append(Segment(nodes[start:end], needed, store, options, keeps_inner))
            needed |= segments[-1].sources
            end = start
    return segments[::-1]
