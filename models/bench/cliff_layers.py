"""More cases for the search for slow operators: layers of the wide zoo's kinds, at full size."""

import numpy as np

from models.bench.cliff_cases import (
    IMAGE,
    Case,
    case,
    conv,
    fed,
    floats,
    index,
    ints,
    matmul,
    pixels,
    weight,
)

TOKENS = fed(-4, -384, 768)
ROTARY = """a, b = Split<axis=3, num_outputs=2>(x) n = Neg(b) t = Concat<axis=3>(n, a)
    p = Mul(x, cos) q = Mul(t, sin) y = Add(p, q)"""
RMS_NORM = """q = Mul(x, x) m = ReduceMean(q, last) e = Add(m, epsilon) r = Sqrt(e) n = Div(x, r)
    y = Mul(n, w)"""
CHANNEL_NORM = """m = ReduceMean(x, a) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, a)
    e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)"""
EXCITATION = """p = GlobalAveragePool(x) a = Conv(p, u) r = Relu(a) b = Conv(r, v) s = Sigmoid(b)
    y = Mul(x, s)"""
WINDOWS = "r = Reshape(x, cut) t = Transpose<perm=[0,1,3,2,4,5]>(r) y = Reshape(t, joined)"
SHUFFLE = "r = Reshape(x, cut) t = Transpose<perm=[0,2,1,3,4]>(r) y = Reshape(t, joined)"
BIASED_ATTENTION = """t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) g = Gather(table, bucket)
    bias = Transpose<perm=[2,0,1]>(g) m = Add(s, bias) p = Softmax(m) y = MatMul(p, v)"""
DISTANCES = """p = Unsqueeze(x, one) d = Sub(p, centres) q = Mul(d, d)
    y = ReduceSum<keepdims=0>(q, last)"""
MEAN_POOLING = """m = Unsqueeze(mask, last) p = Mul(x, m) s = ReduceSum(p, one)
    y = LpNormalization(s)"""
PREPROCESSING = """f = Cast<to=1>(x) c = Sub(f, mean) s = Div(c, mean)
    y = Transpose<perm=[0,3,1,2]>(s)"""
SNAKE = "p = Mul(x, a) s = Sin(p) q = Mul(s, s) y = Add(x, q)"
DYNAMIC_INT8 = """q, s, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero)
    f = Cast<to=1>(p) y = Mul(f, s)"""
INT8_PAIR = "y = MatMulInteger(a, b, zero, zero)"
DECODED_LEFT = "d = DequantizeLinear(w, scale) y = MatMul(d, x)"
SCALE = np.array(0.02, np.float32)


def attention(batch: int, heads: int, queries: int, keys: int, depth: int) -> Case:
    memory = fed(-batch, heads, -keys, depth)
    return case("y = Attention(q, k, v)", q=fed(-batch, heads, -queries, depth), k=memory, v=memory)


def recurrent(op: str, gates: int, steps: int, batch: int, size: int) -> Case:
    w = weight(1, gates * size, size)
    return case(f"y = {op}<hidden_size={size}>(x, w, r)", x=fed(-steps, -batch, size), w=w, r=w)


# fmt: off
LAYERS = {
    "rotary_embedding": case(ROTARY, x=fed(1, 16, -512, 64), cos=fed(-512, 64), sin=fed(-512, 64)),
    "rms_norm": case(RMS_NORM, x=TOKENS, last=ints(-1), epsilon=floats(1e-6), w=weight(768)),
    "channel_norm": case(CHANNEL_NORM, x=IMAGE, a=ints(1), epsilon=floats(1e-6)),
    "layer_norm_narrow": case("y = LayerNormalization(x, w)", x=fed(-20000, 24), w=weight(24)),
    "batch_norm_alone": case("y = BatchNormalization(x, w, w, w, v)", x=IMAGE, w=weight(64),
                             v=weight(64, low=1, high=2)),
    "local_response_norm": case("y = LRN<size=5>(x)", x=fed(-1, 96, -55, -55)),
    "squeeze_excitation": case(EXCITATION, x=fed(-1, 240, -28, -28), u=weight(10, 240, 1, 1),
                               v=weight(240, 10, 1, 1)),
    "window_partition": case(WINDOWS, x=fed(-2, 56, 56, 96), cut=ints(-1, 8, 7, 8, 7, 96),
                             joined=ints(-1, 49, 96)),
    "channel_shuffle": case(SHUFFLE, x=fed(-4, 116, 28, 28), cut=ints(-1, 2, 58, 28, 28),
                            joined=ints(-1, 116, 28, 28)),
    "space_to_depth": case("y = SpaceToDepth<blocksize=2>(x)", x=fed(-1, 3, -640, -640)),
    "slice_every_other": case("y = Slice(x, b, e, a, s)", x=fed(-2048, 1024), b=ints(1),
                              e=ints(1024), a=ints(1), s=ints(2)),
    "slice_reversed": case("y = Slice(x, b, e, a, b)", x=fed(-192, -4000), b=ints(-1),
                           e=ints(-(2**40)), a=ints(1)),
    "split_heads": case("y = Transpose<perm=[0,2,1,3]>(x)", x=fed(-4, -384, 12, 64)),
    "embedding": case("y = Gather(w, i)", w=weight(30000, 256), i=index(-8, -512, below=30000)),
    "one_hot": case("y = OneHot(i, n, v)", i=index(-4096, below=320), n=ints(320), v=floats(0, 1)),
    "upper_triangle": case("y = Trilu(x)", x=fed(-4, -512, -512)),
    "compress_rows": case("y = Compress<axis=0>(x, m)", x=fed(-8400, 84),
                          m=fed(-8400, dtype="bool", low=0, high=2)),
    "preprocessing": case(PREPROCESSING, x=pixels(-1, -640, -640, 3), mean=floats(123, 116, 103)),
    "resize_nearest": case('y = Resize(x, "", s)', x=IMAGE, s=floats(1, 1, 2, 2)),
    "resize_signal": case('y = Resize<mode="linear">(x, "", s)', x=fed(-1, 80, -2000),
                          s=floats(1, 1, 4)),
    "max_pool_stem": case("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
                          x=IMAGE),
    "average_pool_signal": case("y = AveragePool<kernel_shape=[4], strides=[2]>(x)",
                                x=fed(-1, 128, -8000)),
    "global_pool_small": case("y = GlobalAveragePool(x)", x=fed(-8, 2048, -7, -7)),
    "mean_pooling": case(MEAN_POOLING, x=TOKENS, mask=fed(-4, -384), last=ints(-1), one=ints(1)),
    "distances": case(DISTANCES, x=fed(-2000, 20), centres=weight(64, 20), one=ints(1),
                      last=ints(-1)),
    "log_sum_exp_short": case("y = ReduceLogSumExp(x, a)", x=fed(-100000, 5), a=ints(1)),
    "softmax_short": case("y = Softmax(x)", x=fed(-33600, 16)),
    "argmin_codebook": case("y = ArgMin<axis=1>(x)", x=fed(-750, 1024)),
    "snake": case(SNAKE, x=fed(-1, 96, -8000), a=weight(96, 1, low=1, high=5)),
    "mish": case("y = Mish(x)", x=IMAGE),
    "power": case("y = Pow(x, e)", x=fed(-513, -2000, low=0.1, high=9), e=floats(0.3)),
    "prelu": case("y = PRelu(x, w)", x=IMAGE, w=weight(64, 1, 1)),
    "gated_linear_unit": case("a, b = Split<axis=1, num_outputs=2>(x) s = Sigmoid(b) y = Mul(a, s)",
                              x=fed(-1, 512, -1500)),
    "conv2d_patches": conv("Conv", (-1, 3, -224, -224), (384, 3, 14, 14), strides=[14, 14]),
    "conv2d_stem": conv("Conv", (-1, 3, -224, -224), (64, 3, 7, 7), strides=[2, 2], pads=[3] * 4),
    "conv2d_atrous": conv("Conv", (-1, 256, -33, -33), (128, 256, 3, 3), dilations=[12, 12],
                          pads=[12] * 4),
    "conv2d_one_by_seven": conv("Conv", (-1, 160, -17, -17), (160, 160, 1, 7), pads=[0, 3, 0, 3]),
    "conv2d_spectrogram": conv("Conv", (-1, 1, -500, 80), (144, 1, 3, 3), strides=[2, 2]),
    "conv2d_depthwise_wide": conv("Conv", (-1, 96, -56, -56), (96, 1, 7, 7), group=96,
                                  pads=[3] * 4),
    "conv2d_multiplier": conv("Conv", IMAGE.shape, (128, 1, 3, 3), group=64, pads=[1] * 4),
    "conv1d_causal_depthwise": conv("Conv", (-1, 1536, -256), (1536, 1, 4), group=1536,
                                    pads=[3, 0]),
    "conv1d_pointwise": conv("Conv", (-1, 192, -900), (384, 192, 1), group=1),
    "conv3d_temporal": conv("Conv", (-1, 144, -8, -28, -28), (64, 144, 3, 1, 1),
                            pads=[1, 0, 0] * 2),
    "deconv2d_depthwise": conv("ConvTranspose", (-1, 64, -64, -64), (64, 1, 4, 4), group=64,
                               strides=[2, 2]),
    "deconv3d": conv("ConvTranspose", (-1, 64, -12, -12, -12), (64, 32, 2, 2, 2), strides=[2] * 3),
    "matmul_low_rank": matmul(fed(-512, 4096), weight(4096, 8)),
    "matmul_shallow": matmul(fed(-512, 8), weight(8, 4096)),
    "matmul_vocabulary": matmul(fed(-4, 512), weight(512, 32128)),
    "matmul_weights_left": case("y = MatMul(w, x)", w=weight(196, 196), x=fed(-2, 196, 768)),
    "matmul_decoded_left": case(DECODED_LEFT, w=weight(2048, 1024, dtype="int8", low=-99, high=99),
                                scale=SCALE, x=fed(1024, -2)),
    "matmul_dynamic_int8": case(DYNAMIC_INT8, 1e-2, x=fed(-128, 768),
                                w=weight(768, 3072, dtype="int8", low=-64, high=64)),
    "matmul_int8_activations": case(INT8_PAIR, a=pixels(12, -384, 64), b=pixels(12, 64, -384),
                                    zero=np.array(128, np.uint8)),
    "attention_windows": attention(64, 3, 49, 49, 32),
    "attention_cross": attention(1, 8, 100, 1050, 32),
    "attention_step": attention(2, 12, 1, 900, 64),
    "attention_relative": case(BIASED_ATTENTION, q=fed(1, 8, -512, 64), k=fed(1, 8, -512, 64),
                               v=fed(1, 8, -512, 64), table=weight(32, 8),
                               bucket=index(-512, -512, below=32)),
    "gru_one_row": recurrent("GRU", 3, 200, 1, 128),
    "lstm_wide_batch": recurrent("LSTM", 4, 20, 64, 320),
}
# fmt: on
