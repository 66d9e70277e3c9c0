"""Reconstructing secret bits from noisy counts of subsets."""

from typing import Any

import numpy as np
from scipy import optimize, sparse

from hushtab import limits
from hushtab.audit.arguments import numbers, require_choice
from hushtab.errors import DataError

_OUTLIER = 4.5  # an answer is an outlier beyond this many robust standard deviations
_MOST_PASSES = 6


def reconstruct_bits(queries: Any, answers: Any, method: str = "least-squares") -> np.ndarray:
    """Guess each person's secret bit from noisy counts of subsets of the people.

    Args:
        queries: A matrix with a row for each count and a column for each person.
        answers: The counts, which are about `queries @ bits`.
        method: "least-squares" keeps each bit between 0 and 1, and sets outliers aside. "l1" is the
            slower linear programme. "exhaustive" finds the bits with the least worst error.

    Example:
        >>> queries = [[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]]
        >>> hushtab.audit.reconstruct_bits(queries, [1.1, 0.9, 2.2, 1.9]).tolist()
        [1, 0, 1]
    """
    solvers = {"least-squares": _least_squares, "l1": _least_absolute, "exhaustive": _exhaustive}
    require_choice("method", method, solvers)
    matrix = (
        sparse.csr_array(queries, dtype=float)
        if sparse.issparse(queries)
        else numbers(queries, "queries", [2])
    )
    answers = numbers(answers, "answers", [1])
    if matrix.shape[0] != len(answers):
        raise DataError(
            f"There are {matrix.shape[0]:,} queries and {len(answers):,} answers. queries needs a "
            "row for each answer, and a column for each person."
        )
    return (solvers[method](matrix, answers) > 0.5).astype(np.int64)


def _least_squares(matrix: Any, answers: np.ndarray) -> np.ndarray:
    sizes = np.asarray(matrix.sum(axis=1)).ravel()
    share = np.median(answers[sizes != 0] / sizes[sizes != 0]) if sizes.any() else 0.5
    bits = np.full(matrix.shape[1], np.clip(share, 0, 1))
    trusted = None
    # An error under half of one person's weight is never an outlier.
    least = max(matrix.max(), -matrix.min()) / 2
    unit = 4 * least**2 or 1
    for _ in range(_MOST_PASSES):
        errors = np.abs(matrix @ bits - answers)
        sound = errors <= _OUTLIER * max(1.4826 * float(np.median(errors)), least)
        if trusted is not None and np.count_nonzero(sound != trusted) <= len(trusted) // 2000:
            break
        trusted = sound

        def loss(x: np.ndarray, trusted: np.ndarray = trusted) -> tuple[float, np.ndarray]:
            left = np.where(trusted, matrix @ x - answers, 0)
            return left @ left / 2 / unit, left @ matrix / unit

        bits = optimize.minimize(
            loss,
            bits,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(0, 1),
            options={"ftol": 1e-5, "maxiter": 500},
        ).x
    return bits


def _least_absolute(matrix: Any, answers: np.ndarray) -> np.ndarray:
    count, people = matrix.shape
    slack = sparse.eye_array(count)
    found = optimize.linprog(
        np.append(np.zeros(people), np.ones(2 * count)),
        A_eq=sparse.hstack([sparse.csr_array(matrix), slack, -slack]),
        b_eq=answers,
        bounds=[(0, 1)] * people + [(0, None)] * (2 * count),
        method="highs-ipm",
    )
    if found.x is None:
        raise DataError(f"The linear programme failed: {found.message} Use least-squares.")
    return found.x[:people]


def _exhaustive(matrix: Any, answers: np.ndarray) -> np.ndarray:
    people = matrix.shape[1]
    if people > limits.EXHAUSTIVE_BITS:
        raise DataError(
            f"There are {people:,} people, and the limit for an exhaustive search is "
            f"{limits.EXHAUSTIVE_BITS}. Use least-squares."
        )
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    guesses = (np.arange(2**people)[:, None] >> np.arange(people) & 1).astype(np.int8)
    worst = np.zeros(len(guesses))  # over the queries tried so far
    while True:
        errors = np.abs(matrix @ guesses[worst.argmin()] - answers)
        if errors.max() <= worst.min() + 1e-9:
            return guesses[worst.argmin()]
        np.maximum(
            worst, np.abs(guesses @ matrix[errors.argmax()] - answers[errors.argmax()]), out=worst
        )
        guesses = guesses[worst <= errors.max() + 1e-9]
        worst = worst[worst <= errors.max() + 1e-9]
