// T is the precision. A warp holds a row of a factor: lane l has components l, l + 32 and so on, Held of them.

// The matrices G, from the other modes' Gram matrices or else from packed `rows`; and what their diagonals gain.
KERNEL matrices(const T* grams, Size n_modes, Size mode, const T* rows, Size n_fits, Size count, Size rank,
                const T* ridge, double damping, double tiny, T* matrix, double* added) {
    const Size i = thread_number(), system = i / (rank * rank), r = i / rank % rank, s = i % rank;
    if (system >= n_fits * count) return;
    T value = rows ? rows[system * rank * (rank + 1) / 2 + max(r, s) * (max(r, s) + 1) / 2 + min(r, s)] : 1;
    for (int other = 0; other < n_modes && !rows; other++)
        if (other != mode) value *= grams[other * n_fits * rank * rank + i];
    matrix[i] = value;
    if (r == s) added[r * n_fits * count + system] = ridge[system / count * rank + r] + damping * value + tiny;
}

// Call `step(k, lane, r)` for each component r, in order.
template <class Step>
__device__ void each_component(int rank, Step step) {
#pragma unroll
    for (int k = 0; k < Held; k++)
#pragma unroll 4
        for (int lane = 0; lane < min(32, rank - 32 * k); lane++) step(k, lane, 32 * k + lane);
}

// A warp for each row. `root` is the Cholesky factor of the damped matrix, in the panels of `banded.cu`; without it,
// `passes` of coordinate descent. `errors`, if given, gets each row's squared error, less the data's squared norm.
KERNEL update_rows(const T* __restrict__ matrix, const double* __restrict__ added, const double* __restrict__ root,
                   Size n_fits, Size count, Size size, Size rank, const T* right, const double* scale, const T* ridge,
                   const T* lasso, Size passes, Size non_negative, T* factor, double* errors) {
    const Size row = thread_number() / 32, fit = row / size, system = count == 1 ? fit : row;
    const int lane = threadIdx.x % 32;
    if (fit >= n_fits) return;
    matrix += system * rank * rank, ridge += fit * rank, lasso += fit * rank;
    double f[Held], m[Held], slope[Held], inverse[Held];
    // `slope -= amount G[r]`
    const auto lower = [&](int r, double amount) {
        for (int k = 0; k < Held; k++)
            if (32 * k + lane < rank) slope[k] -= amount * matrix[r * rank + 32 * k + lane];
    };
    const auto find_slope = [&] {
        for (int k = 0; k < Held; k++) slope[k] = m[k];
        each_component(rank, [&](int k, int owner, int r) { lower(r, __shfl_sync(~0u, f[k], owner)); });
    };
    for (int k = 0; k < Held; k++) {
        const int r = 32 * k + lane;
        f[k] = r < rank ? factor[row * rank + r] : 0, m[k] = r < rank ? scale[fit] * right[row * rank + r] : 0;
    }
    find_slope();
    if (root) {
        constexpr int Stride = 32 * Held;
        root += system * Stride * Stride + lane;
        for (int k = 0; k < Held; k++) {
            inverse[k] = 1 / root[(32 * k + lane) * Stride];
            if (32 * k + lane < rank) slope[k] -= ridge[32 * k + lane] * f[k];
        }
        each_component(rank, [&](int k, int owner, int r) {
            const double solved = __shfl_sync(~0u, slope[k] * inverse[k], owner);
            for (int later = k; later < Held; later++) slope[later] -= solved * root[r * Stride + 32 * (later - k)];
            if (lane == owner) slope[k] = solved;
        });
#pragma unroll
        for (int k = Held - 1; k >= 0; k--) {  // back substitution, by columns
            const double* own = root - lane + (32 * k + lane) * Stride;
#pragma unroll
            for (int later = Held - 1; later >= k; later--)
#pragma unroll 4
                for (int owner = min(32, int(rank) - 32 * later) - 1; owner >= 0; owner--) {
                    if (later == k && lane == owner) slope[k] *= inverse[k];
                    const double solved = __shfl_sync(~0u, slope[later], owner);
                    if (later > k || lane < owner) slope[k] -= solved * own[32 * (later - k) + owner];
                }
            f[k] += slope[k];
        }
    } else {
        for (int k = 0; k < Held; k++)
            if (const int r = 32 * k + lane; r < rank)
                inverse[k] = 1 / (matrix[r * rank + r] + added[r * n_fits * count + system]);
        for (int pass = 0; pass < passes; pass++)
            each_component(rank, [&](int k, int owner, int r) {
                const double free = f[k] + (slope[k] - ridge[r] * f[k]) * inverse[k], cut = lasso[r] * inverse[k];
                const double next = free > cut ? free - cut : free >= -cut || non_negative ? 0 * free : free + cut;
                lower(r, __shfl_sync(~0u, next - f[k], owner));
                if (lane == owner) f[k] = next + 0.0;
            });
    }
    for (int k = 0; k < Held; k++)
        if (32 * k + lane < rank) f[k] = factor[row * rank + 32 * k + lane] = f[k];
    if (!errors) return;
    find_slope();
    double error = 0;
    for (int k = 0; k < Held; k++) error -= f[k] * (m[k] + slope[k]);
    error = lane_sum(error);
    if (lane == 0) errors[row] = error;
}

// A block for each fit: the three sums of `commit`.
KERNEL summarise(const double* errors, Size size, const T* grams, Size n_modes, Size rank, double dead, Size n_sums,
                 double* sums) {
    const Size fit = blockIdx.x;
    double totals[3] = {};
    for (Size i = threadIdx.x; i < size; i += blockDim.x) totals[0] += errors[fit * size + i];
    for (Size r = threadIdx.x; r < rank; r += blockDim.x) {
        T square = 1;
        for (int mode = 0; mode < n_modes; mode++) square *= grams[((mode * gridDim.x + fit) * rank + r) * rank + r];
        totals[1] += square, totals[2] += square < dead;
    }
    for (int i = 0; i < 3; i++) {
        const double total = block_sum(totals[i]);
        if (threadIdx.x == 0) sums[fit * n_sums + i] = total;
    }
}

KERNEL extrapolate(const double* momenta, Size per_fit, Size n, Size non_negative, T* kept, T* factor) {
    const Size i = thread_number();
    if (i >= n) return;
    const T momentum = momenta[i / per_fit], base = momentum < 0 ? kept[i] : factor[i];
    const T moved = base + momentum * (base - kept[i]);
    kept[i] = base, factor[i] = non_negative && moved < 0 ? 0 : moved;
}
