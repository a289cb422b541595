"""Reading a prototxt into the list of layers that a net runs."""

import re
from collections.abc import Iterable

from ocl4dnn.errors import Error
from ocl4dnn.model import limits, outline, schema, text
from ocl4dnn.model.crops import align_crops
from ocl4dnn.model.layer_spec import TEST, TRAIN, LayerSpec, read_layer, v0_part
from ocl4dnn.model.priors import choose_prior_rules
from ocl4dnn.model.schema import Message
from ocl4dnn.model.sources import Source, open_source
from ocl4dnn.model.text import Block, LayerBlock
from ocl4dnn.model.wording import printable, quoted
from ocl4dnn.record import Record


class NetSpec(Record):
    """The layers of a prototxt that its rules keep, in today's form."""

    name: str
    file: str
    layers: list[LayerSpec]
    dropped: list[LayerSpec]
    """The others, for messages."""


class _State(Record):
    phase: int
    level: int
    stages: frozenset[str]

    def meets(self, rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == self.phase)
            and (not rule.HasField("min_level") or rule.min_level <= self.level)
            and (not rule.HasField("max_level") or rule.max_level >= self.level)
            and self.stages.issuperset(rule.stage)
            and self.stages.isdisjoint(rule.not_stage)
        )

    def keeps(self, spec: LayerSpec, rules: Message) -> bool:
        if rules.include and rules.exclude:
            raise Error(f"{spec.where}: has both include and exclude rules; give one kind")
        if rules.include:
            return any(map(self.meets, rules.include))
        return not any(map(self.meets, rules.exclude))


def read_net(source: Source, phase: int = TEST, level: int = 0, stages: Iterable[str] = ()) -> NetSpec:
    """Reads a prototxt. As in Caffe, the file's own `state` adds its stages, and yields in phase and level."""
    if phase not in (TRAIN, TEST):
        raise Error(f"phase must be TRAIN (0) or TEST (1), not {phase!r}")
    with open_source(source, "prototxt") as (file, label):
        rest, blocks = text.split_layers(text.decode(file.read(limits.TEXT_BYTES + 1), label))
        net = _parse_net_fields(rest)
        if not blocks and not net.input:
            raise Error(f"{label}: the net has no layers")
    if other := next((block for block in blocks if block.legacy != blocks[0].legacy), None):
        raise other.error(0, "the net mixes `layer` with the legacy `layers`; use one kind throughout")
    state = _State(phase, level, frozenset([*net.state.stage, *([stages] if isinstance(stages, str) else stages)]))
    kept, dropped = [], []
    for block in blocks:
        spec, rules = read_layer(block, phase)
        if state.keeps(spec, rules):
            kept.append((_typed(spec), block))
        else:
            dropped.append(spec)
    _drop_repeated_inputs(net, [spec for spec, _ in kept])
    layers = _input_layers(net, rest, phase) + _fold_v0_padding(kept)
    if not layers:
        raise Error(f"{label}: the rules keep no layer at this phase, level and stage")
    return NetSpec(net.name, label, choose_prior_rules(align_crops(layers)), dropped)


def parse_layer(layer_text: str) -> LayerSpec:
    """Reads `layer { ... }`, or what would stand between its brackets."""
    if not isinstance(layer_text, str):
        raise Error(f"a layer is given as its text in a str, not as {type(layer_text).__name__}")
    whole = text.decode(layer_text.encode(errors="replace"), "<text>")
    rest, blocks = text.split_layers(whole)
    if not blocks:
        if not whole.text.strip():
            raise Error("<text>: is empty, where a layer is expected")
        blocks = [LayerBlock(whole.text, whole.file, whole.line, legacy=False)]
    elif len(outline.read_outline(rest)) != 1:
        raise Error("<text>: must hold one layer and nothing else")
    return _typed(read_layer(blocks[0], TEST)[0])


def _typed(spec: LayerSpec) -> LayerSpec:
    if not spec.type:
        spec.message()  # If `type` is misspelt, this says so.
        raise Error(f"{spec.where}: the field `type` is missing")
    return spec


def _parse_net_fields(rest: Block) -> Message:
    net = schema.message_class("NetParameter")()
    if outline.try_parse(rest.text, net):
        return net
    entries = outline.read_outline(rest)
    names = {entry.name for entry in entries}
    solver_names = schema.message_class("SolverParameter").DESCRIPTOR.fields_by_name
    if not names & {"layer", "layers"} and names.intersection(solver_names) - {"type", "debug_info"}:
        named = next((e.value for e in entries if e.name in ("net", "train_net") and isinstance(e.value, str)), "")
        advice = f"; it trains the net in {printable(named)}" if named else ""
        raise Error(f"{rest.file}: holds the settings of a solver, not a net{advice}")
    raise outline.explain(rest, entries, net.DESCRIPTOR, "a net")


def _drop_repeated_inputs(net: Message, layers: list[LayerSpec]) -> None:
    """Caffe ignores `input` fields without shapes, so files keep them beside the layers that took their place."""
    if not (net.input_dim or net.input_shape):
        made = {top for spec in layers if not spec.bottoms for top in spec.tops}
        net.input[:] = [name for name in net.input if name not in made]


def _input_layers(net: Message, rest: Block, phase: int) -> list[LayerSpec]:
    """The Input layer that stands for the net's `input` fields, if it has any."""
    if not (net.input or net.input_dim or net.input_shape):
        return []
    first = re.search(r"\binput(_dim|_shape)?\s*[:{<]", rest.text)
    place = f"{rest.file}:{rest.line_at(first.start() if first else 0)}"
    inputs = len(net.input)
    if net.input_shape:
        shapes = [list(shape.dim) for shape in net.input_shape]
        if len(shapes) != inputs:
            raise Error(f"{place}: each input needs one input_shape, but there are {len(shapes)} for {inputs}")
    else:
        dims = list(net.input_dim)
        if dims and len(dims) != 4 * inputs:
            names = ", ".join(map(quoted, net.input[:10])) or "no input"
            raise Error(f"{place}: each input needs 4 input_dim values, but there are {len(dims)} for {names}")
        shapes = [dims[start : start + 4] for start in range(0, len(dims), 4)]
    layer = schema.message_class("LayerParameter")(
        name="input", type="Input", top=net.input, input_param={"shape": [{"dim": shape} for shape in shapes]}
    )
    return [LayerSpec.from_message(layer, place, phase)]


def _fold_v0_padding(layers: list[tuple[LayerSpec, LayerBlock]]) -> list[LayerSpec]:
    """Drops V0's padding layers, and gives their `pad` to the layers that read them."""
    padded: dict[str, tuple[str, int]] = {}
    result = []
    for spec, block in layers:
        if spec.type == "Padding" and block.legacy and (old := v0_part(block)) is not None:
            if len(spec.bottoms) != 1 or len(spec.tops) != 1 or spec.bottoms[0] in padded:
                raise Error(f"{spec.where}: needs one top, and one bottom that is not padded already")
            padded[spec.tops[0]] = spec.bottoms[0], old.pad
            continue
        if source := next((padded[bottom] for bottom in spec.bottoms if bottom in padded), None):
            spec = _with_padding(spec, block, *source)
        for top in spec.tops:
            padded.pop(top, None)
        result.append(spec)
    return result


def _with_padding(spec: LayerSpec, block: LayerBlock, bottom: str, pad: int) -> LayerSpec:
    if spec.type not in ("Convolution", "Pooling") or len(spec.bottoms) != 1:
        raise Error(f"{spec.where}: only a convolution or pooling layer with one bottom can read a padding layer")
    layer = spec.message()
    layer.bottom[0] = bottom
    if spec.type == "Pooling":
        layer.pooling_param.pad = pad
    else:
        layer.convolution_param.pad[:] = [pad]
    return LayerSpec.from_message(layer, f"{block.file}:{block.line}", spec.phase)
