"""All the models of the zoo."""

from models.zoo.floats import FLOATS
from models.zoo.quantisers import dynamic_int8, int4_weights, static_qdq
from models.zoo.recipe import Exported, Quantised

ZOO: dict[str, Exported | Quantised] = {
    **FLOATS,
    "resnet50_int8_qdq": Quantised("resnet50", static_qdq, "static int8, QDQ"),
    "minilm_int8_dynamic": Quantised("minilm", dynamic_int8, "dynamic int8"),
    "smollm2_int4": Quantised("smollm2", int4_weights, "int4 MatMulNBits"),
}
