// A thread for each fibre of Length values that lie After apart. It holds them all, and so works in place.
// `shift`, if given, is (Length, After) and is added.
KERNEL __launch_bounds__(128) multiply(const T* lower, T* tensor, Size n_fibres, const T* __restrict__ shift) {
    constexpr int Wide = After == 1 && Length % 4 == 0 ? 4 : 1, Packs = Length / Wide;
    __shared__ Pack<T> matrix[Length][(Length + 3) / 4];
    for (int i = threadIdx.x; i < Length * Length; i += blockDim.x)
        matrix[i / Length][i % Length / 4].at[i % Length % 4] = lower[i];
    __syncthreads();
    const Size fibre = thread_number(), start = fibre / After * After * Length + fibre % After;
    if (fibre >= n_fibres) return;
    Pack<T, Wide> x[Packs];
#pragma unroll
    for (int k = 0; k < Packs; k++) x[k] = ((const Pack<T, Wide>*)(tensor + start))[Size(k) * After];
#pragma unroll
    for (int k = Packs - 1; k >= 0; k--) {
        Pack<T, Wide> sum = {};
        for (int i = 0; i < Wide && shift; i++) sum.at[i] = shift[Size(k * Wide + i) * After + fibre % After];
#pragma unroll
        for (int i = k * Wide; i < (k + 1) * Wide; i++)
#pragma unroll
            for (int j = 0; j <= i; j++) sum.at[i % Wide] += matrix[i][j / 4].at[j % 4] * x[j / Wide].at[j % Wide];
        ((Pack<T, Wide>*)(tensor + start))[Size(k) * After] = sum;
    }
}
