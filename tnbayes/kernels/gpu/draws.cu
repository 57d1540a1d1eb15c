// A thread for each row and draw. It takes eight components at a time, so that many loads are under way at once.
KERNEL evaluate_draws(const Size* __restrict__ first, const T* __restrict__ values, Size n_rows, Size n_columns,
                      Size width, const T* __restrict__ factors, const T* __restrict__ weights, Size dim, Size rank,
                      Size n_draws, double* out) {
    const Size row = thread_number() / n_draws, s = thread_number() % n_draws;
    if (row >= n_rows) return;
    T sum = 0;
    for (int r = 0; r < rank; r += 8) {
        T product[8];
        int place[8];
        for (int i = 0; i < 8; i++) {
            place[i] = min(Size(r + i), rank - 1) * n_draws + s;
            product[i] = r + i < rank ? weights[place[i]] : 0;
        }
        for (int p = 0; p < n_columns; p++) {
            const T* factor = factors + (p * dim + first[row * n_columns + p]) * rank * n_draws;
            T value[8] = {};
            for (int b = 0; b < width; b++, factor += rank * n_draws) {
                const T phi = values[(row * n_columns + p) * width + b];
                if (phi == 0) continue;  // as it is past the end of a narrower window
                for (int i = 0; i < 8; i++) value[i] += phi * factor[place[i]];
            }
            for (int i = 0; i < 8; i++) product[i] *= value[i];
        }
        for (int i = 0; i < 8; i++) sum += product[i];
    }
    out[thread_number()] = sum;
}
