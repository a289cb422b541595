"""The ONNX nodes that turn predictions into boxes, thin them out and list them."""

import math
from collections.abc import Sequence

import numpy as np

from ocl4dnn.export.draft import FLOAT, INT64, Draft, Inexpressible, Term
from ocl4dnn.export.operators import translate
from ocl4dnn.export.views import Views
from ocl4dnn.ops.boxes import DecodeBoxes, YoloBoxes
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.host import Listing
from ocl4dnn.ops.suppress import Suppress


def _row(*values: float) -> Derived:
    return Derived((len(values),), np.array, (values,))


def _pairs(draft: Draft, boxes: Term | str) -> tuple[str, str]:
    return draft.part(boxes, -1, 0, 2), draft.part(boxes, -1, 2, 4)


@translate.register
def _decode_boxes(op: DecodeBoxes, views: Views) -> None:
    draft, add, (_, count, _, _) = views.draft, views.draft.add, op.offsets.shape
    offsets = views.read(op.offsets.transpose(0, 2, 1, 3)).name
    offsets = add("Mul", offsets, views.read(op.variances)) if op.variances else offsets
    priors = views.read(op.priors.reshape(op.priors.shape[0], 1, count, 4))
    first, second = _pairs(draft, priors)
    size = add("Add", add("Sub", second, first), float(op.in_pixels))
    if op.coding == "CENTER_SIZE":
        moves, stretches = _pairs(draft, offsets)
        centre = add("Add", add("Add", first, add("Mul", size, 0.5)), add("Mul", moves, size))
        reach = add("Mul", add("Mul", size, 0.5), add("Exp", stretches))
        boxes = add("Concat", add("Sub", centre, reach), add("Add", centre, reach), axis=3)
    else:
        scaled = offsets if op.coding == "CORNER" else add("Mul", offsets, add("Concat", size, size, axis=3))
        boxes = add("Add", scaled, priors)
    views.write(op.target, add("Max", add("Min", boxes, _row(*op.clip_to * 2)), 0.0) if op.clip_to else boxes)


@translate.register
def _yolo_boxes(op: YoloBoxes, views: Views) -> None:
    draft, add, (images, channels, rows, columns) = views.draft, views.draft.add, op.source.shape
    anchors = op.anchors.shape[0]
    length = channels // anchors
    cells = draft.reshape(views.read(op.source.transpose(0, 2, 3, 1)), images, rows * columns, anchors, length)
    places, grid = Derived((rows * columns, 1, 2), _cell_places, (rows, columns)), _row(columns, rows)
    moves, stretches = _pairs(draft, cells)
    centre = add("Div", add("Add", add("Sigmoid", moves), places), grid)
    reach = add("Div", add("Mul", add("Mul", add("Exp", stretches), 0.5), views.read(op.anchors)), grid)
    classes = draft.part(cells, 3, 5, length)
    best = add("Cast", add("ArgMax", classes, axis=3), to=FLOAT)
    chance = add("ReduceMax", add("Softmax", classes, axis=3) if op.softmax else add("Sigmoid", classes), [3])
    scores = add("Mul", add("Sigmoid", draft.part(cells, 3, 4, 5)), chance)
    boxes = add("Concat", add("Sub", centre, reach), add("Add", centre, reach), best, axis=3)
    views.write(op.scores, Term(scores, (*cells.shape[:3], 1)))
    views.write(op.boxes, Term(boxes, (*cells.shape[:3], 5)))


def _cell_places(rows: int, columns: int) -> object:
    return np.indices((rows, columns))[::-1].reshape(2, -1).T


def listed(op: Suppress, listing: Listing, views: Views) -> Sequence[Term]:
    """The tops that a layer makes on the host of what `op` kept."""
    draft, add, rows = views.draft, views.draft.add, views.draft.unknown_rows
    images, _, classes = op.scores.shape
    candidates, scores = _kept(op, views)
    depth, width = candidates.shape[1:]
    each_image = draft.reshape(scores, images, classes * depth)
    if 0 < listing.most_per_image < classes * min(depth, op.target.shape[2]):
        best, places = draft.add_several(2, "TopK", each_image, [listing.most_per_image], axis=1)
        nothing = add("Expand", -math.inf, add("Shape", each_image))
        each_image = Term(add("ScatterElements", nothing, places, best, axis=1), each_image.shape)
    flat = draft.reshape(each_image, math.prod(each_image.shape))
    found = add("Reshape", add("NonZero", add("Greater", flat, -math.inf)), [-1])
    boxes = add("Gather", draft.reshape(candidates, flat.shape[0], width), found)
    score = add("Unsqueeze", add("Gather", flat, found), [1])
    lists = add("Unsqueeze", add("Div", found, draft.following([depth], candidates)), [1])
    image, label = (add("Cast", add(kind, lists, [classes]), to=FLOAT) for kind in ("Div", "Mod"))
    if listing.rows == "regions":
        return Term(add("Concat", image, boxes, axis=1), (rows, 5)), Term(score, (rows, 1))
    label = add("Add", draft.part(boxes, 1, 4, 5), 1.0) if width > 4 else label
    table = add("Concat", image, label, score, draft.part(boxes, 1, 0, 4), axis=1)
    counts = add("ReduceSum", add("Cast", add("Greater", each_image, -math.inf), to=FLOAT), [1])
    return Term(_or_nothing_found(draft, table, each_image), (1, 1, rows, 7)), Term(counts, (images, 1))


def _kept(op: Suppress, views: Views) -> tuple[Term, Term]:
    """For each image and class, the best boxes by falling score, and their scores: -inf for those that are dropped."""
    if op.eta != 1:
        raise Inexpressible("NonMaxSuppression has no eta")
    draft, add, (images, count, classes) = views.draft, views.draft.add, op.scores.shape
    scores, boxes = views.read(op.scores.transpose(0, 2, 1)), views.read(op.boxes)
    least = [math.inf if label == op.skipped_class else op.least_score for label in range(classes)]
    passing = add("Where", add("Greater", scores, Derived((classes, 1), np.array, (tuple(least),))), scores, -math.inf)
    depth, width = min(op.most_ranked, count), boxes.shape[3]
    best, places = draft.add_several(2, "TopK", passing, draft.following([depth], scores), axis=2)
    sets = draft.count_to(math.prod(boxes.shape[:2]), boxes)
    firsts = Term(add("Mul", sets, draft.following([count], scores)), (math.prod(boxes.shape[:2]),))
    places = add("Add", places, draft.reshape(firsts, *boxes.shape[:2], 1))
    ranked = add("Gather", draft.reshape(boxes, math.prod(boxes.shape[:3]), width), places)
    candidates = draft.reshape(Term(ranked, (images, classes, depth, width)), images * classes, depth, width)
    ranks = draft.reshape(Term(best, (images, classes, depth)), images * classes, 1, depth)
    first, second = _pairs(draft, candidates)
    # ONNX would turn a box round whose corners are swapped. Here it overlaps nothing.
    corners = add("Concat", first, add("Max", add("Add", second, float(op.in_pixels)), first), axis=2)
    limits = draft.following(op.target.shape[2:3], scores), _row(min(op.overlap, 1.0)), _row(0.5)
    # It is given merits by rank, since runtimes differ on equal scores, and OpenCV takes no negative threshold.
    falling = add("Cast", add("Sub", draft.following([depth], candidates), draft.count_to(depth, candidates)), to=FLOAT)
    merits = add("Mul", add("Cast", add("Greater", ranks, -math.inf), to=FLOAT), falling)
    chosen = add("NonMaxSuppression", corners, merits, *limits)
    strides = add("Concat", draft.following([depth], candidates), [0, 1], axis=0)
    kept = add("ReduceSum", add("Mul", chosen, strides), [1], keepdims=0)
    flat = draft.reshape(ranks, math.prod(ranks.shape))
    nothing = add("Expand", -math.inf, add("Shape", flat))
    return candidates, Term(add("ScatterElements", nothing, kept, add("Gather", flat, kept)), flat.shape)


def _or_nothing_found(draft: Draft, table: str, each_image: Term) -> str:
    """A table without rows gets one for each image, which holds its number and -1s."""
    add, images = draft.add, each_image.shape[0]
    numbers = add("Unsqueeze", add("Cast", draft.count_to(images, each_image), to=FLOAT), [1])
    both = add("Concat", table, add("Pad", numbers, [0, 0, 0, 6], -1.0), axis=0)
    count = add("Shape", table, end=1)
    spare = add("Mul", add("Cast", add("Equal", count, [0]), to=INT64), draft.following([images], each_image))
    return add("Unsqueeze", add("Slice", both, [0], add("Add", count, spare), [0]), [0, 1])
