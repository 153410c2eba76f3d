// A stand-in for libcuda that runs the real kernels.cu on the CPU, and is stricter than a GPU.
//
// - Device memory faults if the host touches it, and has a guard page on each side.
// - A misaligned access, or an index outside a table, traps: see the compiler's flags.
// - Work runs only when it is waited for, and the default stream's before any other's.
// - A block's threads are coroutines, whose order is turned round at every barrier.
//
// It says nothing about speed, nor about the PTX or the real driver.

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct { unsigned x; } threadIdx, blockIdx, gridDim;
ucontext_t scheduler, threads[256];

void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

template <class To, class From> To bits(From x) {
    To result;
    memcpy(&result, &x, sizeof result);
    return result;
}

float __uint_as_float(unsigned x) { return bits<float>(x); }
unsigned __float_as_uint(float x) { return bits<unsigned>(x); }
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

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_CONTEXT = 201 };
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
u64 used;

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

std::function<void()> kernel;
bool finished;

void run_block() {
    static char stacks[THREADS][32 << 10];
    for (u32 i = 0; i < THREADS; i++) {
        getcontext(&threads[i]);
        threads[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        threads[i].uc_link = &scheduler;
        makecontext(&threads[i], [] { kernel(), finished = true; }, 0);
    }
    for (u32 phase = 0, done = 0; done == 0; phase++) {
        for (u32 i = 0; i < THREADS; i++, done += finished) {
            threadIdx.x = phase % 2 ? THREADS - 1 - i : i, finished = false;
            swapcontext(&scheduler, &threads[threadIdx.x]);
        }
        // Some threads have missed a barrier.
        if (done % THREADS) abort();
    }
}

typedef void Kernel(u8*, const u8*, const u8*, Grid, Tiling);

}  // namespace

extern "C" {

// What the last launch was, for the tests: whether tiled, and the bytes in a load and a store.
u32 mock_last_launch[3];

int cuInit(unsigned) { return OK; }

int cuGetErrorString(int error, const char** text) {
    return *text = error == OUT_OF_MEMORY ? "out of memory" : "invalid argument", OK;
}

int cuDeviceGet(int* device, int ordinal) {
    return *device = ordinal, ordinal < DEVICES ? OK : INVALID_DEVICE;
}

int cuDeviceGetCount(int* count) { return *count = DEVICES, OK; }
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = device + 1, OK; }
int cuCtxCreate_v2(long* context, unsigned, int device) {
    return contexts.push_back(DEVICES + device), *context = contexts.back() + 1, OK;
}

int cuCtxPushCurrent_v2(long context) { return contexts.push_back(context - 1), OK; }
int cuCtxPopCurrent_v2(long*) { return contexts.pop_back(), OK; }
int cuStreamCreate(long* stream, unsigned) { return *stream = 3, OK; }
int cuMemHostRegister_v2(void*, u64, unsigned) { return contexts.empty() ? INVALID_CONTEXT : OK; }
int cuMemHostUnregister(void*) { return contexts.empty() ? INVALID_CONTEXT : OK; }

int cuMemGetInfo_v2(u64* free, u64* total) {
    return *free = CAPACITY - used, *total = CAPACITY, OK;
}

int cuCtxGetDevice(int* ordinal) {
    ENTER;
    return *ordinal = device, OK;
}

int cuCtxSynchronize() {
    ENTER;
    for (auto& stream : queues[device]) {
        for (auto& work : stream) work();
        stream.clear();
    }
    return OK;
}

int cuMemAlloc_v2(u64* address, u64 size) {
    ENTER;
    if (size == 0) return INVALID_VALUE;
    if (size > CAPACITY - used) return OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = u64(mmap(nullptr, pages(size) + 2 * PAGE, PROT_NONE, flags, -1, 0)) + PAGE;
    allocations[*address] = {size, device, contexts.back() + 1}, used += size;
    // New memory is not zero.
    u64 first = *address;
    return queue(device, nullptr, {first}, [=] { if (find(first)) *(u8*)first = 0xa5; });
}

int cuMemFree_v2(u64 address) {
    std::lock_guard<std::mutex> guard(lock);
    u64 size = allocations.at(address).size;
    allocations.erase(address), used -= size;
    return munmap((void*)(address - PAGE), pages(size) + 2 * PAGE);
}

int cuPointerGetAttribute(void* value, int attribute, u64 address) {
    std::lock_guard<std::mutex> guard(lock);
    auto* at = find(address);
    if (at && attribute == 1) return *(long*)value = at->second.context, OK;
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

int cuMemcpyPeer(u64 dst, long, u64 src, long, u64 size) {
    ENTER;
    return queue(device, nullptr, {dst, src}, [=] { memcpy((void*)dst, (void*)src, size); });
}

int cuMemcpy(u64 dst, u64 src, u64 size) { return cuMemcpyPeer(dst, 0, src, 0, size); }

int cuModuleLoadData(const char** module, const char* ptx) { return *module = ptx, OK; }

int cuModuleGetFunction(Kernel** function, const char* ptx, const char* name) {
    std::map<std::string, Kernel*> all = {
        {"move_tiles", move_tiles}, {"cast_tiles", cast_tiles}, {"items", items}};
    // The host's structures must be the sizes that the PTX has.
    std::string declared = name + std::string("_param_");
    bool agrees = strstr(ptx, (declared + "3[" + std::to_string(sizeof(Grid)) + "]").c_str()) &&
                  strstr(ptx, (declared + "4[" + std::to_string(sizeof(Tiling)) + "]").c_str());
    return *function = all.at(name), agrees ? OK : INVALID_VALUE;
}

int cuLaunchKernel(Kernel* function, u32 blocks, u32, u32, u32 size, u32, u32, u32, void* stream,
                   void** arguments, void**) {
    ENTER;
    u64 dst = *(u64*)arguments[0], src = *(u64*)arguments[1], factors = *(u64*)arguments[2];
    Grid grid = *(Grid*)arguments[3];
    Tiling tiling = *(Tiling*)arguments[4];
    for (u64 address : {dst, src, factors ? factors : src}) {
        if (!find(address) || find(address)->second.device != device) return INVALID_VALUE;
    }
    if (size != THREADS || blocks == 0) return INVALID_VALUE;
    mock_last_launch[0] = function != items;
    mock_last_launch[1] = tiling.width, mock_last_launch[2] = tiling.group * grid.size;
    return queue(device, stream, {dst, src, factors}, [=] {
        kernel = [&] { function((u8*)dst, (u8*)src, (u8*)factors, grid, tiling); };
        for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
            if (function != items) run_block();
            else for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) kernel();
        }
    });
}
}
