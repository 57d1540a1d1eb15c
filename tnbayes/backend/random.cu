// Philox4x64-10 (Salmon et al. 2011), word for word as `numpy.random.Philox` gives it. T is the output's type.

typedef unsigned long long Word;

__device__ inline double quantile(double u, double) { return normcdfinv(u); }

// Near 1, float32 would lose the digits that the upper tail depends on.
__device__ inline float quantile(double u, float) {
    const float lower = normcdfinvf(float(u < 0.5 ? u : 1 - u));
    return u < 0.5 ? lower : -lower;
}

// A thread makes four words, and turns those from position `start` on into uniform or normal values.
KERNEL draw(Word key0, Word key1, Size step, Size chain, Size purpose, Size start, Size size, Size is_normal, T* out) {
    const Size block = start / 4 + thread_number();
    Word a = block + 1, b = step, c = chain, d = purpose;  // NumPy advances the counter before it uses it
    const Word first = 0xD2E7470EE14C6C93, second = 0xCA5A826395121157;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        const Word high = __umul64hi(a, first), low = a * first;
        a = __umul64hi(c, second) ^ b ^ key0, b = c * second, c = high ^ d ^ key1, d = low;
        key0 += 0x9E3779B97F4A7C15, key1 += 0xBB67AE8584CAA73B;
    }
    const Word words[] = {a, b, c, d};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const Size position = 4 * block + i - start;
        const double u = (double(words[i] >> 12) + 0.5) * 0x1p-52;
        if (0 <= position && position < size) out[position] = is_normal ? quantile(u, T()) : T(u);
    }
}
