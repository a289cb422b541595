"""The table of pointwise functions. Passes recognise a step by its function, never by its source text."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Function:
    """A function of the value `x` and the operands `a`, `b`, `c`..., which are all floats, or equal vectors."""

    name: str
    expression: str
    """OpenCL C for the new value. It is part of the key of stored tuning results, so rewording it loses them."""
    derivatives: tuple[str, ...] = field(default=(), compare=False)
    """OpenCL C for the derivative by `x`, and then by each operand that has one. It is empty if none is known."""
    onnx: str | None = field(default=None, compare=False)
    """The same function in ONNX operators, if it can be exported."""
    scalar_only: bool = False
    """The expression may not be valid for vectors, so it is applied to one lane at a time."""

    def signature(self) -> str:
        return self.expression


# Arithmetic
IDENTITY = Function("identity", "x")
ONE = Function("one", "1.0f")
FILL = Function("fill", "a")
ADD = Function("add", "x + a")
SUBTRACT = Function("subtract", "x - a")
MULTIPLY = Function("multiply", "x * a")
DIVIDE = Function("divide", "x / a")
AFFINE = Function("affine", "x * a + b")
ADD_SCALED = Function("add_scaled", "x + a * b")
ABS = Function("abs", "fabs(x)")
EXP = Function("exp", "exp(x)")
SCALED_LOG = Function("scaled_log", "log(x) * a")

# Powers
POWER = Function("power", "pow(x, a)")
SQUARE = Function("square", "x * x")
CUBE = Function("cube", "x * x * x")
SQRT = Function("sqrt", "sqrt(x)")
RSQRT = Function("rsqrt", "rsqrt(x)")
RECIPROCAL = Function("reciprocal", "1.0f / x")
RSQRT_OF_SUM = Function("rsqrt_of_sum", "rsqrt(x + a)")
INVERSE_DEVIATION = Function("inverse_deviation", "1.0f / (sqrt(x) + a)")

# Comparisons. AT_LEAST and AT_MOST keep `x` when either side is NaN, and MAXIMUM keeps `a`, as Caffe does.
AT_LEAST = Function("at_least", "x < a ? a : x")
AT_MOST = Function("at_most", "x > a ? a : x")
MAXIMUM = Function("maximum", "x > a ? x : a")
IS_ABOVE = Function("is_above", "x > a ? 1.0f : 0.0f")
IS_BELOW = Function("is_below", "x < a ? 1.0f : 0.0f")

# Activations
RELU = Function("relu", "x < 0.0f ? 0.0f : x")
LEAKY_RELU = Function("leaky_relu", "x < 0.0f ? x * a : x")
EXPONENTIAL_LINEAR = Function("exponential_linear", "x > 0.0f ? x : a * (exp(x) - 1.0f)")
SIGMOID = Function("sigmoid", "1.0f / (1.0f + exp(-x))")
SWISH = Function("swish", "x / (1.0f + exp(x * a))")
TANH = Function("tanh", "tanh(x)")
SOFTPLUS = Function("softplus", "(x > 0.0f ? x : 0.0f) + log1p(exp(-fabs(x)))")
MISH = Function("mish", "x / (1.0f + 2.0f / (exp(x) * (exp(x) + 2.0f)))")  # x * tanh(softplus(x))
HARD_SWISH = Function("hard_swish", "x * clamp(x * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f)")
GELU = Function("gelu", "0.5f * x * (1.0f + erf(x * M_SQRT1_2_F))")
GELU_BY_TANH = Function("gelu_by_tanh", "x / (1.0f + exp(-1.59576912f * x * (1.0f + 0.044715f * x * x)))")
SOFTSIGN = Function("softsign", "x / (1.0f + fabs(x))")
THRESHOLDED_RELU = Function("thresholded_relu", "x > a ? x : 0.0f")
SHRINK = Function("shrink", "x > a ? x - b : x < -a ? x + b : 0.0f")

# Rounding and trigonometry
SIGN = Function("sign", "sign(x)")
CEIL = Function("ceil", "ceil(x)")
FLOOR = Function("floor", "floor(x)")
ROUND = Function("round", "rint(x)")  # a half goes to the even side
ERF = Function("erf", "erf(x)")
SIN = Function("sin", "sin(x)")
COS = Function("cos", "cos(x)")
TAN = Function("tan", "tan(x)")
SINH = Function("sinh", "sinh(x)")
COSH = Function("cosh", "cosh(x)")
ASIN = Function("asin", "asin(x)")
ACOS = Function("acos", "acos(x)")
ATAN = Function("atan", "atan(x)")
ASINH = Function("asinh", "asinh(x)")
ACOSH = Function("acosh", "acosh(x)")
ATANH = Function("atanh", "atanh(x)")

# Labels and losses
IS_CLASS = Function("is_class", "trunc(x) == a ? 1.0f : 0.0f")
ZERO_IF_CLASS = Function("zero_if_class", "trunc(a) == b ? 0.0f : x")
RANKS_AHEAD = Function("ranks_ahead", "x > a || (x == a && c > trunc(b)) ? 1.0f : 0.0f")
SHARE = Function("share", "a > 0.0f ? x / a : 0.0f")
PER_COUNT = Function("per_count", "x / (a < 1.0f ? 1.0f : a)")
SURPRISE = Function("surprise", "-log(x < a ? a : x)")
CROSS_ENTROPY = Function("cross_entropy", "x * ((x < 0.0f ? 0.0f : 1.0f) - a) + log1p(exp(-fabs(x)))")
HINGE_MARGIN = Function("hinge_margin", "1.0f + (trunc(a) == b ? -x : x)")
CONTRAST = Function("contrast", "trunc(a) != 0.0f ? x : pown(fdim(b, sqrt(x)), 2)", scalar_only=True)
LEGACY_CONTRAST = Function("legacy_contrast", "trunc(a) != 0.0f ? x : fdim(b, x)", scalar_only=True)
SMOOTH_L1 = Function("smooth_l1", "fabs(x) < 1.0f / a ? 0.5f * x * x * a : fabs(x) - 0.5f / a")

# Boxes
ZERO_IF_BELOW = Function("zero_if_below", "a < b ? 0.0f : x")
CLIP_TO_IMAGE = Function("clip_to_image", "fmax(fmin(x, a - 1.0f), 0.0f)")
REPLACE_IF_SMALL = Function("replace_if_small", "fmin(c - a, d - b) + 1.0f >= e * f ? x : g")
MOVED_EDGE = Function("moved_edge", "0.5f * (a + b) + (b - a + 1.0f) * (x + d * exp(c))")
