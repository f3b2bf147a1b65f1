"""One or a few operators each, shaped as in a real model, at sizes that the zoo lacks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from models.data_sets import Arrays


@dataclass(frozen=True)
class Random:
    shape: tuple[int, ...]  # a negative size is an open dimension that runs at -size
    dtype: str
    low: float
    high: float
    constant: bool = False

    def draw(self, rng: np.random.Generator) -> NDArray[Any]:
        values = rng.uniform(self.low, self.high, [abs(size) for size in self.shape])
        return (values if "float" in self.dtype else np.floor(values)).astype(self.dtype)


@dataclass(frozen=True)
class Case:
    nodes: str  # in ONNX's text form; the results `y` and `z` are the outputs
    operands: dict[str, Random | NDArray[Any]]
    tolerance: float  # as a share of the output's peak


def fed(*shape: int, dtype: str = "float32", low: float = -1, high: float = 1) -> Random:
    return Random(shape, dtype, low, high)


def weight(*shape: int, dtype: str = "float32", low: float = -0.1, high: float = 0.1) -> Random:
    return replace(fed(*shape, dtype=dtype, low=low, high=high), constant=True)


def index(*shape: int, below: int) -> Random:
    return fed(*shape, dtype="int64", low=0, high=below)


def pixels(*shape: int) -> Random:
    return fed(*shape, dtype="uint8", low=0, high=256)


def case(nodes: str, tolerance: float = 1e-3, **operands: Random | NDArray[Any]) -> Case:
    return Case(nodes, operands, tolerance)


def ints(*values: int) -> NDArray[Any]:
    return np.array(values, np.int64)


def floats(*values: float) -> NDArray[Any]:
    return np.array(values, np.float32)


def conv(op: str, x: tuple[int, ...], w: tuple[int, ...], **attributes: int | list[int]) -> Case:
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return case(f"y = {op}<{listed}>(x, w)", x=fed(*x), w=weight(*w))


def matmul(x: Random, w: Random) -> Case:
    return case("y = MatMul(x, w)", x=x, w=w)


def matmul_4_bits(rows: int) -> Case:
    op = "com.microsoft.MatMulNBits<K=2048, N=4096, bits=4, block_size=32, accuracy_level=4>"
    codes = weight(4096, 64, 16, dtype="uint8", low=0, high=256)
    return case(f"y = {op}(x, w, s)", 2e-2, x=fed(-rows, 2048), w=codes, s=weight(4096 * 64))


def elementwise(dtype: str, function: str, high: float) -> Case:
    x = fed(-512, 2048, dtype=dtype, low=1, high=high)
    return case(f"p = Mul(a, b) s = Add(p, a) y = {function}", 5e-3, a=x, b=x)


NMS = """far = Add(corner, size) boxes = Concat<axis=2>(corner, far)
    y = NonMaxSuppression(boxes, scores, most, overlap, least)"""
ROI_ALIGN = """far = Add(corner, size) rois = Concat<axis=1>(corner, far)
    y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, rois, image)"""
MASKED_ATTENTION = """t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Add(s, mask)
    p = Softmax(m) y = MatMul(p, v)"""
INT8_DEPTHWISE = """a = DequantizeLinear(x, scale, zero) b = DequantizeLinear(w, scale)
    c = Conv<group=144, pads=[1,1,1,1]>(a, b) y = QuantizeLinear(c, step, zero)"""
TINY_LOOP = """y = Loop(turns, "", x) <body = turn (int64 i, bool go, float[16] h)
    => (bool more, float[16] g) { more = Identity(go) s = Add(h, x) g = Tanh(s) }>"""
WAV2VEC = "c = Conv<strides=[5]>(x, w) n = InstanceNormalization(c, s, s) y = Gelu(n)"
ROLL = """head = Slice(x, zero, start, a) tail = Slice(x, start, end, a)
    y = Concat<axis=1>(tail, head)"""
NORM_TRANSPOSED = "t = Transpose<perm=[0,2,1]>(a) s = Add(t, b) y = LayerNormalization(s, w)"
HEADS = fed(1, 4, -2048, 64)
IMAGE = fed(-1, 64, -128, -128)

# fmt: off
OPERATORS = {
    "topk_vocabulary": case("y, z = TopK(x, k)", x=fed(-1, 151936), k=ints(50)),
    "topk_neighbours": case("y, z = TopK(x, k)", x=fed(-1024, 1024), k=ints(20)),
    "topk_sort": case("y, z = TopK(x, k)", x=fed(-1, 50257), k=ints(50257)),
    "argmax_vocabulary": case("y = ArgMax<axis=-1>(x)", x=fed(-8, 151936)),
    "argmax_channels": case("y = ArgMax<axis=1>(x)", x=fed(-1, 21, -512, -512)),
    "cumsum_last": case("y = CumSum(x, a)", x=fed(-8, 151936), a=np.array(1)),
    "cumsum_leading": case("y = CumSum(x, a)", x=fed(-2048, 512), a=np.array(0)),
    "nonzero": case("m = Greater(x, t) y = NonZero(m)", x=fed(-1024, 1024), t=floats(0.9)),
    "nms": case(NMS, corner=fed(1, -8400, 2, high=600), size=fed(1, -8400, 2, low=20, high=200),
                scores=fed(1, 80, -8400), most=ints(100), overlap=floats(0.5), least=floats(0.98)),
    "gather_last": case("y = Gather<axis=1>(x, i)", x=fed(-256, 4096), i=index(-2048, below=4096)),
    "gather_nd": case("y = GatherND(x, i)", x=fed(128, 128, 64), i=index(-16384, 2, below=128)),
    "gather_elements": case("y = GatherElements<axis=2>(x, i)", x=fed(12, -256, 512),
                            i=index(12, -256, -256, below=512)),
    "scatter_nd_rows": case('y = ScatterND<reduction="add">(x, i, u)', x=fed(-10000, 64),
                            i=index(-40000, 1, below=10000), u=fed(-40000, 64)),
    "scatter_elements": case('y = ScatterElements<reduction="add">(x, i, u)', x=fed(-5000, 64),
                             i=index(-10000, 64, below=5000), u=fed(-10000, 64)),
    "where_mask": case("y = Where(m, x, c)", m=fed(1, -512, -512, dtype="bool", low=0, high=2),
                       x=fed(12, -512, -512), c=floats(0)),
    "tile": case("y = Tile(x, r)", x=fed(-64, -100, 3), r=ints(2, 4, 16)),
    "expand_heads": case("y = Expand(x, s)", x=fed(8, 1, -1024, 64), s=ints(8, 4, 1, 64)),
    "concat_last": case("y = Concat<axis=2>(a, b)", a=fed(-4096, 64, 1), b=fed(-4096, 64, 1)),
    "pad_reflect": case('y = Pad<mode="reflect">(x, p)', x=IMAGE, p=ints(0, 0, 3, 3, 0, 0, 3, 3)),
    "transpose_image": case("y = Transpose<perm=[2,0,1]>(x)", x=pixels(-1080, -1920, 3)),
    "transpose_square": case("y = Transpose(x)", x=fed(-2048, -2048)),
    "transpose_odd": case("y = Transpose<perm=[0,3,5,1,2,4]>(x)", x=fed(-2, 64, -32, 2, -32, 2)),
    "pixel_shuffle": case('y = DepthToSpace<blocksize=4, mode="CRD">(x)', x=IMAGE),
    "resize_linear": case('y = Resize<mode="linear">(x, "", s)', x=IMAGE, s=floats(1, 1, 2, 2)),
    "resize_cubic": case('y = Resize<mode="cubic">(x, "", "", s)', x=fed(1, 3, -480, -640),
                         s=ints(1, 3, 518, 518)),
    "resize_antialias": case('y = Resize<mode="linear", antialias=1>(x, "", "", s)',
                             x=fed(1, 3, -1080, -1920), s=ints(1, 3, 224, 224)),
    "grid_sample": case("y = GridSample(x, g)", x=IMAGE, g=fed(-1, -128, -128, 2)),
    "roi_align": case(ROI_ALIGN, x=fed(1, 256, -100, -100), corner=fed(-200, 2, low=0, high=60),
                      size=fed(-200, 2, low=4, high=36), image=index(-200, below=1)),
    "max_pool_wide": case("y = MaxPool<kernel_shape=[13,13]>(x)", x=fed(-1, 256, -32, -32)),
    "conv1d_dilated": conv("Conv", (-1, 64, -8192), (64, 64, 7), dilations=[5], pads=[15, 15]),
    "conv1d_waveform": conv("Conv", (-1, 1, -80000), (512, 1, 10), strides=[5]),
    "conv1d_wav2vec": case(WAV2VEC, x=fed(-1, 1, -80000), w=weight(512, 1, 10), s=weight(512)),
    "conv1d_filter_bank": conv("Conv", (-1, 1, -80000), (514, 1, 512), strides=[160]),
    "conv1d_one_output": conv("Conv", (-1, 32, -65536), (1, 32, 7), pads=[3, 3]),
    "conv1d_long_groups": conv("Conv", (-1, 768, -100), (768, 48, 128), group=16, pads=[64, 64]),
    "conv1d_long_depthwise": conv("Conv", (-1, 512, -500), (512, 1, 63), group=512, pads=[31, 31]),
    "conv2d_groups": conv("Conv", (-1, 128, -56, -56), (128, 4, 3, 3), group=32, pads=[1] * 4),
    "conv2d_three_outputs": conv("Conv", (-1, 64, -256, -256), (3, 64, 3, 3), pads=[1] * 4),
    "conv3d": conv("Conv", (-1, 32, -16, -32, -32), (32, 32, 3, 3, 3), pads=[1] * 6),
    "deconv1d_vocoder": conv("ConvTranspose", (-1, 256, -256), (256, 128, 16), strides=[8]),
    "deconv1d_one_output": conv("ConvTranspose", (-1, 512, -2000), (512, 1, 16), strides=[8]),
    "deconv1d_inverse_stft": conv("ConvTranspose", (-1, 1026, -64), (1026, 1, 1024), strides=[256]),
    "deconv2d": conv("ConvTranspose", (-1, 128, -32, -32), (128, 64, 4, 4), strides=[2, 2]),
    "deconv2d_three_outputs": conv("ConvTranspose", IMAGE.shape, (64, 3, 4, 4), strides=[2, 2]),
    "instance_norm": case("y = InstanceNormalization(x, w, w)", x=IMAGE, w=weight(64)),
    "group_norm": case("y = GroupNormalization<num_groups=32>(x, w, w)", x=IMAGE, w=weight(64)),
    "stft_512": case("y = STFT(x, hop, w)", x=fed(1, -160000, 1), hop=np.array(160), w=weight(512)),
    "stft_400": case("y = STFT(x, hop, w)", x=fed(1, -16000, 1), hop=np.array(160), w=weight(400)),
    "dft": case("y = DFT(x)", x=fed(-64, 4096, 2)),
    "einsum_heads": case('y = Einsum<equation="ibnd,jbnd->bnij">(q, k)', q=fed(-384, -1, 12, 64),
                         k=fed(-384, -1, 12, 64)),
    "matmul_both_fed": matmul(fed(-512, -768), fed(-768, -640)),
    "matmul_row_by_fed": matmul(fed(-1, 4096), fed(4096, -2048)),
    "matmul_search": case("y = Gemm<transB=1>(q, x)", q=fed(-1, 384), x=fed(-20000, 384)),
    "matmul_gram": case("y = Gemm<transA=1>(x, x)", x=fed(-16384, 64)),
    "matmul_one_column": matmul(fed(-8192, 512), weight(512, 1)),
    "matmul_tiny_batched": matmul(fed(-20000, 4, 4), fed(-20000, 4, 4)),
    "matmul_float16": matmul(fed(-128, 768, dtype="float16"), weight(768, 768, dtype="float16")),
    "matmul_float64": matmul(fed(-128, 768, dtype="float64"), weight(768, 768, dtype="float64")),
    "matmul_int64": matmul(index(-128, 256, below=99), index(256, 256, below=99)),
    "matmul_4_bits_1_row": matmul_4_bits(1),
    "matmul_4_bits_128_rows": matmul_4_bits(128),
    "elementwise_float16": elementwise("float16", "Sigmoid(s)", 2),
    "elementwise_float64": elementwise("float64", "Tanh(s)", 2),
    "elementwise_int64": elementwise("int64", "Mod(s, b)", 1e6),
    "attention_causal": case("y = Attention<is_causal=1>(q, k, v)", q=HEADS, k=HEADS, v=HEADS),
    "attention_masked": case(MASKED_ATTENTION, q=HEADS, k=HEADS, v=HEADS, mask=fed(-2048, -2048)),
    "lstm_bidirectional": case('y = LSTM<hidden_size=256, direction="bidirectional">(x, w, r)',
                               x=fed(-50, -16, 80), w=weight(2, 1024, 80), r=weight(2, 1024, 256)),
    "depthwise_int8": case(INT8_DEPTHWISE, 1e-2, x=pixels(-1, 144, 56, 56),
                           w=weight(144, 1, 3, 3, dtype="int8", low=-64, high=64),
                           scale=np.array(0.02, np.float32), step=np.array(0.1, np.float32),
                           zero=np.array(128, np.uint8)),
    "reduce_sum_leading": case("y = ReduceSum(x, a)", x=fed(-4096, 1024), a=ints(0)),
    "reduce_max_points": case("y = ReduceMax(x, a)", x=fed(-8, -4096, 128), a=ints(1)),
    "reduce_mean_image": case("y = ReduceMean(x, a)", x=fed(-1024, -1024, 3), a=ints(0, 1)),
    "softmax_channels": case("y = Softmax<axis=1>(x)", x=fed(-1, 21, -256, -256)),
    "loop_tiny_body": case(TINY_LOOP, x=fed(16), turns=fed(dtype="int64", low=5000, high=5001)),
    "pad_edge": case('y = Pad<mode="edge">(x, p)', x=IMAGE, p=ints(0, 0, 2, 2, 0, 0, 2, 2)),
    "pad_before_conv": case('z1 = Pad<mode="reflect">(x, p) y = Conv(z1, w)', x=fed(-1, 32, -24000),
                            p=ints(0, 0, 2, 0, 0, 0), w=weight(16, 32, 3)),
    "add_short_rows": case("y = Add(x, b)", x=fed(-100000, 3), b=weight(3)),
    "roll": case(ROLL, x=fed(-64, -3000), start=ints(7), zero=ints(0), end=ints(2**40), a=ints(1)),
    "average_pool_wide": case("y = AveragePool<kernel_shape=[9,9]>(x)", x=IMAGE),
    "conv2d_groups_small": conv("Conv", (-1, 368, -7, -7), (368, 8, 3, 3), group=46, pads=[1] * 4),
    "conv2d_depthwise_small": conv("Conv", (-1, 960, -14, -14), (960, 1, 5, 5), group=960,
                                   pads=[2] * 4),
    "conv2d_mask_head": conv("Conv", IMAGE.shape, (1, 64, 1, 1), strides=[1, 1]),
    "matmul_four_rows_by_fed": matmul(fed(-4, 1024), fed(1024, -1000)),
    "matmul_fed_by_column": matmul(fed(-4000, -768), fed(-768, 1)),
    "matmul_chosen_experts": case("w = Gather(e, i) y = MatMul(w, x)", e=weight(16, 512, 256),
                                  i=index(-64, below=16), x=fed(-64, 256, 1)),
    "layer_norm_transposed": case(NORM_TRANSPOSED, a=fed(-4, 256, -1024), b=fed(-4, -1024, 256),
                                  w=weight(256)),
    "softmax_leading": case("y = Softmax<axis=0>(x)", x=fed(-1000, -700)),
    "log_softmax": case("y = LogSoftmax(x)", x=fed(-64, 32000)),
    "exp_float64": elementwise("float64", "Exp(s)", 2),
    "log_float64": elementwise("float64", "Log(s)", 2),
    "attention_unmasked": case("y = Attention(q, k, v)", q=HEADS, k=HEADS, v=HEADS),
}
# fmt: on


def build(subject: Case) -> tuple[onnx.ModelProto, Arrays]:
    """The model, and the inputs to time it on."""
    outputs = "y, z" if "y, z =" in subject.nodes else "y"
    opset = 23 if "Attention" in subject.nodes else 21  # onnxruntime has no newer RoiAlign
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} main () => ({outputs}) {{ {subject.nodes} }}")
    rng, feed = np.random.default_rng(0), {}
    for name, operand in subject.operands.items():
        value = operand.draw(rng) if isinstance(operand, Random) else operand
        if isinstance(operand, Random) and not operand.constant:
            feed[name] = np.asarray(value)
            shape = [size if size > 0 else f"n{-size}" for size in operand.shape]
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model, feed
