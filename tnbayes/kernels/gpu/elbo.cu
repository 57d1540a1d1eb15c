// The phases of a step around its matrix products. P, D, R, M and B are as in kernels/elbo.py; M is 0 for the mean
// field. The names that end in At are places in the flat parameters, and those that end in Parts count a product's.

constexpr int Weights = P * D * R, Planes = M ? P : 2 * P, Unrolled = P <= 24 ? P : 1;
constexpr int Totals = 2 * R + 2;  // the gradients of c and of the components' log variances, that of b, and the error
constexpr int Rank = M ? M : 1;

// The parameters before this step, and Adam's state.
struct Optimiser {
    const T* old;
    T *flat, *moments, rate;

    __device__ void apply(int i, T gradient) const {
        T *first = moments + i, *second = first + Count;
        const T own = rate / (1 + second[2 * Size(Count)]);
        adam(old[i], gradient + second[Count], *first, *second, own, flat[i], *first, *second);
    }
};

// Gather the batch into `design`, (planes, D, B), and into `rows`: the prior's mu and the variance u, each (P, B),
// then the targets, the weights and the rate. `dense` gets the variances or, if structured, (P D, M) pairs and the
// variances of the P D rows and of the components.
KERNEL prepare(const T* __restrict__ features, const T* targets, const T* row_weights, const T* __restrict__ prior_mean,
               const Size* batches, const T* rates, const Size* step, const T* __restrict__ q, T* old,
               T* __restrict__ design, T* rows, T* dense) {
    __shared__ T parts[2][8][32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (blockIdx.x < (P * B + 31) / 32) {  // 32 rows of a column, and a warp for every eighth function
        const int place = min(32 * int(blockIdx.x) + lane, P * B - 1), p = place / B, b = place % B;
        const Size row = batches[*step * B + b];
        T mu = 0, u = 0;
#pragma unroll 8
        for (int k = warp; k < D; k += 8) {
            const T phi = features[(row * P + p) * D + k];
            design[Size(p * D + k) * B + b] = phi;
            mu += phi * prior_mean[p * D + k];
            if (M) u += phi * phi * exp(q[ColumnLogVarianceAt + p] + q[BasisLogVarianceAt + k]);
            else design[Size((P + p) * D + k) * B + b] = phi * phi;
        }
        if (warp == 7 && p == 0) rows[2 * P * B + b] = targets[row], rows[(2 * P + 1) * B + b] = row_weights[row];
        parts[0][warp][lane] = mu, parts[1][warp][lane] = u;
        __syncthreads();
        if (warp >= 2) return;
        T sum = 0;
        for (int other = 0; other < 8; other++) sum += parts[warp][other][lane];
        rows[warp * P * B + place] = sum;
        return;
    }
    const Size i = thread_number() - (P * B + 31) / 32 * Size(256);
    if (i == 0) rows[(2 * P + 2) * B] = rates[*step];
    if (i < Count) old[i] = q[i];
    if (!M) {
        if (i < Weights) dense[i] = q[ShiftAt + i], dense[Weights + i] = exp(q[LogVarianceAt + i]);
        return;
    }
    if (i < P * D * M) dense[i] = q[ColumnFactorAt + i / (D * Rank) * M + i % Rank] * q[BasisFactorAt + i % (D * Rank)];
    if (i < P * D) dense[P * D * M + i] = exp(q[ColumnLogVarianceAt + i / D] + q[BasisLogVarianceAt + i % D]);
    if (i < R) dense[P * D * (M + 1) + i] = exp(q[ComponentLogVarianceAt + i]);
}

// Turn `values`, the products mu and v of shape (planes, B, R), into their gradients. A block takes a row at a time,
// and adds up its own `totals`.
KERNEL __launch_bounds__(256) differentiate(const T* __restrict__ q, const T* __restrict__ rows,
                                            const T* __restrict__ dense, double noise_precision, T* __restrict__ values,
                                            T* __restrict__ d_u, T* __restrict__ totals, Size* step) {
    __shared__ T parts[8][P];
    totals += blockIdx.x * Totals;
    T d_intercept = 0, error = 0;
    for (int b = blockIdx.x; b < B; b += gridDim.x) {
        T* const row = values + Size(b) * R;
        const T *prior = rows + b, *u = prior + P * B, weight = prior[(2 * P + 1) * B];
        T f = 0, d_own[P] = {};
        for (int i = 8 * threadIdx.x; i < Planes * R && b + gridDim.x < B; i += 8 * blockDim.x)
            prefetch(row + Size(i / R) * B * R + gridDim.x * R + i % R);
#pragma unroll 4
        for (int r = threadIdx.x; r < R; r += blockDim.x) {
            T product = q[WeightsAt + r];
#pragma unroll Unrolled
            for (int p = 0; p < P; p++) product *= prior[p * B] + row[Size(p) * B * R + r];
            f += product;
        }
        const T residual = block_sum(f) + q[InterceptAt] - prior[2 * P * B], scale = weight * T(noise_precision / B);
        d_intercept += scale * residual;
        if (threadIdx.x == 0) error += weight * residual * residual;
#pragma unroll 1
        for (int r = threadIdx.x; r < R; r += blockDim.x) {
            const T own = M ? dense[P * D * (M + 1) + r] : 0;
            T mu[P], v[P], means[P + 1], spreads[P + 1], d_mean = scale * residual, d_spread = scale / 2, d_log;
            const bool is_later = b >= gridDim.x;
            const T d_weight = is_later ? totals[r] : 0;
            d_log = is_later ? totals[R + r] : 0, means[0] = q[WeightsAt + r], spreads[0] = 0;
#pragma unroll Unrolled
            for (int p = 0; p < P; p++) {
                mu[p] = prior[p * B] + row[Size(p) * B * R + r],
                v[p] = M ? u[p * B] * own : row[Size(P + p) * B * R + r];
                multiply_moments(means[p], spreads[p], mu[p], v[p], means[p + 1], spreads[p + 1]);
            }
            error += weight * spreads[P];
#pragma unroll Unrolled
            for (int p = P - 1; p >= 0; p--) {
                T d_mu, d_v;
                multiply_moments_back(means[p], spreads[p], mu[p], v[p], d_mean, d_spread, d_mean, d_spread, d_mu, d_v);
                row[Size(p) * B * R + r] = d_mu;
                if (M) d_own[p] += d_v * own, d_log += d_v * v[p];
                else row[Size(P + p) * B * R + r] = d_v;
            }
            totals[r] = d_weight + d_mean, totals[R + r] = d_log;
        }
        if (!M) continue;
#pragma unroll Unrolled
        for (int p = 0; p < P; p++) {
            const T sum = lane_sum(d_own[p]);
            if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32][p] = sum;
        }
        __syncthreads();
        for (int p = threadIdx.x; p < P; p += blockDim.x) {
            T sum = 0;
            for (int warp = 0; warp < blockDim.x / 32; warp++) sum += parts[warp][p];
            d_u[p * B + b] = sum;
        }
    }
    error = block_sum(error);
    if (threadIdx.x == 0) totals[2 * R] = d_intercept, totals[2 * R + 1] = error;
    if (thread_number() == 0) ++*step;
}

// Add up the parts of the gradient and the KL term's, and update what needs no chain rule. The first blocks each take
// a row variance, the next ones eight totals, and the others 256 weights.
KERNEL __launch_bounds__(256) combine(const T* old, T* flat, T* moments, const T* rows, const T* design, const T* dense,
                                      const T* shift, const T* d_u, const T* totals, Size n_totals, const T* precision,
                                      double kl_weight, T* d_weights, T* d_rows, double* error) {
    const Optimiser optimiser = {old, flat, moments, rows[(2 * P + 2) * B]};
    const T kl = kl_weight, *row_variance = dense + P * D * M, *component_variance = row_variance + P * D;
    constexpr int RowBlocks = M ? P * D : 0, TotalBlocks = (Totals + 7) / 8;
    const int block = blockIdx.x, lane = threadIdx.x % 32;
    if (block < RowBlocks) {
        T sum = 0;
#pragma unroll 8
        for (int b = threadIdx.x; b < B; b += 256) {
            const T phi = design[Size(block) * B + b];
            sum += phi * phi * d_u[block / D * B + b];
        }
        for (int r = threadIdx.x; r < R; r += 256) sum += kl / 2 * precision[block] * component_variance[r];
        sum = block_sum(sum);
        if (threadIdx.x == 0) d_rows[block] = row_variance[block] * sum - kl / 2 * R;
    } else if (block < RowBlocks + TotalBlocks) {
        const int i = (block - RowBlocks) * 8 + threadIdx.x / 32;
        if (i >= Totals) return;
        T sum = 0;
#pragma unroll 8
        for (int part = lane; part < n_totals; part += 32) sum += totals[part * Totals + i];
        if (M && R <= i && i < 2 * R)
            for (int k = lane; k < P * D; k += 32)
                sum += kl / 2 * (precision[k] * row_variance[k] * component_variance[i - R] - 1);
        sum = lane_sum(sum);
        if (lane) return;
        if (i < R) optimiser.apply(WeightsAt + i, sum + kl * old[WeightsAt + i]);
        else if (i == 2 * R) optimiser.apply(InterceptAt, sum);
        else if (i > 2 * R) *error += sum;
        else if (M) optimiser.apply(ComponentLogVarianceAt + i - R, sum);
    } else if (const int i = (block - RowBlocks - TotalBlocks) * 256 + threadIdx.x; i < Planes * D * R) {
        T sum = 0;
        for (int part = 0; part < WeightParts; part++) sum += d_weights[Size(part) * Planes * D * R + i];
        const T pull = kl * precision[i % Weights / R];
        if (M) d_weights[i] = sum + pull * shift[i];
        else if (i < Weights) optimiser.apply(ShiftAt + i, sum + pull * shift[i]);
        else optimiser.apply(LogVarianceAt + i - Weights, shift[i] * sum + (pull * shift[i] - kl) / 2);
    }
}

// The structured family's chain rule. The first warps each take an entry of the column or the basis factor, with the
// log variance as entry M; the other threads each take one of the component factor.
KERNEL pull_back(const T* old, T* flat, T* moments, const T* rows, const T* d_pairs, const T* d_components,
                 const T* d_rows) {
    const Optimiser optimiser = {old, flat, moments, rows[(2 * P + 2) * B]};
    constexpr int Warps = (P + D) * (M + 1);
    T sum = 0;
    if (const int warp = thread_number() / 32; warp < Warps) {
        const int own = warp / (M + 1), m = warp % (M + 1);
        const bool is_column = own < P;
        for (int other = threadIdx.x % 32; other < (is_column ? D : P); other += 32) {
            const int row = is_column ? own * D + other : other * D + own - P;
            T part_sum = 0;
            for (int part = 0; part < PairParts && m < M; part++) part_sum += d_pairs[(part * P * D + row) * M + m];
            sum += m < M ? part_sum * old[(is_column ? BasisFactorAt : ColumnFactorAt) + other * M + m] : d_rows[row];
        }
        sum = lane_sum(sum);
        if (threadIdx.x % 32) return;
        if (m < M) optimiser.apply(is_column ? ColumnFactorAt + own * M + m : BasisFactorAt + (own - P) * M + m, sum);
        else optimiser.apply(is_column ? ColumnLogVarianceAt + own : BasisLogVarianceAt + own - P, sum);
    } else if (const int i = thread_number() - 32 * Warps; i < M * R) {
        for (int part = 0; part < ComponentParts; part++) sum += d_components[part * M * R + i];
        optimiser.apply(ComponentFactorAt + i, sum);
    }
}
