"""The float models of the zoo. Between them they use both exporters and many opsets."""

from functools import partial

from models.zoo.classifiers import classifier
from models.zoo.decoders import gpt2, llama
from models.zoo.encoders import bert, whisper_encoder
from models.zoo.recipe import Exported, Exporter
from models.zoo.small import gru, lstm_tagger, mlp
from models.zoo.unet import unet
from models.zoo.yolo import yolo


def imagenet(name: str, exporter: Exporter, opset: int, optimize: bool = True) -> Exported:
    return Exported(partial(classifier, name), exporter, opset, "classifier, 224x224", optimize)


FLOATS = {
    "mlp": Exported(mlp, "dynamo", 20, "64-128-128-10 perceptron"),
    "gru": Exported(gru, "legacy", 14, "2-layer GRU with explicit state"),
    "lstm_tagger": Exported(lstm_tagger, "legacy", 17, "2-layer bidirectional LSTM"),
    # ResNet's shortcut and main convolutions share an input. When onnxscript 0.5.6
    # folds BatchNorm it gives both the same bias, so this one keeps its BatchNorms.
    "resnet18": imagenet("resnet18", "dynamo", 20, optimize=False),
    "resnet50": imagenet("resnet50", "legacy", 17),
    "mobilenet_v2": imagenet("mobilenet_v2", "legacy", 11),
    "mobilenet_v3_small": imagenet("mobilenet_v3_small", "dynamo", 18),
    "efficientnet_b0": imagenet("efficientnet_b0", "legacy", 13),
    "convnext_tiny": imagenet("convnext_tiny", "dynamo", 20),
    "vit_b_16": imagenet("vit_b_16", "dynamo", 18),
    "unet": Exported(unet, "dynamo", 18, "U-Net, dynamic height and width"),
    "yolov8n": Exported(yolo, "legacy", 12, "YOLOv8n-like detector, 640x640"),
    "minilm": Exported(partial(bert, 6, 384), "legacy", 14, "BERT, 6 layers of 384"),
    "bert_base": Exported(partial(bert, 12, 768), "dynamo", 20, "BERT, 12 layers of 768"),
    "whisper_tiny_encoder": Exported(whisper_encoder, "dynamo", 23, "Whisper-tiny encoder"),
    "gpt2": Exported(gpt2, "legacy", 17, "GPT-2 small with a KV cache"),
    "smollm2": Exported(partial(llama, 30), "dynamo", 18, "135M Llama with a KV cache"),
}
