"""Choosing a few states that stand for many. Each list is in order, so that cutting its end shrinks it."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

_RIDGE = 1e-2


def herding(features: np.ndarray, count: int) -> np.ndarray:
    """iCaRL (Rebuffi et al. 2017): keep adding the state that brings the chosen mean nearest to the whole mean."""
    centred = features.astype(np.float64) - features.mean(0, dtype=np.float64)
    costs, chosen = np.square(centred).sum(1), []
    for _ in range(count):
        # costs[i] is ‖sum of the chosen + x_i‖², up to a constant.
        chosen.append(best := int(costs.argmin()))
        costs += 2 * centred @ centred[best]
        costs[best] = np.inf
    return np.array(chosen)


def gradient_matching(errors: np.ndarray, features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """GradMatch (Killamsetty et al. 2021): states and weights whose last-layer gradients sum to the whole set's.

    A state's gradient is its row of `errors` times its `features` and a 1 for the bias. Orthogonal matching pursuit
    needs only their inner products, so the gradients themselves are never formed.
    """
    errors, features = errors.astype(np.float64), features.astype(np.float64)
    gram = (errors @ errors.T) * (features @ features.T + 1)
    wanted = gram.sum(1)
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal().mean() + 1e-12
    residual, basis = wanted.copy(), np.zeros((count, len(gram)))
    chosen: list[int] = []
    for size in range(count):
        residual[chosen] = -np.inf
        chosen.append(best := int(residual.argmax()))
        column = gram[best] - basis[:size, best] @ basis[:size]
        basis[size] = column / np.sqrt(column[best])
        residual -= basis[size] * residual[best] / basis[size, best]
    root = cholesky(gram[np.ix_(chosen, chosen)], lower=True)
    weights, _ = nnls(root.T, solve_triangular(root, wanted[chosen], lower=True), maxiter=30 * count)
    return np.array(chosen), weights
