// The OpenCL engine with its user's objects, and on devices that differ from the one at hand.
#include <map>

#include "devices/support.hpp"
// It includes only headers that are there already.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
import onednnl.generated;

using namespace devices;

namespace {
struct UsersContext {
  generated::SharedLibrary library{"libOpenCL.so.1", "OpenCL"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define FUNCTION(name) decltype(&::name) name = library[#name];
  FUNCTION(clGetPlatformIDs)
  FUNCTION(clGetDeviceIDs)
  FUNCTION(clCreateContext)
  FUNCTION(clReleaseContext)
  FUNCTION(clCreateBuffer)
  FUNCTION(clReleaseMemObject)
#undef FUNCTION
  cl_device_id device = nullptr;
  cl_context context = nullptr;

  UsersContext() {
    cl_platform_id platform = nullptr;
    REQUIRE(clGetPlatformIDs(1, &platform, nullptr) == CL_SUCCESS);
    REQUIRE(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr) == CL_SUCCESS);
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  }
  ~UsersContext() { clReleaseContext(context); }
};

Engine engine_with(void (*change)(generated::Traits&)) {
  auto driver = generated::open_opencl({}, false);
  change(driver->traits);
  const core::DeviceScope scope{generated::make_device(std::move(driver), {})};
  return Engine::current();
}
}  // namespace

TEST_CASE("an engine takes its user's device, context and buffers", "[opencl]") {
  const UsersContext cl;
  std::map<void*, std::size_t> live;
  std::size_t limit = 1 << 20, shortfall = 0;
  EngineOptions options{.kind = EngineKind::opencl,
                        .allocate = [&](std::size_t bytes, std::size_t) -> void* {
                          if (bytes > limit) return nullptr;
                          void* buffer = cl.clCreateBuffer(cl.context, CL_MEM_READ_WRITE,
                                                           bytes - shortfall, nullptr, nullptr);
                          live[buffer] = bytes;
                          return buffer;
                        },
                        .free =
                            [&](void* buffer, std::size_t bytes, std::size_t) {
                              CHECK(live.extract(buffer).mapped() == bytes);
                              cl.clReleaseMemObject(static_cast<cl_mem>(buffer));
                            },
                        .device = cl.device,
                        .context = cl.context};
  {
    const EngineScope scope{ok(Engine::create(options))};
    const Vector x = make<f32, 1>({1, 2, 3}, {3});
    CHECK(values(cumsum<0>(x * 2)) == std::vector<double>{2, 6, 12});
    CHECK(live.size() >= 3);
    check_error(Vector::ones({1 << 20}) * 2, Errc::out_of_memory, {"out of memory"});
    shortfall = 1;
    check_error(Vector::ones({1000}) * 2, Errc::invalid_arguments, {"the allocator"});
    CHECK(values(x) == std::vector<double>{1, 2, 3});
  }
  CHECK(live.empty());

  options.context = {};
  check_error(Engine::create(options), Errc::invalid_arguments, {"`context`"});
  check_error(Engine::create({.kind = EngineKind::opencl, .device = 0}), Errc::invalid_arguments,
              {"`device`", "cl_device_id"});
  check_error(Engine::create({.kind = EngineKind::opencl, .device = cl_device_id{}}),
              Errc::null_pointer, {});
  check_error(Engine::create({.kind = EngineKind::opencl, .stream = 0}), Errc::invalid_arguments,
              {"stream"});
}

TEST_CASE("the blob of another device is refused", "[opencl]") {
  const Engine other =
      engine_with([](generated::Traits& traits) { traits.identity = "another card"; });
  check_error(Engine::create({.kind = EngineKind::opencl, .cache_blob = ok(other.cache_blob())}),
              Errc::invalid_file, {"another device", "another card"});
}

TEST_CASE("a device without f64 runs f32, and refuses f64 by name", "[opencl]") {
  const Engine engine = engine_with([](generated::Traits& traits) { traits.has_f64 = false; });
  const auto function = [](const Images& x) {
    return sum<3>(softmax<1>(attention(x, x, x))) + cast<f32>(arange<s64>(6));
  };
  const auto expected = values(function(sample_images()));
  const EngineScope scope{engine};
  check_near(values(function(sample_images())), expected, 1e-4);
  check_error(cast<f64>(sample_images()), Errc::unimplemented, {"f64", engine.name()});
}
