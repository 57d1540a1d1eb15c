// What every kernel file starts with. Blocks are one-dimensional, and a whole number of warps.

#define KERNEL extern "C" __global__ void

typedef long long Size;

// Neighbouring values that one instruction moves.
template <class T, int N = 4>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
    T at[N];
};

__device__ inline Size thread_number() { return Size(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline Size thread_count() { return Size(gridDim.x) * blockDim.x; }

// The sum over each run of Lanes threads, in all of them. The whole warp must call it.
template <int Lanes = 32, class T>
__device__ T lane_sum(T value) {
    for (int step = Lanes / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// The sum over the block, in all of its threads.
template <class T>
__device__ T block_sum(T value) {
    __shared__ T parts[32];
    const unsigned lane = threadIdx.x % 32;
    value = lane_sum(value);
    __syncthreads();
    if (lane == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_sum(lane < blockDim.x / 32 ? parts[lane] : T(0));
}

// How many of n sorted values are at most `limit`.
__device__ inline Size count_up_to(const Size* sorted, Size n, Size limit) {
    Size low = 0;
    while (low < n) {
        const Size middle = (low + n) / 2;
        if (sorted[middle] <= limit) low = middle + 1;
        else n = middle;
    }
    return low;
}
