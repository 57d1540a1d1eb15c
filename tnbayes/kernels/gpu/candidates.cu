// A number has Parts values of type T: two if it is complex. No polynomial has more than Order coefficients.

typedef Pack<T, Parts> Number;

__device__ inline Number operator*(Number a, Number b) {
    if constexpr (Parts == 1) return {{a.at[0] * b.at[0]}};
    Number product;
    product.at[0] = a.at[0] * b.at[0] - a.at[Parts - 1] * b.at[Parts - 1];
    product.at[Parts - 1] = a.at[0] * b.at[Parts - 1] + a.at[Parts - 1] * b.at[0];
    return product;
}

// A polynomial whose coefficients are `stride` apart.
__device__ inline Number at(const Number* __restrict__ coefficients, int stride, int order, T t) {
    Number value = coefficients[(order - 1) * stride];
#pragma unroll
    for (int a = Order - 2; a >= 0; a--) {
        if (a > order - 2) continue;
        const Number next = coefficients[a * stride];
        for (int i = 0; i < Parts; i++) value.at[i] = value.at[i] * t + next.at[i];
    }
    return value;
}

KERNEL mode_products(const Number* features, const Number* factors, Size n, Size n_modes, Size dim, Size rank,
                     Size skip, Number* out) {
    const Size row = thread_number() / rank, r = thread_number() % rank;
    if (row >= n) return;
    Number product = {{1}};
    for (int q = 0; q < n_modes; q++) {
        Number value = {};
        for (int j = 0; j < dim; j++) {
            const Number term = features[(row * n_modes + q) * dim + j] * factors[(q * dim + j) * rank + r];
            for (int i = 0; i < Parts; i++) value.at[i] += term.at[i];
        }
        if (q != skip) product = product * value;
    }
    out[thread_number()] = product;
}

KERNEL column_products(const int* __restrict__ slot, const T* __restrict__ t, const Size* __restrict__ order, Size n,
                       Size n_columns, const Number* tables, Size width, Size skip, Number* out) {
    const Size row = thread_number() / width, i = thread_number() % width;
    if (row >= n) return;
    Number product = {{1}};
#pragma unroll 4
    for (int p = 0; p < n_columns; p++)
        if (p != skip)
            product =
                product * at(tables + slot[row * n_columns + p] * width + i, width, order[p], t[row * n_columns + p]);
    out[thread_number()] = product;
}

// Rows of `[A y]`, times the roots of their weights; y takes a whole number. A thread for each row and component, and
// for Functions of the mode's `dim`.
KERNEL design(const int* slot, const T* t, Size n, const Number* __restrict__ own, const Number* __restrict__ features,
              const Number* __restrict__ others, const T* y, const T* weights, Size dim, Size n_candidates, Size rank,
              Number* out) {
    const Size row = thread_number() / rank, r = thread_number() % rank, first = blockIdx.y * Functions;
    if (row >= n) return;
    const T root = sqrt(weights[row]);
    out += row * (dim * rank + 1);
    if (r + first == 0) out[dim * rank] = {{root * y[row]}};
    const int width = n_candidates * rank;
    for (int k = 0; k < n_candidates; k++) prefetch(others + row * width + k * rank + r);
    const T position = t[row];
    own += Size(slot[row]) * width + r, features += (slot[row] * dim + first) * n_candidates, others += row * width + r;
    Number sums[Functions] = {};
#pragma unroll 3
    for (int k = 0; k < n_candidates; k++) {
        const Number z = at(own + k * rank, width, Order, position) * others[k * rank];
#pragma unroll
        for (int j = 0; j < Functions; j++) {
            if (first + j >= dim) break;
            const Number term = z * at(features + j * n_candidates + k, dim * n_candidates, Order, position);
            for (int i = 0; i < Parts; i++) sums[j].at[i] += term.at[i];
        }
    }
#pragma unroll
    for (int j = 0; j < Functions; j++) {
        for (int i = 0; i < Parts; i++) sums[j].at[i] *= root;
        if (first + j < dim) out[(first + j) * rank + r] = sums[j];
    }
}
