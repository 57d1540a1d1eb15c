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

// Start a copy to shared memory, of zeros unless `is_inside`. `end_copies` closes a group of them.
template <class V>
__device__ void copy(V* shared, const V* global, bool is_inside = true) {
#if __CUDA_ARCH__ >= 800
    const unsigned target = __cvta_generic_to_shared(shared), size = (sizeof(V) < 16 ? sizeof(V) : 16) * is_inside;
    if constexpr (sizeof(V) < 16)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(global), "n"(sizeof(V)),
                     "r"(size));
    for (int at = 0; at + 16 <= sizeof(V); at += 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target + at), "l"((char*)global + at),
                     "r"(size));
#else
    *shared = is_inside ? *global : V{};
#endif
}

__device__ inline void end_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// Wait for the whole block, and for all but its last Pending groups of copies.
template <int Pending>
__device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
    __syncthreads();
}

__device__ inline void prefetch(const void* global) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}
