"""Evaluates a catalog query in this process, from the rates that Prometheus returns unaggregated.

Prometheus builds each output series of an aggregation or a binary operator again at every step.
If there are about as many output as input series, that takes several times as long as the rates.

The catalog's operators have the same precedence in Python, so `ast` parses a query once its inputs
are replaced by variables.
"""

import ast
import functools
import re
from collections.abc import Callable

import numpy as np

from cclh.collectors.metrics import instant_vectors
from cclh.collectors.metrics.instant_vectors import UnsupportedQueryError, Values, Vector

_SELECTOR = r"\w+\{[^{}]*\}"
# The parts of a query that Prometheus evaluates.
_INPUT = re.compile(rf"(?:\$rate|last_over_time)\({_SELECTOR}\[\$window\]\)|{_SELECTOR}")
_AGGREGATION = re.compile(r"\b(sum|max) by \(([^()]*)\) \(")

# Given a function that returns the result of an `_INPUT`, returns that of an expression.
type Evaluator = Callable[[Callable[[str], Vector]], Vector]


def compile_query(template: str, by: str) -> Evaluator:
    """Compile a query `template` of the catalog, in which `by` replaces `$by`.

    Raises UnsupportedQueryError for other syntax than that in `_compile_node`.
    """
    inputs = _INPUT.findall(template)
    text = _INPUT.sub(lambda match: f"series[{inputs.index(match[0])}]", template)
    text = _AGGREGATION.sub(r'\1("\2", ', text.replace("$by", by)).replace(" unless ", " and not ")
    try:
        evaluate = _compile_node(ast.parse(text, mode="eval").body, inputs)
    except SyntaxError as error:
        raise UnsupportedQueryError from error
    return lambda fetch_vector: evaluate(functools.cache(fetch_vector))


def _compile_node(node: ast.expr, inputs: list[str]) -> Evaluator:
    def map_values(function: Callable[[Values], Values], operand: ast.expr) -> Evaluator:
        return map_vector(lambda vector: vector._replace(values=function(vector.values)), operand)

    def map_vector(function: Callable[[Vector], Vector], operand: ast.expr) -> Evaluator:
        evaluate = _compile_node(operand, inputs)
        return lambda fetch_vector: function(evaluate(fetch_vector))

    def combine_operands(
        operator: Callable[[Values, Values], Values], *operands: ast.expr
    ) -> Evaluator:
        evaluators = [_compile_node(operand, inputs) for operand in operands]
        return lambda fetch_vector: functools.reduce(
            functools.partial(instant_vectors.combine_vectors, operator),
            (evaluate(fetch_vector) for evaluate in evaluators),
        )

    match node:
        case ast.Subscript(ast.Name("series"), ast.Constant(int(index))):
            return lambda fetch_vector: fetch_vector(inputs[index])
        case ast.Call(ast.Name("sum" | "max" as name), [ast.Constant(str(by)), operand]):
            aggregate = functools.partial(instant_vectors.aggregate_series, name, by.split(", "))
            return map_vector(aggregate, operand)
        case ast.Call(ast.Name("histogram_quantile"), [ast.Constant(float(quantile)), operand]):
            compute_quantile = instant_vectors.compute_histogram_quantile
            return map_vector(functools.partial(compute_quantile, quantile), operand)
        case ast.Compare(operand, [ast.Gt()], [ast.Constant(0)]):
            return map_values(lambda values: np.where(values > 0, values, np.nan), operand)
        case ast.BinOp(ast.Constant(int(factor) | float(factor)), ast.Mult(), operand) | ast.BinOp(
            operand, ast.Mult(), ast.Constant(int(factor) | float(factor))
        ):
            return map_values(lambda values: values * factor, operand)
        case ast.Compare(operand, [ast.Eq()], [ast.Constant(1)]):
            return map_values(lambda values: np.where(values == 1, values, np.nan), operand)
        case ast.BinOp(ast.Constant(1), ast.Sub(), operand):
            return map_values(lambda values: 1 - values, operand)
        case ast.BinOp(left, ast.Add(), right):
            return combine_operands(np.add, left, right)
        case ast.BinOp(left, ast.Div(), ast.Compare(_, [ast.Gt()]) as positive_divisor):
            return combine_operands(np.divide, left, positive_divisor)
        case ast.BoolOp(ast.Or(), operands):
            return combine_operands(_fill_gaps, *operands)
        case ast.BoolOp(ast.And(), [left, *operands]):
            negated = [item.operand for item in operands if isinstance(item, ast.UnaryOp)]
            if len(negated) == len(operands):
                return combine_operands(_remove_matches, left, *negated)
            return combine_operands(_select_matches, left, *operands)
    raise UnsupportedQueryError


def _fill_gaps(values: Values, fallback_values: Values) -> Values:
    return np.where(np.isnan(values), fallback_values, values)


def _select_matches(values: Values, other_values: Values) -> Values:
    return np.where(np.isnan(other_values), np.nan, values)


def _remove_matches(values: Values, other_values: Values) -> Values:
    return np.where(np.isnan(other_values), values, np.nan)
