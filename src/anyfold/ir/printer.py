"""The text form of IR. A subexpression that is used twice is written once, as `%n = ...`."""

from __future__ import annotations

import collections
import contextlib
import enum
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from anyfold.ir import algebraic, binary, expr, gpu, language, loops, patterns, tensor, types
from anyfold.ir.functor import NodeFunctor, method_name
from anyfold.ir.node import Node, walk

_LONGEST_INLINE = 80


def to_text(root: Node) -> str:
    """The text form of any node, which is also its repr."""
    printer = _Printer(root)
    last = printer(root)
    return "\n".join([*printer.lines, last] if last else printer.lines)


class _Printer(NodeFunctor):
    """Gives each node's text, after adding to `lines` whatever must come before it."""

    def __init__(self, root: Node) -> None:
        self.lines: list[str] = []
        self.indent = ""
        self.uses = collections.Counter(id(c) for node in walk(root) for c in node.children())
        self.names: dict[int, str] = {}
        self.taken: collections.Counter[str] = collections.Counter()

    def line(self, text: str) -> str:
        self.lines.append(self.indent + text)
        return ""

    @contextlib.contextmanager
    def nested(self, header: str) -> Iterator[None]:
        self.line(header + " {")
        self.indent += "  "
        with self.scope():
            yield
        self.indent = self.indent[:-2]
        self.line("}")

    def fresh(self, stem: str) -> str:
        self.taken[stem] += 1
        count = self.taken[stem]
        if stem in "%@":  # an unnamed value or function
            return f"{stem}{count}"
        return stem if count == 1 else f"{stem}.{count}"

    def name(self, variable: Node, name: str) -> str:
        if id(variable) not in self.names:
            self.names[id(variable)] = self.fresh(name if name.isidentifier() else repr(name))
        return self.names[id(variable)]

    def shared(self, node: Node, text: str) -> str:
        if self.uses[id(node)] <= 1 and (len(text) <= _LONGEST_INLINE or not self.uses[id(node)]):
            return text
        name = self.fresh("%")
        self.line(f"{name} = {text}")
        return name

    def value(self, value: Any) -> str:
        if isinstance(value, Node):
            return str(self(value))
        if isinstance(value, tuple):
            return f"({self.join(value)})"
        if isinstance(value, enum.Enum):
            return str(value.value)
        if isinstance(value, expr.Failure):
            return value.exception.__name__
        if isinstance(value, expr.LookupTable):
            return f"{value.dtype}[{len(value.entries)}]"
        return str(getattr(value, "__name__", getattr(value, "name", value)))

    def join(self, values: Iterable[Any]) -> str:
        return ", ".join([self.value(value) for value in values])

    def declare(self, variables: Iterable[expr.Var]) -> str:
        return ", ".join(f"{self(each)}: {self(each.type)}" for each in variables)

    def arguments(self, node: Any) -> str:
        """A node's fields. Operands are bare, options are named, and defaults are left out."""
        shown: list[str] = []
        for field in (each for each in attrs.fields(type(node)) if each.init):
            value, has_default = getattr(node, field.name), field.default is not attrs.NOTHING
            if has_default and not isinstance(value, Node) and value == field.default:
                continue
            is_operand = not has_default and (len(shown) < 2 or isinstance(value, expr.Expr))
            is_bare = is_operand and not isinstance(node, tensor.Fold)
            shown.append(self.value(value) if is_bare else f"{field.name}={self.value(value)}")
        return ", ".join(shown)

    def visit_node(self, node: Node) -> str:
        text = f"{method_name(type(node)).removeprefix('visit_')}({self.arguments(node)})"
        if isinstance(node, loops.Stmt):
            return self.line(text)
        return text if isinstance(node, types.Type) else self.shared(node, text)

    def visit_unique(self, node: types.Unique) -> str:
        name = getattr(node, "name", None)
        return "?" + self.name(node, "hole") if name is None else self.name(node, name)

    def visit_dim_expr(self, node: types.DimExpr) -> str:
        a, b = self.value(node.a), self.value(node.b)
        if node.op == "+" and b.startswith("-"):
            return f"({a} - {b[1:]})"
        return f"{node.op}({a}, {b})" if node.op.isalpha() else f"({a} {node.op} {b})"

    def visit_tensor_type(self, node: types.TensorType) -> str:
        return f"Tensor[{self.value(node.shape)}, {self.value(node.dtype)}]"

    def visit_prim_type(self, node: types.PrimType) -> str:
        return self.value(node.dtype) + (f"x{node.lanes}" if node.lanes > 1 else "")

    def visit_pointer_type(self, node: types.PointerType) -> str:
        return f"*{self(node.element_type)}"

    def visit_tuple_type(self, node: types.TupleType) -> str:
        return f"({self.join(node.fields)})"

    def visit_ref_type(self, node: types.RefType) -> str:
        return f"Ref[{self(node.value)}]"

    def visit_type_call(self, node: types.TypeCall) -> str:
        name = self(getattr(node.func, "header", node.func))
        return f"{name}[{self.join(node.args)}]" if node.args else str(name)

    def visit_type_relation(self, node: types.TypeRelation) -> str:
        attributes = "".join(f", {key}={self.value(value)}" for key, value in node.attributes)
        return f"{node.name}({self.join(node.args)}{attributes})"

    def visit_func_type(self, node: types.FuncType) -> str:
        generic = f"<{self.join(node.type_params)}>" if node.type_params else ""
        where = f" where {self.join(node.type_constraints)}" if node.type_constraints else ""
        return f"fn{generic}({self.join(node.arg_types)}) -> {self(node.ret_type)}{where}"

    def visit_type_data(self, node: types.TypeData) -> str:
        cases = " | ".join(f"{name}({self.join(fields)})" for name, fields in node.constructors)
        return f"data {self(node.header)}[{self.join(node.type_vars)}] = {cases}"

    def visit_var(self, node: expr.Var) -> str:
        return self.name(node, node.name)

    def visit_int_imm(self, node: expr.IntImm) -> str:
        if node.of.is_bool:
            return str(bool(node.value)).lower()
        return str(node.value) if node.of.name == "int64" else f"{node.of}({node.value})"

    def visit_float_imm(self, node: expr.FloatImm) -> str:
        return f"{node.of}({node.value!r})"

    def visit_binary(self, node: binary.Binary) -> str:
        a, b = self(node.a), self(node.b)
        call = node.symbol.isalpha()
        return self.shared(node, f"{node.symbol}({a}, {b})" if call else f"({a} {node.symbol} {b})")

    def visit_intrinsic(self, node: expr.Intrinsic) -> str:
        return self.shared(node, f"{node.name}({self.join(node.args)})")

    def visit_tuple(self, node: expr.Tuple) -> str:
        return self.shared(node, f"({self.join(node.fields)}{',' * (len(node.fields) == 1)})")

    def visit_tuple_get_item(self, node: expr.TupleGetItem) -> str:
        return f"{self(node.tuple_value)}[{node.index}]"

    def visit_let(self, node: expr.Let) -> str:
        self.line(f"let {self(node.var)} = {self(node.value)}")
        return str(self(node.body))

    def visit_function(self, node: tensor.Function) -> str:
        name = self.fresh("@") if self.uses[id(node)] else ""
        generic = f"<{self.join(node.type_params)}>" if node.type_params else ""
        returns = f" -> {self(node.ret_type)}" if node.ret_type else ""
        where = f" where {self.join(node.type_constraints)}" if node.type_constraints else ""
        self.block(f"fn {name}{generic}({self.declare(node.params)}){returns}{where}", node.body)
        return name

    def block(self, header: str, body: expr.Expr) -> None:
        with self.nested(header):
            self.line(self(body))

    def visit_deferred(self, node: tensor.Deferred) -> str:
        options = [f"{key}={self.value(value)}" for key, value in node.options]
        arguments = ", ".join([*map(self.value, node.args), *options])
        return self.shared(node, f"?{self.value(node.build)}({arguments})")

    def visit_literal(self, node: language.Literal) -> str:
        return repr(node.value)

    def visit_call(self, node: language.Call) -> str:
        return self.shared(node, f"{self(node.function)}({self.join(node.args)})")

    def visit_if(self, node: language.If) -> str:
        condition, name = self(node.condition), self.fresh("%")
        self.block(f"{name} = if {condition}", node.if_true)
        self.block(self.lines.pop().lstrip() + " else", node.if_false)
        return name

    def visit_match(self, node: algebraic.Match) -> str:
        value, name = self(node.value), self.fresh("%")
        with self.nested(f"{name} = match {value}"):
            for clause in node.clauses:
                self.block(self(clause.pattern), clause.body)
        return name

    def visit_constructor(self, node: algebraic.Constructor) -> str:
        return self.shared(node, f"{node.name}({self.join(node.args)})")

    def visit_pattern_wildcard(self, node: patterns.PatternWildcard) -> str:
        return "_"

    def visit_pattern_var(self, node: patterns.PatternVar) -> str:
        return str(self(node.var))

    def visit_pattern(self, node: patterns.PatternTuple | patterns.PatternConstructor) -> str:
        return f"{getattr(node, 'name', '')}({self.join(node.fields)})"

    def visit_ramp(self, node: loops.Ramp) -> str:
        return self.shared(node, f"ramp({self(node.base)}, {_abridge(node.offsets)})")

    def visit_shuffle(self, node: loops.Shuffle) -> str:
        return self.shared(node, f"shuffle({self(node.value)}, {_abridge(node.indices)})")

    def visit_load(self, node: loops.Load) -> str:
        first = "" if node.active is None else f" first {self(node.active)}"
        return f"{self(node.pointer)}[{self(node.offset)}] as {self(node.type)}{first}"

    def visit_store(self, node: loops.Store) -> str:
        first = "" if node.active is None else f" first {self(node.active)}"
        return self.line(f"{self(node.pointer)}[{self(node.offset)}]{first} = {self(node.value)}")

    def visit_block(self, node: loops.Block) -> str:
        for statement in node.statements:
            self(statement)
        return ""

    def visit_bind(self, node: loops.Bind) -> str:
        return self.line(f"{self(node.var)} = {self(node.value)}")

    def visit_allocate(self, node: loops.Allocate) -> str:
        return self.line(f"{self(node.var)} = allocate {node.of}[{node.count}]")

    def visit_allocate_shared(self, node: gpu.AllocateShared) -> str:
        return self.line(f"{self(node.var)} = allocate shared {node.of}[{node.count}]")

    def compound(self, header: str, body: loops.Stmt) -> str:
        with self.nested(header):
            self(body)
        return ""

    def visit_for(self, node: loops.For) -> str:
        bounds = self.join([node.start, node.stop, node.step][: 2 if node.step == 1 else 3])
        return self.compound(f"for {self(node.var)} in range({bounds})", node.body)

    def visit_lanes(self, node: loops.Lanes) -> str:
        first = "" if node.active is None else f" first {self(node.active)}"
        return self.compound(f"for {self(node.var)} in lanes({node.count}){first}", node.body)

    def visit_if_then(self, node: loops.IfThen) -> str:
        return self.compound(f"if {self(node.condition)}", node.then)

    def visit_procedure(self, node: loops.Procedure) -> str:
        return self.compound(f"kernel({self.declare(node.params)})", node.body)


def _abridge(numbers: Iterable[int]) -> str:
    words = [str(number) for number in numbers]
    return f"[{', '.join(words if len(words) <= 5 else [*words[:3], '...', words[-1]])}]"
