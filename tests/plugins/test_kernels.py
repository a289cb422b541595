"""Kernels whose signatures do not fit, that stride over their grid, or that read outside a bottom."""

import numpy as np
import pytest

from ocl4dnn import Error, plugins
from ocl4dnn.testing import check_layer
from tests.plugins.test_layers import kernel_layer

X = np.arange(1, 6, dtype=np.float32)
IN, OUT = "const global float *x", "global float *y"


def layer_of(parameters, body="y[i] = x[i];", head="", **options):
    source = f"{head}\nkernel void work({parameters}) {{ const int i = get_global_id(0); {body} }}"

    def lower(self, bottom, top):
        return [plugins.launch(source, "work", reads=bottom, writes=top, **options)]

    return kernel_layer(lower)()


@pytest.mark.parametrize(
    ("parameters", "scalars", "blamed"),
    [
        (f"{OUT}, {IN}", [], "global float .y` gets reads.0."),
        (f"{IN}, const {OUT}", [], "gets writes.0., so it must be `global float .`"),
        (f"global float *const x, {OUT}", [], "gets reads"),
        (f"const global int *x, {OUT}", [], "gets reads"),
        (f"{IN}, global float4 *y", [], "gets writes"),
        (f"{IN}, int n, {OUT}", [5], "`int n` gets writes"),
        (f"{IN}, {OUT}, int n, float gain", [0.5, 5], "`int n` gets the scalar 0.5"),
        (f"{IN}, {OUT}, unsigned int n", [-1], "the scalar -1"),
        (f"{IN}, {OUT}, uchar n", [256], "the scalar 256"),
        (f"{IN}, {OUT}, global float *n", [0], "the scalar 0"),
    ],
)
def test_a_parameter_that_does_not_fit_is_named(parameters, scalars, blamed):
    with pytest.raises(Error, match=blamed):
        layer_of(parameters, scalars=scalars)(X)


@pytest.mark.parametrize(
    ("head", "parameters"),
    [("#define Dtype int", f"const global Dtype *x, {OUT}"), (f"#define BLOBS {OUT}, {IN}", "BLOBS")],
)
def test_a_macro_hides_no_wrong_type(head, parameters):
    values = X.copy()
    with pytest.raises(Error, match="conflicting types"):
        layer_of(parameters, "y[i] = 7;", head)(values)
    np.testing.assert_array_equal(values, X)


def test_other_spellings_of_a_fitting_signature():
    parameters = (
        "__global Dtype const *restrict x, /* top, */ volatile global float y[], const uint n, int_tp k, float g"
    )
    layer = layer_of(
        parameters, "y[i] = x[i] * n + k * g;", "#define Dtype float\ntypedef long int_tp;", scalars=[2, 3, 4]
    )
    np.testing.assert_array_equal(layer(X), X * 2 + 12)


@pytest.mark.parametrize("grid", [1, 67, 100, 1000])
def test_a_grid_stride_loop_covers_its_top(grid):
    body = "for (int at = i; at < n; at += get_global_size(0)) y[at] = -x[at];"
    check_layer(layer_of(f"{IN}, {OUT}, int n", body, scalars=[500], grid=grid), np.negative, np.arange(500))


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("x[i] + 0 * x[i + step]", lambda a, b: a),
        ("fmax(x[i], x[i + step])", np.fmax),
        ("fmin(x[i], x[i + step])", np.fmin),
    ],
)
def test_a_read_past_either_end_is_found(step, body, function):
    layer = layer_of(f"{IN}, {OUT}, int step", f"y[i] = {body};", scalars=[step])
    with pytest.raises(AssertionError, match=rf"at \[{0 if step < 0 else 4}\].*read outside a bottom"):
        check_layer(layer, lambda x: function(x, np.pad(x, 1, "edge")[1 + step :][:5]), X)
