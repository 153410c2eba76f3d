// The device's copy kernels. `make ptx` compiles this to kernels.ptx, which the crate embeds.
//
// A block moves a few tiles, each in two steps. It fetches the source's runs to shared memory as
// they lie, in aligned words of 16 bytes. Then each thread gathers a few items from there and writes
// them as one aligned word. Tables say where each item is, so the same two steps do transposes,
// channel shuffles, mirrors and steps. Odd sizes cost only at the ends of runs: the first and last
// loads take in a little too much, and the first and last stores go item by item.
//
// Every tile has the same shape: the last on an axis overlaps the one before it. The structures and
// limits are those of plan/gpu and launch.rs.

#include "numbers.cuh"

const u32 THREADS = 256, MAX_CUTS = 40, MAX_DIGITS = 10;
const u32 MAX_RUNS = 256, MAX_RUN = 1024, MAX_TILES = 8, TILE_BYTES = 22 << 10;
const u32 INLINE_BYTES = 256, WORD = 16;

struct Cut {
    u64 count, step, last;
    i64 strides[3];
};

struct Grid {
    u64 count;
    u32 from, to;
    Float8 formats[2];
    u32 casts, size, factor_size, rank;
    Cut cuts[MAX_CUTS];
};

struct Divisor {
    u32 by, inverse;

    INLINE u32 into(u32 x) const { return __umulhi(2 * x, inverse); }
};

struct Digit {
    i64 global, factor;
    int shared, skew;
    Divisor len;
};

struct Digits {
    u32 count, rank;
    Digit digits[MAX_DIGITS];
};

struct Tiling {
    Digits loads, stores, within;
    Divisor words, shares;
    u32 run, first, group, is_ragged, factors_vary, per_block;
};

struct alignas(16) Inputs {
    u32 inline_words[2 * INLINE_BYTES / 4], starts[2], count;
    i64 readable[2], inner[2];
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
        u32 outer = axis.len.into(number);
        int index = number - outer * axis.len.by;
        at = {at.global + index * axis.global, at.factor + index * axis.factor,
              at.shared + index * axis.shared + (index >> 3) * axis.skew};
        number = outer;
    }
    return at;
}

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Group {
    T items[N];
};

typedef Group<u32, 4> Word;

// A load from device memory that no thread writes. The tests' host build has no such instruction.
INLINE Word read_only(const Word* at) {
#ifdef __CUDACC__
    uint4 word = __ldg((const uint4*)at);
    return {{word.x, word.y, word.z, word.w}};
#else
    return *at;
#endif
}

// The source and the factors: in device memory, or in shared memory if they came with the launch.
struct Sources {
    const u8 *src, *factors;

    // They can be read after the next barrier.
    INLINE Sources(const u8* given_src, const u8* given_factors, const Inputs& inputs) {
        __shared__ Group<u32, 2 * INLINE_BYTES / 4> kept;
        const u8* bytes = (const u8*)&kept;
        src = given_src ? given_src : bytes + inputs.starts[0];
        factors = given_factors ? given_factors : bytes + INLINE_BYTES + inputs.starts[1];
        if (threadIdx.x < inputs.count) kept.items[threadIdx.x] = inputs.inline_words[threadIdx.x];
    }
};

// A group may hang over either end of a run of the destination, by less than this many items.
const int MARGIN = 8;

// An entry for each item in such a run, and zeros in the margins.
template <class T, u32 LEN> struct alignas(16) Table {
    T entries[MARGIN + LEN + MARGIN];

    INLINE T& operator[](int i) { return entries[MARGIN + i]; }

    template <int N, bool RAGGED> INLINE Group<T, N> from(int first) const {
        Group<T, N> group;
        if constexpr (RAGGED) {
#pragma unroll
            for (int i = 0; i < N; i++) group.items[i] = entries[MARGIN + first + i];
        } else {
            group = *(const Group<T, N>*)(entries + MARGIN + first);
        }
        return group;
    }
};

// Where a run starts. For a run of the source, `global` counts from its place in shared memory.
struct alignas(16) Run {
    i64 global;
    int shared, factor;
};

template <bool CASTS> struct alignas(16) Shared {
    u8 tile[TILE_BYTES];
    Table<short, MAX_RUN> within;
    Table<int, CASTS ? MAX_RUN : 0> factor_within;
    Run loads[MAX_RUNS], stores[MAX_RUNS];
    Origin origins[MAX_TILES];
};

// Brings a tile to shared memory. Its lowest run starts `phase` bytes into a word, at offset `lowest`.
// Only a tile at the EDGE of the source has words that must not be read whole.
template <bool EDGE>
INLINE void fetch(u8* tile, const Run* runs, const Tiling& t, const u8* src, i64 lowest, u32 phase,
                  const Inputs& inputs) {
    const int AT_ONCE = 4;
#pragma unroll 1
    for (u32 slot = threadIdx.x; slot < t.loads.count * t.words.by; slot += AT_ONCE * THREADS) {
        // All are asked for before any is needed, to keep enough bytes in flight.
        Word loaded[AT_ONCE];
        int targets[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            u32 own = slot + i * THREADS, number = t.words.into(own);
            Run run = runs[number < t.loads.count ? number : 0];
            u32 start = run.shared + phase, end = start + t.run;
            u32 to = start / WORD * WORD + (own - number * t.words.by) * WORD;
            i64 from = lowest - phase + run.global + to;
            bool is_needed = number < t.loads.count && to < end;
            bool is_cut = EDGE && (from < inputs.readable[0] || from + WORD > inputs.readable[1]);
            targets[i] = is_needed && !is_cut ? int(to) : -1;
            if (is_needed && !is_cut) loaded[i] = read_only((const Word*)(src + from));
            if (is_needed && is_cut) {
#pragma unroll 1
                for (u32 at = to < start ? start : to; at < to + WORD && at < end; at++) {
                    tile[at] = src[from + (at - to)];
                }
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (targets[i] >= 0) *(Word*)(tile + targets[i]) = loaded[i];
        }
    }
}

// One thread's share of a run of the destination: N items, from number `first` on.
template <int N, bool RAGGED> struct Share {
    Run run;
    u8* row;
    int first;
    u32 count;

    template <class T, class Memory>
    INLINE Group<T, N> gather(const Memory& shared, u32 phase) const {
        Group<short, N> offsets = shared.within.template from<N, RAGGED>(first);
        const u8* items = shared.tile + phase + run.shared;
        Group<T, N> group;
#pragma unroll
        for (int i = 0; i < N; i++) group.items[i] = *(const T*)(items + offsets.items[i]);
        return group;
    }

    template <class T> INLINE void store(Group<T, N> group) const {
        T* items = (T*)row + first;
        if (!RAGGED || (first >= 0 && first + N <= int(count))) {
            *(Group<T, N>*)items = group;
        } else {
#pragma unroll
            for (int i = 0; i < N; i++) {
                if (u32(first + i) < count) items[i] = group.items[i];
            }
        }
    }
};

// Calls `write` with each of this thread's shares of a tile, whose items have `size` bytes.
template <int N, bool RAGGED, class Write>
INLINE void for_shares(u8* dst, u32 size, const Run* runs, const Tiling& t, Write write) {
    u32 shift = size == 1 ? 0 : size == 2 ? 1 : 2;
    auto one = [&](u32 number, u32 column) {
        Run run = runs[number];
        u8* row = dst + run.global;
        int first = column * N - (RAGGED ? (u32(u64(row)) >> shift) % N : 0);
        write(Share<N, RAGGED>{run, row, first, t.within.count});
    };
    if (N == 1 || RAGGED) {
#pragma unroll 2
        for (u32 slot = threadIdx.x; slot < t.stores.count * t.shares.by; slot += THREADS) {
            u32 number = t.shares.into(slot);
            one(number, slot - number * t.shares.by);
        }
    } else {
        // A thread keeps to one place in the runs, so that it reads the table only once.
        u32 step = t.shares.into(THREADS), first = t.shares.into(threadIdx.x);
        u32 column = threadIdx.x - first * t.shares.by, end = first < step ? t.stores.count : 0;
#pragma unroll 2
        for (u32 number = first; number < end; number += step) one(number, column);
    }
}

template <class T, int N, bool RAGGED = false>
INLINE void move(u8* dst, const Shared<false>& shared, u32 phase, const Tiling& t) {
    for_shares<N, RAGGED>(dst, sizeof(T), shared.stores, t, [&](Share<N, RAGGED> share) {
        share.store(share.template gather<T>(shared, phase));
    });
}

INLINE void write(u8* dst, const u8*, const Shared<false>& shared, u32 phase, const Grid& grid,
                  const Tiling& t) {
    switch (1000 * grid.size + 10 * t.group + t.is_ragged) {
        case 1010: return move<u8, 1>(dst, shared, phase, t);
        case 1040: return move<u8, 4>(dst, shared, phase, t);
        case 1041: return move<u8, 4, true>(dst, shared, phase, t);
        case 1160: return move<u8, 16>(dst, shared, phase, t);
        case 2010: return move<u16, 1>(dst, shared, phase, t);
        case 2040: return move<u16, 4>(dst, shared, phase, t);
        case 2041: return move<u16, 4, true>(dst, shared, phase, t);
        case 2080: return move<u16, 8>(dst, shared, phase, t);
        case 4010: return move<u32, 1>(dst, shared, phase, t);
        case 4040: return move<u32, 4>(dst, shared, phase, t);
        case 4041: return move<u32, 4, true>(dst, shared, phase, t);
        case 8010: return move<u64, 1>(dst, shared, phase, t);
        default: return move<Word, 1>(dst, shared, phase, t);
    }
}

INLINE void cast(u8* dst, const u8* src, const u8* factors, const Grid& grid) {
    Number x = load(grid.from, grid.formats[0], src);
    if (grid.factor_size == 4) x = real((*(const Factors<float>*)factors)(x.as<float>()));
    if (grid.factor_size == 8) x = real((*(const Factors<double>*)factors)(x.as<double>()));
    store(grid.to, grid.formats[1], dst, x);
}

template <class D, class S, class Convert> INLINE Group<D, 4> map(Group<S, 4> x, Convert convert) {
    return {{D(convert(x.items[0])), D(convert(x.items[1])), D(convert(x.items[2])),
             D(convert(x.items[3]))}};
}

// The types of images and weights all fit a float, and go four at a time.
template <bool RAGGED>
INLINE void cast_floats(u8* dst, const u8* factors, const Shared<true>& shared, u32 phase,
                        const Grid& grid, const Tiling& t) {
    for_shares<4, RAGGED>(dst, grid.size, shared.stores, t, [&](Share<4, RAGGED> share) {
        auto same = [](float x) { return x; };
        auto decode = [&](u8 x) { return grid.formats[0].decode(x); };
        auto encode = [&](float x) { return grid.formats[1].encode(x); };
        Group<float, 4> x;
#define GATHER(T, convert) x = map<float>(share.template gather<T>(shared, phase), convert); break
        switch (grid.from) {
            case U8: GATHER(u8, same);
            case I8: GATHER(signed char, same);
            case U16: GATHER(u16, same);
            case I16: GATHER(short, same);
            case F8: GATHER(u8, decode);
            case F16: GATHER(u16, from_half);
            case BF16: GATHER(u16, from_brain);
            default: GATHER(float, same);
        }
        const u8* own = factors + share.run.factor;
        if (t.factors_vary) {
            Group<int, 4> at = shared.factor_within.from<4, RAGGED>(share.first);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                x.items[i] = Factors<float>(*(const Factors<float>*)(own + at.items[i]))(x.items[i]);
            }
        } else if (grid.factor_size) {
            x = map<float>(x, *(const Factors<float>*)own);
        }
        switch (grid.to) {
            case F8: return share.store(map<u8>(x, encode));
            case F16: return share.store(map<u16>(x, to_half));
            case BF16: return share.store(map<u16>(x, to_brain));
            default: return share.store(x);
        }
    });
}

INLINE void write(u8* dst, const u8* factors, const Shared<true>& shared, u32 phase,
                  const Grid& grid, const Tiling& t) {
    if (t.is_ragged) return cast_floats<true>(dst, factors, shared, phase, grid, t);
    if (t.group > 1) return cast_floats<false>(dst, factors, shared, phase, grid, t);
    for_shares<1, false>(dst, grid.size, shared.stores, t, [&](Share<1, false> share) {
        int from = shared.within.from<1, false>(share.first).items[0];
        int factor = shared.factor_within.from<1, false>(share.first).items[0];
        cast(share.row + share.first * grid.size, shared.tile + phase + share.run.shared + from,
             factors + share.run.factor + factor, grid);
    });
}

template <bool CASTS>
INLINE void tiles(u8* dst, Sources in, const Grid& grid, const Tiling& t, const Inputs& inputs) {
    __shared__ Shared<CASTS> shared;
    // Blocks that run together take neighbouring tiles, which share the cache lines at their edges.
    // The last warp finds them, since the first have the tables to fill.
    u32 thread = threadIdx.x, own = THREADS - 1 - thread;
    u64 number = blockIdx.x + u64(own) * gridDim.x;
    if (own < t.per_block && number < grid.count) shared.origins[own] = locate(grid, number);
    if (thread < t.loads.count) {
        Place at = locate(t.loads, thread);
        shared.loads[thread] = {at.global - at.shared, at.shared, 0};
    }
    if (thread < t.stores.count) {
        Place at = locate(t.stores, thread);
        shared.stores[thread] = {at.global, at.shared + int(t.first), int(at.factor)};
    }
    int margin = t.is_ragged ? MARGIN : 0;
    for (int i = int(thread) - margin; i < int(t.within.count) + margin; i += THREADS) {
        Place at = u32(i) < t.within.count ? locate(t.within, i) : Place{0, 0, 0};
        shared.within[i] = at.shared;
        if (CASTS) shared.factor_within[i] = at.factor;
    }
#pragma unroll 1
    for (u32 i = 0; i < t.per_block && blockIdx.x + u64(i) * gridDim.x < grid.count; i++) {
        __syncthreads();
        i64 lowest = shared.origins[i].src - t.first;
        u32 phase = u32(u64(in.src) + lowest) % WORD;
        if (lowest >= inputs.inner[0] && lowest < inputs.inner[1]) {
            fetch<false>(shared.tile, shared.loads, t, in.src, lowest, phase, inputs);
        } else {
            fetch<true>(shared.tile, shared.loads, t, in.src, lowest, phase, inputs);
        }
        __syncthreads();
        Origin at = shared.origins[i];
        write(dst + at.dst, in.factors + at.factor, shared, phase, grid, t);
    }
}

// Four blocks to a multiprocessor leave each thread 64 registers.
#define KERNEL(name)                                                                       \
    extern "C" __global__ void __launch_bounds__(THREADS, 4)                               \
        name(u8* __restrict__ dst, const u8* src, const u8* factors, const Grid grid,      \
             const Tiling tiling, const Inputs inputs)

KERNEL(move_tiles) { tiles<false>(dst, Sources(src, factors, inputs), grid, tiling, inputs); }

KERNEL(cast_tiles) { tiles<true>(dst, Sources(src, factors, inputs), grid, tiling, inputs); }

// The fallback: each thread finds its own items.
KERNEL(items) {
    Sources in(src, factors, inputs);
    __syncthreads();
    u64 threads = u64(gridDim.x) * THREADS;
    for (u64 i = u64(blockIdx.x) * THREADS + threadIdx.x; i < grid.count; i += threads) {
        Origin at = locate(grid, i);
        u8* to = dst + at.dst;
        const u8* from = in.src + at.src;
        switch (grid.casts ? 0 : grid.size) {
            case 0: cast(to, from, in.factors + at.factor, grid); break;
            case 1: *to = *from; break;
            case 2: *(u16*)to = *(const u16*)from; break;
            case 4: *(u32*)to = *(const u32*)from; break;
            case 8: *(u64*)to = *(const u64*)from; break;
            default: *(Word*)to = *(const Word*)from;
        }
    }
}
