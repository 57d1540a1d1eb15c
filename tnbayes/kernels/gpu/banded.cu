// A left-looking Cholesky factorisation within the band, in panels of 32 rows. T is the precision of the band.
// A panel holds `tiles` tiles of 32 x 32, from its diagonal on. Each system has `length` unknowns, (i, r) in one
// number.

struct System {
    const T* band;
    const double *prior, *present;
    int dim, rank, padded_rank, width, reach, length, offset;
    double jitter;

    // Of `A + prior`, on or above the diagonal. Past the end, the matrix is the identity.
    __device__ double entry(int row, int column) const {
        if (column >= length || column < row) return row == column;
        const int i = (offset + row) / rank, r = row % rank, j = column / rank - row / rank, s = column % rank;
        if (j >= width) return 0;
        const double value = band[((Size(i) * padded_rank + r) * width + j) * padded_rank + s];
        return value * (row == column ? 1 + jitter : 1) +
               (r == s && j < reach ? prior[(Size(r) * dim + i) * reach + j] : 0);
    }

    // Of `prior present`. A null `present` is 0.
    __device__ double pull(int row) const {
        const int i = (offset + row) / rank, r = row % rank;
        double sum = 0;
        for (int j = max(1 - reach, -i); present && j < min(reach, dim - i); j++)
            sum += prior[(Size(r) * dim + i + min(j, 0)) * reach + max(j, -j)] * present[offset + row + j * rank];
        return sum;
    }
};

// Panel k of every system. Each block factors the diagonal tile D, and carries one other tile X along; the block of
// the diagonal itself carries the right side. A thread has four rows of one column of both.
KERNEL __launch_bounds__(256) factorise(const T* band, const T* right, const double* priors, const double* present,
                                        Size dim, Size rank, Size padded_rank, Size width, Size reach, Size length,
                                        double jitter, Size k, double* root, double* half, double* evidence) {
    __shared__ __align__(16) double above[32][32], beside[32][32];
    __shared__ double diagonal[32];
    const int systems = dim * rank / length, panels = (length + 31) / 32, tiles = gridDim.y, tile = blockIdx.y;
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 4, top = 32 * k;
    const System system = {band,
                           priors + blockIdx.x / systems * rank * dim * reach,
                           present,
                           int(dim),
                           int(rank),
                           int(padded_rank),
                           int(width),
                           int(reach),
                           int(length),
                           int(blockIdx.x % systems * length),
                           jitter};
    const Size stride = 32 * tiles;
    root += Size(blockIdx.x) * panels * 32 * stride, half += blockIdx.x * length, evidence += blockIdx.x * length;
    if (k + tile >= panels) return;

    double d[4], x[4];
    for (int i = 0; i < 4; i++) {
        const int row = top + first + i, unknown = system.offset + row;
        d[i] = system.entry(row, top + lane);
        if (first + i == lane) diagonal[lane] = d[i];
        if (tile) x[i] = system.entry(row, top + 32 * tile + lane);
        else x[i] = row < length ? right[Size(unknown / rank) * padded_rank + unknown % rank] - system.pull(row) : 0;
    }
    for (int back = min(tiles - 1, int(k)); back; back--) {
        for (int i = 0; i < 4; i++) {
            const int row = top - 32 * back + first + i;
            const double* source = root + row * stride + 32 * back + lane;
            above[first + i][lane] = *source;
            beside[first + i][lane] = tile == 0 ? half[row] : back + tile < tiles ? source[32 * tile] : 0;
        }
        __syncthreads();
#pragma unroll 8
        for (int r = 0; r < 32; r++)
            for (int i = 0; i < 4; i++) {
                d[i] -= above[r][first + i] * above[r][lane];
                x[i] -= above[r][first + i] * beside[r][lane];
            }
        __syncthreads();
    }
#pragma unroll 4
    for (int r = 0; r < 32; r++) {
        if (r / 4 == first / 4) above[r][lane] = d[r % 4], beside[r][lane] = x[r % 4];
        __syncthreads();
        if (first + 3 < r) continue;
        // Only rounding can leave less of a pivot than the jitter. That direction is then left out.
        const double pivot = above[r][r] < 0.5 * jitter * diagonal[r] ? diagonal[r] : above[r][r],
                     inverse = rsqrt(pivot);
        const double own = lane == r ? pivot * inverse : above[r][lane] * inverse, other = beside[r][lane] * inverse;
        for (int i = 0; i < 4; i++) {
            const double share = above[r][first + i] * inverse;
            if (first + i == r) d[i] = own, x[i] = other;
            else if (first + i > r) d[i] -= share * own, x[i] -= share * other;
        }
    }
    for (int i = 0; i < 4; i++) {
        const int row = top + first + i;
        root[row * stride + 32 * tile + lane] = tile ? x[i] : lane < first + i ? 0 : d[i];
        if (tile == 0 && lane == first + i && row < length) {
            const double energy = present ? system.pull(row) * present[system.offset + row] : 0;
            half[row] = x[i], evidence[row] = 0.5 * (x[i] * x[i] - energy) - log(d[i]);
        }
    }
}

// A block for each system, and in it a warp for each row of a panel.
KERNEL __launch_bounds__(1024) substitute(const double* root, const double* half, Size length, Size tiles,
                                          double* out) {
    __shared__ double triangle[32][33], rest[32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, panels = (length + 31) / 32;
    root += Size(blockIdx.x) * panels * 1024 * tiles, half += blockIdx.x * length, out += blockIdx.x * length;
    for (int top = 32 * (panels - 1); top >= 0; top -= 32) {
        const double* row = root + (top + warp) * 32 * tiles;
        const int end = min(32 * tiles, length - top);
        const double side = top + warp < length ? half[top + warp] : 0;
        triangle[warp][lane] = row[lane];
        double known = 0;
#pragma unroll 4
        for (int s = 32 + lane; s < end; s += 32) known += row[s] * out[top + s];
        known = lane_sum(known);
        if (lane == 0) rest[warp] = side - known;
        __syncthreads();
        if (warp == 0) {
            const double inverse = 1 / triangle[lane][lane];
            double value = rest[lane] * inverse;
#pragma unroll
            for (int r = 31; r; r--) {
                const double solved = __shfl_sync(~0u, value, r);
                if (lane < r) value -= triangle[lane][r] * inverse * solved;
            }
            if (top + lane < length) out[top + lane] = value;
        }
        __syncthreads();
    }
}
