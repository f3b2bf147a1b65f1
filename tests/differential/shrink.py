"""Makes a failing graph as small as it can be while it still fails."""

from dataclasses import replace

from tests.differential.graph import Graph, Step, Value


def needed_by(graph, outputs, cut=None):
    """The part of `graph` that `outputs` need. What the step `cut` gives becomes an input."""
    needed, steps = set(outputs), []
    for step in reversed(graph.steps):
        if step is not cut and needed & set(step.outputs):
            steps.insert(0, step)
            needed |= set(step.inputs)
    return replace(graph, steps=steps, outputs=outputs)


def with_one_feed(graph, which):
    """All its dimensions are then constants."""
    copies = {}

    def copied(values):
        return [
            copies.setdefault(v, Value(v.name, [v.arrays[which]], v.is_constant)) for v in values
        ]

    steps = [Step(step.nodes, copied(step.inputs), copied(step.outputs)) for step in graph.steps]
    return Graph(graph.opset, 1, steps, copied(graph.outputs))


def smaller_than(graph):
    for value in (value for step in graph.steps for value in step.outputs):
        part = needed_by(graph, [value])
        if len(graph.outputs) > 1 or len(part.steps) < len(graph.steps):
            yield part
    for step in graph.steps:
        if not set(step.outputs) & set(graph.outputs):
            yield needed_by(graph, graph.outputs, step)
    if graph.feed_count > 1:
        yield from (with_one_feed(graph, which) for which in range(graph.feed_count))


def shrink(graph, fails):
    while smaller := next(filter(fails, smaller_than(graph)), None):
        graph = smaller
    return graph
