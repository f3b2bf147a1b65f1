"""A generated graph, as a list of steps that can each be run alone."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.end_to_end.support import oracle

onnxruntime.set_default_logger_severity(4)


@dataclass(eq=False)
class Value:
    """A tensor, with its elements for each of the graph's feeds."""

    name: str
    arrays: list
    is_constant: bool = False

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """Each dimension is a number or, if it is dynamic, a tuple of its size in each feed."""
        axes = zip(*(array.shape for array in self.arrays), strict=True)
        return [sizes[0] if len(set(sizes)) == 1 else sizes for sizes in axes]

    def declaration(self, dtype=None):
        dims = [d if isinstance(d, int) else "d" + "_".join(map(str, d)) for d in self.shape]
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return helper.make_tensor_value_info(self.name, element, dims)


@dataclass(eq=False)
class Step:
    """One node, or a few whose inner values NumPy cannot hold, such as sequences."""

    nodes: list
    inputs: list
    outputs: list = field(default_factory=list)

    @property
    def operators(self):
        return "+".join(node.op_type for node in self.nodes)


@dataclass
class Graph:
    opset: int
    feed_count: int
    steps: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def sources(self):
        """The inputs and the constants."""
        made = {value for step in self.steps for value in step.outputs}
        read = dict.fromkeys(value for step in self.steps for value in step.inputs)
        return [value for value in read if value not in made]

    def feed(self, which):
        return {v.name: v.arrays[which] for v in self.sources() if not v.is_constant}

    def model(self):
        sources = self.sources()
        return model_of(
            [node for step in self.steps for node in step.nodes],
            [value.declaration() for value in sources if not value.is_constant],
            [value.name for value in self.outputs],
            self.opset,
            [numpy_helper.from_array(v.arrays[0], v.name) for v in sources if v.is_constant],
        )


def model_of(nodes, inputs, output_names, opset, constants=()):
    outputs = [helper.make_empty_tensor_value_info(name) for name in output_names]
    graph = helper.make_graph(nodes, "generated", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session_of(step, output_names, opset, retype=lambda dtype: dtype):
    """onnxruntime on one step. Its constants are fed too."""
    inputs = [value.declaration(retype(value.dtype)) for value in dict.fromkeys(step.inputs)]
    return oracle(model_of(step.nodes, inputs, output_names, opset).SerializeToString())


def text_of(graph):
    return onnx.printer.to_text(graph.model())
