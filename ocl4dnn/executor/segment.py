"""A run of layers that needs the host only at its end, compiled for each set of input shapes that it meets."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from ocl4dnn.blob import ParamBlob
from ocl4dnn.engine.routine import Routine
from ocl4dnn.engine.stream import Options
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.ops.base import Op, Origin
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.memory import format_bytes

MOST_PLANS = 32
"""For one segment: enough for the sizes of an image pyramid."""
_MOST_REPLAYS = 4


class Plan:
    """A segment's ops for one set of shapes and one state of the weights."""

    def __init__(self, segment: "Segment", shapes: Sequence[Shape], device: Device, options: Options) -> None:
        self._device, self._options = device, options
        self.shapes = dict(zip(segment.reads, shapes, strict=True))
        self._tensors = {value: Tensor.new(shape) for value, shape in self.shapes.items()}
        self.reads = [tensor.storage for tensor in self._tensors.values()]
        self._ops: list[Op] = []
        self._old_states: list[Tensor] = []
        self._new_states: list[Tensor] = []
        self.stateful: list[tuple[Node, list[Shape]]] = []
        """The routine takes their old states after the segment's reads, and their new ones after its results."""
        for node in segment.nodes:
            self._add(node)
        self._wheres = {node.position: node.layer.where for node in segment.nodes}
        self.routine = self._compile(self._ops, segment.carried + segment.stored, options, self._new_states)
        self._replays: dict[tuple[Value, ...], Routine] = {}

    def _add(self, node: Node) -> None:
        node.add_shapes(self.shapes)
        bottom = [self._tensors[value] for value in node.bottoms]
        top = [Tensor.new(self.shapes[value]) for value in node.tops]
        self._tensors.update(zip(node.tops, top, strict=True))
        if states := node.layer.state_shapes([tensor.shape for tensor in bottom]):
            self.stateful.append((node, states))
            for shape in states:
                self._old_states.append(Tensor.new(shape))
                self._new_states.append(Tensor.new(shape))
            bottom, top = bottom + self._old_states[-len(states) :], top + self._new_states[-len(states) :]
        if top or node.layer.ends_on_host:
            self._ops += node.layer.ops(bottom, top, node.position)

    def _compile(
        self, ops: list[Op], results: Sequence[Value], options: Options, new_states: Sequence[Tensor] = ()
    ) -> Routine:
        copies = [
            Pointwise(self._tensors[value], Tensor.new(self.shapes[value]), origins=self._origin(value))
            for value in results
        ]
        others = [*self._old_states, *(copy.target for copy in copies), *new_states]
        return Routine([*ops, *copies], self.reads + [tensor.storage for tensor in others], self._device, options)

    def _origin(self, value: Value) -> tuple[Origin, ...]:
        return (Origin(value.writer, self._wheres[value.writer]),)

    def replay(self, values: tuple[Value, ...]) -> Routine:
        """The ops that lead to values which `routine` does not store."""
        if values not in self._replays:
            if len(self._replays) == _MOST_REPLAYS:
                self._replays.clear()
            ops = [op for op in self._ops if not isinstance(op, Check | Host)]
            self._replays[values] = self._compile(ops, values, self._options)
        return self._replays[values]

    def keeps_apart(self, value: Value) -> bool:
        """Whether storing the value would undo no fusion, and so change no bit of the other results."""
        spans = [(stage.op.origins[0].position, stage.op.origins[-1].position) for stage in self.routine.stages]
        return not any(first <= value.writer < last for first, last in spans)


class Segment:
    def __init__(self, nodes: Sequence[Node], needed_later: set[Value], wanted: set[Value], shown: set[Value]) -> None:
        self.nodes = nodes
        written = [value for node in nodes for value in node.tops]
        self.from_host = list(nodes[-1].tops) if nodes[-1].layer.ends_on_host else []
        on_device = written[: len(written) - len(self.from_host)]
        own = set(written)
        self.reads = list(dict.fromkeys(value for node in nodes for value in node.bottoms if value not in own))
        self.carried = [value for value in on_device if value in needed_later]
        """Read by later segments."""
        self.stored = [value for value in on_device if value in wanted]
        """Written to their blobs."""
        self.replayed = [value for value in on_device if value in shown and value not in wanted]
        """Computed only if someone reads their blobs."""
        self._plans: OrderedDict[tuple[Shape, ...], Plan] = OrderedDict()
        self.last_edit = -1
        self._weights: list[object] = []

    def plan(self, shapes: Mapping[Value, Shape], device: Device, options: Options) -> Plan:
        key = tuple(shapes[value] for value in self.reads)
        if not self._plans:
            self._require_room_for_weights(device)
        outdated = self._drop_outdated_plans()  # held, so that the device copies of unchanged weights live on
        if key not in self._plans:
            self._plans[key] = Plan(self, key, device, options)
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
        del outdated
        self._plans.move_to_end(key)
        return self._plans[key]

    def _require_room_for_weights(self, device: Device) -> None:
        """Before any filler runs, since filling could take minutes or all of the host's memory."""
        owners = {blob._values: (4 * blob.count, node.layer) for node in self.nodes for blob in node.layer.blobs}
        needed, room = sum(size for size, _ in owners.values()), device.handle.global_mem_size
        if needed > room:
            _, layer = max(owners.values(), key=lambda owner: owner[0])
            layer.fail(
                f"its weights are the largest of {format_bytes(needed)} in all, "
                f"but {device.name} has {format_bytes(room)} of memory"
            )

    def _drop_outdated_plans(self) -> object:
        last_edit, plans = ParamBlob.last_edit, self._plans
        if self.last_edit != last_edit:
            weights: list[object] = [blob._constant() for node in self.nodes for blob in node.layer.blobs]
            if weights != self._weights:
                self._plans = OrderedDict()
            self.last_edit, self._weights = last_edit, weights
        return plans
