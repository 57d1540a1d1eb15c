"""A CP tensor that K candidate feature maps share. Tables and factors are all real, or all complex.

A design row is a sum of K Kronecker products, so the moments of `normal_equations` would have (K R)^2 entries. Here
the rows are formed instead, a block at a time. `tables` is as there, with K R values in each slot: (slots, K, R).
"""

from tnbayes.backend import Array, namespace, row_blocks
from tnbayes.kernels.normal_equations import Rows, components


def mode_products(features: Array, factors: Array, skip: int = -1) -> Array:
    """`prod_q features[n, q] @ factors[q]` over all modes but `skip`: (n, Q, d) and (Q, d, R) to (n, R)."""
    product = namespace(factors).ones((len(features), factors.shape[2]), dtype=factors.dtype)
    for q in range(len(factors)):
        if q != skip:
            product *= features[:, q] @ factors[q]
    return product


def column_products(rows: Rows, tables: Array, skip: int, shard: slice, out: Array) -> None:
    """Write the product of all columns' tables but that of column `skip` to `out[shard]`, (n, K, R)."""
    flat, target = tables.reshape(len(tables), -1), out[shard]
    part, others = Rows(rows.slot[shard], rows.t[shard], rows.order), [p for p in range(len(rows.order)) if p != skip]
    for block in row_blocks(len(target), 2 * flat.shape[1], namespace(tables)):
        target[block] = components(part, flat, block, others).reshape(-1, *tables.shape[1:])


def gram(rows: Rows, own: Array, features: Array, others: Array, y: Array, weights: Array) -> Array:
    """`[A y]^T diag(weights) [A y]` in float64, for one mode's design A at n rows.

    `A[n, j, r] = sum_k features(x_n)[j, k] own(x_n)[k, r] others[n, k, r]`, with its rows flattened and, if they are
    complex, viewed as real. `rows` has the mode's column alone, and `own`, (slots, K, R), and `features`,
    (slots, d, K), are tables for that column.
    """
    xp, size = namespace(own), features.shape[1] * own.shape[2] * own.itemsize // y.itemsize
    sums = xp.zeros((size + 1, size + 1))
    for block in row_blocks(len(y), size + others[0].size, xp):
        phi, z = (
            components(rows, table.reshape(len(table), -1), block, [0]).reshape(-1, *table.shape[1:])
            for table in (features, own)
        )
        design = (phi @ (z * others[block])).reshape(len(z), -1).view(y.dtype)
        both = xp.concatenate([design, y[block, None]], axis=1) * xp.sqrt(weights[block, None])
        sums += both.T @ both
    return sums
