"""Small dense algebra, straight from LAPACK: NumPy's wrappers cost more than a small fit's whole pass.

A symmetric matrix is handed over transposed, which is the order that LAPACK keeps.
"""

import math

from scipy.linalg import lapack

from clogit.arrays import Floats, Ints


def is_positive_definite(matrix: Floats) -> bool:
    return bool(lapack.dpotrf(matrix.T, clean=False)[1] == 0)


def solve(matrix: Floats, right: Floats) -> Floats | None:
    """matrix^-1 @ right, or None if the matrix is not positive definite."""
    if not len(right):
        return right
    _, solution, failure = lapack.dposv(matrix.T, right)
    return None if failure else solution


def inverse(matrix: Floats) -> Floats | None:
    """The inverse, exactly symmetric, or None if the matrix is not positive definite."""
    return inverse_and_log_root(matrix)[0]


def inverse_and_log_root(matrix: Floats) -> tuple[Floats | None, float]:
    """`inverse`, and half the logarithm of the determinant."""
    if not len(matrix):
        return matrix, 0.0
    factor, failure = lapack.dpotrf(matrix.T)
    if failure:
        return None, -math.inf
    log_root = sum(map(math.log, factor.diagonal().tolist()))
    upper: Floats = lapack.dpotri(factor, overwrite_c=True)[0].T
    upper.ravel()[:: len(upper) + 1] /= 2
    return upper + upper.T, log_root


def submatrix(matrix: Floats, kept: Ints) -> Floats:
    return matrix.take(kept, axis=0).take(kept, axis=1)


def in_beta(covariance: Floats, basis: Floats | None) -> Floats:
    """The covariance of basis @ theta, exactly symmetric. None stands for the identity."""
    if basis is None:
        return covariance
    product = basis @ covariance @ basis.T
    return (product + product.T) / 2
