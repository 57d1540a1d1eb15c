// out[split, z] = left[z] @ right[z] over one split of the inner axis. Every size and stride is a constant.
// A warp makes Rows x 32 Columns of the result, and a block has Warps of them, one below the other.

constexpr int Height = Warps * Rows, Width = 32 * Columns, Threads = 32 * Warps, Wide = Columns < 4 ? Columns : 4;

// A tile of Depth x Length values on its way to shared memory. Neighbouring threads read neighbouring values.
template <int Length, int Limit, int Stride, int InnerStride>
struct Tile {
    static constexpr int Count = (Depth * Length + Threads - 1) / Threads;
    T held[Count];

    __device__ static int depth(int i) { return InnerStride < Stride ? i % Depth : i / Length; }
    __device__ static int place(int i) { return InnerStride < Stride ? i / Depth : i % Length; }

    __device__ void load(const T* __restrict__ source, int start, int k, int end) {
#pragma unroll
        for (int n = 0; n < Count; n++) {
            const int i = threadIdx.x + n * Threads, row = start + place(i), inner = k + depth(i);
            const bool is_inside = i < Depth * Length && (Limit % Length == 0 || row < Limit) && inner < end;
            held[n] = is_inside ? source[row * Stride + inner * InnerStride] : T(0);
        }
    }

    __device__ void store(T (*target)[Length + 4]) {
#pragma unroll
        for (int n = 0; n < Count; n++) {
            const int i = threadIdx.x + n * Threads;
            if (i < Depth * Length) target[depth(i)][place(i)] = held[n];
        }
    }
};

KERNEL __launch_bounds__(Threads, 2) product(const T* __restrict__ left, const T* __restrict__ right, T* __restrict__ out) {
    __shared__ __align__(16) T as[2][Depth][Height + 4], bs[2][Depth][Width + 4];
    constexpr int Across = (N + Width - 1) / Width;
    const int top = blockIdx.x / Across * Height, side = blockIdx.x % Across * Width;
    const int row = threadIdx.x / 32 * Rows, column = threadIdx.x % 32 * Wide;
    const int begin = blockIdx.z * Span, end = min(K, begin + Span);
    left += Size(blockIdx.y) * LeftZ, right += Size(blockIdx.y) * RightZ;
    Tile<Height, M, LeftM, LeftK> a;
    Tile<Width, N, RightN, RightK> b;
    Pack<T, Wide> sums[Rows][Columns / Wide] = {};
    a.load(left, top, begin, end), b.load(right, side, begin, end);
#pragma unroll 1
    for (int k = begin, turn = 0; k < end; k += Depth, turn ^= 1) {
        a.store(as[turn]), b.store(bs[turn]);
        __syncthreads();
        if (k + Depth < end) a.load(left, top, k + Depth, end), b.load(right, side, k + Depth, end);
#pragma unroll
        for (int step = 0; step < Depth; step++) {
            const auto x = *reinterpret_cast<const Pack<T, Rows>*>(&as[turn][step][row]);
#pragma unroll
            for (int j = 0; j < Columns / Wide; j++) {
                const auto y = *reinterpret_cast<const Pack<T, Wide>*>(&bs[turn][step][column + 32 * Wide * j]);
                for (int i = 0; i < Rows; i++)
                    for (int c = 0; c < Wide; c++) sums[i][j].at[c] += x.at[i] * y.at[c];
            }
        }
    }
    out += (Size(blockIdx.z) * gridDim.y + blockIdx.y) * M * N;
#pragma unroll
    for (int i = 0; i < Rows; i++)
#pragma unroll
        for (int j = 0; j < Columns / Wide; j++) {
            const int m = top + row + i, n = side + column + 32 * Wide * j;
            if (m >= M || n >= N) continue;
            if (N % Wide == 0) *reinterpret_cast<Pack<T, Wide>*>(out + m * N + n) = sums[i][j];
            else for (int c = 0; c < Wide; c++) if (n + c < N) out[m * N + n + c] = sums[i][j].at[c];
        }
}
