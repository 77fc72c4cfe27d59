// The library as a guest in a process. Usage: scenarios NAME. It is also built as a plugin.
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_graph.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <latch>
#include <map>
#include <source_location>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>
import onednnl;
using namespace onednnl;

void in_openmp_team(int threads, const std::function<void(int)>& work);

namespace {
using Signal = Tensor<f32, 3>;
using Images = Tensor<f32, 4>;
using Volumes = Tensor<f32, 5>;
using Here = std::source_location;

void expect(bool holds, const std::string& what = "", Here here = Here::current()) {
  if (holds) return;
  std::fprintf(stderr, "line %u failed %s\n", here.line(), what.c_str());
  std::_Exit(1);
}

template <class T>
T ok(Result<T> result, Here here = Here::current()) {
  expect(result.has_value(), result ? "" : result.error().text(), here);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <any_tensor T>
void all_are(const T& x, double expected, double within = 1e-5, Here here = Here::current()) {
  const float gap = ok(max(abs(x - expected)).item(), here);
  expect(gap <= within * expected, "by " + std::to_string(gap), here);
}

Images grouped(const Images& x) { return conv(x, Images::ones({8, 4, 3, 3}), {.groups = 2}); }

/// With three spatial axes, so that it is oneDNN's.
Images weight_gradient(const Images& x, const Images& weight) {
  return grad([&](const Images& w) { return sum(conv(unsqueeze<2>(x), unsqueeze<2>(w))); })(weight);
}

/// Each way into oneDNN, with plans that are made once.
struct Work {
  Engine engine = ok(Engine::create({.threads = 3}));
  Images x = [this] {
    const EngineScope scope{engine};
    return Images::ones({4, 8, 12, 12});
  }();
  nn::Conv2d<f32> layer{.weight = Images::ones({16, 8, 3, 3}),
                        .bias = Tensor<f32, 1>::full({16}, 8)};
  Compiled<Images(Images)> primitive = compile(grouped, {.engine = engine});
  Compiled<Images(Images)> partition = compile(grouped, {.engine = engine, .route = Route::graph});
  Compiled<Images(Images)> int8 =
      compile(layer, {.engine = engine,
                      .precision = Precision::static_int8,
                      .calibration = ok(calibrate(layer, std::vector{x}))});
  Images filters = Images::zeros({16, 8, 2, 2});
  Runner runner = ok(compile(weight_gradient).with_threads(3).prepare(x, filters));

  Work() { (*this)(); }

  /// Any thread may call it.
  void shared() const {
    const EngineScope scope{engine};
    all_are(ok(primitive(x)), 36);
    all_are(ok(partition(x)), 36);
    all_are(ok(int8(x)), 80, 0.02);
    all_are(grouped(x), 36);
    all_are(weight_gradient(x, filters), 4 * 11 * 11);
    all_are(conv(Volumes::ones({1, 2, 4, 4, 4}), Volumes::ones({3, 2, 2, 2, 2})), 16);
    all_are(conv_transpose(x, Images::ones({8, 2, 1, 1})), 8);
    all_are(matmul(Signal::ones({1, 64, 64}), Signal::ones({1, 64, 64})), 64);

    // Half of the values are 0 and half are 2, so they become -1 and 1.
    const Signal steps = reshape(arange<f32>(512) % 2 * 2, {2, 4, 64});
    const auto ones = Tensor<f32, 1>::ones({4});
    all_are(abs(group_norm(steps, 2, ones, ones * 0)), 1, 1e-4);

    // Every gate's input is 1.
    using Matrix = Tensor<f32, 2>;
    const Matrix zero = Matrix::zeros({2, 8});
    const RecurrentWeights<f32> weights{Matrix::full({32, 4}, 0.25), Matrix::zeros({32, 8})};
    const double gate = 1 / (1 + std::exp(-1.0));
    all_are(lstm(Signal::ones({1, 2, 4}), {zero, zero}, weights).output,
            gate * std::tanh(gate * std::tanh(1.0)));
    expect(make_error_code(Errc::io_error).category().name() == std::string{"onednnl"});
  }

  void operator()() {
    shared();
    Images gradient = filters + 1;
    ok(runner(std::as_const(x), std::as_const(filters), gradient));
    all_are(gradient, 4 * 11 * 11);
  }
};

void work_with_new_plans() { const Work work; }

Images ones_without_threads() {
  static const std::vector<float> ones(std::size_t{4} * 8 * 64 * 64, 1);
  return ok(Images::view(ones, {4, 8, 64, 64}));
}

void few_threads() {
  work_with_new_plans();
  const EngineScope scope{ok(Engine::create({.threads = 8}))};
  const Images x = Images::ones({8, 32, 28, 28});
  for (const Extent window : {5, 1}) {
    const Images weight = Images::ones({64, 32, window, window});
    const auto pixels = static_cast<double>(8 * (29 - window) * (29 - window));
    all_are(weight_gradient(x, weight), pixels);
    all_are(grad([&](const Images& w) { return sum(conv(x, w)); })(weight), pixels);
  }
}

void changing_threads() {
  Work work;
  for (const int levels : {1, 2}) {
    omp_set_max_active_levels(levels);
    for (const int team : {1, 2})
      in_openmp_team(team, [&](int thread) { thread == 0 ? work() : work.shared(); });
  }
  omp_set_max_active_levels(0);
  work();
  omp_set_max_active_levels(1);
  omp_set_dynamic(1);
  omp_set_num_threads(5);
  work();
  expect(omp_get_dynamic() != 0 && omp_get_max_threads() == 5 && omp_get_max_active_levels() == 1);
}

void one_thread() {
  const Images x = ones_without_threads();
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {});
  };
  const auto before = threads();
  // The constant is folded, and the argument is copied.
  const auto fast = compile([](const Images& y) { return y + exp(Images::ones({1, 8, 64, 64})); });
  expect(fast.with_threads(1)(slice<0>(x, 0, 4, 2)).has_value());
  expect(threads() == before);
}

void in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    work();
    std::_Exit(0);
  }
  int status = -1;
  expect(waitpid(child, &status, 0) == child && status == 0, std::to_string(status));
}

void fork_after_call() {
  Work work;
  in_child([&] {
    work();
    in_child(std::ref(work));
  });
  work();
}

void fork_during_calls() {
  const Work work;
  std::latch started{1}, released{1};
  const auto slow = compile([&, parent = getpid()](const Images& x) {
    if (getpid() == parent) {
      started.count_down();
      released.wait();
    }
    return x + 1;
  });
  const std::jthread recording{[&] { all_are(ok(slow(work.x)), 2); }};
  started.wait();
  const std::jthread busy{[&](const std::stop_token& stop) {
    for (int size = 0; !stop.stop_requested(); ++size) {
      work.shared();
      all_are(ok(work.partition(Images::ones({1, 8, 3, 3 + size}))), 36);
    }
  }};
  for (int round = 0; round < 10; ++round) {
    in_child([&] {
      work.shared();
      all_are(ok(slow(work.x)), 2);
    });
  }
  released.count_down();
}

/// Works when it is destroyed, with old plans and with new ones.
struct Late {
  Work* work = nullptr;
  ~Late() {
    (*work)();
    work_with_new_plans();
    delete work;
  }
};

void static_destructor() {
  static Late late;
  late.work = new Work;
}

void thread_local_destructor() {
  const auto live = [] {
    thread_local Late late;
    late.work = new Work;
  };
  std::jthread{live}.join();
  live();
}

void exit_on_another_thread() {
  std::jthread{[] {
    static_destructor();
    std::exit(0);
  }}.join();
}

void worker_at_exit() {
  static std::atomic<int> rounds = 0;
  // It is destroyed after oneDNN's statics, and lets the worker go on for a while.
  static const struct Linger {
    ~Linger() {
      for (int round = 0; round < 3; ++round) rounds.wait(rounds);
    }
  } linger;
  std::thread{[] {
    for (Work work;; rounds.notify_all()) {
      work();
      ++rounds;
    }
  }}.detach();
  rounds.wait(0);
}

struct Settings {
  std::size_t constants = 0;
  int primitives = 0, partitions = 0;
  dnnl_fpmath_mode_t fpmath = dnnl_fpmath_mode_strict;

  bool operator==(const Settings&) const = default;
  static Settings current() {
    Settings now;
    dnnl_graph_get_constant_tensor_cache_capacity(dnnl_cpu, &now.constants);
    dnnl_get_primitive_cache_capacity(&now.primitives);
    dnnl_graph_get_compiled_partition_cache_capacity(&now.partitions);
    dnnl_get_default_fpmath_mode(&now.fpmath);
    return now;
  }
  void apply() const {
    dnnl_graph_set_constant_tensor_cache_capacity(dnnl_cpu, constants);
    dnnl_set_primitive_cache_capacity(primitives);
    dnnl_graph_set_compiled_partition_cache_capacity(partitions);
    dnnl_set_default_fpmath_mode(fpmath);
  }
};

void onednn_settings(Settings first, Settings then) {
  first.apply();
  Work work;
  expect(Settings::current() == first);
  for (const Settings& settings : {then, first}) {
    settings.apply();
    work();
    work_with_new_plans();
    // bf16 would round this to 1.
    all_are(ok(work.partition(work.x * 1.001)), 36.036);
    expect(Settings::current() == settings);
  }
}

void floating_point_mode() {
  const auto denormals_count = [] {
    volatile float tiny = 1e-40F;
    return tiny * 1e30F > 0;
  };
  // A runner on one thread flushes denormals, and a thread that it started would inherit that.
  const Images x = ones_without_threads();
  const CustomOp<Images(Images)> inner{"inner", [](Shape<4> shape) { return shape; },
                                       [&](Elements<f32, 4> out, Elements<const f32, 4>) {
                                         ok(exp(x).copy_to(out.values));
                                         all_are(grouped(x), 36);
                                       }};
  std::vector<float> out(x.size());
  ok(ok(compile([=](const Images& y) { return inner(y); }).prepare(x))(x, out));
  in_openmp_team(2, [&](int) { expect(denormals_count()); });
  std::fesetround(FE_TOWARDZERO);
  work_with_new_plans();
  expect(std::fegetround() == FE_TOWARDZERO && denormals_count());
}
}  // namespace

extern "C" void work_in_plugin() { work_with_new_plans(); }

int main(int argc, char** argv) {
  const Settings on{100, 7, 5, dnnl_fpmath_mode_bf16}, off;
  const std::map<std::string, std::function<void()>> scenarios{
      {"few_threads", few_threads},
      {"changing_threads", changing_threads},
      {"one_thread", one_thread},
      {"fork_after_call", fork_after_call},
      {"fork_during_calls", fork_during_calls},
      {"static_destructor", static_destructor},
      {"thread_local_destructor", thread_local_destructor},
      {"exit_on_another_thread", exit_on_another_thread},
      {"worker_at_exit", worker_at_exit},
      {"onednn_caches_on", [&] { onednn_settings(on, off); }},
      {"onednn_caches_off", [&] { onednn_settings(off, on); }},
      {"floating_point_mode", floating_point_mode}};
  expect(argc == 2 && scenarios.contains(argv[1]), "to name a scenario");
  scenarios.at(argv[1])();
}
