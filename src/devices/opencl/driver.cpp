// OpenCL 1.2, through whichever loader the machine has.
#include <any>
#include <deque>
#include <mutex>

#include "base/standard.hpp"
// After the standard headers, some of which it includes as C.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
import onednnl.core;
import onednnl.generated;

namespace onednnl::generated {
namespace {
using core::check;
using core::option_as;

struct OpenCl {
  SharedLibrary library{"libOpenCL.so.1", "the OpenCL driver"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::cl##name) name = library["cl" #name];
  // clang-format off
  FUNCTION(GetPlatformIDs) FUNCTION(GetPlatformInfo) FUNCTION(GetDeviceIDs) FUNCTION(GetDeviceInfo)
  FUNCTION(CreateContext) FUNCTION(GetContextInfo) FUNCTION(RetainContext) FUNCTION(ReleaseContext)
  FUNCTION(CreateCommandQueue) FUNCTION(ReleaseCommandQueue) FUNCTION(Flush) FUNCTION(Finish)
  FUNCTION(CreateBuffer) FUNCTION(GetMemObjectInfo) FUNCTION(ReleaseMemObject)
  FUNCTION(EnqueueMigrateMemObjects) FUNCTION(EnqueueReadBuffer) FUNCTION(EnqueueWriteBuffer)
  FUNCTION(GetEventInfo) FUNCTION(ReleaseEvent)
  FUNCTION(CreateProgramWithSource) FUNCTION(CreateProgramWithBinary) FUNCTION(BuildProgram)
  FUNCTION(GetProgramInfo) FUNCTION(GetProgramBuildInfo) FUNCTION(ReleaseProgram)
  FUNCTION(CreateKernel) FUNCTION(SetKernelArg) FUNCTION(EnqueueNDRangeKernel)
  FUNCTION(ReleaseKernel)
  // clang-format on
#undef FUNCTION
};

const OpenCl& cl() {
  static const OpenCl& functions = *new OpenCl;
  return functions;
}

bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

void must(cl_int status, const char* what) {
  if (status == CL_SUCCESS) return;
  const bool is_full = is_out_of_memory(status);
  core::fail(is_full ? Errc::out_of_memory : Errc::runtime_error,
             "{}OpenCL cannot {}: its status is {}", is_full ? "out of memory: " : "", what,
             status);
}

/// What a query of the form `clGet...Info` gives, as a list.
template <class T, class Query, class... Subject>
std::vector<T> list_of(Query query, Subject... subject) {
  std::size_t bytes = 0;
  must(query(subject..., 0, nullptr, &bytes), "answer a query");
  std::vector<T> list(bytes /
                      sizeof(T));  // NOLINT(bugprone-sizeof-expression): handles are pointers
  must(query(subject..., bytes, static_cast<void*>(list.data()), nullptr), "answer a query");
  return list;
}

template <class Query, class... Subject>
std::string text_of(Query query, Subject... subject) {
  std::vector<char> letters = list_of<char>(query, subject...);
  letters.push_back(0);
  return letters.data();
}

template <class T>
T info_of(cl_device_id device, cl_device_info what) {
  return list_of<T>(cl().GetDeviceInfo, device, what).at(0);
}

/// The first GPU of any platform, or else the first device.
cl_device_id default_device(bool only_gpu) {
  std::array<cl_platform_id, 16> platforms{};
  cl_uint count = 0;
  if (cl().GetPlatformIDs(platforms.size(), platforms.data(), &count) != CL_SUCCESS) count = 0;
  check(count > 0, Errc::unimplemented,
        "the OpenCL driver is missing: the loader finds no platform");
  for (const cl_device_type type :
       std::array<cl_device_type, 2>{CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL}) {
    for (cl_platform_id platform : std::span{platforms}.first(std::min<cl_uint>(count, 16)))
      if (cl_device_id device = nullptr;
          cl().GetDeviceIDs(platform, type, 1, &device, nullptr) == CL_SUCCESS)
        return device;
    if (only_gpu) break;
  }
  core::fail(Errc::unimplemented, "OpenCL finds no {}", only_gpu ? "GPU" : "device");
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

struct Compiled {
  Owned<cl_program> program;
  Owned<cl_kernel> kernel;
};

class OpenClDriver final : public Driver {
 public:
  OpenClDriver(const EngineOptions& options, bool only_gpu)
      : allocate_(options.allocate), free_(options.free) {
    open(option_as<cl_device_id>(options.device, "device", "a cl_device_id"),
         option_as<cl_context>(options.context, "context", "a cl_context"), only_gpu);
    const auto about = [&](cl_device_info what) {
      return text_of(cl().GetDeviceInfo, device_, what);
    };
    if (info_of<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) &
        CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
      flags_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    traits = {.kind = EngineKind::opencl,
              .name = "the OpenCL device " + about(CL_DEVICE_NAME),
              .identity = core::text("{} ({}, driver {}, {})", about(CL_DEVICE_NAME),
                                     about(CL_DEVICE_VERSION), about(CL_DRIVER_VERSION), flags_),
              .memory = static_cast<Extent>(info_of<cl_ulong>(device_, CL_DEVICE_GLOBAL_MEM_SIZE)),
              .has_f64 = about(CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos};
    const auto threads = info_of<std::size_t>(device_, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    check(threads >= group_size, Errc::unimplemented,
          "{} has work groups of {} threads, and the kernels need {}", traits.name, threads,
          group_size);
  }
  ~OpenClDriver() override {
    if (queue_) cl().Finish(queue_.get());
  }

  Program build(std::string_view kernel) override {
    const std::string source = in_dialect(Dialect::opencl, kernel);
    const char* first = source.c_str();
    cl_int status = CL_SUCCESS;
    cl_program program = cl().CreateProgramWithSource(context_.get(), 1, &first, nullptr, &status);
    return finish_build({program, cl().ReleaseProgram}, status);
  }
  Program load(std::string_view binary) override {
    const auto* first = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    cl_int status = CL_SUCCESS;
    cl_program program =
        cl().CreateProgramWithBinary(context_.get(), 1, &device_, &size, &first, nullptr, &status);
    return finish_build({program, cl().ReleaseProgram}, status);
  }
  std::string binary(Program given) override {
    cl_program program = reinterpret_cast<Compiled*>(given)->program.get();
    // A program has a place for each device of its context.
    const auto devices = list_of<cl_device_id>(cl().GetProgramInfo, program, CL_PROGRAM_DEVICES);
    const auto own = std::ranges::find(devices, device_) - devices.begin();
    std::string bytes(
        list_of<std::size_t>(cl().GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES).at(own), 0);
    std::vector<char*> places(devices.size());
    places[own] = bytes.data();
    must(cl().GetProgramInfo(program, CL_PROGRAM_BINARIES, std::span{places}.size_bytes(),
                             static_cast<void*>(places.data()), nullptr),
         "give a program's binary");
    return bytes;
  }

  core::Memory allocate(Extent size) override {
    if (allocate_) return from_user(size);
    cl_int status = CL_SUCCESS;
    Owned<cl_mem> buffer{
        cl().CreateBuffer(context_.get(), CL_MEM_READ_WRITE, size, nullptr, &status),
        cl().ReleaseMemObject};
    // Else a driver may find out only in the middle of a plan that it has no room.
    if (cl_mem handle = buffer.get(); status == CL_SUCCESS)
      status = cl().EnqueueMigrateMemObjects(
          queue_.get(), 1, &handle, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
    if (is_out_of_memory(status) || status == CL_OUT_OF_RESOURCES) return nullptr;
    must(status, "make a buffer");
    return reinterpret_cast<core::Memory>(buffer.release());
  }
  void free(core::Memory memory, Extent size) noexcept override {
    if (free_)
      free_(memory, size, core::alignment);
    else
      cl().ReleaseMemObject(buffer_of(memory));
  }
  void upload(std::vector<std::byte> from, core::Address to) override {
    forget_uploaded();
    Upload& upload =
        uploads_.emplace_back(std::move(from), Owned<cl_event>{nullptr, cl().ReleaseEvent});
    cl_event done = nullptr;
    must(cl().EnqueueWriteBuffer(queue_.get(), buffer_of(to.memory), CL_FALSE, to.offset,
                                 upload.bytes.size(), upload.bytes.data(), 0, nullptr, &done),
         "write to the device");
    upload.done.reset(done);
    flush();
  }
  void download(core::Address from, std::span<std::byte> to) override {
    must(cl().EnqueueReadBuffer(queue_.get(), buffer_of(from.memory), CL_TRUE, from.offset,
                                to.size(), to.data(), 0, nullptr, nullptr),
         "read from the device");
    forget_uploaded();
  }

  void launch(Program program, Extent groups, std::span<const core::Memory> buffers,
              std::span<const Extent> numbers) override {
    cl_kernel kernel = reinterpret_cast<Compiled*>(program)->kernel.get();
    cl_uint position = 0;
    for (const core::Memory& buffer : buffers)
      must(cl().SetKernelArg(kernel, position++, sizeof(cl_mem), static_cast<const void*>(&buffer)),
           "take a kernel's buffer");
    must(cl().SetKernelArg(kernel, position, numbers.size_bytes(), numbers.data()),
         "take a kernel's numbers");
    const std::size_t local = group_size, global = groups * local;
    must(cl().EnqueueNDRangeKernel(queue_.get(), kernel, 1, nullptr, &global, &local, 0, nullptr,
                                   nullptr),
         "launch a kernel");
  }
  void flush() override { must(cl().Flush(queue_.get()), "start its queue"); }
  void finish() override {
    must(cl().Finish(queue_.get()), "finish its queue");
    uploads_.clear();
  }

 private:
  struct Upload {
    std::vector<std::byte> bytes;
    Owned<cl_event> done;
  };

  static cl_mem buffer_of(core::Memory memory) { return reinterpret_cast<cl_mem>(memory); }

  void open(std::optional<cl_device_id> device, std::optional<cl_context> context, bool only_gpu) {
    check(device != cl_device_id{} && context != cl_context{}, Errc::null_pointer,
          "the OpenCL device or context is a null pointer");
    cl_int status = CL_SUCCESS;
    if (context) {
      const auto devices = list_of<cl_device_id>(cl().GetContextInfo, *context, CL_CONTEXT_DEVICES);
      device_ = device.value_or(devices.at(0));
      check(std::ranges::count(devices, device_) > 0, Errc::invalid_arguments,
            "the OpenCL context does not have the device");
      must(cl().RetainContext(*context), "keep the context");
      context_.reset(*context);
    } else {
      check(!allocate_, Errc::invalid_arguments,
            "an OpenCL allocator needs the `context` in which it makes its buffers");
      device_ = device ? *device : default_device(only_gpu);
      context_.reset(cl().CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status));
      must(status, "make a context");
    }
    queue_.reset(cl().CreateCommandQueue(context_.get(), device_, 0, &status));
    must(status, "make a queue");
  }

  core::Memory from_user(Extent size) {
    auto* const memory = static_cast<core::Memory>(allocate_(size, core::alignment));
    if (!memory) return nullptr;
    cl_mem buffer = buffer_of(memory);
    const bool fits =
        list_of<cl_context>(cl().GetMemObjectInfo, buffer, CL_MEM_CONTEXT)[0] == context_.get() &&
        std::cmp_greater_equal(list_of<std::size_t>(cl().GetMemObjectInfo, buffer, CL_MEM_SIZE)[0],
                               size);
    if (!fits) free(memory, size);
    check(fits, Errc::invalid_arguments,
          "the allocator gave no buffer of {} bytes in the engine's context", size);
    return memory;
  }

  Program finish_build(Owned<cl_program> program, cl_int status) {
    must(status, "make a program");
    status = cl().BuildProgram(program.get(), 1, &device_, flags_.c_str(), nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE)
      core::fail(Errc::runtime_error, "{} cannot build a kernel: {}", traits.name,
                 text_of(cl().GetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG));
    must(status, "build a program");
    Owned<cl_kernel> kernel{cl().CreateKernel(program.get(), kernel_name, &status),
                            cl().ReleaseKernel};
    must(status, "make a kernel");
    return reinterpret_cast<Program>(
        &compiled_.emplace_back(std::move(program), std::move(kernel)));
  }

  void forget_uploaded() {
    for (; !uploads_.empty(); uploads_.pop_front())
      if (cl_event done = uploads_.front().done.get();
          done && list_of<cl_int>(cl().GetEventInfo, done, CL_EVENT_COMMAND_EXECUTION_STATUS)[0] >
                      CL_COMPLETE)
        return;
  }

  decltype(EngineOptions::allocate) allocate_;
  decltype(EngineOptions::free) free_;
  cl_device_id device_ = nullptr;
  std::string flags_ = "-cl-std=CL1.2 -w";
  Owned<cl_context> context_{nullptr, cl().ReleaseContext};
  Owned<cl_command_queue> queue_{nullptr, cl().ReleaseCommandQueue};
  std::deque<Compiled> compiled_;
  std::deque<Upload> uploads_;  ///< The driver reads their bytes when their turn comes.
};
}  // namespace

std::unique_ptr<Driver> open_opencl(const EngineOptions& options, bool only_gpu) {
  check(!options.stream.has_value(), Errc::invalid_arguments, "an OpenCL engine takes no stream");
  return std::make_unique<OpenClDriver>(options, only_gpu);
}
}  // namespace onednnl::generated
