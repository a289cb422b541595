"""Pointwise steps as ONNX nodes, from the formulas in the table of functions.

A formula is a Python expression of `x`, the operands `a`, `b`... and ONNX operators, whose attributes are keywords.
`float(condition)` is 1 or 0, and `trunc` drops a fraction. Of several formulas, parted by `;`, the first that fits is
used: an attribute fits only an operand that is a plain number.
"""

import ast
from typing import Any

from ocl4dnn.export.draft import FLOAT, Draft, Inexpressible, Term
from ocl4dnn.ops.functions import Function

_OPERATORS: dict[type[ast.AST], str] = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div"}
_OPERATORS |= {ast.Gt: "Greater", ast.GtE: "GreaterOrEqual", ast.Lt: "Less", ast.Eq: "Equal"}


def apply(draft: Draft, function: Function, x: str, operands: list[Term | float]) -> str:
    names: dict[str, Any] = {"x": x, **dict(zip("abcdefgh", operands, strict=False))}
    for statement in ast.parse(function.onnx or "").body:
        assert isinstance(statement, ast.Expr)
        attributes = [node.value for node in ast.walk(statement) if isinstance(node, ast.keyword)]
        if all(isinstance(names[ast.unparse(value)], float) for value in attributes):
            return draft.name_of(_value(statement.value, draft, names))
    raise Inexpressible("its function is written in OpenCL")


def _value(node: ast.expr, draft: Draft, names: dict[str, Any]) -> Any:
    def of(*children: ast.expr) -> list[Any]:
        return [_value(child, draft, names) for child in children]

    match node:
        case ast.Name(id=name):
            return names[name]
        case ast.Constant(value=number):
            return number
        case ast.UnaryOp(operand=operand):
            (value,) = of(operand)
            return -value if isinstance(value, float) else draft.add("Neg", value)
        case ast.BinOp(left=left, op=operator, right=right):
            return draft.add(_OPERATORS[type(operator)], *of(left, right))
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return draft.add(_OPERATORS[type(comparison)], *of(left, right))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return draft.add("Where", *of(test, body, otherwise))
        case ast.Call(func=ast.Name(id="float"), args=arguments):
            return draft.add("Cast", *of(*arguments), to=FLOAT)
        case ast.Call(func=ast.Name(id="trunc"), args=arguments):
            (value,) = of(*arguments)
            return draft.add("Mul", draft.add("Sign", value), draft.add("Floor", draft.add("Abs", value)))
        case ast.Call(func=ast.Name(id=kind), args=arguments, keywords=keywords):
            return draft.add(kind, *of(*arguments), **{str(item.arg): of(item.value)[0] for item in keywords})
    raise AssertionError(f"{ast.unparse(node)} is no part of a formula")
