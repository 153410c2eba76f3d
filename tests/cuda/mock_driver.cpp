// A stand-in for libcuda that runs the real kernels.cu on the CPU, and is stricter than a GPU.
//
// - Device memory faults if the host touches it, and has a guard page on each side.
// - A misaligned access, or an index outside a table, traps: see the compiler's flags.
// - Work runs only when it is waited for, and the default stream's before any other's.
// - A block's threads are coroutines, whose order is turned round at every barrier.
// - Waiting spoils a graph's capture, as do allocating and freeing unless the thread has relaxed that.
// - It counts what would be slow, in `mock_counts`.
//
// It says nothing about speed, nor about the PTX or the real driver.

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

struct { unsigned x; } threadIdx, blockIdx, gridDim;

// A suspended coroutine. swapcontext would make a system call at every switch.
typedef void* Suspended[5];
Suspended scheduler, threads[256];

[[gnu::noinline]] void resume(Suspended other) { __builtin_longjmp(other, 1); }

[[gnu::noinline]] void switch_to(Suspended other, Suspended own) {
    if (!__builtin_setjmp(own)) resume(other);
}

void __syncthreads() { switch_to(scheduler, threads[threadIdx.x]); }

template <class To, class From> To bits(From x) {
    To result;
    memcpy(&result, &x, sizeof result);
    return result;
}

float __uint_as_float(unsigned x) { return bits<float>(x); }
unsigned __float_as_uint(float x) { return bits<unsigned>(x); }
unsigned __umulhi(unsigned long a, unsigned b) { return a * b >> 32; }
float from_half(unsigned short x) { return bits<_Float16>(x); }
unsigned short to_half(float x) { return bits<unsigned short>(_Float16(x)); }

}  // namespace

#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#include "kernels.cu"

namespace {

enum {
    OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
    ALREADY_ENABLED = 704, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED
};
enum { HOST = 1, DEVICE, UNIFIED = 4, RELAXED = 2 };
const u64 PAGE = 1 << 16, CAPACITY = 1ull << 34;
const int DEVICES = 2;

struct Allocation {
    u64 size;
    long device, context;
};

std::mutex lock;
std::map<u64, Allocation> allocations;
// For each device, the default stream's work and that of all other streams.
std::vector<std::function<void()>> queues[DEVICES][2];
thread_local std::vector<long> contexts;
thread_local unsigned capture_mode;
u64 used;
bool is_active[DEVICES];
enum { NOT_CAPTURING, CAPTURING, SPOILED } capture;
// The end of each run of pinned memory, by its start.
std::map<u64, u64> pinned;
std::set<std::pair<long, long>> peers;

// In the order of `COUNTS` in driver.py.
struct Counts {
    u64 waits, allocations, launches, copies, bus_bytes, pageable_bytes, indirect_bytes;
};

#define ENTER                                     \
    std::lock_guard<std::mutex> guard(lock);      \
    if (contexts.empty()) return INVALID_CONTEXT; \
    long device = contexts.back() % DEVICES

u64 pages(u64 size) { return (size + PAGE - 1) / PAGE * PAGE; }

std::pair<const u64, Allocation>* find(u64 address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    return --after, address < after->first + after->second.size ? &*after : nullptr;
}

// Queues work that can reach the allocations at `addresses`, and no others.
int queue(long device, void* stream, std::vector<u64> addresses, std::function<void()> work) {
    queues[device][stream != nullptr].push_back([=] {
        for (int access : {PROT_READ | PROT_WRITE, PROT_NONE}) {
            for (u64 address : addresses) {
                if (auto* at = find(address)) mprotect((void*)at->first, at->second.size, access);
            }
            if (access != PROT_NONE) work();
        }
    });
    return OK;
}

bool is_pinned(u64 address) {
    auto after = pinned.upper_bound(address);
    return after != pinned.begin() && address < (--after)->second;
}

// Does a device's work: on that many of its streams.
int run(long device, int streams = 2) {
    for (int i = 0; i < streams; i++) {
        for (auto& work : queues[device][i]) work();
        queues[device][i].clear();
    }
    return OK;
}

bool spoils_capture() { return capture && (capture = SPOILED); }

#define REFUSE_DURING_CAPTURE \
    if (capture_mode != RELAXED && spoils_capture()) return CAPTURE_UNSUPPORTED

struct PitchedEnd {
    u64 corner[2];
    unsigned type;
    u64 host, address, array, pitch;
};

struct Pitched {
    PitchedEnd src, dst;
    u64 width, height;
};

std::function<void()> kernel;
bool finished;

// Starts a thread that runs one kernel after another, each when it is resumed.
void start_thread() {
    static char stacks[THREADS][32 << 10];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, sizeof *stacks};
    makecontext(&context, [] { for (;;) __syncthreads(), kernel(), finished = true; }, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_block() {
    for (static u32 started; started < THREADS; started++) threadIdx.x = started, start_thread();
    for (u32 phase = 0, done = 0; done == 0; phase++) {
        for (u32 i = 0; i < THREADS; i++, done += finished) {
            threadIdx.x = phase % 2 ? THREADS - 1 - i : i, finished = false;
            switch_to(threads[threadIdx.x], scheduler);
        }
        // Some threads have missed a barrier.
        if (done % THREADS) abort();
    }
}

typedef void Kernel(u8*, const u8*, const u8*, Grid, Tiling, Inputs);

}  // namespace

extern "C" {

// What the last launch was, for the tests: whether tiled, and the bytes in a store.
u32 mock_last_launch[2];
Counts mock_counts;

int cuInit(unsigned) { return OK; }

int cuGetErrorString(int error, const char** text) {
    return *text = error == OUT_OF_MEMORY ? "out of memory" : "invalid argument", OK;
}

int cuDeviceGet(int* device, int ordinal) {
    return *device = ordinal, ordinal < DEVICES ? OK : INVALID_DEVICE;
}

int cuDeviceGetCount(int* count) { return *count = DEVICES, OK; }
int cuDevicePrimaryCtxRetain(long* context, int device) {
    return is_active[device] = true, *context = device + 1, OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned*, int* active) {
    return *active = is_active[device], OK;
}

int cuCtxEnablePeerAccess(long peer, unsigned) {
    ENTER;
    return peers.insert({device, peer - 1}).second ? OK : ALREADY_ENABLED;
}

int cuCtxCreate_v2(long* context, unsigned, int device) {
    return contexts.push_back(DEVICES + device), *context = contexts.back() + 1, OK;
}

int cuCtxPushCurrent_v2(long context) { return contexts.push_back(context - 1), OK; }
int cuCtxPopCurrent_v2(long*) { return contexts.pop_back(), OK; }
int cuStreamCreate(long* stream, unsigned) { return *stream = 3, OK; }
int cuStreamBeginCapture_v2(void*, unsigned) { return capture = CAPTURING, OK; }
int cuStreamEndCapture(void*, long*) {
    return std::exchange(capture, NOT_CAPTURING) == CAPTURING ? OK : CAPTURE_INVALIDATED;
}

int cuThreadExchangeStreamCaptureMode(unsigned* mode) { return std::swap(*mode, capture_mode), OK; }

int cuMemHostRegister_v2(u64 start, u64 size, unsigned) {
    ENTER;
    REFUSE_DURING_CAPTURE;
    return pinned[start] = start + size, mock_counts.allocations++, OK;
}

int cuMemHostUnregister(u64 start) {
    ENTER;
    REFUSE_DURING_CAPTURE;
    return pinned.erase(start) ? OK : INVALID_VALUE;
}

int cuMemGetInfo_v2(u64* free, u64* total) {
    return *free = CAPACITY - used, *total = CAPACITY, OK;
}

int cuCtxGetDevice(int* ordinal) {
    ENTER;
    return *ordinal = device, OK;
}

int cuCtxSynchronize() {
    ENTER;
    mock_counts.waits++;
    return spoils_capture() ? CAPTURE_UNSUPPORTED : run(device);
}

int cuStreamSynchronize(void* stream) {
    ENTER;
    mock_counts.waits++;
    return run(device, stream ? 2 : 1);
}

int cuMemAlloc_v2(u64* address, u64 size) {
    ENTER;
    REFUSE_DURING_CAPTURE;
    // A single byte is how a release waits.
    mock_counts.allocations += size > 1;
    if (size == 0) return INVALID_VALUE;
    if (size > CAPACITY - used) return OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = u64(mmap(nullptr, pages(size) + 2 * PAGE, PROT_NONE, flags, -1, 0)) + PAGE;
    allocations[*address] = {size, device, contexts.back() + 1}, used += size;
    // New memory is not zero.
    u64 first = *address;
    return queue(device, nullptr, {first}, [=] { if (find(first)) *(u8*)first = 0xa5; });
}

int cuMemAllocManaged(u64* address, u64 size, unsigned) { return cuMemAlloc_v2(address, size); }

// Like the real one, it first does all the device's work.
int cuMemFree_v2(u64 address) {
    std::lock_guard<std::mutex> guard(lock);
    REFUSE_DURING_CAPTURE;
    run(allocations.at(address).device);
    u64 size = allocations.at(address).size;
    allocations.erase(address), used -= size;
    return munmap((void*)(address - PAGE), pages(size) + 2 * PAGE);
}

int cuPointerGetAttribute(void* value, int attribute, u64 address) {
    std::lock_guard<std::mutex> guard(lock);
    auto* at = find(address);
    if (at && attribute == 1) return *(long*)value = at->second.context, OK;
    if (attribute == 2 && (at || is_pinned(address))) return *(int*)value = at ? DEVICE : HOST, OK;
    if (attribute == 11 && is_pinned(address)) {
        return *(u64*)value = (--pinned.upper_bound(address))->first, OK;
    }
    if (at && attribute == 9) return *(int*)value = at->second.device, OK;
    return INVALID_VALUE;
}

int cuMemsetD8Async(u64 address, u8 value, u64 size, void* stream) {
    ENTER;
    return queue(device, stream, {address}, [=] {
        // Dropping whole pages clears them without committing gigabytes.
        u64 whole = value || address % PAGE ? 0 : size / PAGE * PAGE;
        madvise((void*)address, whole, MADV_DONTNEED);
        memset((u8*)address + whole, value, size - whole);
    });
}

int cuMemsetD8_v2(u64 address, u8 value, u64 size) {
    return cuMemsetD8Async(address, value, size, nullptr);
}

static int copy(const Pitched& rows, void* stream, bool is_async) {
    ENTER;
    u64 dst = rows.dst.address, src = rows.src.address, bytes = rows.width * rows.height;
    auto *to = find(dst), *from = find(src);
    mock_counts.copies++;
    if (to && from && to->second.device != from->second.device) {
        if (!peers.count({to->second.device, from->second.device})) {
            mock_counts.indirect_bytes += bytes;
        }
    } else if (!to || !from) {
        mock_counts.bus_bytes += bytes;
        if (!is_pinned(to ? src : dst)) mock_counts.pageable_bytes += bytes;
    }
    queue(device, stream, {dst, src}, [=] {
        for (u64 i = 0; i < rows.height; i++) {
            memcpy((u8*)dst + i * rows.dst.pitch, (u8*)src + i * rows.src.pitch, rows.width);
        }
    });
    // A synchronous copy has finished with the host's memory when it returns.
    return is_async || (to && from) ? OK : run(device, 1);
}

static Pitched one_run(u64 dst, u64 src, u64 size) {
    return {{.address = src}, {.address = dst}, size, 1};
}

int cuMemcpy(u64 dst, u64 src, u64 size) { return copy(one_run(dst, src, size), nullptr, false); }
int cuMemcpyPeer(u64 dst, long, u64 src, long, u64 size) { return cuMemcpy(dst, src, size); }
int cuMemcpyAsync(u64 dst, u64 src, u64 size, void* stream) {
    return copy(one_run(dst, src, size), stream, true);
}

int cuMemcpy2DUnaligned_v2(const Pitched* rows) {
    for (const PitchedEnd& end : {rows->src, rows->dst}) {
        if (end.type != UNIFIED || end.pitch < rows->width || end.pitch >> 31) return INVALID_VALUE;
    }
    return copy(*rows, nullptr, false);
}

int cuModuleLoadData(const char** module, const char* ptx) { return *module = ptx, OK; }

int cuModuleGetFunction(Kernel** function, const char* ptx, const char* name) {
    std::map<std::string, Kernel*> all = {
        {"move_tiles", move_tiles}, {"cast_tiles", cast_tiles}, {"items", items}};
    // The host's structures must be the sizes that the PTX has.
    std::string declared = name + std::string("_param_");
    bool agrees = strstr(ptx, (declared + "3[" + std::to_string(sizeof(Grid)) + "]").c_str()) &&
                  strstr(ptx, (declared + "4[" + std::to_string(sizeof(Tiling)) + "]").c_str()) &&
                  strstr(ptx, (declared + "5[" + std::to_string(sizeof(Inputs)) + "]").c_str());
    return *function = all.at(name), agrees ? OK : INVALID_VALUE;
}

int cuLaunchKernel(Kernel* function, u32 blocks, u32, u32, u32 size, u32, u32, u32, void* stream,
                   void** arguments, void**) {
    ENTER;
    u64 dst = *(u64*)arguments[0], src = *(u64*)arguments[1], factors = *(u64*)arguments[2];
    Grid grid = *(Grid*)arguments[3];
    Tiling tiling = *(Tiling*)arguments[4];
    Inputs inputs = *(Inputs*)arguments[5];
    for (u64 address : {dst, src ? src : dst, factors ? factors : dst}) {
        if (!find(address) || find(address)->second.device != device) return INVALID_VALUE;
    }
    if (size != THREADS || blocks == 0) return INVALID_VALUE;
    mock_last_launch[0] = function != items;
    mock_last_launch[1] = tiling.group * grid.size, mock_counts.launches++;
    return queue(device, stream, {dst, src, factors}, [=] {
        kernel = [&] { function((u8*)dst, (u8*)src, (u8*)factors, grid, tiling, inputs); };
        for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block();
    });
}
}
