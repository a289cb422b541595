"""The table of pointwise functions. Passes recognise a step by its function, never by its source text."""

from dataclasses import field

from ocl4dnn.record import Record


class Function(Record):
    """A function of the value `x` and the operands `a`, `b`, `c`..., which are all floats, or equal vectors."""

    name: str
    expression: str
    """OpenCL C for the new value. It is part of the key of stored tuning results, so rewording it loses them."""
    derivatives: tuple[str, ...] = field(default=(), compare=False)
    """OpenCL C for the derivatives by `x` and by the operands, in which `y` is the result. An empty or missing one
    passes nothing on, as for a label. A function without any has no gradient."""
    onnx: str | None = field(default=None, compare=False)
    """The same function as a formula of ONNX operators, if it can be exported: see `export/formulas.py`."""
    scalar_only: bool = False
    """The expression may not be valid for vectors, so it is applied to one lane at a time."""
    rectifies: bool = field(default=False, compare=False)
    """About half of its results are zero, and so are its derivatives."""
    keeps_zeros: bool = field(default=False, compare=False)
    """As a rule, its result is zero where `x` is. Like `rectifies`, this only guides the choice of kernels."""

    def signature(self) -> str:
        return self.expression


# Arithmetic
IDENTITY = Function("identity", "x", ("1.0f",), onnx="x")
ONE = Function("one", "1.0f", ("",), onnx="Expand(1.0, Shape(x))")
FILL = Function("fill", "a", ("",), onnx="Expand(a, Shape(x))")
ADD = Function("add", "x + a", ("1.0f", "1.0f"), onnx="x + a")
SUBTRACT = Function("subtract", "x - a", ("1.0f", "-1.0f"), onnx="x - a")
MULTIPLY = Function("multiply", "x * a", ("a", "x"), onnx="x * a", keeps_zeros=True)
DIVIDE = Function("divide", "x / a", ("1.0f / a", "-y / a"), onnx="x / a")
AFFINE = Function("affine", "x * a + b", ("a", "x", "1.0f"), onnx="x * a + b")
ADD_SCALED = Function("add_scaled", "x + a * b", ("1.0f", "b", "a"), onnx="x + a * b")
ABS = Function("abs", "fabs(x)", ("sign(x)",), onnx="Abs(x)")
EXP = Function("exp", "exp(x)", ("y",), onnx="Exp(x)")
SCALED_LOG = Function("scaled_log", "log(x) * a", ("a / x",), onnx="Log(x) * a")

# Powers
POWER = Function("power", "pow(x, a)", ("a == 0.0f ? 0.0f : a * pow(x, a - 1.0f)",), onnx="Pow(x, a)")
SQUARE = Function("square", "x * x", ("2.0f * x",), onnx="x * x")
CUBE = Function("cube", "x * x * x", ("3.0f * x * x",), onnx="x * x * x")
SQRT = Function("sqrt", "sqrt(x)", ("0.5f / y",), onnx="Sqrt(x)")
RSQRT = Function("rsqrt", "rsqrt(x)", ("-0.5f * y / x",), onnx="Reciprocal(Sqrt(x))")
RECIPROCAL = Function("reciprocal", "1.0f / x", ("-y * y",), onnx="Reciprocal(x)")
RSQRT_OF_SUM = Function("rsqrt_of_sum", "rsqrt(x + a)", ("-0.5f * y * y * y",), onnx="Reciprocal(Sqrt(x + a))")
INVERSE_DEVIATION = Function(
    "inverse_deviation",
    "1.0f / (sqrt(x) + a)",
    ("x > 0.0f ? -0.5f * y * y * rsqrt(x) : 0.0f",),
    onnx="Reciprocal(Sqrt(x) + a)",
)

# The factor of an LRN. Its usual power has a quicker form.
NEGATIVE_POWER = Function("negative_power", "a == 0.75f ? rsqrt(x) * sqrt(rsqrt(x)) : pow(x, -a)")

# Comparisons. AT_LEAST and AT_MOST keep `x` when either side is NaN, and MAXIMUM keeps `a`, as Caffe does.
AT_LEAST = Function("at_least", "x < a ? a : x", ("x < a ? 0.0f : 1.0f", "x < a ? 1.0f : 0.0f"), onnx="Max(x, a)")
AT_MOST = Function(
    "at_most", "x > a ? a : x", ("x > a ? 0.0f : 1.0f", "x > a ? 1.0f : 0.0f"), onnx="Min(x, a)", keeps_zeros=True
)
MAXIMUM = Function("maximum", "x > a ? x : a", ("x > a ? 1.0f : 0.0f", "x > a ? 0.0f : 1.0f"), onnx="Max(x, a)")
IS_ABOVE = Function("is_above", "x > a ? 1.0f : 0.0f", onnx="float(x > a)")
IS_BELOW = Function("is_below", "x < a ? 1.0f : 0.0f", onnx="float(x < a)")

# Activations
RELU = Function("relu", "x < 0.0f ? 0.0f : x", ("y > 0.0f ? 1.0f : 0.0f",), onnx="Relu(x)", rectifies=True)
LEAKY_RELU = Function(
    "leaky_relu", "x < 0.0f ? x * a : x", ("x > 0.0f ? 1.0f : a",), onnx="LeakyRelu(x, alpha=a); PRelu(x, a)"
)
EXPONENTIAL_LINEAR = Function(
    "exponential_linear", "x > 0.0f ? x : a * (exp(x) - 1.0f)", ("x > 0.0f ? 1.0f : y + a",), onnx="Elu(x, alpha=a)"
)
SIGMOID = Function("sigmoid", "1.0f / (1.0f + exp(-x))", ("y * (1.0f - y)",), onnx="Sigmoid(x)")
SWISH = Function(
    "swish", "x / (1.0f + exp(x * a))", ("(1.0f + a * y) / (1.0f + exp(x * a)) - a * y",), onnx="x * Sigmoid(x * -a)"
)
TANH = Function("tanh", "tanh(x)", ("1.0f - y * y",), onnx="Tanh(x)")
SOFTPLUS = Function(
    "softplus", "(x > 0.0f ? x : 0.0f) + log1p(exp(-fabs(x)))", ("1.0f / (1.0f + exp(-x))",), onnx="Softplus(x)"
)
MISH = Function(
    "mish",
    "x / (1.0f + 2.0f / (exp(x) * (exp(x) + 2.0f)))",
    ("x == 0.0f ? 0.6f : y / x + (x - y * y / x) / (1.0f + exp(-x))",),
    onnx="x * Tanh(Softplus(x))",
)
HARD_SWISH = Function(
    "hard_swish",
    "x * clamp(x * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f)",
    ("x < -3.0f ? 0.0f : x > 3.0f ? 1.0f : x / 3.0f + 0.5f",),
    onnx="HardSwish(x)",
)
GELU = Function(
    "gelu",
    "0.5f * x * (1.0f + erf(x * M_SQRT1_2_F))",
    ("0.5f * (1.0f + erf(x * M_SQRT1_2_F)) + 0.39894228f * x * exp(-0.5f * x * x)",),
    onnx="0.5 * x * (1.0 + Erf(x / 1.41421356))",
)
GELU_BY_TANH = Function(
    "gelu_by_tanh",
    "x / (1.0f + exp(-1.59576912f * x * (1.0f + 0.044715f * x * x)))",
    ("x == 0.0f ? 0.5f : y / x + (y - y * y / x) * (1.59576912f + 0.21406445f * x * x)",),
    onnx="x * Sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x))",
)
SOFTSIGN = Function(
    "softsign", "x / (1.0f + fabs(x))", ("1.0f / ((1.0f + fabs(x)) * (1.0f + fabs(x)))",), onnx="Softsign(x)"
)
THRESHOLDED_RELU = Function(
    "thresholded_relu", "x > a ? x : 0.0f", ("x > a ? 1.0f : 0.0f",), onnx="ThresholdedRelu(x, alpha=a)"
)
SHRINK = Function(
    "shrink",
    "x > a ? x - b : x < -a ? x + b : 0.0f",
    ("fabs(x) > a ? 1.0f : 0.0f",),
    onnx="x - b if x > a else x + b if x < -a else 0.0",
)

# Rounding and trigonometry
SIGN = Function("sign", "sign(x)", onnx="Sign(x)")
CEIL = Function("ceil", "ceil(x)", onnx="Ceil(x)")
FLOOR = Function("floor", "floor(x)", onnx="Floor(x)")
ROUND = Function("round", "rint(x)", onnx="Round(x)")  # a half goes to the even side
ROUND_AWAY = Function("round_away", "round(x)", onnx="Sign(x) * Floor(Abs(x) + 0.5)")
ERF = Function("erf", "erf(x)", ("M_2_SQRTPI_F * exp(-x * x)",), onnx="Erf(x)")
SIN = Function("sin", "sin(x)", ("cos(x)",), onnx="Sin(x)")
COS = Function("cos", "cos(x)", ("-sin(x)",), onnx="Cos(x)")
TAN = Function("tan", "tan(x)", ("1.0f + y * y",), onnx="Tan(x)")
SINH = Function("sinh", "sinh(x)", ("cosh(x)",), onnx="Sinh(x)")
COSH = Function("cosh", "cosh(x)", ("sinh(x)",), onnx="Cosh(x)")
ASIN = Function("asin", "asin(x)", ("rsqrt(1.0f - x * x)",), onnx="Asin(x)")
ACOS = Function("acos", "acos(x)", ("-rsqrt(1.0f - x * x)",), onnx="Acos(x)")
ATAN = Function("atan", "atan(x)", ("1.0f / (1.0f + x * x)",), onnx="Atan(x)")
ASINH = Function("asinh", "asinh(x)", ("rsqrt(x * x + 1.0f)",), onnx="Asinh(x)")
ACOSH = Function("acosh", "acosh(x)", ("rsqrt(x * x - 1.0f)",), onnx="Acosh(x)")
ATANH = Function("atanh", "atanh(x)", ("1.0f / (1.0f - x * x)",), onnx="Atanh(x)")

# Labels and losses
IS_CLASS = Function("is_class", "trunc(x) == a ? 1.0f : 0.0f", onnx="float(trunc(x) == a)")
ZERO_IF_CLASS = Function(
    "zero_if_class", "trunc(a) == b ? 0.0f : x", ("trunc(a) == b ? 0.0f : 1.0f",), onnx="0.0 if trunc(a) == b else x"
)
RANKS_AHEAD = Function(
    "ranks_ahead", "x > a || (x == a && c > trunc(b)) ? 1.0f : 0.0f", onnx="float(Or(x > a, And(x == a, c > trunc(b))))"
)
SHARE = Function("share", "a > 0.0f ? x / a : 0.0f", onnx="x / a if a > 0.0 else 0.0")
PER_COUNT = Function(
    "per_count", "x / (a < 1.0f ? 1.0f : a)", ("1.0f / (a < 1.0f ? 1.0f : a)",), onnx="x / Max(a, 1.0)"
)
SURPRISE = Function("surprise", "-log(x < a ? a : x)", ("-1.0f / (x < a ? a : x)",), onnx="-Log(Max(x, a))")
CROSS_ENTROPY = Function(
    "cross_entropy",
    "x * ((x < 0.0f ? 0.0f : 1.0f) - a) + log1p(exp(-fabs(x)))",
    ("1.0f / (1.0f + exp(-x)) - a",),
    onnx="x * (float(x >= 0.0) - a) + Softplus(-Abs(x))",
)
HINGE_MARGIN = Function(
    "hinge_margin",
    "1.0f + (trunc(a) == b ? -x : x)",
    ("trunc(a) == b ? -1.0f : 1.0f",),
    onnx="1.0 + (-x if trunc(a) == b else x)",
)
CONTRAST = Function(
    "contrast",
    "trunc(a) != 0.0f ? x : pown(fdim(b, sqrt(x)), 2)",
    ("trunc(a) != 0.0f ? 1.0f : -fdim(b, sqrt(x)) / (sqrt(x) + 1e-4f)",),
    onnx="Pow(Relu(b - Sqrt(x)), 2.0) if trunc(a) == 0.0 else x",
    scalar_only=True,
)
LEGACY_CONTRAST = Function(
    "legacy_contrast",
    "trunc(a) != 0.0f ? x : fdim(b, x)",
    ("trunc(a) != 0.0f ? 1.0f : x < b ? -1.0f : 0.0f",),
    onnx="Relu(b - x) if trunc(a) == 0.0 else x",
    scalar_only=True,
)
SMOOTH_L1 = Function(
    "smooth_l1",
    "fabs(x) < 1.0f / a ? 0.5f * x * x * a : fabs(x) - 0.5f / a",
    ("fabs(x) < 1.0f / a ? x * a : sign(x)",),
    onnx="0.5 * x * x * a if Abs(x) < 1.0 / a else Abs(x) - 0.5 / a",
)

# Boxes
ZERO_IF_BELOW = Function("zero_if_below", "a < b ? 0.0f : x", onnx="0.0 if a < b else x")
CLIP_TO_IMAGE = Function("clip_to_image", "fmax(fmin(x, a - 1.0f), 0.0f)", onnx="Max(Min(x, a - 1.0), 0.0)")
REPLACE_IF_SMALL = Function(
    "replace_if_small",
    "fmin(c - a, d - b) + 1.0f >= e * f ? x : g",
    onnx="x if Min(c - a, d - b) + 1.0 >= e * f else g",
)
MOVED_EDGE = Function(
    "moved_edge",
    "0.5f * (a + b) + (b - a + 1.0f) * (x + d * exp(c))",
    onnx="0.5 * (a + b) + (b - a + 1.0) * (x + d * Exp(c))",
)
