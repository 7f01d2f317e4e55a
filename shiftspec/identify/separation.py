"""d-separation in a selection diagram (Geiger, Verma and Pearl, 1990; Pearl and Bareinboim, 2011)."""

from shiftspec.identify.nodes import Nodes, bits, within
from shiftspec.language.spec import Diagram


class SelectionDiagram:
    """A user's graph, in which the domain is a further parent of every variable that is not stable."""

    def __init__(self, diagram: Diagram, nodes: Nodes) -> None:
        self.nodes = nodes
        self.parents: dict[int, int] = {}
        self.children: dict[int, int] = {}
        self.ancestors: dict[int, int] = {}
        self.members = 0
        self.reached: dict[tuple[int, int, bool], int] = {}
        for variable, parents in diagram.parents:
            self.add(nodes.node(variable), nodes.of(parents))
        self.shifting = self.members & ~nodes.of(diagram.stable)
        self.known_nodes = 0

    def add(self, node: int, parents: int) -> None:
        self.parents[node], self.children[node], self.ancestors[node] = parents, 0, node
        self.members |= node
        for parent in bits(parents):
            self.children[parent] |= node
            self.ancestors[node] |= self.ancestors[parent]

    def covers(self, mask: int) -> bool:
        """A function of the graph's variables is one more child of them."""
        if self.known_nodes < len(self.nodes.exprs):
            self.known_nodes = len(self.nodes.exprs)
            for node, parts in sorted({**self.nodes.parts, **self.nodes.inputs}.items()):
                if not node & self.members and within(parts, self.members):
                    self.add(node, parts)
            self.reached.clear()
        return within(mask, self.members)

    def above(self, mask: int) -> int:
        found = 0
        for node in bits(mask & self.members):
            found |= self.ancestors[node]
        return found

    def connected(self, start: int, given: int, from_parent: bool = False) -> int:
        key = start, given, from_parent
        if key not in self.reached:
            given = self.nodes.fixed(given) & self.members
            opens = self.above(given)
            going_up, going_down = (0, start) if from_parent else (start & ~given, 0)
            seen_up = seen_down = 0
            while going_up or going_down:
                seen_up, seen_down = seen_up | going_up, seen_down | going_down
                up = down = 0
                for node in bits(going_up & ~given | going_down & opens):
                    up |= self.parents[node]
                for node in bits((going_up | going_down) & ~given):
                    down |= self.children[node]
                going_up, going_down = up & ~seen_up, down & ~seen_down
            self.reached[key] = (seen_up | seen_down) & ~given
        return self.reached[key]

    def separates(self, left: int, right: int, given: int) -> bool:
        if not self.covers(left | right | given):
            return False
        if (
            left in self.parents
            and within(self.parents[left], given)
            and not self.above(right | given) & left
        ):
            return True  # the local Markov property, which spares long chains a search for each link
        return not self.connected(left, given) & right

    def invariant(self, of: int, given: int) -> bool:
        return self.covers(of | given) and not self.connected(self.shifting, given, from_parent=True) & of
