// What the OpenCL and the CUDA engine have in common. ONEDNNL_DEVICE names the one to test.
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>

#include "devices/support.hpp"

using namespace devices;

TEST_CASE("an engine that is made from a blob builds no source", "[driver]") {
  const auto work = [](const Engine& engine) {
    const EngineScope scope{engine};
    return values(cumsum<0>(make<f32, 1>({1, 2, 3}, {3}) * 2));
  };
  const Engine first = ok(Engine::create({.kind = chosen_kind()}));
  CHECK(work(first) == std::vector<double>{2, 6, 12});
  CHECK(first.kernels_built() >= 3);
  std::vector<std::byte> blob = ok(first.cache_blob());
  const auto open = [&](std::span<const std::byte> bytes) {
    return Engine::create({.kind = chosen_kind(), .cache_blob = bytes});
  };
  // An engine passes on what it has not needed.
  const Engine second = ok(open(ok(ok(open(blob)).cache_blob())));
  CHECK(work(second) == std::vector<double>{2, 6, 12});
  CHECK(second.kernels_built() == 0);

  for (const std::size_t length : {std::size_t{20}, blob.size() / 2, blob.size() - 1})
    check_error(open(std::span{blob}.first(length)), Errc::invalid_file, {"damaged"});
  check_error(open(std::span{blob}.subspan(1)), Errc::invalid_file,
              {"not one that an engine gave"});
  blob[blob.size() - 100] ^= std::byte{1};
  check_error(open(blob), Errc::invalid_file, {"damaged", "checksum"});
  check_error(to(first, Vector::ones({1})) + to(second, Vector::ones({1})), Errc::invalid_arguments,
              {"another engine", first.name()});
}

TEST_CASE("what does not fit into the device's memory is refused, and the state stays",
          "[driver]") {
  const EngineScope scope{chosen_engine()};
  const auto huge = [](const Vector& x) {
    return cumsum<0>(broadcast_to(x, Shape<2>{Extent{1} << 36, 2}));
  };
  Vector x = make<f32, 1>({1, 2}, {2});
  check_error(huge(x), Errc::out_of_memory, {"out of memory", chosen_engine().name()});
  const auto step = compile([&](Vector& state) { return huge(state += 1); });
  check_error(step(x), Errc::out_of_memory, {"out of memory"});
  CHECK(values(x) == std::vector<double>{1, 2});
}

TEST_CASE("a custom op runs on the host, and explain shows its transfers", "[driver]") {
  const EngineScope scope{chosen_engine()};
  int calls = 0;
  const CustomOp<Vector(Vector)> positive{"positive", [](const Shape<1>& shape) { return shape; },
                                          [&](Elements<f32, 1> out, Elements<const f32, 1> in) {
                                            ++calls;
                                            if (in.values[0] < 0)
                                              throw std::runtime_error{"it is negative"};
                                            std::ranges::copy(in.values, out.values.begin());
                                          }};
  const auto step = compile([&](Vector& log, const Vector& x, const Tensor<s64, 1>& order) {
    update_slice<0>(log, x, 0);
    return positive(take<0>(log, order));
  });
  Vector log = make<f32, 1>({1, 2}, {2});
  const auto order = make<s64, 1>({0, 1, 1}, {3});
  CHECK(values(step(log, Vector::full({1}, 5), order)) == std::vector<double>{5, 2, 2});
  CHECK(
      has(step.explain(), "host call of positive, which waits, downloads 12 bytes and uploads 12"));

  check_error(step(log, Vector::full({1}, -1), order), Errc::runtime_error, {"it is negative"});
  CHECK(values(log) == std::vector<double>{5, 2});
  // It is not given what a failed step has left.
  check_error(ok(step(log, Vector::full({1}, 6), order + 1)).to_vector(), Errc::out_of_range,
              {"take"});
  CHECK((calls == 2 && values(log) == std::vector<double>{5, 2}));
}

TEST_CASE("a fault outlasts a long queue", "[driver]") {
  const EngineScope scope{chosen_engine()};
  const Vector x = make<f32, 1>({1, 2}, {2});
  const auto good = make<s64, 1>({1, 0}, {2});
  Vector spoiled = take<0>(x, good + 1), fine = x;
  for (int turn = 0; turn < 600; ++turn) {
    spoiled = take<0>(spoiled, good);
    fine = take<0>(fine, good);
  }
  check_error(chosen_engine().wait(), Errc::out_of_range, {"the index 2"});
  CHECK(values(fine) == std::vector<double>{1, 2});
  check_error((fine + spoiled).to_vector(), Errc::out_of_range, {"the index 2"});
}

TEST_CASE("threads that share an engine and a plan get their own answers", "[driver]") {
  const Engine& engine = chosen_engine();
  const auto step = compile([](Vector& total, const Vector& x) { total = cumsum<0>(x) + total; });
  std::vector<Vector> totals(3);
  std::vector<std::jthread> threads;
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&, t] {
      const EngineScope scope{engine};
      totals[t] = Vector::zeros({2});
      for (int turn = 0; turn < 20; ++turn) (void)step(totals[t], Vector::full({2}, t));
    });
  }
  threads.clear();
  for (int t = 0; t < 3; ++t) CHECK(values(totals[t]) == std::vector<double>{20.0 * t, 40.0 * t});
}

TEST_CASE("a compiled function may outlive the engine that its arguments were on", "[driver]") {
  const auto square = compile([](const Images& x) { return conv(x, x); });
  for (int turn = 0; turn < 2; ++turn) {
    const Engine engine = ok(Engine::create({.kind = chosen_kind()}));
    CHECK(values(square(to(engine, Images{Images::ones({1, 2, 2, 2}) * 1}))) ==
          std::vector<double>{8});
  }
}

TEST_CASE("a child of fork is told that the engine is not its own", "[driver]") {
  std::optional<Vector> x = to(ok(Engine::create({.kind = chosen_kind()})), Vector::ones({2}));
  const pid_t child = fork();
  if (child == 0) {
    const auto seen = x->to_vector();
    x.reset();
    _exit(!seen && has(seen.error().message, "forked") ? 0 : 1);
  }
  int status = 1;
  CHECK((waitpid(child, &status, 0) == child && status == 0));
}

TEST_CASE("options that ask for the CPU's kernels are refused", "[driver]") {
  const EngineScope scope{chosen_engine()};
  const auto twice = [](const Vector& x) { return x * 2; };
  const Vector x = Vector::ones({2});
  check_error(compile(twice, {.route = Route::graph})(x), Errc::invalid_arguments,
              {"Route::graph"});
  check_error(compile(twice, {.measure_kernels = true})(x), Errc::invalid_arguments,
              {"measure_kernels"});
}

// Small enough for Oclgrind, and large enough for two groups, two tiles and two passes.
TEST_CASE("each family of kernels gives the CPU's results", "[driver][families]") {
  if (std::getenv("OCLGRIND_DATA_RACES")) REQUIRE(has(chosen_engine().name(), "Oclgrind"));
  const auto same = [](const char* name, const auto& function, const auto&... shapes) {
    INFO(name);
    Rng rng{3};
    [&](const auto&... x) {
      check_near(values(compile(function)(to(chosen_engine(), x)...)), values(function(x...)),
                 1e-4);
    }(Tensor<f32, std::tuple_size_v<std::remove_cvref_t<decltype(shapes)>>>::normal(rng,
                                                                                    shapes)...);
  };
  const auto slope = [](auto function) {
    return [=](const auto& x, const auto&... others) {
      return grad([&](const auto& y) { return sum(square(function(y, others...))); })(x);
    };
  };
  same(
      "tiles", [](const Matrix& a, const Matrix& b) { return relu(matmul(a, b)); },
      Shape<2>{66, 18}, Shape<2>{18, 9});
  same(
      "a row", [](const Matrix& a, const Matrix& b) { return matmul(a, b); }, Shape<2>{1, 40},
      Shape<2>{40, 70});
  same("a long sum", [](const Vector& x) { return mean(x * x); }, Shape<1>{17000});
  same(
      "rows", [](const Matrix& x) { return cumsum<0>(softmax<1>(layer_norm(x))); },
      Shape<2>{20, 140});
  same(
      "a sort", [](const Matrix& x) { return topk(x, 3).values + cast<f32>(argmax(x)); },
      Shape<2>{2, 37});
  same("a convolution's gradient", slope([](const Images& w, const Images& x) {
         return conv(x, w, std::nullopt, {.padding = 1});
       }),
       Shape<4>{12, 3, 3, 3}, Shape<4>{1, 3, 5, 6});
  same("a pool's gradient",
       slope([](const Images& x) { return max_pool(x, {.window = 3, .stride = 2}); }),
       Shape<4>{1, 2, 7, 7});
  same("attention's gradient",
       slope([](const Images& x) { return attention(x, x, x, {.causal = true}); }),
       Shape<4>{1, 1, 34, 2});
  same("a lookup's gradient", slope([](const Matrix& x) { return take<0>(x, argmax<0>(x)); }),
       Shape<2>{4, 9});
}
