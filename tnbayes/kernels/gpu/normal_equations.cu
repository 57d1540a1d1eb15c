// T is the precision. A block of `moments` sums Group of them. The rank is a multiple of 4, `quads` times 4.

// The functions that read the table give each row `lanes` threads, and so a block 256 / lanes rows.
struct Place {
    int lane, lanes;
    Size row;
    bool is_used;

    __device__ Place(int lanes, Size n) : lane(threadIdx.x % lanes), lanes(lanes) {
        row = Size(blockIdx.x) * (256 / lanes) + threadIdx.x / lanes, is_used = threadIdx.x / lanes < 256 / lanes && row < n;
    }
};

// f at a row, in its first lane. With `z`, also write the product of all factors but that of column `own` there.
__device__ inline T evaluate(const Place place, const int* __restrict__ slot, const T* __restrict__ t,
                             const Size* __restrict__ order, int n_columns, const Pack<T>* __restrict__ tables, int quads,
                             int own, Pack<T>* z) {
    __shared__ T parts[256];
    T f = 0;
    for (int quad = place.lane; quad < quads && place.is_used; quad += place.lanes) {
        Pack<T> product = {{1, 1, 1, 1}}, mine = product;
#pragma unroll 4
        for (int p = 0; p < n_columns; p++) {
            const T position = t[p];
            int a = order[p] - 1;
            const Pack<T>* polynomial = tables + Size(slot[p]) * quads + quad;
            Pack<T> factor = polynomial[a * quads];
#pragma unroll 1
            while (a--) {  // Horner's rule
                const Pack<T> next = polynomial[a * quads];
                for (int i = 0; i < 4; i++) factor.at[i] = factor.at[i] * position + next.at[i];
            }
            if (p == own) mine = factor;
            else for (int i = 0; i < 4; i++) product.at[i] *= factor.at[i];
        }
        if (z) z[quad] = product;
        for (int i = 0; i < 4; i++) f += product.at[i] * mine.at[i];
    }
    parts[threadIdx.x] = f;
    __syncthreads();
    for (int lane = 1; lane < place.lanes && place.lane == 0 && place.is_used; lane++) f += parts[threadIdx.x + lane];
    return f;
}

KERNEL values(const int* slot, const T* t, const Size* order, Size n_columns, const Pack<T>* tables, Size quads,
              Size lanes, Size n, T* out) {
    const Place place(lanes, n);
    const Size at = place.row * n_columns;
    const T f = evaluate(place, slot + at, t + at, order, n_columns, tables, quads, -1, nullptr);
    if (place.is_used && place.lane == 0) out[place.row] = f;
}

// A record for each of some sorted rows: z, then the residual, then three of `w t^m` for each group of moments.
KERNEL gather(const int* slot, const T* t, const Size* order, Size n_columns, const Pack<T>* tables, Size quads,
              Size lanes, Size n, Size own, const int* rows, const T* y, const T* weights, Size n_groups, Pack<T>* records) {
    const Place place(lanes, n);
    const Size row = rows[min(place.row, n - 1)], at = row * n_columns;
    const T target = y[row], position = t[at + own];
    T power = weights[row];
    Pack<T>* record = records + place.row * (quads + 1 + n_groups);
    const T f = evaluate(place, slot + at, t + at, order, n_columns, tables, quads, own, record);
    if (!place.is_used || place.lane) return;
    record[quads] = {{target - f}};
    for (int g = 0; g < n_groups; g++, power *= position * position * position)
        record[quads + 1 + g] = {{power, power * position, power * position * position}};
}

// The moments of a tile of `height` sorted rows; below each is the residual's. A thread takes one pair of quads.
// The rows that tile k shares with interval j go to `sums[k + j]`, which no other rows do.
KERNEL __launch_bounds__(64) moments(const Pack<T>* __restrict__ records, Size quads, Size n_groups, const int* pairs,
                                     Size n_pairs, const Size* starts, Size n_intervals, Size start, Size stop,
                                     Size height, Pack<T>* sums) {
    const int g = blockIdx.x % n_groups, pair = blockIdx.x / n_groups * 64 + threadIdx.x;
    if (pair >= n_pairs) return;
    const int left = pairs[2 * pair], right = pairs[2 * pair + 1], weight = quads + 1 + g, stride = quads + 1 + n_groups;
    const Size tile = start / height + blockIdx.y, top = min(stop, (tile + 1) * height);
    for (Size j = count_up_to(starts, n_intervals, tile * height) - 1; starts[j] < top; j++) {
        const Size begin = max(starts[j], tile * height);
        const int n = min(starts[j + 1], top) - begin;
        const Pack<T>* record = records + (begin - start) * stride;
        Pack<T> sum[Group][4] = {};
#pragma unroll 4
        for (int i = 0; i < n; i++, record += stride) {
            const Pack<T> a = record[left], b = record[right], w = record[weight];
#pragma unroll
            for (int m = 0; m < Group; m++)
                for (int r = 0; r < 4; r++)
                    for (int s = 0; s < 4; s++) sum[m][r].at[s] += w.at[m] * a.at[r] * b.at[s];
        }
        const Size plane = (4 * quads + 1) * quads;
        Pack<T>* out = sums + ((tile + j) * n_groups + g) * Group * plane + 4 * left * quads + right;
#pragma unroll
        for (int m = 0; m < Group; m++)
            for (int r = 0; r < 4; r++)
                if (left < quads || r == 0) out[m * plane + r * quads] = sum[m][r];
    }
}

// Add up each interval's tiles. A block takes 32 of the `size` values of one interval.
KERNEL add_tiles(const T* sums, Size size, const Size* starts, Size height, double* out) {
    __shared__ double parts[16][32];
    const Size across = (size + 31) / 32, j = blockIdx.x / across, i = blockIdx.x % across * 32 + threadIdx.x % 32;
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
    double sum = 0;
    if (i < size && starts[j] < starts[j + 1]) {
        const Size last = (starts[j + 1] - 1) / height;
#pragma unroll 8
        for (Size tile = starts[j] / height + warp; tile <= last; tile += warps) sum += sums[(tile + j) * size + i];
    }
    parts[warp][threadIdx.x % 32] = sum;
    __syncthreads();
    if (warp || i >= size) return;
    for (int other = 1; other < warps; other++) sum += parts[other][threadIdx.x];
    out[j * size + i] = sum;
}

// A thread for each entry of the band, with the right side as one more r. `first` never falls.
KERNEL assemble(const double* moments, Size planes, const Size* first, const T* coefficients, Size n_intervals,
                Size order, Size width, Size dim, Size rank, Size reach, T* band, T* right) {
    const Size plane = (rank + 1) * rank, pair = thread_number() / plane, i = pair / reach, b = pair % reach;
    const int r = thread_number() % plane / rank, s = thread_number() % rank;
    if (i >= dim || (r == rank && b)) return;
    const Size entry = r == rank || r / 4 <= s / 4 ? r * rank + s : s * rank + r;
    const Size stop = b < width ? count_up_to(first, n_intervals, i) : 0;
    double sum = 0;
    for (Size j = count_up_to(first, n_intervals, i + b - width); j < stop; j++) {
        const T* mine = coefficients + j * order * width + i - first[j];
        const double* moment = moments + j * planes * plane + entry;
        for (int a = 0; a < order; a++) {
            double inner = r == rank ? moment[a * plane] : 0;
            for (int c = 0; c < order && r < rank; c++) inner += mine[c * width + b] * moment[(a + c) * plane];
            sum += mine[a * width] * inner;
        }
    }
    if (r == rank) right[i * rank + s] = sum;
    else band[((i * rank + r) * reach + b) * rank + s] = sum;
}

KERNEL tabulate(const Size* first, const T* coefficients, Size order, Size width, const double* factor, Size rank,
                Size n_slots, Size padded_rank, T* table) {
    const Size slot = thread_number() / padded_rank, r = thread_number() % padded_rank;
    if (slot >= n_slots) return;
    double sum = 0;
    for (int b = 0; b < width && r < rank; b++)
        sum += coefficients[slot * width + b] * factor[(first[slot / order] + b) * rank + r];
    table[thread_number()] = sum;
}
