"""SciPy's sparse matrices in traced code. A product costs as much as the matrix has entries."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .symbolic import Scope, is_traced


def is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse") and hasattr(value, "tocsr")


def _arithmetic(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Sparse, other: Any) -> Any:
        # For SciPy's older `_matrix` classes, `*` is the matrix product.
        is_star_product = operation is operator.mul and type(self.matrix).__name__.endswith("_matrix")
        if is_traced(other) and (operation is operator.matmul or (is_star_product and np.ndim(other))):
            return self.T.dot(self.scope.lift(other).T).T if reflected else self.dot(other)
        mine = self.scope.lift(self.matrix.toarray()) if is_traced(other) else self.matrix
        theirs = other.matrix if isinstance(other, Sparse) else other
        return self.wrapped(operation(theirs, mine) if reflected else operation(mine, theirs))

    return method


class Sparse:
    __array_ufunc__ = None  # so that arrays leave their arithmetic with this to it

    def __init__(self, scope: Scope, matrix: Any) -> None:
        self.scope, self.matrix = scope, matrix

    def wrapped(self, value: Any) -> Any:
        return Sparse(self.scope, value) if is_sparse(value) else self.scope.adopt(value)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.matrix, name)
        return (
            (lambda *args, **kwargs: self.wrapped(found(*args, **kwargs))) if callable(found) else self.wrapped(found)
        )

    def __getitem__(self, key: Any) -> Any:
        return self.wrapped(self.matrix[key])

    def __neg__(self) -> Any:
        return self.wrapped(-self.matrix)

    def dot(self, other: Any) -> Any:
        rows, values = self.matrix.tocsr(), self.scope.lift(other)
        if values.shape[:1] != rows.shape[1:]:
            raise ValueError(f"shapes {rows.shape} and {values.shape} do not fit in a matrix product")
        terms = rows.data.reshape(-1, *[1] * (values.ndim - 1)) * values[rows.indices]
        sums, lengths = self.scope.lift(np.zeros(rows.shape[:1] + values.shape[1:])), np.diff(rows.indptr)
        for place in range(lengths.max(initial=0)):
            longer = np.flatnonzero(lengths > place)
            sums[longer] += terms[rows.indptr[longer] + place]
        return sums

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __matmul__, __rmatmul__ = _arithmetic(operator.matmul), _arithmetic(operator.matmul, True)
    __truediv__ = _arithmetic(operator.truediv)
