// Enough of CUDA to run a kernel's text on the CPU. Each thread is a fibre, and one warp runs until it meets a barrier.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)

static struct {
    unsigned x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;

template <class T>
T min(T a, T b) {
    return a < b ? a : b;
}
template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
#define rsqrt(x) (1 / sqrt(x))

inline double normcdfinv(double u) {
    if (u > 0.5) return -normcdfinv(1 - u);
    double x = -sqrt(-2 * log(u));
    for (int i = 0; i < 8; i++) {  // Newton's method on the logarithm
        const double mass = erfc(-x / sqrt(2.0)) / 2;
        x -= log(mass / u) * mass * sqrt(2 * M_PI) * exp(x * x / 2);
    }
    return x;
}
inline float normcdfinvf(float u) { return normcdfinv(u); }

namespace cpu {
enum State { Runs, Shuffles, Waits, Done };
static jmp_buf home, fibres[1024];
static State states[1024];
static char lanes[2][32][16];
static unsigned n_fibres, turn;
static void (*body)();

static __attribute__((noinline)) void pause(State state) {
    states[threadIdx.x] = state;
    if (!_setjmp(fibres[threadIdx.x])) _longjmp(home, 1);
}

static void fibre() {
    for (;;) pause(Done), body();
}

static __attribute__((noinline)) void resume() {
    if (!_setjmp(home)) _longjmp(fibres[threadIdx.x], 1);
}

static __attribute__((noinline)) void add_fibre() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(1 << 16), 0, 1 << 16};
    makecontext(&context, fibre, 0);
    threadIdx.x = n_fibres++;
    if (!_setjmp(home)) setcontext(&context);
}

// False if only a part of a warp took part in a shuffle.
static bool run_block() {
    for (unsigned i = 0; i < blockDim.x; i++) states[i] = Runs;
    for (bool is_waiting = true; is_waiting;) {
        is_waiting = false;
        for (unsigned first = 0; first < blockDim.x; first += 32)
            for (int shuffling = 32; shuffling;) {
                shuffling = 0, turn ^= 1;
                for (unsigned i = first; i < first + 32; i++) {
                    if (states[threadIdx.x = i] != Done) resume();
                    shuffling += states[i] == Shuffles, is_waiting |= states[i] == Waits;
                }
                if (shuffling % 32) return false;
            }
    }
    return true;
}

// A code for each type of argument, as NumPy names it. A pointer's starts with a star.
inline const char* code(const float*) { return "*f4"; }
inline const char* code(const double*) { return "*f8"; }
inline const char* code(const unsigned char*) { return "*u1"; }
inline const char* code(const int*) { return "*i4"; }
inline const char* code(const long long*) { return "*i8"; }
template <class T>
const char* code(const T*) {
    const T pack = {};
    return code(&pack.at[0]);
}
inline const char* code(double) { return "f8"; }
inline const char* code(long long) { return "i8"; }
inline const char* code(unsigned long long) { return "u8"; }

template <class... A>
void describe(void (*)(A...), char* out) {
    ((strcat(out, code(A())), strcat(out, " ")), ...);
}

template <class T>
T next(const char*& arguments) {
    T value;
    memcpy(&value, arguments, 8), arguments += 8;
    return value;
}

template <class... A>
struct Call {
    Call(void (*kernel)(A...), A... values) { kernel(values...); }
};

template <class... A>
bool launch(void (*kernel)(A...), const unsigned* shape, const char* arguments) {
    static void (*held)(A...);
    static const char* held_arguments;
    held = kernel, held_arguments = arguments, gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], 1, 1};
    body = [] {
        const char* rest = held_arguments;
        Call<A...>{held, next<A>(rest)...};  // braces fix the order
    };
    while (n_fibres < blockDim.x) add_fibre();
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = gridDim.x; blockIdx.x--;)
                if (!run_block()) return false;
    return true;
}
}  // namespace cpu

inline void __syncthreads() { cpu::pause(cpu::Waits); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
    const unsigned turn = cpu::turn;
    memcpy(cpu::lanes[turn][threadIdx.x % 32], &value, sizeof value);
    cpu::pause(cpu::Shuffles);
    memcpy(&value, cpu::lanes[turn][lane], sizeof value);
    return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

#define EXPORT(name)                                                              \
    extern "C" void describe_##name(char* out) { cpu::describe(name, out); }      \
    extern "C" bool launch_##name(const unsigned* shape, const char* arguments) { \
        return cpu::launch(name, shape, arguments);                               \
    }
