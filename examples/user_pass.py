"""Two passes of your own, written as mutators: one lowers a new node, and one rewrites old ones."""

import numpy as np

import anyfold as af
from anyfold import ir


@ir.node
class Softplus(ir.Expr):
    """log(1 + exp(x)), as a node that the compiler has never heard of."""

    value: ir.Expr

    def infer_type(self) -> ir.Type:
        return self.value.type


class LowerSoftplus(ir.ExprMutator):
    """The vtable finds this method by the name of the node's class."""

    def visit_softplus(self, node):
        return ir.log(1 + ir.exp(self(node.value)))


class UseLog1p(ir.ExprMutator):
    """log(1 + y) becomes log1p(y). That changes results, so the compiler would never do it."""

    def visit_intrinsic(self, node):
        match node := self.visit_default(node):  # the operands first
            case ir.Intrinsic("log", [ir.Add(ir.FloatImm(value=1), y)]):
                return ir.log1p(y)
        return node


def main():
    x = np.array([-30, -10, 0, 10], np.float32)
    plain = af.jit(Softplus, passes=[LowerSoftplus()])
    careful = af.jit(Softplus, passes=[LowerSoftplus(), UseLog1p()])

    stages = careful.specialize(x).stages
    for name in ("input", "LowerSoftplus", "UseLog1p"):
        print(f"{name}:\n{stages[name]}")
    print("log(1 + y):", plain(x))
    print("log1p(y):  ", careful(x))
    print("float64:   ", np.logaddexp(0, x.astype(np.float64)))


if __name__ == "__main__":
    main()
