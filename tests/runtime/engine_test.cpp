// Engines and their allocators.
#include <cstdlib>
#include <optional>

#include "support/memory.hpp"
//
#include "support/checks.hpp"

using namespace checks;

namespace {
using Images = Tensor<f32, 4>;

/// Has each kind of derived weight: a folded one, a primitive's and our own.
struct Mixed {
  nn::Conv2d<f32> convolution;
  nn::BatchNorm2d<f32> norm;
  nn::LSTM<f32> lstm;
  nn::Linear<f32> head;

  static Mixed init() {
    Rng rng{4};
    return {nn::Conv2d<f32>::init(rng, 64, 64, 3), nn::BatchNorm2d<f32>::init(64),
            nn::LSTM<f32>::init(rng, 4, 64), nn::Linear<f32>::init(rng, 64, 512)};
  }
  Tensor<f32, 3> operator()(const Images& x) const {
    return head(lstm(flatten<2>(relu(norm(convolution(x))))).output);
  }
  Tensor<f32, 0> total(const Images& x) const { return sum((*this)(x)); }
};
constexpr int weight_bytes = 4 * (64 * 64 * 9 + 256 * 68 + 64 * 512);

Images input() { return Images::ones({2, 64, 4, 4}); }
}  // namespace

TEST_CASE("an engine checks its options") {
  const Engine engine = ok(Engine::create({.threads = 3}));
  CHECK((engine.threads() == 3 && engine.kind() == EngineKind::cpu));
  CHECK(Engine::current().threads() >= 1);
  check_error(Engine::create({.kind = EngineKind::gpu, .threads = 2}), Errc::invalid_arguments,
              {"thread count"});
  check_error(Engine::create({.kind = EngineKind::gpu, .device = 1}), Errc::invalid_arguments,
              {"`opencl` or `cuda`"});
  check_error(Engine::create({.stream = 1}), Errc::invalid_arguments, {"stream"});
  check_error(engine.cache_blob(), Errc::unimplemented, {"the CPU"});
  check_error(Engine::create({.threads = -1}), Errc::invalid_arguments, {"-1"});
  check_error(Engine::create({.allocate = [](std::size_t, std::size_t) { return nullptr; }}),
              Errc::null_pointer, {"`free`"});
  check_error(Engine::create({.free = [](void*, std::size_t, std::size_t) {}}), Errc::null_pointer,
              {"`allocate`"});

  const auto fast = compile(Mixed::init(), {.engine = engine});
  const auto expected = values(Mixed::init()(input()));
  check_near(values(fast(input())), expected);
  CHECK(fast.explain().find("3 threads") != std::string::npos);
  check_near(values(fast.with_threads(1)(input())), expected);
  CHECK(fast.explain().find("1 thread,") != std::string::npos);
  check_error(fast.with_threads(0)(input()), Errc::invalid_arguments, {"thread count"});
}

TEST_CASE("a block that is not aligned as asked is given back and reported") {
  alignas(64) std::byte room[256];
  void* freed = nullptr;
  const EngineScope scope{
      ok(Engine::create({.allocate = [&](std::size_t, std::size_t) { return room + 4; },
                         .free = [&](void* block, std::size_t, std::size_t) { freed = block; }}))};
  check_error(Tensor<f32, 1>::ones({3}), Errc::invalid_arguments, {"alignment"});
  CHECK(freed == room + 4);
}

TEST_CASE("new tensors use the scope's engine, and results their operands'") {
  int live = 0;
  const Engine engine = ok(Engine::create(
      {.allocate =
           [&](std::size_t size, std::size_t alignment) {
             return ++live, std::aligned_alloc(alignment, (size / alignment + 1) * alignment);
           },
       .free = [&](void* block, std::size_t, std::size_t) { --live, std::free(block); }}));
  {
    Tensor<f32, 1> x;
    {
      const EngineScope scope{engine};
      x = Tensor<f32, 1>::ones({3});
    }
    const auto y = 2 * x;
    CHECK((y.engine() == engine && live == 2));
    CHECK((Tensor<f32, 1>::ones({3}).engine() != engine));
  }
  CHECK(live == 0);
}

TEST_CASE("packed weights come from the engine, are shared, and go with their last function") {
  for (const Route route : {Route::fastest, Route::graph}) {
    CountingResource memory;
    const Mixed model = Mixed::init();
    {
      const CompileOptions options{.engine = ok(Engine::create({.memory = &memory})),
                                   .route = route};
      const auto first = compile(model, options);
      (void)ok(first(input()));
      const std::int64_t one = memory.bytes;
      CHECK(one >= weight_bytes - (route == Route::graph ? 4 * 64 * 512 : 0));
      const auto second = compile(model, &Mixed::total, options);
      (void)ok(second(input()));
      const std::string plan = second.explain();
      const std::int64_t arena = std::stoll(plan.substr(plan.find("arena of ") + 9));
      CHECK(memory.bytes - arena < one + 4096);
    }
    CHECK(memory.bytes == 0);
  }
}

TEST_CASE("whichever allocation fails, the call reports it and the next one works") {
  const auto expected = values(Mixed::init()(input()));
  struct Way {
    bool compiled;
    Route route;
  };
  for (const auto& [compiled, route] :
       {Way{false, Route::fastest}, {true, Route::fastest}, {true, Route::graph}}) {
    CountingResource memory;
    const EngineScope scope{ok(Engine::create({.memory = &memory}))};
    const Mixed model = Mixed::init();
    const Images x = input();
    for (int nth = 0;; ++nth) {
      const auto fast = compile(model, {.route = route});
      const auto call = [&] { return compiled ? fast(x) : model(x).checked(); };
      memory.fail_in = nth;
      const auto result = call();
      if (memory.fail_in.exchange(1'000'000) >= 0) {
        CHECK(nth > 5);
        break;
      }
      check_error(result, Errc::out_of_memory, {"out of memory"});
      check_near(values(call()), expected);
    }
  }
}

TEST_CASE("repeated eager calls of a oneDNN kernel hold no more memory") {
  if (!memory_is_measurable) SKIP("AddressSanitizer holds freed memory back");
  const auto x = Tensor<f32, 3>::ones({2, 2, 1});
  // With filters that are no constants, a plan takes the kernel that an eager call does.
  const auto planned = compile([](const Tensor<f32, 3>& y) { return conv(y, y); });
  ok(planned.warm(x));
  REQUIRE(planned.explain().find("[oneDNN") != std::string::npos);
  REQUIRE(values(conv(x, x)) == std::vector<double>(4, 2));
  const double before = private_megabytes();
  REQUIRE(before > 1);
  int done = 0;
  for (int i = 0; i < 100'000; ++i) done += conv(x, x).checked().has_value();
  CHECK(done == 100'000);
  CHECK(private_megabytes() < before + 1);
}

TEST_CASE("tensors and plans outlive their engine") {
  std::optional<Compiled<Tensor<f32, 3>(Images)>> fast;
  Images x;
  {
    const EngineScope scope{ok(Engine::create({.threads = 2}))};
    x = input();
    fast = compile(Mixed::init(), {.route = Route::graph});
    ok(fast->warm(x));
  }
  check_near(values((*fast)(x)), values(Mixed::init()(x)));
}
