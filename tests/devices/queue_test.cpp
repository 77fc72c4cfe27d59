// The library on a device whose memory the host cannot touch, and whose queue runs late: the late
// device of the tests, or the one that ONEDNNL_DEVICE names.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <tuple>

#include "devices/support.hpp"

using namespace devices;

namespace {
/// Whether reading a value's first byte without `to_host` kills a child process.
bool direct_read_faults(const core::Value& value) {
  const volatile std::byte* first = value.kernel_bytes();
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, [](int) { _exit(1); });
    [[maybe_unused]] const std::byte seen = *first;
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  return WEXITSTATUS(status) == 1;
}

struct Log {
  Vector entries = make<f32, 1>({1, 2, 3, 4}, {4});
  Vector reversed = make<f32, 1>({5, 6}, {2});
  Index count = scalar<s64>(0);
};
}  // namespace

TEST_CASE("the host cannot touch the late device's memory", "[late]") {
  const auto filled = [] {
    const core::Value value = core::Value::allocate(core::DType::u8, {});
    core::to_device(value, [](std::byte* first) { *first = std::byte{7}; });
    CHECK(*core::to_host<u8>(value) == 7);
    return value;
  };
  CHECK(!direct_read_faults(filled()));
  const EngineScope scope{late_engine()};
  CHECK(direct_read_faults(filled()));
}

TEST_CASE("on the CPU, the host reads and writes a tensor's own bytes", "[late]") {
  const core::Value value = core::Value::allocate(core::DType::f32, {100});
  core::to_device(value, [&](std::byte* first) { CHECK(first == value.kernel_bytes()); });
  CHECK(core::to_host(value).get() == value.kernel_bytes());
}

TEST_CASE("work is still queued when a call returns, and outlives all that it came from",
          "[late]") {
  const EngineScope scope{late_engine()};
  Vector y;
  {
    const Vector x = make<f32, 1>({1, 2}, {2}), weight = make<f32, 1>({10, 20}, {2});
    const auto fast = compile([weight](const Vector& v) { return cumsum<0>(v * (weight + 1)); });
    CHECK(values(fast(x)) == std::vector<double>{11, 53});
    REQUIRE(harness::queued_kernels() == 0);
    y = ok(fast(-x));
    CHECK(harness::queued_kernels() >= 3);
  }
  const Vector other = Vector::zeros({2});
  CHECK(values(y + other) == std::vector<double>{-11, -53});
  CHECK(harness::queued_kernels() == 0);
}

TEST_CASE("a late fault stays with what was made from it, and spares all else") {
  const EngineScope scope{chosen_engine()};
  const Vector x = make<f32, 1>({1, 2, 3}, {3});
  const auto line = std::source_location::current().line() + 1;
  const auto bad = take<0>(x, scalar<s64>(9));
  const Vector derived = x + bad, unrelated = x * 2;
  CHECK(derived.checked().has_value());

  CHECK(values(unrelated) == std::vector<double>{2, 4, 6});
  const auto first = chosen_engine().wait();
  check_error(first, Errc::out_of_range, {"take", "9"});
  CHECK(first.error().where.line() == line);
  ok(chosen_engine().wait());
  check_error(derived.to_vector(), Errc::out_of_range, {"take", "9"});
  check_error((bad * 2).item(), Errc::out_of_range, {"take", "9"});
  CHECK(std::format("{}", bad).starts_with("error: "));
  check_error((scalar<s64>(1) % scalar<s64>(0)).item(), Errc::invalid_arguments, {"by zero"});
  CHECK(values(x) == std::vector<double>{1, 2, 3});
  ok(chosen_engine().wait());  // The reads have reported them all.
}

TEST_CASE("a lost update is reported once, to the thread that asked for it") {
  const EngineScope scope{chosen_engine()};
  const auto add =
      compile([](Vector& total, const Index& index) { total += take<0>(total, index); });
  Vector total = make<f32, 1>({1, 2}, {2});
  const Vector other = total * 2;
  const auto fail = [&](int first, int count) {
    for (int index = first; index < first + count; ++index) ok(add(total, scalar<s64>(index)));
  };
  fail(100, 50);
  Result<std::vector<f32>> elsewhere;
  std::thread{[&] { elsewhere = other.to_vector(); }}.join();
  CHECK(ok(elsewhere) == std::vector<f32>{2, 4});
  check_error(other.to_vector(), Errc::out_of_range, {"the index 100", "an earlier call"});
  CHECK(values(total) == std::vector<double>{1, 2});

  // What the library reads for itself, as when it compiles, leaves it for the user's own read.
  fail(7, 1);
  Vector weight = Vector::ones({2});
  ok(Optimizer::sgd(weight, {.lr = 1}).step(weight, other));
  const Vector scaled = ok(compile([&](const Vector& x) { return x * other; })(weight));
  check_error(to(ok(Engine::create()), scaled), Errc::out_of_range, {"the index 7"});
  CHECK(values(scaled) == std::vector<double>{-2, -12});
  ok(chosen_engine().wait());
}

TEST_CASE("save writes its file, and then reports any thread's lost update") {
  const Folder folder;
  const EngineScope scope{chosen_engine()};
  const auto add =
      compile([](Vector& total, const Index& index) { total += take<0>(total, index); });
  Vector total = make<f32, 1>({1, 2}, {2}), loaded;
  const Index good = scalar<s64>(1), bad = scalar<s64>(2);
  bool are_queued = false;
  std::thread{[&] { are_queued = add(total, bad) && add(total, good); }}.join();
  REQUIRE(are_queued);
  check_error(save(total, folder / "total.npy"), Errc::out_of_range,
              {"the index 2", "The file is written"});
  ok(load(loaded, folder / "total.npy"));
  CHECK(values(loaded) == std::vector<double>{3, 4});
  ok(save(total, folder / "total.npy"));

  const auto quantized = ok(quantize(Classifier::init(), {Precision::int8}));
  ok(add(total, bad));
  check_error(save(quantized, folder / "small.safetensors"), Errc::out_of_range,
              {"the index 2", "The file is written"});
}

TEST_CASE("a call that fails on the device leaves the state as it was") {
  const EngineScope scope{chosen_engine()};
  // One state is written before the fault, one after it, and one is copied from the arena.
  const auto step = compile([](Log& log, const Index& index) {
    update_slice<0>(log.entries, Vector::full({2}, 7), 0);
    update_slice<0>(log.entries, Vector::full({2}, 8), 1);
    log.reversed = flip<0>(log.reversed);
    const auto taken = take<0>(log.entries, index);
    log.count += 1;
    return taken;
  });
  Log log;
  const auto failed = ok(step(log, scalar<s64>(9)));
  CHECK(step.explain().find("update_slice, in place") != std::string::npos);
  check_error(log.count.item(), Errc::out_of_range, {"take", "9"});
  CHECK(values(log.entries) == std::vector<double>{1, 2, 3, 4});
  CHECK(values(log.reversed) == std::vector<double>{5, 6});
  CHECK(values(log.count) == std::vector<double>{0});

  // Of three calls in the queue at once, the first fails, and the second on the first's result.
  const auto again = ok(step(log, scalar<s64>(8)));
  (void)ok(step(log, cast<s64>(again > 0)));
  const auto good = ok(step(log, scalar<s64>(0)));
  check_error(good.item(), Errc::out_of_range, {"take", "8"});
  CHECK(values(good) == std::vector<double>{7});
  CHECK(values(log.entries) == std::vector<double>{7, 8, 8, 4});
  CHECK(values(log.reversed) == std::vector<double>{6, 5});
  CHECK(values(log.count) == std::vector<double>{1});
  check_error(failed.item(), Errc::out_of_range, {"take", "9"});
}

TEST_CASE("an eager step past the end of a cache on the device leaves it as it was") {
  const EngineScope scope{chosen_engine()};
  auto cache = nn::KeyValueCache<f32>::zeros({1, 1, 2, 1});
  const Images x = Images::full({1, 1, 1, 1}, 3);
  (void)cache.attend(x, x, x, scalar<s64>(1));
  check_error(cache.attend(x, x, x, scalar<s64>(2)).to_vector(), Errc::out_of_range, {"2"});
  CHECK(values(cache.keys) == std::vector<double>{0, 3});
  CHECK(values(cache.values) == std::vector<double>{0, 3});
}

TEST_CASE("a constant that failed on the device fails every call") {
  const EngineScope scope{chosen_engine()};
  const Vector table = Vector::ones({100});
  const auto fast = compile([&](const Vector& x) { return x + take<0>(table, scalar<s64>(100)); });
  for (int call = 0; call < 2; ++call)
    check_error(carry(fast(table)).to_vector(), Errc::out_of_range, {"take", "100"});
}

TEST_CASE("check_finite and profiles work on the device") {
  const EngineScope scope{chosen_engine()};
  const auto step = compile([](Vector& x) { x = log(x) + 1; }, {.check_finite = true});
  Vector x = make<f32, 1>({1, -1}, {2});
  ok(step(x));
  check_error(x.to_vector(), Errc::not_finite, {"log", "f32[2]"});
  CHECK(values(x) == std::vector<double>{1, -1});

  x = Vector::ones({2});
  const Profile profile = ok(step.profile(x));
  REQUIRE(profile.steps.size() == 2);
  CHECK((profile.steps[0].milliseconds > 0 && profile.steps[1].milliseconds > 0));
  CHECK(values(x) == std::vector<double>{1, 1});
}

TEST_CASE("tensors on the device are written, printed, saved and given to custom ops") {
  const Folder folder;
  const EngineScope scope{chosen_engine()};
  Matrix x = transpose<1, 0>(make<f32, 2>({1, 2, 3, 4}, {2, 2}));
  ok(x.write([](std::span<float> all) { all[1] = 9; }));
  CHECK(std::format("{}", x) == "f32[2,2] [[1, 9], [2, 4]]");

  const CustomOp<Matrix(Matrix)> reverse{"reverse", [](const Shape<2>& shape) { return shape; },
                                         [](Elements<f32, 2> out, Elements<const f32, 2> in) {
                                           std::reverse_copy(in.values.begin(), in.values.end(),
                                                             out.values.begin());
                                         }};
  CHECK(values(reverse(x * 2)) == std::vector<double>{8, 4, 18, 2});
  const auto around = compile([&](const Matrix& y) { return reverse(y * 2) + 1; });
  CHECK(values(around(x)) == std::vector<double>{9, 5, 19, 3});

  for (const char* name : {"layer.safetensors", "layer.npz"}) {
    ok(save(nn::Linear<f32>{x + 1, Vector::ones({2})}, folder / name));
    nn::Linear<f32> loaded;
    ok(load(loaded, folder / name));
    CHECK(loaded.weight.engine() == chosen_engine());
    CHECK(values(loaded.weight) == std::vector<double>{2, 10, 3, 5});
  }
}

TEST_CASE("what needs the host's memory is refused, and so are operands on two devices") {
  const Vector on_cpu = Vector::ones({2});
  const auto twice = [](const Vector& x) { return x * 2; };
  std::optional<EngineScope> scope{std::in_place, chosen_engine()};
  const Vector x = Vector::ones({2});
  Rng rng;
  const std::vector<float> memory(2);
  check_error(Vector::view(memory, {2}), Errc::unimplemented, {"view", chosen_engine().name()});
  check_error(compile(twice).prepare(x), Errc::unimplemented, {chosen_engine().name()});
  check_error(compile([&](const Vector& y) { return y + on_cpu; })(x), Errc::invalid_arguments,
              {"the CPU", chosen_engine().name()});
  scope.reset();

  check_error(x + on_cpu, Errc::invalid_arguments, {"add", "the CPU", chosen_engine().name()});
  check_error(compile(twice, {.engine = Engine::current()})(x), Errc::invalid_arguments,
              {"the CPU", chosen_engine().name()});
  // The constants that an op makes for itself go to its operands' device.
  CHECK(values(dropout(x, 1, rng)) == std::vector<double>{0, 0});
  CHECK(values(pad<0>(x, 1, 0)) == std::vector<double>{0, 1, 1});
}

TEST_CASE("quantized models give the CPU's results on the device, also from their files") {
  const Folder folder;
  for (const Precision precision :
       {Precision::bf16, Precision::int8, Precision::int4, Precision::static_int8}) {
    const auto results = [&](const Engine& engine) {
      const EngineScope scope{engine};
      const Classifier model = Classifier::init();
      const Images x = sample_images();
      const Calibration calibration = precision == Precision::static_int8
                                          ? ok(calibrate(model, std::vector{x}))
                                          : Calibration{};
      const auto quantized = ok(quantize(model, {precision, calibration}));
      ok(save(quantized, folder / "model.safetensors"));
      Quantized<Classifier> loaded;
      ok(load(loaded, folder / "model.safetensors"));
      const auto fast = compile(
          model, {.precision = precision, .calibration = calibration, .attributes = unrounded});
      const CompileOptions options{.attributes = unrounded};
      const auto all = std::vector{values(fast(x)), values(compile(quantized, options)(x)),
                                   values(compile(loaded, options)(x)), values(loaded(x))};
      CHECK(all[0] != values(compile(model)(x)));
      check_near(all[2], values(model(x)), 0.1);
      return all;
    };
    const auto there = results(chosen_engine()), here = results(ok(Engine::create({.threads = 1})));
    // In bf16, a device may also round the inputs. In static int8, one at a tie may round apart.
    const bool rounds_inputs = precision == Precision::bf16 || precision == Precision::static_int8;
    for (std::size_t i = 0; i < here.size(); ++i)
      check_near(there[i], here[i],
                 chosen_kind() == EngineKind::gpu ? 0
                 : rounds_inputs                  ? 1e-2
                                                  : 1e-5);
  }
}
