"""A CP tensor that K candidate feature maps share. All arrays but `scale` are real, or all are complex.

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


def design(rows: Rows, own: Array, features: Array, others: Array, scale: Array) -> Array:
    """`scale[n] sum_k features(x_n)[j, k] own(x_n)[k, r] others[n, k, r]` as (n, d, R), for one mode.

    `rows` has that mode's column alone, and `own`, (slots, K, R), and `features`, (slots, d, K), are tables for it.
    """

    def at_rows(table: Array) -> Array:
        return components(rows, table.reshape(len(table), -1), slice(None), [0]).reshape(-1, *table.shape[1:])

    return (at_rows(features) * scale[:, None, None]) @ (at_rows(own) * others)
