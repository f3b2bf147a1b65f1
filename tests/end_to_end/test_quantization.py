"""Narrow types and quantised operators, against onnxruntime, ml_dtypes and sums in 64 bits."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx2so
from tests.end_to_end.support import cli, oracle, parse_model, weight_bytes

F32, U8, I8 = np.float32, np.uint8, np.int8
FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
SMALL_INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]


@pytest.fixture
def random():
    return np.random.default_rng(1)


def whole(random, dtype, *shape):
    """Integers from all of the type's range."""
    limits = ml_dtypes.iinfo(dtype)
    return random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def reals(random, *shape, low=-1.0, high=1.0):
    return random.uniform(low, high, shape).astype(F32)


def scales(random, *shape):
    return reals(random, *shape, low=0.01, high=0.03)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def node_model(operator, *inputs, fed=(0,), outputs=1, opset=21, attributes=(), **more):
    """A model of one node, and its feed. The inputs that are not `fed` are constants."""
    domain, _, kind = operator.rpartition(".")
    values = {f"x{k}": np.asarray(x) for k, x in enumerate(inputs) if x is not None}
    feed = {f"x{k}": values.pop(f"x{k}") for k in fed}
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, domain=domain, **dict(attributes), **more)],
        kind,
        [helper.make_tensor_value_info(n, code_of(x.dtype), x.shape) for n, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in values.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def run(*arguments, **options):
    model, feed = node_model(*arguments, **options)
    return onnx2so.load(onnx2so.compile(model, "model.so"), threads=1).run(None, feed)


def assert_agrees(*arguments, steps=0, **options):
    """Where onnxruntime rounds in another order, a few integers may be `steps` from its."""
    model, feed = node_model(*arguments, **options)
    wanted = oracle(model.SerializeToString()).run(None, feed)
    for found, expected in zip(run(*arguments, **options), wanted, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            share = 2e-3 if expected.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(found, expected, 0, share * np.abs(expected).max())
        else:
            np.testing.assert_allclose(found.astype(int), expected.astype(int), 0, steps)
            assert np.mean(found != expected) < 0.05


def assert_same_numbers(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found.astype("d"), expected.astype("d"), strict=True)


# Casts


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize("saturate", [0, 1])
def test_every_float16_rounds_to_float8_as_in_ml_dtypes(dtype, saturate):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    (found,) = run("Cast", x, to=code_of(dtype), saturate=saturate, opset=24)
    largest = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    assert_same_numbers(found, np.clip(x.astype(F32), -largest, largest).astype(dtype))


@pytest.mark.parametrize("opset", [21, 24])
def test_infinity_saturates_in_every_opset(opset):
    """The text of opset 21 asks for NaN, but onnxruntime and the reference both saturate."""
    (found,) = run("Cast", F32([np.inf, 1e9]), to=onnx.TensorProto.FLOAT8E4M3FNUZ, opset=opset)
    np.testing.assert_array_equal(found.astype(F32), [240, 240])


@pytest.mark.parametrize(
    ("mode", "saturate", "expected"),
    [
        ("up", 1, [2.0**-127, 2, 2, 4, 2.0**127, np.nan]),
        ("down", 1, [2.0**-127, 1, 1, 4, 2.0**127, np.nan]),
        ("nearest", 0, [np.nan, 1, 2, 4, np.nan, np.nan]),
    ],
)
def test_a_cast_to_a_power_of_two_rounds_as_it_is_told(mode, saturate, expected):
    x = F32([0, 1.4, 1.5, 4, np.inf, np.nan])
    to = onnx.TensorProto.FLOAT8E8M0
    (found,) = run("Cast", x, to=to, round_mode=mode, saturate=saturate, opset=24)
    np.testing.assert_array_equal(found.astype(F32), expected)


def test_a_cast_to_four_bits_rounds_and_wraps():
    (found,) = run("Cast", F32([0.5, 1.5, -2.7, 7, 8, -9]), to=onnx.TensorProto.INT4)
    assert_same_numbers(found, np.array([0, 2, -3, 7, -8, 7], ml_dtypes.int4))


@pytest.mark.parametrize("fed", [(), (0,)])
def test_a_bitcast_keeps_the_bits_of_a_nan(fed):
    for x, to in [(np.int32([0x7F800001, -1, 7]), F32), (np.uint16([0x7C01, 0xFFFF]), np.float16)]:
        (found,) = run("BitCast", x, to=code_of(to), opset=26, fed=fed)
        assert (found.dtype, found.tobytes()) == (to, x.tobytes())


@pytest.mark.parametrize("dtype", [*FLOAT8, *SMALL_INTEGERS, ml_dtypes.float4_e2m1fn])
def test_narrow_elements_move_through_constants_files_and_operators(dtype, random):
    x = whole(random, I8, 3, 7).astype(dtype)
    fill = np.array(1, dtype)
    (found,) = run("Pad", x, np.int64([0, 1, 0, 1]), fill, opset=25)
    assert_same_numbers(found, np.pad(x, [(0, 0), (1, 1)], constant_values=fill))

    onnx.save(node_model("Transpose", x, opset=25)[0], "model.onnx")
    onnx.save_tensor(helper.make_tensor("x0", code_of(dtype), x.shape, x.astype(F32)), "x.pb")
    cli("run", "model.onnx", "-i", "x.pb", "-o", ".", "--format", "pb")
    assert_same_numbers(numpy_helper.to_array(onnx.load_tensor("output_0.pb")), x.T)


# Quantising


@pytest.mark.parametrize("dtype", [U8, I8, np.int16, np.uint16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((5,), {"axis": -2}), ((2, 5, 3), {"axis": 2, "block_size": 16})],
    ids=["tensor", "axis", "blocks"],
)
def test_quantize_linear(dtype, shape, attributes, random):
    x, scale = reals(random, 2, 5, 37, low=-6, high=6), scales(random, *shape)
    assert_agrees("QuantizeLinear", x, scale, whole(random, dtype, *shape), **attributes)


@pytest.mark.parametrize("dtype", [U8, I8, np.int16, np.uint16])
def test_a_nan_is_quantised_to_the_lowest_code(dtype):
    arguments = ("QuantizeLinear", F32([np.nan, np.inf, -np.inf] * 13), F32(0.5), dtype(5))
    assert_agrees(*arguments)
    assert run(*arguments)[0][0] == np.iinfo(dtype).min


@pytest.mark.parametrize("dtype", [I8, np.uint16, ml_dtypes.int4, ml_dtypes.uint4])
def test_dequantize_linear_in_blocks(dtype, random):
    x, zeros = whole(random, dtype, 37, 5), whole(random, dtype, 3, 5)
    attributes = {"axis": 0, "block_size": 16}
    assert_agrees("DequantizeLinear", x, scales(random, 3, 5), zeros, fed=(1,), **attributes)


@pytest.mark.parametrize(("low", "high"), [(-3, 1), (1, 2), (-2, -1), (0, 0)])
def test_dynamic_quantize_linear(low, high, random):
    assert_agrees("DynamicQuantizeLinear", reals(random, 3, 50, low=low, high=high), outputs=3)


# Integer products


@pytest.mark.parametrize("fed", [(0,), (0, 1, 2, 3)])
@pytest.mark.parametrize(("left", "right"), [(U8, I8), (U8, U8), (I8, I8)])
def test_matmul_integer_is_exact_at_the_ends_of_the_ranges(left, right, fed, random):
    def ends(dtype, *shape):
        return random.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape).astype(dtype)

    a, b, rows, columns = (
        ends(left, 2, 7, 999),
        ends(right, 999, 37),
        ends(left, 7),
        ends(right, 37),
    )
    (found,) = run("MatMulInteger", a, b, rows, columns, fed=fed)
    expected = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("channels", "filters", "attributes"),
    [
        (3, 20, {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        (64, 48, {"auto_pad": "SAME_UPPER"}),
        (64, 64, {"group": 2, "dilations": [2, 1]}),
        (1024, 1024, {"group": 1024, "pads": [1] * 4}),
    ],
)
def test_integer_convolutions(channels, filters, attributes, random):
    x, zero = whole(random, U8, 2, channels, 7, 6), U8(121)
    w = whole(random, U8, filters, channels // attributes.get("group", 1), 3, 3)
    assert_agrees("ConvInteger", x, w, zero, U8(130), **attributes)
    weights = w, scales(random, filters), np.full(filters, 130, U8)
    bias = random.integers(-5000, 5000, filters, np.int32)
    assert_agrees(
        "QLinearConv", x, F32(0.02), zero, *weights, F32(0.5), U8(101), bias, **attributes
    )


def test_qlinear_matmul_with_a_scale_for_each_column(random):
    a = whole(random, U8, 2, 5, 70), F32(0.02), U8(121)
    b = whole(random, U8, 70, 19), scales(random, 19), whole(random, U8, 19)
    assert_agrees("QLinearMatMul", *a, *b, F32(0.7), U8(101))


# com.microsoft


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "extra"),
    [
        (4, 32, None, ""),
        (4, 16, U8, "bias"),
        (4, 64, F32, ""),
        (4, 32, None, "g_idx"),
        (4, 32, U8, "float16"),
        (8, 32, U8, ""),
        (2, 32, None, ""),
        (2, 16, U8, ""),
    ],
)
def test_matmul_n_bits(bits, block, zeros, extra, random):
    depth, columns = 160, 75
    blocks, real = -(-depth // block), np.float16 if extra == "float16" else F32
    zero_points = {
        None: None,
        U8: whole(random, U8, columns, -(-blocks * bits // 8)),
        F32: reals(random, columns, blocks, low=0, high=15),
    }
    assert_agrees(
        "com.microsoft.MatMulNBits",
        reals(random, 2, 4, depth).astype(real),
        whole(random, U8, columns, blocks, block * bits // 8),
        scales(random, columns, blocks).astype(real),
        zero_points[zeros],
        random.permutation(depth).astype(np.int32) // block if extra == "g_idx" else None,
        reals(random, columns) if extra == "bias" else None,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )


def test_g_idx_picks_the_zero_point_too(random):
    """onnxruntime 1.32 does not apply packed zero points beside g_idx."""
    x, groups = reals(random, 3, 64), random.permutation(64).astype(np.int32) // 32
    packed, factors, zeros = whole(random, U8, 5, 2, 16), scales(random, 5, 2), whole(random, U8, 5)
    inputs = x, packed, factors, zeros, groups
    (found,) = run("com.microsoft.MatMulNBits", *inputs, K=64, N=5, block_size=32)

    def unpacked(pairs):
        return np.stack([pairs & 15, pairs >> 4], -1).reshape(5, -1).astype(F32)

    weights = (unpacked(packed) - unpacked(zeros)[:, groups]) * factors[:, groups]
    np.testing.assert_allclose(found, x @ weights.T, atol=1e-5)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(U8, 4), (U8, 8), (ml_dtypes.int4, 4)])
def test_gather_block_quantized(dtype, bits, has_zeros, random):
    per_byte = 8 // bits if dtype is U8 else 1
    assert_agrees(
        "com.microsoft.GatherBlockQuantized",
        whole(random, dtype, 9, 48 // per_byte),
        np.int64([[8, 0], [-2, 3]]),
        scales(random, 9, 3),
        whole(random, dtype, 9, -(-3 // per_byte)) if has_zeros else None,
        fed=(1,),
        bits=bits,
        block_size=16,
    )


def test_weights_stay_compressed_in_the_library(random):
    size = 512
    packed, factors = whole(random, U8, size, size // 32, 16), scales(random, size, size // 32)
    attributes = {"K": size, "N": size, "block_size": 32}
    run("com.microsoft.MatMulNBits", reals(random, 1, size), packed, factors, **attributes)
    assert Path("model.so").stat().st_size < packed.nbytes + factors.nbytes + 100_000


@pytest.mark.parametrize(
    ("dtype", "bits", "is_tied"),
    [(I8, 8, True), (ml_dtypes.int4, 4, True), (ml_dtypes.uint4, 4, False)],
)
def test_a_compressed_embedding_is_stored_once(dtype, bits, is_tied, random):
    last = "w = Transpose(table)  y = MatMul(x, w)" if is_tied else "y = Neg(x)"
    graph = f"""g (int64[n] ids) => (y) {{
      table = DequantizeLinear<axis = 1, block_size = 32>(codes, factors)
      x = Gather(table, ids)  {last} }}"""
    model = parse_model(graph, 21)
    codes, factors = whole(random, dtype, 1000, 511), scales(random, 1000, 16)
    model.graph.initializer.extend(
        map(numpy_helper.from_array, [codes, factors], ["codes", "factors"])
    )
    library, feed = onnx2so.compile(model, "model.so"), {"ids": np.array([999, 0, -7])}
    assert weight_bytes(library) < codes.size * bits / 8 + factors.nbytes + 10_000
    (expected,) = oracle(model.SerializeToString()).run(None, feed)
    (found,) = onnx2so.load(library).run(None, feed)
    np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("rows", [1, 9])
def test_a_matrix_and_its_transpose_are_stored_once(rows, random):
    graph = """g (float[n, 500] x) => (y) {
      hidden = MatMul(x, w)  turned = Transpose(w)  y = MatMul(hidden, turned) }"""
    model, w = parse_model(graph, 21), reals(random, 500, 301)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    library, x = onnx2so.compile(model, "model.so"), reals(random, rows, 500)
    assert library.stat().st_size < 1.5 * w.nbytes
    expected = x.astype(np.float64) @ w @ w.T
    (found,) = onnx2so.load(library).run(None, {"x": x})
    np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())


def test_products_that_give_floats(random):
    b, b_scale, b_zero = whole(random, U8, 70, 19), scales(random, 19), whole(random, U8, 19)
    bias = reals(random, 19)
    x, a = reals(random, 2, 5, 70), whole(random, U8, 2, 5, 70)
    assert_agrees("com.microsoft.DynamicQuantizeMatMul", x, b, b_scale, b_zero, bias)
    assert_agrees(
        "com.microsoft.MatMulIntegerToFloat", a, b, F32(0.1), b_scale, U8(9), b_zero, bias
    )


@pytest.mark.parametrize("has_past", [False, True])
def test_qattention(has_past, random):
    x, weights = whole(random, U8, 2, 5, 16), whole(random, U8, 16, 48)
    assert_agrees(
        "com.microsoft.QAttention",
        *(x, weights, reals(random, 48), F32(0.003), scales(random, 48)),
        *(np.int32([5, 3]) + 4 * has_past, U8(121), whole(random, U8, 48)),
        reals(random, 2, 2, 2, 4, 8) if has_past else None,
        outputs=1 + has_past,
        num_heads=2,
        unidirectional=int(has_past),
    )


@pytest.mark.parametrize(("direction", "shape"), [("forward", (1,)), ("bidirectional", (2, 32))])
def test_dynamic_quantize_lstm(direction, shape, random):
    count = shape[0]
    coding = [scales(random, *shape) / 5, np.full(shape, 128, U8)]
    assert_agrees(
        "com.microsoft.DynamicQuantizeLSTM",
        *(reals(random, 4, 2, 6), whole(random, U8, count, 6, 32), whole(random, U8, count, 8, 32)),
        *(reals(random, count, 64), None, None, None, None, *coding, coding[0] * 0.7, coding[1]),
        outputs=3,
        hidden_size=8,
        direction=direction,
    )


@pytest.mark.parametrize("result", [(), (F32(0.4), U8(101))], ids=["float", "quantised"])
def test_qgemm(result, random):
    a = whole(random, U8, 70, 5), F32(0.02), U8(121)
    b = whole(random, U8, 19, 70), scales(random, 19), whole(random, U8, 19)
    c = random.integers(-5000, 5000, 19, np.int32)
    assert_agrees("com.microsoft.QGemm", *a, *b, c, *result, transA=1, transB=1, alpha=0.5, steps=1)


@pytest.mark.parametrize(
    ("name", "scale", "attributes"),
    [
        ("Sigmoid", 1 / 200, {}),
        ("LeakyRelu", 0.023, {"alpha": 0.3}),
        ("Softmax", 1 / 256, {"opset": 13, "axis": 1}),
        ("Softmax", 1 / 256, {"opset": 12, "axis": 2}),
        ("GlobalAveragePool", 0.007, {}),
        ("GlobalAveragePool", 0.007, {"channels_last": 1}),
        ("AveragePool", 0.017, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("AveragePool", 0.017, {"kernel_shape": [2, 2], "strides": [2, 2], "channels_last": 1}),
    ],
)
def test_qlinear_operators_of_one_input(name, scale, attributes, random):
    x = whole(random, I8, 3, 9, 4, 5), F32(0.031), I8(7)
    operator = f"com.microsoft.QLinear{name}"
    assert_agrees(operator, *x, F32(scale), I8(-100), steps=1, attributes=attributes)


def test_qlinear_operators_of_two_inputs(random):
    a = whole(random, U8, 4, 33), F32(0.031), U8(120)
    b = whole(random, U8, 1, 33), F32(0.017), U8(99)
    result = F32(0.043), U8(131)
    assert_agrees("com.microsoft.QLinearAdd", *a, *b, *result, steps=1)
    assert_agrees("com.microsoft.QLinearMul", *a, *b, *result, steps=1)
    assert_agrees("com.microsoft.QLinearWhere", reals(random, 4, 1) > 0, *a, *b, *result)
    assert_agrees("com.microsoft.QLinearConcat", *result, *a, *b, axis=0, fed=(2,))


def test_quantising_in_the_microsoft_domain(random):
    parameters = scales(random, 4), whole(random, np.int16, 4)
    assert_agrees("com.microsoft.QuantizeLinear", reals(random, 4, 9), *parameters, axis=0)
    assert_agrees("com.microsoft.DequantizeLinear", whole(random, np.int16, 9, 4), *parameters)


X, BYTES = np.zeros((2, 32), F32), np.zeros((2, 32), U8)


@pytest.mark.parametrize(
    ("arguments", "attributes", "cause"),
    [
        (["BitCast", X], {"to": onnx.TensorProto.INT8}, "f32 and i8 must have the same number"),
        (["QuantizeLinear", X, F32([1, 1, 1])], {}, r"'y_scale' must have the shape \[32\]"),
        (["QuantizeLinear", X, F32(1), U8(0)], {"output_dtype": 3}, "zero point is of type u8"),
        (["QuantizeLinear", X, F32(1)], {"output_dtype": 1}, "nothing can be quantised to f32"),
        (["DequantizeLinear", BYTES, X], {"block_size": 8}, r"must have the shape \[2, 4\]"),
        (["MatMulInteger", BYTES, BYTES.T, U8([1, 2, 3])], {}, "do not fit axis 0"),
        (
            ["com.microsoft.MatMulNBits", X, BYTES, F32([1, 1])],
            {"K": 32, "N": 2, "block_size": 32},
            r"'B' must have \[2, 16\] elements",
        ),
    ],
)
def test_a_node_that_does_not_fit_is_refused_with_the_cause(arguments, attributes, cause):
    with pytest.raises(onnx2so.CompileError, match=cause):
        run(*arguments, opset=26, **attributes)
