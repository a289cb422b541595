"""`check --report`: one HTML page that needs no other file and no script."""

import base64
import html
import io
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.inspection import maps
from ocl4dnn.model.wording import escaped
from ocl4dnn.regression.differences import gaps, scales
from ocl4dnn.regression.outcome import Comparison, LayerOutcome, Outcome

_MOST_CHANNELS = 9
_MAP_SIDE = 300
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 280, 56, 16, 14, 34

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>ocl4dnn check</title>
<style>
:root { color-scheme: light dark; --ok: #1f8a4c; --bad: #dc3545; --faint: #8884; --soft: #7b8089; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, h3, p, td, dd { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid var(--faint); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; }
dt, figcaption, .quiet { color: var(--soft); } dd { margin: 0; }
.verdict { border-left: 4px solid; padding: .5rem 1rem; background: #8881; }
.verdict.ok { border-color: var(--ok); } .verdict.bad { border-color: var(--bad); }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .15rem .6rem; border-bottom: 1px solid var(--faint); }
:is(th, td):nth-child(1), :is(th, td):nth-child(n+4):nth-child(-n+6) { text-align: right; white-space: nowrap; }
tr.ok td:nth-child(7) { color: var(--ok); } tr.bad td:nth-child(7) { color: var(--bad); font-weight: 600; }
td:nth-child(7) { white-space: nowrap; } td:last-child { color: var(--soft); font-size: 13px; }
summary { cursor: pointer; margin: 1rem 0 .5rem; font-weight: 600; }
figure { margin: 0; } .maps { display: flex; flex-wrap: wrap; gap: 1rem; }
.maps figure { flex: 1 1 14rem; } .maps img { width: 100%; }
svg { width: 100%; } svg text { fill: var(--soft); font-size: 12px; } svg line { stroke: var(--faint); }
svg .bound { fill: none; stroke: var(--soft); stroke-dasharray: 5 4; }
svg circle.ok { fill: var(--ok); stroke: var(--ok); } svg circle.bad { fill: var(--bad); stroke: var(--bad); }
svg circle.fused { fill: none; }
</style>
<h1>ocl4dnn check</h1>
"""


def write_report(path: str, outcomes: Sequence[Outcome], errors: Mapping[str, str]) -> None:
    failed = [outcome for outcome in outcomes if outcome.failures]
    parts = [_HEAD, f"<p>{len(outcomes) - len(failed)} passed, {len(failed)} failed</p>"]
    parts += [f'<p class="verdict bad">Could not be checked: {_text(error)}</p>' for error in errors.values()]
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.failures):
        parts += _section(outcome, unfolded=bool(outcome.failures) or len(outcomes) == 1)
    with atomic_write(path) as file:
        file.write("\n".join(parts).encode())


def _text(text: str) -> str:
    return html.escape(escaped(text))


def _section(outcome: Outcome, *, unfolded: bool) -> Iterator[str]:
    yield f"<h2>{_text(outcome.title)}</h2>"
    if outcome.failures:
        first = outcome.failures[0]
        lines = "<br>".join(map(_text, [*outcome.explanation(), outcome.summary]))
        yield f'<p class="verdict bad"><b>first divergence: {_text(first.name)}</b><br>{lines}</p>'
    else:
        yield f'<p class="verdict ok"><b>no divergence</b><br>{outcome.summary}</p>'
    yield "<dl>" + "".join(f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in outcome.facts) + "</dl>"
    yield f"<details{' open' * unfolded}><summary>Layers</summary>"
    yield from _table(outcome.layers)
    yield "</details>"
    yield f"<details{' open' * unfolded}><summary>Error against depth</summary>"
    yield from _plot(outcome.layers)
    yield "</details>"
    drawn = [(layer, item) for layer in outcome.failures for item in layer.comparisons if item.arrays]
    for layer, comparison in drawn:
        yield from _maps(layer, comparison)
    if len(outcome.failures) > len(drawn):
        yield f'<p class="quiet">Only the first {len(drawn)} layers that fail are drawn.</p>'


def _table(layers: Sequence[LayerOutcome]) -> Iterator[str]:
    yield "<table><tr><th>#<th>Layer<th>Type<th>Error<th>Fused<th>Tolerance<th>Verdict<th>Kernel</tr>"
    for layer in layers:
        kind = "bad" if layer.failed else "ok" if layer.comparisons else "quiet"
        cells = [str(layer.position), layer.name, layer.type, *layer.figures(), layer.verdict]
        cells.append(", ".join(layer.kernels))
        yield f'<tr class="{kind}">' + "".join(f"<td>{_text(cell)}</td>" for cell in cells) + "</tr>"
    yield "</table>"


def _plot(layers: Sequence[LayerOutcome]) -> Iterator[str]:
    points = [(layer, item) for layer in layers for item in map(layer.worst, (False, True)) if item]
    levels = [v for _, item in points for v in (item.difference.error, item.tolerance) if 0 < v < math.inf] or [1e-4]
    # One more decade at each end holds the errors of 0 and of infinity.
    low, high = math.floor(math.log10(min(levels))) - 1, math.ceil(math.log10(max(levels))) + 1
    last = max(layers[-1].position, 1)

    def x(position: int) -> str:
        return f"{_LEFT + 8 + position / last * (_WIDTH - _LEFT - _RIGHT - 8):.1f}"

    def y(error: float) -> str:
        decade = min(math.log10(error), high) if error else low
        return f"{_TOP + (high - decade) / (high - low) * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    yield f'<figure><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error against depth">'
    decades = {f"1e{decade}": 10.0**decade for decade in range(low + 1, high, (high - low) // 14 + 1)}
    for label, level in {"0": 0.0, **decades, "inf": math.inf}.items():
        yield f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(level)}" y2="{y(level)}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{label}</text>'
    for position in range(0, last + 1, next(s * 10**e for e in range(6) for s in (1, 2, 5) if last <= 15 * s * 10**e)):
        yield f'<text x="{x(position)}" y="{_HEIGHT - 10}" text-anchor="middle">{position}</text>'
    bounds = [(layer.position, y(item.tolerance)) for layer, item in points]
    corners = [f"{x(0)},{bounds[0][1]}", *(f"{x(at)},{level}" for at, level in bounds), f"{x(last)},{bounds[-1][1]}"]
    yield f'<polyline class="bound" points="{" ".join(corners)}"/>'
    radius = 4 if last < 80 else 2.5
    for layer, item in points:
        kind = ("ok" if item.passed else "bad") + " fused" * item.fused
        centre = f'cx="{x(layer.position)}" cy="{y(item.difference.error)}" r="{radius + 1.5 * item.fused}"'
        tip = f"{_text(layer.name)}: {item.difference.error:.2g}"
        yield f'<circle class="{kind}" {centre}><title>{tip}</title></circle>'
    yield "</svg><figcaption>By layer number. Dots: layer by layer. Rings: the fused plan. Dashes: the tolerance."
    yield "</figcaption></figure>"


def _maps(layer: LayerOutcome, comparison: Comparison) -> Iterator[str]:
    assert comparison.arrays
    expected, actual = comparison.arrays
    yield f"<h3>{_text(layer.name)} <span class=quiet>{_text(layer.type)}</span></h3>"
    if expected.shape != actual.shape or not expected.size:
        yield f"<p>{_text(str(comparison))}</p>"
        return
    own_scales = scales(expected)
    gap = gaps(actual, expected) / own_scales
    item = int(np.unravel_index(gap.argmax(), gap.shape)[0]) if gap.ndim else 0
    wanted, got, errors = (maps.planes_of(array, item) for array in (expected, actual, gap))
    channels = np.sort(np.argsort(-errors.max(axis=(1, 2)), kind="stable")[:_MOST_CHANNELS])
    which = f" The {len(channels)} worst of {len(errors)} channels, in item {item}." if len(errors) > 1 else ""
    colour = " Green is NaN or an infinity." if not np.isfinite(got + wanted).all() else ""
    yield f'<p>{_text(str(comparison))}. <span class=quiet>{which}{colour}</span></p><div class="maps">'
    ordinary = np.abs(wanted[channels]) <= np.min(own_scales)  # an outlier would leave all else one colour
    scale = maps.colour_scale(wanted[channels][ordinary])
    labels = [f"channel {channel}" for channel in channels] if len(errors) > 1 else []
    worst = maps.colour_scale(errors)[1]
    for title, planes, (low, high, colours) in (
        ("Expected", wanted, scale),
        ("Actual", got, scale),
        ("Difference", errors, (0.0, worst, maps.ERROR)),
    ):
        source = _data_address(maps.grid(planes[channels], low, high, colours, _MAP_SIDE, labels))
        yield f'<figure><img alt="{title}" src="{source}"><figcaption>{title}, {low:.3g} to {high:.3g}'
        yield f"{' of the scale' * (planes is errors)}</figcaption></figure>"
    yield "</div>"


def _data_address(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
