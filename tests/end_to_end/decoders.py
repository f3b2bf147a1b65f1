"""Small decoders with the ports and the structure that the common exporters give them."""

import numpy as np
import onnx

from tests.end_to_end.support import oracle, parse_model

WORDS, HEADS, SIZE = 300, 2, 16
WIDTH = HEADS * SIZE
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    **{
        name: RANDOM.normal(0, 0.3, (WIDTH, WIDTH)).astype("f") for name in ["wq", "wk", "wv", "we"]
    },
    "table": RANDOM.normal(0, 1, (WORDS, WIDTH)).astype("f"),
    "heads": np.array([0, 0, HEADS, SIZE]),
    "flat": np.array([0, 0, WIDTH]),
    "one": np.array([1]),
    "empty": np.zeros((0, HEADS, 1, SIZE), "f"),
}
WEIGHTS["head"] = WEIGHTS["table"].T.copy()
PARTS = ["key", "value"]


def model_of(inputs, outputs, body, opset=17, **constants):
    model = parse_model(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}", opset)
    words = set(body.replace("(", " ").replace(",", " ").replace(")", " ").split())
    for name, value in (WEIGHTS | constants).items():
        if name in words:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def names(stem, kind=""):
    return [f'"{stem}.0.{kind}{part}"' for part in PARTS]


def caches(stem, length, kind="", size=SIZE):
    return [f"float[batch, {HEADS}, {length}, {size}] {name}" for name in names(stem, kind)]


def split(result, source, weights, tag):
    return f"""m{tag} = MatMul({source}, {weights})  r{tag} = Reshape(m{tag}, heads)
        {result} = Transpose<perm = [0, 2, 1, 3]>(r{tag}) """


def attend(result, source, key, value, tag):
    return f"""{split(f"q{tag}", source, "wq", f"q{tag}")}
        kt{tag} = Transpose<perm = [0, 1, 3, 2]>({key})  s{tag} = MatMul(q{tag}, kt{tag})
        p{tag} = Softmax(s{tag})  a{tag} = MatMul(p{tag}, {value})
        t{tag} = Transpose<perm = [0, 2, 1, 3]>(a{tag})  f{tag} = Reshape(t{tag}, flat)
        {result} = Add({source}, f{tag}) """


TOKENS, LOGITS = "int64[batch, seq] input_ids", f"float[batch, seq, {WORDS}] logits"
HIDDEN = f"float[batch, source, {WIDTH}]"
PASTS = [
    *caches("past_key_values", "past", "decoder."),
    *caches("past_key_values", "source", "encoder."),
]
PRESENTS = [*caches("present", "total", "decoder."), *caches("present", "source", "encoder.")]


def step(is_first, logits, own, cross, tag=""):
    """The nodes of a step of one token, which write the names given."""
    body = f"x{tag} = Gather(table, input_ids) "
    pasts = names("past_key_values", "decoder.")
    for k, weights in enumerate(["wk", "wv"]):
        body += split(own[k] if is_first else f"new{k}{tag}", f"x{tag}", weights, f"own{k}{tag}")
        if is_first:
            body += split(cross[k], "encoder_hidden_states", weights, f"cross{k}{tag}")
        else:
            body += f"{own[k]} = Concat<axis = 2>({pasts[k]}, new{k}{tag}) "
    read = cross if is_first else names("past_key_values", "encoder.")
    body += attend(f"h{tag}", f"x{tag}", *own, f"1{tag}") + attend(
        f"y{tag}", f"h{tag}", *read, f"2{tag}"
    )
    return body + f"{logits} = MatMul(y{tag}, head) "


def optimum_export():
    """An encoder with its decoder, both split and merged, by the names of Optimum's files."""
    own, cross = names("present", "decoder."), names("present", "encoder.")
    hidden = f"{HIDDEN} encoder_hidden_states"
    later = step(False, "la", ["ka", "va"], None, "a") + "ca = Identity(empty) da = Identity(empty)"
    merged = f"""logits, {", ".join(own + cross)} = If(use_cache_branch) <
        then_branch = later () => (la, ka, va, ca, da) {{ {later} }},
        else_branch = first () => (lb, kb, vb, cb, db) {{
          {step(True, "lb", ["kb", "vb"], ["cb", "db"], "b")} }}>"""
    return {
        "encoder_model": model_of(
            ["int64[batch, source] input_ids"],
            [f"{HIDDEN} last_hidden_state"],
            "x = Gather(table, input_ids)  h = MatMul(x, we)  last_hidden_state = Tanh(h)",
        ),
        "decoder_model": model_of(
            [TOKENS, hidden], [LOGITS, *PRESENTS], step(True, "logits", own, cross)
        ),
        "decoder_with_past_model": model_of(
            [TOKENS, *PASTS], [LOGITS, *PRESENTS[:2]], step(False, "logits", own, None)
        ),
        "decoder_model_merged": model_of(
            [TOKENS, hidden, *PASTS, "bool[1] use_cache_branch"], [LOGITS, *PRESENTS], merged
        ),
    }


def translator(source):
    """Gives onnxruntime's scores for the token that follows some."""
    files = optimum_export()
    encoder, first, later = (
        oracle(model.SerializeToString()) for model in list(files.values())[:3]
    )
    (hidden,) = encoder.run(None, {"input_ids": source})
    pasts = [port.name for port in later.get_inputs()[1:]]

    def scores(tokens):
        logits, *cache = first.run(
            None, {"input_ids": [tokens[:1]], "encoder_hidden_states": hidden}
        )
        for token in tokens[1:]:
            feed = {"input_ids": [[token]], **dict(zip(pasts, cache, strict=True))}
            logits, *cache[:2] = later.run(None, feed)
        return logits[0, -1]

    return scores


def genai_export(attributes=""):
    """As onnxruntime-genai's builder writes it, with the size of a head left open."""
    return model_of(
        [
            TOKENS,
            "int64[batch, total] attention_mask",
            *caches("past_key_values", "past", size="d"),
        ],
        [LOGITS, *caches("present", "total", size="d")],
        f"""x = Gather(table, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        sum = ReduceSum<keepdims = 0>(attention_mask, one)  less = Sub(sum, one)
        last = Cast<to = 6>(less)  shape = Shape(attention_mask)  wide = Gather(shape, second)
        length = Cast<to = 6>(wide)
        a, {", ".join(names("present"))} = com.microsoft.GroupQueryAttention
          <num_heads = {HEADS}, kv_num_heads = {HEADS} {attributes}>
          (q, k, v, {", ".join(names("past_key_values"))}, last, length)
        y = Add(x, a)  logits = MatMul(y, head)""",
        second=np.array(1),
    )


def attention_export():
    """ONNX's Attention, with a past."""
    return model_of(
        [TOKENS, *caches("past_key_values", "past")],
        [LOGITS, *caches("present", "total")],
        f"""x = Gather(table, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        a, {", ".join(names("present"))} = Attention
          <q_num_heads = {HEADS}, kv_num_heads = {HEADS}, is_causal = 1>
          (q, k, v, "", {", ".join(names("past_key_values"))})
        y = Add(x, a)  logits = MatMul(y, head)""",
        23,
    )


def window_export(window):
    """It keeps only the last `window` positions."""
    body = "x = Gather(table, input_ids) "
    for k, (past, present) in enumerate(
        zip(names("past_key_values"), names("present"), strict=True)
    ):
        body += split(f"new{k}", "x", ["wk", "wv"][k], k)
        body += (
            f"all{k} = Concat<axis = 2>({past}, new{k})  {present} = Slice(all{k}, from, to, axis) "
        )
    return model_of(
        [TOKENS, *caches("past_key_values", "past")],
        [LOGITS, *caches("present", "kept")],
        body + attend("y", "x", "all0", "all1", "") + "logits = MatMul(y, head)",
        **{"from": np.array([-window]), "to": np.array([2**62]), "axis": np.array([2])},
    )
