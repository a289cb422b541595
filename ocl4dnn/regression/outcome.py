"""What a check found, layer by layer."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ocl4dnn.files.archives import Array
from ocl4dnn.model import quoted
from ocl4dnn.regression.differences import Difference


@dataclass(frozen=True)
class Comparison:
    blob: str
    difference: Difference
    tolerance: float
    fused: bool = False
    """Whether the value came from the fused plan of the whole net, and not from its layer alone."""
    allowance: str = ""
    """Why it passes though its elements differ: "ties" or "reordered"."""
    arrays: tuple[Array, Array] | None = None
    """Expected and actual, kept for the first few that fail."""

    @property
    def passed(self) -> bool:
        return self.difference.error <= self.tolerance

    def __str__(self) -> str:
        return f"blob {quoted(self.blob)} {self.difference}"

    def as_json(self) -> dict[str, Any]:
        plan = "fused" if self.fused else "alone"
        verdict = {"tolerance": self.tolerance, "passed": self.passed, "allowance": self.allowance}
        return {"blob": self.blob, "plan": plan, **asdict(self.difference), **verdict}


@dataclass(eq=False)
class LayerOutcome:
    name: str
    type: str
    position: int
    comparisons: list[Comparison] = field(default_factory=list)
    excuse: str = "not recorded"
    """Why there is no comparison, if there is none."""
    unchecked_before: list[str] = field(default_factory=list)
    """Layers that feed this one with no comparison in between."""
    fused_with: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    """The kernels that compute the layer alone."""
    fused_kernels: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return not all(comparison.passed for comparison in self.comparisons)

    def worst(self, fused: bool | None = None) -> Comparison | None:
        """A failure before a pass, one of the layer alone before one of the fused plan, then the largest error."""
        chosen = [item for item in self.comparisons if fused in (None, item.fused)]
        return max(chosen, key=lambda c: (not c.passed, not (c.passed or c.fused), c.difference.error), default=None)

    @property
    def verdict(self) -> str:
        worst = self.worst()
        if worst is None:
            return self.excuse
        if not worst.passed:
            return "FAIL (fused)" if worst.fused else "FAIL"
        return next((f"ok ({item.allowance})" for item in self.comparisons if item.allowance), "ok")

    def figures(self) -> tuple[str, str, str]:
        """For a table: the error alone, the error in the fused plan, and the tolerance."""
        alone, fused = (_figure(item.difference.error) if item else "" for item in map(self.worst, (False, True)))
        worst = self.worst()
        return alone, fused, "" if worst is None else f"{worst.tolerance:.1e}" if worst.tolerance else "exact"

    def explanation(self) -> list[str]:
        """Lines on why it failed."""
        worst = self.worst()
        assert worst
        lines = [str(worst)]
        if worst.difference.index is not None:
            bound = f"over the tolerance of {worst.tolerance:.2g}" if worst.tolerance else "but it must be exact"
            lines.append(f"the error is {worst.difference.error:.2g}, {bound}")
        if kernels := self.fused_kernels if worst.fused else self.kernels:
            lines.append(f"the kernel{'s are' if len(kernels) > 1 else ' is'} {', '.join(kernels)}")
        if worst.fused:
            company = f", whose kernel also computes {', '.join(self.fused_with)}" if self.fused_with else ""
            lines.append(f"the layer passes alone, and fails in the fused plan{company}")
        elif before := self.unchecked_before:
            names = ", ".join(before) if len(before) <= 4 else f"the {len(before)} from {before[0]} to {before[-1]}"
            lines.append(f"the cause may also be an earlier layer that is not compared: {names}")
        return lines

    def as_json(self) -> dict[str, Any]:
        comparisons = [item.as_json() for item in self.comparisons]
        kernels = {"kernels": self.kernels, "fused_kernels": self.fused_kernels}
        return {"name": self.name, "type": self.type, "verdict": self.verdict, **kernels, "comparisons": comparisons}


def _figure(error: float) -> str:
    return f"{error:.1e}" if error else "0"


@dataclass(frozen=True)
class Outcome:
    title: str
    facts: list[tuple[str, str]]
    """What was compared with what."""
    layers: list[LayerOutcome]
    changes: list[str] | None = None
    """Since the recording, if a layer fails and the case says how it was made."""

    @property
    def failures(self) -> list[LayerOutcome]:
        return [layer for layer in self.layers if layer.failed]

    @property
    def summary(self) -> str:
        compared = [layer for layer in self.layers if layer.comparisons]
        if self.failures:
            return f"{len(self.failures)} of {len(compared)} compared layers differ"
        error = max(item.difference.error for layer in compared for item in layer.comparisons)
        return f"{len(compared)} of {len(self.layers)} layers compared, and the largest error is {error:.2g}"

    def explanation(self, layer: LayerOutcome | None = None) -> list[str]:
        """Lines on why a layer failed, by default the first."""
        lines = (layer or self.failures[0]).explanation()
        if self.changes is None or layer not in (None, self.failures[0]):
            return lines
        if not self.changes:
            return [*lines, "the library's version, the device, the driver and the files are as recorded"]
        return lines + [f"changed since the recording: {change}" for change in self.changes]

    def without_arrays(self) -> "Outcome":
        bare = [replace(x, comparisons=[replace(item, arrays=None) for item in x.comparisons]) for x in self.layers]
        return replace(self, layers=bare)

    def as_json(self) -> dict[str, Any]:
        first = None
        if self.failures and (worst := self.failures[0].worst()):
            first = {"layer": self.failures[0].name, **worst.as_json()}
        layers = [layer.as_json() for layer in self.layers]
        verdict = {"passed": not self.failures, "first_divergence": first, "changes": self.changes}
        return {"case": self.title, **verdict, "layers": layers}
