// T is the precision, and Order the highest of any column. The rank is a multiple of 4, `quads` times 4.
// A block of `moments` sums Group of them, and reads at most Staged quads of a record.

// f at a block's `height` rows, one in each of its first threads. `lanes` threads share a row's components.
// With `records`, also write the product of all factors but that of column `own` there, `stride` apart.
__device__ inline T evaluate(const int* __restrict__ slot, const T* __restrict__ t, const Size* order, int n_columns,
                             const Pack<T>* __restrict__ tables, int quads, int lanes, int height, const int* rows,
                             int own, Pack<T>* __restrict__ records, int stride) {
    struct alignas(2 * sizeof(T)) Cell {
        int slot;
        T t;
    };
    __shared__ Cell cells[Cells];
    __shared__ T parts[Cells];
    __shared__ unsigned char tops[Cells];
    const int last = n_columns - 1, lane = threadIdx.x % lanes;
#pragma unroll 6
    for (int i = threadIdx.x; i < height * n_columns; i += 256) {  // column `own` goes last
        const int n = i / n_columns, p = i % n_columns, column = p == own ? last : p == last ? own : p;
        const Size at = Size(rows ? rows[n] : n) * n_columns + column;
        cells[i] = {slot[at], t[at]};
        if (n == 0) tops[p] = order[column] - 1;
    }
    __syncthreads();
    for (int n = threadIdx.x / lanes; n < height && threadIdx.x / lanes < 256 / lanes; n += 256 / lanes) {
        T f = 0;
        for (int quad = lane; quad < quads; quad += lanes) {
            Pack<T> product = {{1, 1, 1, 1}};
            const auto multiply = [&](int p) {
                const Cell cell = cells[n * n_columns + p];
                const Pack<T>* polynomial = tables + Size(cell.slot) * quads + quad;
                Pack<T> factor = {};
#pragma unroll
                for (int a = Order - 1; a >= 0; a--) {  // Horner's rule
                    Pack<T> next = {};
                    if (a == 0 || a <= tops[p]) next = polynomial[a * quads];
                    for (int i = 0; i < 4; i++)
                        factor.at[i] = a == Order - 1 ? next.at[i] : factor.at[i] * cell.t + next.at[i];
                }
                for (int i = 0; i < 4; i++) product.at[i] *= factor.at[i];
            };
#pragma unroll(Order < 4 ? 5 : 1)
            for (int p = 0; p < last; p++) multiply(p);
            if (records) records[n * stride + quad] = product;
            multiply(last);
            f += (product.at[0] + product.at[1]) + (product.at[2] + product.at[3]);
        }
        parts[lane * height + n] = f;
    }
    __syncthreads();
    T f = 0;
    for (int other = 0; other < lanes && threadIdx.x < height; other++) f += parts[other * height + threadIdx.x];
    return f;
}

KERNEL __launch_bounds__(256) values(const int* slot, const T* t, const Size* order, Size n_columns,
                                     const Pack<T>* tables, Size quads, Size lanes, Size height, Size n, T* out) {
    const Size top = blockIdx.x * height, at = top * n_columns, count = min(height, n - top);
    const T f =
        evaluate(slot + at, t + at, order, n_columns, tables, quads, lanes, count, nullptr, n_columns - 1, nullptr, 0);
    if (threadIdx.x < count) out[top + threadIdx.x] = f;
}

// A record for each of some sorted rows: z, then the residual, then three of `w t^m` for each group of moments.
KERNEL __launch_bounds__(256) gather(const int* slot, const T* t, const Size* order, Size n_columns,
                                     const Pack<T>* tables, Size quads, Size lanes, Size height, Size n, Size own,
                                     const int* rows, const T* y, const T* weights, Size n_groups, Pack<T>* records) {
    const Size top = blockIdx.x * height, count = min(height, n - top), stride = quads + 1 + n_groups;
    const Size row = rows[top + min(Size(threadIdx.x), count - 1)];
    const T target = y[row], position = t[row * n_columns + own];
    T power = weights[row];
    const T f = evaluate(slot, t, order, n_columns, tables, quads, lanes, count, rows + top, own,
                         records + top * stride, stride);
    if (threadIdx.x >= count) return;
    Pack<T>* rest = records + (top + threadIdx.x) * stride + quads;
    *rest = {{target - f}};
    for (int g = 0; g < n_groups; g++, power *= position * position * position)
        rest[1 + g] = {{power, power * position, power * position * position}};
}

// The moments of a tile of `height` sorted rows; below each is the residual's. A thread takes one pair of quads.
// The rows that tile k shares with interval j go to `sums[k + j]`, which no other rows do.
// `plans` holds three lines of 64 for each block: the quads that it reads, and each thread's two places among those.
KERNEL __launch_bounds__(64) moments(const Pack<T>* records, Size quads, Size n_groups, const int* plans,
                                     const Size* starts, Size n_intervals, Size start, Size stop, Size height,
                                     Pack<T>* sums) {
    constexpr int Lines = 64 / Staged,
                  Depth = 4 * Lines;  // the rows that the threads copy at once, and those of a stage
    __shared__ Pack<T> stages[3][Depth][Staged];
    const int g = blockIdx.x % n_groups, stride = quads + 1 + n_groups, line = threadIdx.x / Staged,
              place = threadIdx.x % Staged;
    const int* plan = plans + blockIdx.x / n_groups * 192;
    const int first = plan[64 + threadIdx.x], second = plan[128 + threadIdx.x],
              quad = place ? plan[place] : quads + 1 + g;
    const Size tile = start / height + blockIdx.y, top = min(stop, (tile + 1) * height);
    for (Size j = count_up_to(starts, n_intervals, tile * height) - 1; starts[j] < top; j++) {
        const Size begin = max(starts[j], tile * height);
        const int n = min(starts[j + 1], top) - begin;
        const Pack<T>* source = records + (begin - start) * stride + quad;
        const auto start_stage = [&](int stage, int i) {
            for (int k = line; k < line + Depth && line < Lines && i < n; k += Lines)
                copy(&stages[stage][k][place], source + (i + k) * stride, i + k < n);
            end_copies();
        };
        Pack<T> sum[Group][4] = {};
        __syncthreads();
        start_stage(0, 0), start_stage(1, Depth);
#pragma unroll 1
        for (int i = 0, stage = 0; i < n; i += Depth, stage = (stage + 1) % 3) {
            await_copies<1>();
            start_stage((stage + 2) % 3, i + 2 * Depth);
#pragma unroll 4
            for (int k = 0; k < Depth; k++) {
                const Pack<T> a = stages[stage][k][first], b = stages[stage][k][second], w = stages[stage][k][0];
#pragma unroll
                for (int m = 0; m < Group; m++)
                    for (int r = 0; r < 4; r++)
                        for (int s = 0; s < 4; s++) sum[m][r].at[s] += w.at[m] * a.at[r] * b.at[s];
            }
        }
        const Size plane = (4 * quads + 1) * quads, left = plan[first];
        Pack<T>* out = sums + ((tile + j) * n_groups + g) * Group * plane + 4 * left * quads + plan[second];
#pragma unroll
        for (int m = 0; m < Group; m++)
            for (int r = 0; r < 4; r++)
                if (first && (left < quads || r == 0)) out[m * plane + r * quads] = sum[m][r];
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
