// The driver and NVRTC. A kernel is compiled by the host's g++, and its threads take turns.
#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "simulator.hpp"

using Work = std::vector<std::function<void()>>;
struct CUstream_st {
  Work queued;
};
struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st {
  Work work;
};
struct CUfunc_st {
  void (*enter)(void** parameters, unsigned group, unsigned thread, void (*barrier)());
  std::vector<std::size_t> sizes;  ///< Of its parameters.
  bool has_barriers;
};
struct _nvrtcProgram {
  std::string source, output;
};

namespace {
std::recursive_mutex mutex;
auto& counts = *new std::map<std::string, int>;
thread_local int contexts = 0;
int the_context = 0;
bool refuses_next_graph = false;

// What CUDA C++ has built in, and an entry that takes parameters as a launch gives them.
constexpr const char* built_ins = R"(struct { unsigned x; } threadIdx, blockIdx;
static void (*yield)();
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
static void __syncthreads() { const unsigned own = threadIdx.x; yield(); threadIdx.x = own; }
static int atomicCAS(int* word, int old, int value) { return __sync_val_compare_and_swap(word, old, value); }
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define from_f16(x) ((float)__builtin_bit_cast(_Float16, (unsigned short)(x)))
#define to_f16(x) __builtin_bit_cast(unsigned short, (_Float16)(float)(x))
#define MATH(name) template <class T, class... U> static T name(T x, U... y) { \
  static_assert((__is_same(T, U) && ...) && T(0.5) != 0); \
  if constexpr (sizeof(T) == 4) return __builtin_##name##f(x, y...); else return __builtin_##name(x, y...); }
MATH(fabs) MATH(rint) MATH(round) MATH(floor) MATH(ceil) MATH(trunc) MATH(sqrt) MATH(exp) MATH(exp2)
MATH(expm1) MATH(log) MATH(log1p) MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan) MATH(sinh)
MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh) MATH(erf) MATH(erfc) MATH(pow) MATH(atan2)
MATH(fmod) MATH(fmin) MATH(fmax) MATH(fma)
)";
constexpr const char* entry = R"(
template <class... P> struct Kernel;
template <class... P> struct Kernel<void(P...)> {
  static constexpr unsigned long sizes[] = {sizeof(P)..., 0};
  template <unsigned long... I> static void call(void** at) { run(*static_cast<P*>(at[I])...); }
  template <int = 0> static void enter(void** at) { call<__integer_pack(sizeof...(P))...>(at); }
};
extern "C" const unsigned long* sizes() { return Kernel<decltype(run)>::sizes; }
extern "C" void enter(void** at, unsigned group, unsigned thread, void (*barrier)()) {
  blockIdx.x = group, threadIdx.x = thread, yield = barrier;
  Kernel<decltype(run)>::enter(at);
}
)";

/// The threads of one group, each of which runs until its next barrier.
struct Fibers {
  static constexpr unsigned count = 256;
  static constexpr std::size_t stack_size = 64 << 10;
  ucontext_t main, threads[count];
  char stacks[count][stack_size];
  std::function<void()> body;
  unsigned current, left;

  void run(std::function<void()> each) {
    body = std::move(each);
    for (unsigned t = 0; t < count; ++t) {
      getcontext(&threads[t]);
      threads[t].uc_stack = {stacks[t], 0, stack_size};
      threads[t].uc_link = &main;
      makecontext(&threads[t], start, 0);
    }
    for (left = count; left > 0;) {
      if (left != count) std::abort();  // A barrier that not all threads reach.
      for (current = 0; current < count; ++current) swapcontext(&main, &threads[current]);
    }
  }
  static void start();
  static void barrier();
}& fibers = *new Fibers;

void Fibers::start() {
  fibers.body();
  --fibers.left;
}
void Fibers::barrier() { swapcontext(&fibers.threads[fibers.current], &fibers.main); }

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
CUresult give(T* place, T value) {
  *place = value;
  return CUDA_SUCCESS;
}
}  // namespace

void simulator::called(const char* function) {
  const std::scoped_lock lock{mutex};
  ++counts[function];
  if (contexts > 0) return;
  std::fprintf(stderr, "%s is called without a context\n", function);
  std::abort();
}

void simulator::queue(void* stream, std::function<void()> work) {
  const std::scoped_lock lock{mutex};
  static_cast<CUstream>(stream)->queued.push_back(std::move(work));
}

using simulator::called;
using simulator::queue;

// clang-format off
extern "C" {
int simulated_calls(const char* function) { return counts[function]; }
void simulate_refused_graph() { refuses_next_graph = true; }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "a simulated error"); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return std::snprintf(name, size, "simulator"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice) { return give(bytes, std::size_t{1} << 32); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}
CUresult cuStreamGetCtx(CUstream, CUcontext* context) { return give(context, reinterpret_cast<CUcontext>(&the_context)); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return cuStreamGetCtx(nullptr, context); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return ++contexts, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return --contexts, CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream* stream, unsigned) { return called(), give(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream stream) { return stream->queued.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }
CUresult cuStreamSynchronize(CUstream stream) {
  called();
  const std::scoped_lock lock{mutex};
  for (const auto& work : std::exchange(stream->queued, {})) work();
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return called(), CUDA_SUCCESS; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) { return give(graph, new CUgraph_st{std::exchange(stream->queued, {})}); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long) { return give(made, new CUgraphExec_st{graph->work}); }
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  called();
  if (std::exchange(refuses_next_graph, false)) return CUDA_ERROR_OUT_OF_MEMORY;
  for (const auto& work : graph->work) queue(stream, work);
  return CUDA_SUCCESS;
}

// Fresh memory reads as NaN.
CUresult cuMemAlloc(CUdeviceptr* block, std::size_t bytes) {
  called();
  return give(block, reinterpret_cast<CUdeviceptr>(std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0xff, bytes)));
}
CUresult cuMemFree(CUdeviceptr block) { return called(), std::free(pointer(block)), CUDA_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  called();
  queue(stream, [=, copy = std::string(static_cast<const char*>(from), bytes)] { std::memcpy(pointer(to), copy.data(), bytes); });
  return CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return called(), queue(stream, [=] { std::memcpy(to, pointer(from), bytes); }), CUDA_SUCCESS;
}

nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult) { return "a simulated error"; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* made, const char* source, const char*, int, const char* const*, const char* const*) {
  return *made = new _nvrtcProgram{source, {}}, NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) { return *size = program->output.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* to) { return program->output.copy(to, std::string::npos), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) { return nvrtcGetCUBINSize(program, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* to) { return nvrtcGetCUBIN(program, to); }
// clang-format on

// A "cubin" is whether the kernel has barriers, the size of a shared library, and that library.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  std::string source = built_ins;
  std::istringstream lines{program->source};
  for (std::string line; std::getline(lines, line);)
    if (line.find("asm(") == std::string::npos) source += line + '\n';
  source += entry;
  const int file = memfd_create("kernel", 0);
  const std::string path = "/dev/fd/" + std::to_string(file);
  // NOLINTNEXTLINE(bugprone-command-processor): the command holds only a number of ours.
  std::FILE* compiler = popen(
      ("g++ -w -shared -fPIC -fno-gnu-unique -Wl,-Bsymbolic -x c++ - -o " + path).c_str(), "w");
  std::fputs(source.c_str(), compiler);
  const bool built = pclose(compiler) == 0;
  std::ifstream in{path, std::ios::binary};
  const std::string library{std::istreambuf_iterator<char>{in}, {}};
  close(file);
  const bool waits = program->source.find("BARRIER;") != std::string::npos;
  program->output = (waits ? "1 " : "0 ") + std::to_string(library.size()) + ' ' + library;
  return built ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

CUresult cuModuleLoadData(CUmodule* loaded, const void* image) {
  called();
  static int serial = 0;
  const std::scoped_lock lock{mutex};
  const auto* text = static_cast<const char*>(image);
  char* rest = nullptr;
  const long size = std::strtol(text + 2, &rest, 10);
  const int file = memfd_create("kernel", 0);
  if (write(file, rest + 1, size) != size) std::abort();
  // The loader knows a library by its path, so each is spelled in its own way.
  std::string path = "/dev/fd/";
  for (int bits = ++serial; bits > 0; bits >>= 1) path += bits & 1 ? "./" : "../fd/";
  void* library = dlopen((path + std::to_string(file)).c_str(), RTLD_NOW);
  close(file);
  if (!library) return CUDA_ERROR_INVALID_IMAGE;
  auto* kernel = new CUfunc_st{
      reinterpret_cast<decltype(CUfunc_st::enter)>(dlsym(library, "enter")), {}, *text == '1'};
  for (const auto* each = reinterpret_cast<const std::size_t* (*)()>(dlsym(library, "sizes"))();
       *each; ++each)
    kernel->sizes.push_back(*each);
  return give(loaded, reinterpret_cast<CUmodule>(kernel));
}
CUresult cuModuleUnload(CUmodule loaded) {
  called();
  delete reinterpret_cast<CUfunction>(loaded);
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule loaded, const char*) {
  return give(kernel, reinterpret_cast<CUfunction>(loaded));
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned groups, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** given, void**) {
  called();
  if (groups == 0 || threads != Fibers::count) return CUDA_ERROR_INVALID_VALUE;
  std::vector<std::vector<char>> copies;
  for (const std::size_t size : kernel->sizes) {
    const auto* first = static_cast<const char*>(given[copies.size()]);
    copies.emplace_back(first, first + size);
  }
  queue(stream, [=]() mutable {
    std::vector<void*> at;
    for (std::vector<char>& copy : copies) at.push_back(copy.data());
    // In no order that a kernel may count on.
    for (unsigned group = groups; group-- > 0;) {
      if (kernel->has_barriers)
        fibers.run([&] { kernel->enter(at.data(), group, fibers.current, Fibers::barrier); });
      else
        for (unsigned t = threads; t-- > 0;) kernel->enter(at.data(), group, t, nullptr);
    }
  });
  return CUDA_SUCCESS;
}
}
