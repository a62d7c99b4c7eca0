"""Joins the like operations of many labels, so that a graph of tensors does not grow with their number."""

from collections import defaultdict
from typing import Any

import numpy as np

from smartcal.export._graph import Graph, Node, needed
from smartcal.export._program import Program
from smartcal.inputs import Array

_WHOLE_ROW = ("input", "matmul", "sort", "cumsum", "by_rank")


def _alike(nodes: list[Node]) -> list[list[Node]]:
    """Groups of nodes that differ only in their constants. Each group comes after those that it reads."""
    groups: dict[Any, list[Node]] = defaultdict(list)
    first: dict[Node, Node] = {}
    for node in nodes:
        detail = node if node.op in _WHOLE_ROW else node.data if node.op == "reduce" else None
        if node.op == "piecewise":
            detail = (node.data.side, node.data.stepped)
        group = groups[node.op, node.width, node.boolean, detail, tuple(first[x] for x in node.inputs)]
        group.append(node)
        first[node] = group[0]
    return list(groups.values())


def batched(program: Program) -> Program:
    """The same program with one wide node for each group of like ones."""
    graph = Graph()
    cells: dict[Node, Array] = {}

    def operand(group: list[Node], position: int, spread: bool) -> Node:
        parts = [
            np.resize(cells[x.inputs[position]], x.width) if spread else cells[x.inputs[position]]
            for x in group
        ]
        joined = np.concatenate(parts)
        return graph.gather(joined[:1] if spread and not np.ptp(joined) and position else joined)

    for group in _alike(program.nodes):
        head = group[0]
        if head.op in ("take", "concat"):
            for node in group:
                joined = np.concatenate([cells[x] for x in node.inputs])
                cells[node] = joined[node.data] if node.op == "take" else joined
            continue
        if head.op == "constant":
            wide = graph.constant(np.concatenate([node.data for node in group]))
        else:
            spread, data = head.op not in (*_WHOLE_ROW, "reduce"), head.data
            if head.op == "piecewise" and len(group) > 1:
                data = data.stacked([node.data for node in group for _ in range(node.width)])
            inputs = [operand(group, position, spread) for position in range(len(head.inputs))]
            wide = graph.add(head.op, inputs, head.width * len(group), data, head.boolean)
        cells.update(zip(group, graph.cells(wide).reshape(len(group), -1), strict=True))
    outputs = {name: graph.gather(cells[node]) for name, node in program.outputs.items()}
    acceptable = graph.gather(cells[program.acceptable])
    return Program(needed(graph.nodes, [acceptable, *outputs.values()]), outputs, acceptable)
