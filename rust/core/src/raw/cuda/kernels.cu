// The device's copy kernels. `make ptx` compiles this to kernels.ptx, which the crate embeds.
//
// A block moves a few tiles, each in two steps. It fetches the source's runs to shared memory as
// they lie, in the widest words that their addresses allow. Then each thread gathers a few items
// from there and writes them as one word. Tables say where each item is, so the same two steps do
// transposes, channel shuffles, mirrors and steps. Every tile has the same shape: the last on an
// axis overlaps the one before it. The structures and limits are those of plan/gpu.

#include "numbers.cuh"

const u32 THREADS = 256, MAX_CUTS = 40, MAX_DIGITS = 10;
const u32 MAX_RUNS = 256, MAX_RUN = 1024, MAX_TILES = 8, TILE_BYTES = 20 << 10;

struct Cut {
    u64 count, step, last;
    i64 strides[3];
};

struct Grid {
    u64 count;
    u32 from, to, size, factor_size, rank;
    Cut cuts[MAX_CUTS];
};

struct Digit {
    i64 global, factor;
    int shared, skew;
    u32 len;
};

struct Digits {
    u32 count, rank;
    Digit digits[MAX_DIGITS];
};

struct Tiling {
    Digits loads, stores, within;
    u32 head, words, tail, width, phase, first, group, per_block;
};

// Offsets in the destination, the source and the factors.
struct Origin {
    i64 dst, src, factor;
};

INLINE Origin locate(const Grid& grid, u64 number) {
    Origin at = {0, 0, 0};
#pragma unroll 1
    for (u32 i = 0; i < grid.rank; i++) {
        const Cut& cut = grid.cuts[i];
        u64 outer = number / cut.count, start = (number - outer * cut.count) * cut.step;
        i64 index = start < cut.last ? start : cut.last;
        at = {at.dst + index * cut.strides[0], at.src + index * cut.strides[1],
              at.factor + index * cut.strides[2]};
        number = outer;
    }
    return at;
}

struct Place {
    i64 global, factor;
    int shared;
};

INLINE Place locate(const Digits& axes, u32 number) {
    Place at = {0, 0, 0};
#pragma unroll 1
    for (u32 i = 0; i < axes.rank; i++) {
        const Digit& axis = axes.digits[i];
        int index = number % axis.len;
        at = {at.global + index * axis.global, at.factor + index * axis.factor,
              at.shared + index * axis.shared + (index >> 3) * axis.skew};
        number /= axis.len;
    }
    return at;
}

// Exact while the dividend times the divisor is below 2^31.
struct Divisor {
    u32 by, inverse;
    INLINE Divisor(u32 by) : by(by), inverse(0x80000000u / by + 1) {}
    INLINE u32 into(u32 x) const { return u64(x) * inverse >> 31; }
};

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Group {
    T items[N];
};

typedef Group<u32, 4> Widest;

struct Runs {
    i64 global[MAX_RUNS];
    int shared[MAX_RUNS];
};

template <bool CASTS> struct alignas(16) Shared {
    u8 tile[TILE_BYTES];
    short within[MAX_RUN];
    int factor_within[CASTS ? MAX_RUN : 4];
    i64 factor_runs[CASTS ? MAX_RUNS : 1];
    Runs loads, stores;
    Origin origins[MAX_TILES];
};

// Brings `count` words of each run, from its byte `first` on, to shared memory.
template <class Word, int AT_ONCE>
INLINE void fetch(u8* tile, const u8* src, const Runs& runs, u32 nruns, u32 first, u32 count) {
    if (count == 0) return;
    Divisor words(count);
#pragma unroll 1
    for (u32 slot = threadIdx.x; slot < nruns * count; slot += AT_ONCE * THREADS) {
        // All are asked for before any is needed, to keep enough bytes in flight.
        Word loaded[AT_ONCE];
        int targets[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            u32 own = slot + i * THREADS, run = words.into(own);
            u32 at = first + (own - run * count) * sizeof(Word);
            targets[i] = run < nruns ? runs.shared[run] + int(at) : -1;
            if (run < nruns) loaded[i] = *(const Word*)(src + runs.global[run] + at);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (targets[i] >= 0) *(Word*)(tile + targets[i]) = loaded[i];
        }
    }
}

// Calls `write` with each group of N items: the number of its run, and of its first item in that.
template <int N, class Write> INLINE void for_groups(const Tiling& tiling, Write write) {
    Divisor groups(tiling.within.count / N);
#pragma unroll 2
    for (u32 slot = threadIdx.x; slot < tiling.stores.count * groups.by; slot += THREADS) {
        u32 run = groups.into(slot);
        write(run, (slot - run * groups.by) * N);
    }
}

template <class T, int N, class Memory>
INLINE Group<T, N> gather(const Memory& shared, u32 run, u32 first) {
    const u8* items = shared.tile + shared.stores.shared[run];
    Group<short, N> offsets = *(const Group<short, N>*)(shared.within + first);
    Group<T, N> group;
#pragma unroll
    for (int i = 0; i < N; i++) group.items[i] = *(const T*)(items + offsets.items[i]);
    return group;
}

template <class T, int N> INLINE void move(u8* dst, const Shared<false>& shared, const Tiling& t) {
    for_groups<N>(t, [&](u32 run, u32 first) {
        T* row = (T*)(dst + shared.stores.global[run]);
        *(Group<T, N>*)(row + first) = gather<T, N>(shared, run, first);
    });
}

INLINE void write(u8* dst, const u8*, const Shared<false>& shared, const Grid& grid,
                  const Tiling& t) {
    switch (100 * grid.size + t.group) {
        case 101: return move<u8, 1>(dst, shared, t);
        case 104: return move<u8, 4>(dst, shared, t);
        case 116: return move<u8, 16>(dst, shared, t);
        case 201: return move<u16, 1>(dst, shared, t);
        case 204: return move<u16, 4>(dst, shared, t);
        case 401: return move<u32, 1>(dst, shared, t);
        case 404: return move<u32, 4>(dst, shared, t);
        case 801: return move<u64, 1>(dst, shared, t);
        default: return move<Widest, 1>(dst, shared, t);
    }
}

INLINE void cast(u8* dst, const u8* src, const u8* factors, const Grid& grid) {
    Number x = load(grid.from, src);
    if (grid.factor_size == 4) x = real(scaled(x.as<float>(), factors));
    if (grid.factor_size == 8) x = real(scaled(x.as<double>(), factors));
    store(grid.to, dst, x);
}

template <class D, class S, class Convert> INLINE Group<D, 4> map(Group<S, 4> x, Convert convert) {
    return {{D(convert(x.items[0])), D(convert(x.items[1])), D(convert(x.items[2])),
             D(convert(x.items[3]))}};
}

INLINE void write(u8* dst, const u8* factors, const Shared<true>& shared,
                  const Grid& grid, const Tiling& tiling) {
    if (tiling.group == 1) {
        return for_groups<1>(tiling, [&](u32 run, u32 i) {
            cast(dst + shared.stores.global[run] + i * grid.size,
                 shared.tile + shared.stores.shared[run] + shared.within[i],
                 factors + shared.factor_runs[run] + shared.factor_within[i], grid);
        });
    }
    // The types of image batches all fit a float, and go four at a time.
    for_groups<4>(tiling, [&](u32 run, u32 first) {
        auto same = [](float x) { return x; };
        Group<float, 4> x;
        switch (grid.from) {
            case U8: x = map<float>(gather<u8, 4>(shared, run, first), same); break;
            case U16: x = map<float>(gather<u16, 4>(shared, run, first), same); break;
            case I16: x = map<float>(gather<short, 4>(shared, run, first), same); break;
            case F16: x = map<float>(gather<u16, 4>(shared, run, first), from_half); break;
            case BF16: x = map<float>(gather<u16, 4>(shared, run, first), from_brain); break;
            default: x = gather<float, 4>(shared, run, first);
        }
        if (grid.factor_size) {
            const u8* own = factors + shared.factor_runs[run];
            Group<int, 4> at = *(const Group<int, 4>*)(shared.factor_within + first);
#pragma unroll
            for (int i = 0; i < 4; i++) x.items[i] = scaled(x.items[i], own + at.items[i]);
        }
        u8* out = dst + shared.stores.global[run] + first * grid.size;
        switch (grid.to) {
            case F16: *(Group<u16, 4>*)out = map<u16>(x, to_half); break;
            case BF16: *(Group<u16, 4>*)out = map<u16>(x, to_brain); break;
            default: *(Group<float, 4>*)out = x;
        }
    });
}

template <bool CASTS>
INLINE void tiles(u8* dst, const u8* src, const u8* factors, const Grid& grid, const Tiling& t) {
    __shared__ Shared<CASTS> shared;
    // Blocks that run together take neighbouring tiles, which share the cache lines at their edges.
    u32 thread = threadIdx.x;
    u64 number = blockIdx.x + u64(thread) * gridDim.x;
    if (thread < t.per_block && number < grid.count) shared.origins[thread] = locate(grid, number);
    if (thread < t.loads.count) {
        Place at = locate(t.loads, thread);
        shared.loads.global[thread] = at.global;
        shared.loads.shared[thread] = at.shared + t.phase;
    }
    if (thread < t.stores.count) {
        Place at = locate(t.stores, thread);
        shared.stores.global[thread] = at.global;
        shared.stores.shared[thread] = at.shared + t.phase + t.first;
        if (CASTS) shared.factor_runs[thread] = at.factor;
    }
    for (u32 i = thread; i < t.within.count; i += THREADS) {
        Place at = locate(t.within, i);
        shared.within[i] = at.shared;
        if (CASTS) shared.factor_within[i] = at.factor;
    }
#pragma unroll 1
    for (u32 i = 0; i < t.per_block && blockIdx.x + u64(i) * gridDim.x < grid.count; i++) {
        __syncthreads();
        const u8* lowest = src + shared.origins[i].src - t.first;
#define FETCH(Word, at_once, first, words) \
    fetch<Word, at_once>(shared.tile, lowest, shared.loads, t.loads.count, first, words)
        switch (t.width) {
            case 1: FETCH(u8, 4, t.head, t.words); break;
            case 2: FETCH(u16, 4, t.head, t.words); break;
            case 4: FETCH(u32, 8, t.head, t.words); break;
            case 8: FETCH(u64, 4, t.head, t.words); break;
            default: FETCH(Widest, 4, t.head, t.words);
        }
        FETCH(u8, 1, 0, t.head);
        FETCH(u8, 1, t.head + t.words * t.width, t.tail);
        __syncthreads();
        Origin at = shared.origins[i];
        write(dst + at.dst, factors + at.factor, shared, grid, t);
    }
}

// Four blocks to a multiprocessor leave each thread 64 registers.
#define KERNEL(name)                                           \
    extern "C" __global__ void __launch_bounds__(THREADS, 4)   \
        name(u8* __restrict__ dst, const u8* __restrict__ src, \
             const u8* __restrict__ factors, const Grid grid, const Tiling tiling)

KERNEL(move_tiles) { tiles<false>(dst, src, factors, grid, tiling); }

KERNEL(cast_tiles) { tiles<true>(dst, src, factors, grid, tiling); }

// The fallback: each thread finds its own items.
KERNEL(items) {
    u64 threads = u64(gridDim.x) * THREADS;
    for (u64 i = u64(blockIdx.x) * THREADS + threadIdx.x; i < grid.count; i += threads) {
        Origin at = locate(grid, i);
        u8* to = dst + at.dst;
        const u8* from = src + at.src;
        switch (grid.from != grid.to || grid.factor_size ? 0 : grid.size) {
            case 0: cast(to, from, factors + at.factor, grid); break;
            case 1: *to = *from; break;
            case 2: *(u16*)to = *(const u16*)from; break;
            case 4: *(u32*)to = *(const u32*)from; break;
            case 8: *(u64*)to = *(const u64*)from; break;
            default: *(Widest*)to = *(const Widest*)from;
        }
    }
}
