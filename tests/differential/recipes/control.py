"""Branches, loops, scans and sequences."""

from onnx import helper

from tests.differential.generator import code_of, least

TYPES = ("float32", "float32", "float16", "float64", "int32", "int64")


class Body:
    """The nodes of a subgraph, which reads values of the graph around it by name."""

    def __init__(self, g):
        self.g, self.nodes, self.inputs, self.captured = g, [], [], []

    def input(self, dtype, shape=None):
        self.inputs.append(helper.make_tensor_value_info(self.g.name(), code_of(dtype), shape))
        return self.inputs[-1].name

    def capture(self, value):
        self.captured.append(value)
        return value.name

    def add(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [self.g.name()], **attributes))
        return self.nodes[-1].output[0]

    def changed(self, name, like):
        """A value of the type and the shape of `like`, which `name` has too."""
        other = self.capture(self.g.partner(like))
        return self.add(self.g.pick("Add", "Sub", "Max", "Min"), name, other)

    def graph(self, *outputs):
        """Each output is a name and a type."""
        names = [(self.add("Identity", name), dtype) for name, dtype in outputs]
        results = [helper.make_tensor_value_info(name, code_of(t), None) for name, t in names]
        return helper.make_graph(self.nodes, self.g.name(), self.inputs, results)


def add_node(g, operator, inputs, bodies, count, **attributes):
    names = ["" if value is None else value.name for value in inputs]
    node = helper.make_node(operator, names, [g.name() for _ in range(count)], **attributes)
    captured = [value for body in bodies for value in body.captured]
    g.add_step([node], [value for value in inputs if value is not None] + captured)


def branch(g):
    """The branches may differ in size."""
    x, first, second = g.tensor(TYPES, range(1, 4)), Body(g), Body(g)
    if g.chance():
        condition = g.fresh("bool", g.pick([], [1]), constant=g.chance(0.2))
    else:
        condition = g.add("Greater", g.add("Size", x), g.constant(g.pick(0, 4, 20)))
    taken, other = first.changed(first.capture(x), x), second.changed(second.capture(x), x)
    if g.chance(0.4):
        other = second.add("Concat", other, x.name, axis=g.axis(x.rank))
    graphs = {
        "then_branch": first.graph((taken, x.dtype)),
        "else_branch": second.graph((other, x.dtype)),
    }
    add_node(g, "If", [condition], [first, second], 1, **graphs)


def loop(g):
    """Its counters are scalars or have the shape [1]. What it carries may grow."""
    x, body, unit = g.tensor(TYPES, range(1, 4)), Body(g), g.pick([], [], [1])
    count = g.uniform("int64", unit, 0, 5)
    starts = g.maybe(g.fresh("bool", unit))
    number, again, carried = (
        body.input("int64", unit),
        body.input("bool", unit),
        body.input(x.dtype),
    )
    if starts and g.chance():
        again = body.add("Less", number, body.capture(g.given(g.integer(0, 3))))
    row = body.add("Gather", body.capture(g.fresh(x.dtype, [5, 3])), number)
    if g.chance(0.3):
        following = body.add("Concat", carried, body.capture(x), axis=g.axis(x.rank))
    else:
        following = body.add(
            "Add", body.changed(carried, x), body.add("Cast", number, to=code_of(x.dtype))
        )
    # With no iteration, ONNX leaves the shape of a scan output open.
    runs = min(int(a.min()) for value in (count, starts or count) for a in value.arrays) > 0
    results = [(following, x.dtype), *[(row, x.dtype)] * runs]
    add_node(
        g,
        "Loop",
        [count, starts, x],
        [body],
        len(results),
        body=body.graph((again, "bool"), *results),
    )


def scan(g):
    x, body = g.tensor(TYPES, range(1, 4), lambda v: all(map(least, v.shape))), Body(g)
    axis = g.integer(0, x.rank - 1)
    state = g.fresh(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])
    following = body.add(g.pick("Add", "Max", "Sub"), body.input(x.dtype), body.input(x.dtype))
    add_node(
        *(g, "Scan", [state, x], [body], 2),
        body=body.graph((following, x.dtype), (body.changed(following, state), x.dtype)),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.pick(0, 1)],
        scan_output_axes=[g.axis(x.rank)],
        scan_output_directions=[g.pick(0, 1)],
    )


def sequence(g):
    x, steps = g.tensor(TYPES, range(1, 4), lambda v: all(map(least, v.shape))), Body(g)
    axis = g.axis(x.rank)
    if g.chance():
        items = steps.add("SplitToSequence", steps.capture(x), steps.capture(g.given(2)), axis=axis)
    else:
        items = steps.add("SequenceConstruct", steps.capture(x), steps.changed(x.name, x))
    if g.chance():
        items = steps.add("SequenceInsert", items, x.name, steps.capture(g.given(g.integer(-1, 1))))
    if g.chance():
        steps.add("ConcatFromSequence", items, axis=axis)
    else:
        steps.add("SequenceAt", items, steps.capture(g.given(g.pick(0, -1))))
    g.add_step(steps.nodes, steps.captured)


RECIPES = [branch, branch, loop, loop, scan, sequence]
