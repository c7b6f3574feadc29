"""A functor that enters one function body many times, with other values for its variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from anyfold.ir import limits
from anyfold.ir.dimensions import own_dimension_names
from anyfold.ir.expr import Let, Var
from anyfold.ir.functor import NodeFunctor
from anyfold.ir.node import Node, walk
from anyfold.ir.types import Unique


class Dependencies:
    """The free variables of each node under a root, as a mask with one bit for each variable.

    Type variables, holes and names of dimensions count too. Nodes in `opaque` have none.
    `nesting` is the length of each node's longest chain of binders, one inside the other.
    """

    def __init__(self, root: Node, opaque: Collection[int] = ()) -> None:
        self._variables: list[Any] = []
        self._bits: dict[Any, int] = {}
        self.masks: dict[int, int] = dict.fromkeys(opaque, 0)
        self.nesting: dict[int, int] = dict.fromkeys(opaque, 0)
        for node in walk(root, lambda each: id(each) not in opaque):
            if id(node) not in opaque:
                self.masks[id(node)], self.nesting[id(node)] = self._measure(node)

    def bit(self, variable: Any) -> int:
        if variable not in self._bits:
            self._bits[variable] = 1 << len(self._variables)
            self._variables.append(variable)
        return self._bits[variable]

    def variables(self, node: Node) -> Iterator[Any]:
        mask = self.masks[id(node)]
        while mask:
            position = mask.bit_length() - 1
            yield self._variables[position]
            mask ^= 1 << position

    def _measure(self, node: Node) -> tuple[int, int]:
        if isinstance(node, Var | Unique):
            return self.bit(node), 0
        mask = nesting = 0
        for child in node.children():
            mask |= self.masks[id(child)]
            nesting = max(nesting, self.nesting[id(child)])
        for name in own_dimension_names(node):
            mask |= self.bit(name)
        if not (bound := node.bound()):
            return mask, nesting
        for variable in bound:  # a variable's type matters here, and not at its uses
            mask |= self.masks.get(id(variable.type), 0) if isinstance(variable, Var) else 0
        mask &= ~sum({self.bit(variable) for variable in bound})
        if isinstance(node, Let):  # its value is outside its scope
            mask |= self.masks[id(node.value)]
        return mask, nesting + 1


class Frame:
    """The values that one Let, call or clause binds, and the results that depend on them."""

    def __init__(self, parent: Frame | None, values: Mapping[Any, Any], mask: int) -> None:
        self.parent, self.values, self.mask = parent or self, values, mask
        self.memo: dict[Any, tuple[Any, ...]] = {}
        # `skip` is a frame further out, and `skipped` masks the variables bound on the way there.
        # Two skips of one length merge, so that a search takes logarithmic time.
        self.skip: Frame = self.parent
        self.skipped, self.length = mask, 1 if parent else 0
        if parent and parent.length and parent.length == parent.skip.length:
            self.skip, self.length = parent.skip.skip, 2 * parent.length + 1
            self.skipped |= parent.skipped | parent.skip.skipped

    def innermost(self, mask: int) -> Frame:
        """The nearest frame that binds one of these variables, or else the outermost."""
        frame = self
        while frame.length and not frame.mask & mask:
            frame = frame.parent if frame.skipped & mask else frame.skip
        return frame


class ScopedFunctor(NodeFunctor):
    """Visits each node in the innermost frame that it depends on, and remembers the result there.

    So a node is visited again only if one of its own free variables has a new value. That may
    happen without end, so the visits are counted against the limits on a program's size.
    """

    def __init__(self, root: Node, opaque: Collection[int] = ()) -> None:
        self.dependencies = Dependencies(root, opaque)
        self.frame = Frame(None, {}, 0)
        self.visits = 0

    def __call__(self, node: Any, *args: Any) -> Any:
        outer = self.frame, self._memo
        self.frame = self.frame_of(node)
        self._memo = self.frame.memo
        try:
            if id(node) not in self._memo:
                self.visits += 1
                limits.require_size(self.visits)
                limits.require_depth(self._depth)
            return super().__call__(node, *args)
        finally:
            self.frame, self._memo = outer

    def frame_of(self, node: Node) -> Frame:
        return self.frame.innermost(self.dependencies.masks[id(node)])

    def forget(self, node: Node) -> None:
        """Have `node` visited again the next time that it is reached."""
        self.frame_of(node).memo.pop(id(node), None)

    def lookup(self, variable: Any, default: Any = None) -> Any:
        return self.frame.innermost(self.dependencies.bit(variable)).values.get(variable, default)

    def within(self, outer: Frame, values: Mapping[Any, Any], action: Callable[[], Any]) -> Any:
        """The result of `action`, in a new frame inside `outer` that binds `values`."""
        current = self.frame
        self.frame = Frame(outer, values, sum(map(self.dependencies.bit, values)))
        try:
            return action()
        finally:
            self.frame = current
