// An entry names Modes rows of the table. A thread takes a pack of Wide components.

// A tile of `height` entries. Those that tile k shares with slice i are summed in `sums[k + i]`, as no others are.
KERNEL tile_sums(const Size* starts, Size n_slices, const int* __restrict__ rows, const T* __restrict__ values, Size n,
                 const Pack<T, Wide>* __restrict__ table, Size packs, Size height, Pack<T, Wide>* sums) {
    const Size tile = thread_number() / packs, pack = thread_number() % packs, top = min(n, (tile + 1) * height);
    Size e = tile * height;
    for (Size i = count_up_to(starts, n_slices, e) - 1; e < top; i++) {
        const Size end = min(starts[i + 1], top);
        Pack<T, Wide> sum = {};
#pragma unroll 4
        for (; e < end; e++) {
            Pack<T, Wide> term;
            for (int k = 0; k < Wide; k++) term.at[k] = values[e];
#pragma unroll
            for (int mode = 0; mode < Modes; mode++) {
                const Pack<T, Wide> factor = table[rows[e * Modes + mode] * packs + pack];
                for (int k = 0; k < Wide; k++) term.at[k] *= factor.at[k];
            }
            for (int k = 0; k < Wide; k++) sum.at[k] += term.at[k];
        }
        sums[(tile + i) * packs + pack] = sum;
    }
}

KERNEL add_tiles(const Size* starts, Size n_slices, const T* sums, Size rank, Size height, T* out) {
    const Size i = thread_number() / rank, r = thread_number() % rank;
    if (i >= n_slices) return;
    const Size last = starts[i] < starts[i + 1] ? (starts[i + 1] - 1) / height : -1;
    double sum = 0;
#pragma unroll 16
    for (Size tile = starts[i] / height; tile <= last; tile++) sum += sums[(tile + i) * rank + r];
    out[thread_number()] = sum;
}

// Eight threads for each entry; each block's parts of the two sums.
KERNEL squared_residual(const int* rows, const T* values, Size n, Size has_weights, double base, double scale,
                        const double* __restrict__ table, Size rank, double* out) {
    double sums[2] = {};
    for (Size first = blockIdx.x * Size(blockDim.x / 8); first < n; first += thread_count() / 8) {
        const Size e = first + threadIdx.x / 8;
        double model = 0;
#pragma unroll 4
        for (int r = threadIdx.x % 8; r < rank && e < n; r += 8) {
            double product = 1;
            for (int mode = 0; mode <= Modes; mode++) product *= table[rows[mode * n + e] * rank + r];
            model += product;
        }
        model = lane_sum<8>(model);
        if (e >= n || threadIdx.x % 8) continue;
        const double w = has_weights ? values[n + e] + T(base) : 1, residual = values[e] * scale / (w ? w : 1) - model;
        sums[0] += w * residual * residual, sums[1] += model * model;
    }
    for (int i = 0; i < 2; i++) {
        const double sum = block_sum(sums[i]);
        if (threadIdx.x == 0) out[i * gridDim.x + blockIdx.x] = sum;
    }
}
