// `out[b, a, c, r] = sum_j source[b, a, j, c, r] factor[b, j, r]`, in packs along r. A tensor has no such axis.
// A block makes 32 packs, and its warps share out j.
template <class Source>
__device__ void contract(const Source* __restrict__ source, const Pack<T, Wide>* __restrict__ factor, Size before,
                         Size size, Size after, Size packs, Size source_packs, Size n, Pack<T, Wide>* out) {
    __shared__ Pack<T, Wide> parts[Warps < 8 ? 8 : Warps][32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % Warps;
    const Size i = (Size(blockIdx.x) * (blockDim.x / 32 / Warps) + threadIdx.x / 32 / Warps) * 32 + lane;
    Pack<T, Wide> sum = {};
    if (i < n) {
        const Size r = i % packs, c = i / packs % after, outer = i / packs / after, stride = after * source_packs;
        source += outer * size * stride + c * source_packs + r % source_packs,
            factor += outer / before * size * packs + r;
#pragma unroll 4
        for (Size j = warp; j < size; j += Warps) {
            const Source x = source[j * stride];
            const Pack<T, Wide> f = factor[j * packs];
            for (int k = 0; k < Wide; k++) sum.at[k] += x.at[k % (sizeof(Source) / sizeof(T))] * f.at[k];
        }
    }
    if (Warps > 1) {
        parts[threadIdx.x / 32][lane] = sum;
        __syncthreads();
        for (int other = 1; other < Warps && warp == 0; other++)
            for (int k = 0; k < Wide; k++) sum.at[k] += parts[threadIdx.x / 32 + other][lane].at[k];
    }
    if (i < n && warp == 0) out[i] = sum;
}

KERNEL __launch_bounds__(1024) contract_tensor(const Pack<T, 1>* tensors, const Pack<T, Wide>* factor, Size before,
                                               Size size, Size after, Size packs, Size n, Pack<T, Wide>* out) {
    contract(tensors, factor, before, size, after, packs, 1, n, out);
}

KERNEL __launch_bounds__(1024) contract_partial(const Pack<T, Wide>* partial, const Pack<T, Wide>* factor, Size before,
                                                Size size, Size after, Size packs, Size n, Pack<T, Wide>* out) {
    contract(partial, factor, before, size, after, packs, packs, n, out);
}

// Each block's part of `sum w (scale x - model)^2` over n cells from `start` on, for one of B models. `values` holds
// `w x`, and its rows are `stride` apart. The model, the weights and the scale may each be absent.
KERNEL squares(const T* __restrict__ values, const T* __restrict__ weights, const T* scale, Size stride, Size start,
               const T* __restrict__ model, Size n, double* out) {
    const Size b = blockIdx.x, offset = b * stride + start;
    const T factor = scale ? scale[stride ? b : 0] : 1;
    double sum = 0;
#pragma unroll 4
    for (Size i = blockIdx.y * blockDim.x + threadIdx.x; i < n; i += gridDim.y * blockDim.x) {
        T x = factor * values[offset + i], w = 1;
        if (weights) w = weights[offset + i], x = w > 0 ? x / w : 0;
        const double residual = model ? x - model[b * n + i] : x;
        sum += w * residual * residual;
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) out[b * gridDim.y + blockIdx.y] = sum;
}
