// Each block's sums of the values in eight groups. Group is the type of the labels.
KERNEL group_sums(const Group* groups, const double* values, Size n, double* out) {
    double sums[8] = {};
    for (Size i = thread_number(); i < n; i += thread_count()) {
        const int group = groups[i] - 8 * blockIdx.y;
        const double value = values[i];
#pragma unroll
        for (int g = 0; g < 8; g++) sums[g] += g == group ? value : 0;
    }
#pragma unroll
    for (int g = 0; g < 8; g++) {
        const double sum = block_sum(sums[g]);
        if (threadIdx.x == 0) out[Size(8 * blockIdx.y + g) * gridDim.x + blockIdx.x] = sum;
    }
}
