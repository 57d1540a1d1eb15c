// out[split, z] = left[z] @ right[z] over one split of the inner axis. Every size and stride is a constant.
// A warp makes Rows x 32 Columns of the result, and a block has Warps of them, one below the other.

constexpr int Height = Warps * Rows, Width = 32 * Columns, Wide = Columns < 4 ? Columns : 4, Tall = Rows % 4 ? 2 : 4;
constexpr int Stored = N % Wide ? 1 : Wide;  // values in one write
constexpr int Stages = 3;                    // of tiles in shared memory: one in use, and two on their way

__device__ constexpr int line(int length) { return length / 4 * 4 + 4; }

// Start copying Depth x Length values, in packs of Packed along whichever axis is contiguous.
template <int Length, int Limit, int Stride, int InnerStride, int Packed>
__device__ void fetch(T (*target)[line(Length)], const T* source, int start, int k, int end) {
    constexpr bool IsDeep = InnerStride < Stride;
    constexpr int Pieces = IsDeep || Length % Packed ? 1 : Packed;
    constexpr int Fast = IsDeep ? Depth : Length / Pieces, Slow = IsDeep ? Length : Depth;
    constexpr int Lanes = Fast > 16 ? 32 : Fast > 8 ? 16 : 8, Lines = 32 * Warps / Lanes;
#pragma unroll
    for (int i = 0; i < Slow; i += Lines)
#pragma unroll
        for (int j = 0; j < Fast; j += Lanes) {
            const int slow = i + threadIdx.x / Lanes, fast = j + threadIdx.x % Lanes;
            const int depth = IsDeep ? fast : slow, place = IsDeep ? slow : fast * Pieces;
            if ((i + Lines <= Slow || slow < Slow) && (j + Lanes <= Fast || fast < Fast))
                copy((Pack<T, Pieces>*)&target[depth][place],
                     (const Pack<T, Pieces>*)(source + (start + place) * Stride + (k + depth) * InnerStride),
                     (Limit % Length == 0 || start + place < Limit) && k + depth < end);
        }
}

KERNEL __launch_bounds__(32 * Warps, 16 / Warps) product(const T* left, const T* right, Pack<T, Stored>* out) {
    __shared__ __align__(16) T as[Stages][Depth][line(Height)], bs[Stages][Depth][line(Width)];
    constexpr int Across = (N + Width - 1) / Width;
    const int top = blockIdx.x / Across * Height, side = blockIdx.x % Across * Width;
    const int row = threadIdx.x / 32 * Rows, column = threadIdx.x % 32 * Wide;
    const int begin = blockIdx.z * Span, end = min(K, begin + Span);
    left += Size(blockIdx.y) * LeftZ, right += Size(blockIdx.y) * RightZ;
    const auto start_stage = [&](int stage, int k) {
        if (k < end) {
            fetch<Height, M, LeftM, LeftK, LeftPack>(as[stage], left, top, k, end);
            fetch<Width, N, RightN, RightK, RightPack>(bs[stage], right, side, k, end);
        }
        end_copies();
    };
    Pack<T, Wide> sums[Rows][Columns / Wide] = {};
    start_stage(0, begin), start_stage(1, begin + Depth);
#pragma unroll 1
    for (int k = begin, stage = 0; k < end; k += Depth, stage = (stage + 1) % Stages) {
        await_copies<1>();
        start_stage((stage + 2) % Stages, k + 2 * Depth);
#pragma unroll
        for (int step = 0; step < Depth; step++) {
            Pack<T, Tall> x[Rows / Tall];
            for (int i = 0; i < Rows / Tall; i++) x[i] = ((const Pack<T, Tall>*)&as[stage][step][row])[i];
#pragma unroll
            for (int j = 0; j < Columns / Wide; j++) {
                const auto y = *(const Pack<T, Wide>*)&bs[stage][step][column + 32 * Wide * j];
                for (int i = 0; i < Rows; i++)
                    for (int c = 0; c < Wide; c++) sums[i][j].at[c] += x[i / Tall].at[i % Tall] * y.at[c];
            }
        }
    }
    out += (Size(blockIdx.z) * gridDim.y + blockIdx.y) * M * (N / Stored);
#pragma unroll
    for (int i = 0; i < Rows; i++)
#pragma unroll
        for (int j = 0; j < Columns; j += Stored) {
            const int m = top + row + i, n = side + column + j / Wide * 32 * Wide + j % Wide;
            Pack<T, Stored> values;
            for (int c = 0; c < Stored; c++) values.at[c] = sums[i][j / Wide].at[j % Wide + c];
            if (m < M && n < N) out[m * (N / Stored) + n / Stored] = values;
        }
}
