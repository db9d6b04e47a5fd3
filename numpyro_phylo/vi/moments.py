"""First values for a field's parameters, from the moments of draws."""

import numpy as np

from numpyro_phylo.target.model import Values
from numpyro_phylo.vi.fields import Columns

# A row's effect is shrunk as if by so many draws that show none.
_PRIOR_COUNTS, _SHAPE_PRIOR_COUNT = (0.1, 10.0, 10.0), 10.0
_PASSES = 3


def fit_field(x: np.ndarray, rows: np.ndarray, num_rows: int, others: np.ndarray) -> Values:
    """Shapes are (draws, nodes), (draws, nodes, 3) and (draws, other sites' coordinates)."""
    num_draws, x, rows = len(x), x.ravel(), rows.reshape(-1, 3).T.astype(np.intp)
    clades = rows[0]
    counts = np.bincount(clades, minlength=num_rows)
    is_clade_row = np.arange(num_rows) < rows[1:].min()

    def by_clade(values: np.ndarray, prior_count: float) -> np.ndarray:
        """Means, shrunk to that of the typical clade, which is a rare one."""
        sums = np.bincount(clades, values, num_rows)
        typical = (sums[counts > 0] / counts[counts > 0]).mean()
        return is_clade_row * (sums + prior_count * typical) / (counts + prior_count)

    loc = by_clade(x, _PRIOR_COUNTS[0])
    residuals = x - loc[clades]
    for level, prior_count in [*zip(rows, _PRIOR_COUNTS, strict=True)] * _PASSES:
        sizes = np.bincount(level, minlength=num_rows) + prior_count
        effects = np.bincount(level, residuals, num_rows) / sizes
        loc, residuals = loc + effects, residuals - effects[level]

    def scales(residuals: np.ndarray) -> np.ndarray:
        # A clade that was seen once has been fitted exactly, and says nothing of the spread.
        squares, freedom = np.bincount(clades, residuals**2, num_rows), np.maximum(counts - 1, 0)
        typical = (squares[counts > 1] / freedom[counts > 1]).mean()
        return np.sqrt((squares + 2 * typical) / (freedom + 2))

    scale = scales(residuals)
    slopes, drive = _common_slopes(residuals / scale[clades], clades, counts, others)
    slopes *= scale
    residuals -= slopes[clades] * (others @ drive).repeat(len(x) // num_draws)
    scale = scales(residuals)
    skew = by_clade(np.clip(residuals / scale[clades], -4, 4) ** 3, _SHAPE_PRIOR_COUNT)
    skew = np.clip(skew, -1.2, 1.2)
    # These match the log of a gamma variable, of any shape from one up.
    columns = Columns(
        loc=loc - skew * scale / 6,
        log_scale=is_clade_row * (np.log(scale) - skew**2 / 12),
        log_left_power=0.5 * skew - 0.07 * skew**2,
        log_right_power=-0.5 * skew - 0.07 * skew**2,
        by_parent=np.zeros(num_rows),
        by_sibling=np.zeros(num_rows),
        by_drive=slopes / scale,
    )
    return {"table": np.stack(columns, axis=1), "drive": drive}


def _common_slopes(
    residuals: np.ndarray, clades: np.ndarray, counts: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each clade's slope along the one direction of the other sites that explains the most."""
    if not others.size:
        return np.zeros(len(counts)), np.zeros(0)
    per_draw = len(residuals) // len(others)
    sums = [np.bincount(clades, residuals * x.repeat(per_draw), len(counts)) for x in others.T]
    sizes = counts + len(others) / 20
    direction = np.linalg.svd(sums / np.sqrt(sizes), full_matrices=False)[0][:, 0]
    return direction @ sums / sizes, direction
