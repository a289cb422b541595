"""Where the windows of a convolution or a pooling fall along one axis."""

from typing import NamedTuple


class Axis(NamedTuple):
    size: int = 1
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    transposed: bool = False
    more_at_end: int = 0
    """The trailing pad exceeds the leading one by this, which may be negative."""

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def pad_end(self) -> int:
        return self.pad + self.more_at_end

    @property
    def slack(self) -> int:
        """How far the first window can move before it leaves the padded input."""
        return self.size + self.pad + self.pad_end - self.span

    @property
    def output(self) -> int:
        """The count of whole windows or, if `transposed`, the size that this many windows cover."""
        if self.transposed:
            return self.stride * (self.size - 1) + self.span - self.pad - self.pad_end
        return self.slack // self.stride + 1
