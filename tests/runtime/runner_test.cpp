// Runners, and profiles.
#include <array>
#include <span>

#include "runtime/apart.hpp"
#include "support/memory.hpp"
//
#include "support/checks.hpp"

// heap.cpp

namespace {
using namespace checks;
using Matrix = Tensor<f32, 2>;

struct Mlp {
  Rng rng;
  std::array<nn::Linear<f32>, 3> layers;

  static Mlp init() {
    Mlp mlp;
    for (auto& layer : mlp.layers)
      layer = nn::Linear<f32>::init(mlp.rng, 64, &layer == &mlp.layers[2] ? 8 : 64);
    return mlp;
  }
  Matrix operator()(const Matrix& x) const {
    return layers[2](relu(layers[1](relu(layers[0](x)))));
  }
};

/// How often `work` allocates, frees or locks.
template <class Work>
long waits_in(const Work& work) {
  const long before = calls_that_may_wait();
  work();
  return calls_that_may_wait() - before;
}
}  // namespace

TEST_CASE(
    "a runner of a small MLP writes into the caller's buffer, and neither allocates nor locks") {
  Mlp mlp = Mlp::init();
  const Matrix x = Matrix::normal(mlp.rng, {1, 64});
  const auto fast = compile(mlp);
  Runner runner = ok(fast.prepare(x));
  CHECK(runner.is_realtime());
  const std::vector<float> in = ok(x.to_vector());
  std::array<float, 8> out{};
  bool done = false;
  CHECK(waits_in([&] { done = runner(in, out).has_value(); }) == 0);
  CHECK(done);
  check_near({out.begin(), out.end()}, values(mlp(x)));
  if (memory_is_measurable) CHECK(waits_in([&] { (void)fast(x); }) > 0);
  CHECK(!ok(fast.with_threads(2).prepare(x)).is_realtime());

  check_error(runner(in), Errc::invalid_arguments, {"needs 2 buffers"});
  check_error(runner(in, out, out), Errc::invalid_arguments, {"only 2"});
  check_error(runner(out, out), Errc::invalid_shape, {"buffer 0 has 8", "f32[1,64]"});
  check_error(runner(in, std::as_const(out)), Errc::invalid_arguments, {"buffer 1 is const"});
  std::vector<float> both = in;
  check_error(runner(both, std::span{both}.last(8)), Errc::invalid_arguments, {"overlaps"});
  check_error(Runner{}(in, out), Errc::uninitialised, {"prepare"});
}

TEST_CASE("a runner carries a GRU's state, in a tensor or a span") {
  Rng rng;
  using Sequence = Tensor<f32, 3>;
  const auto gru = nn::GRU<f32>::init(rng, 4, 16);
  const Sequence all = Sequence::normal(rng, {6, 1, 4}), start = Sequence::zeros({1, 1, 16});
  Sequence state = start, out = Sequence::zeros({2, 1, 16});
  Runner runner = ok(compile([gru](const Sequence& x, Sequence& h) {
                       const auto [y, last] = gru(x, h);
                       h = last;
                       return y;
                     }).prepare(slice<0>(all, 0, 2), state));
  CHECK(runner.is_realtime());
  std::array<float, 16> plain_state{};
  for (int at = 0; at < 6; at += 2) {
    const Sequence x = slice<0>(all, at, at + 2);
    ok(runner(x, plain_state, out));
    const long waits = waits_in([&] { (void)runner(x, state, out); });
    CHECK((at == 0 || waits == 0));  // At first the state is shared with `start`, and is copied.
    check_near(values(out), values(slice<0>(gru(all).output, at, at + 2)));
  }
  check_near({plain_state.begin(), plain_state.end()}, values(state), 0);
  CHECK(ok(max(abs(start)).item()) == 0);
}

TEST_CASE("a runner takes denormals for 0, and leaves the thread as it was") {
  const std::array tiny{1e-40F};
  std::array out{1.0F};
  ok(ok(compile([](const Tensor<f32, 0>& x) { return x * 1e30; }).prepare(scalar<f32>(0)))(tiny,
                                                                                           out));
  CHECK(out[0] == 0);
  CHECK(ok((scalar<f32>(tiny[0]) * 1e30).item()) > 0);
}

TEST_CASE("a runner says if its plan has a kernel that may allocate") {
  const auto x = Tensor<f32, 3>::ones({1, 1, 3});
  const auto filter = [x](const Tensor<f32, 3>& in) { return conv(in, x); };
  CHECK(ok(compile(filter).prepare(x)).is_realtime());
  Runner runner = ok(compile(filter, {.route = Route::graph}).prepare(x));

  CHECK(!runner.is_realtime());
  std::array out{0.0F};
  ok(runner(x, out));
  CHECK(out[0] == 3);
}

TEST_CASE("a profile has each step with its time, and keeps an op's name as text") {
  const CustomOp<Matrix(Matrix)> odd{"a\"\\&", [](Shape<2> shape) { return shape; },
                                     [](Elements<f32, 2> out, Elements<const f32, 2>) {
                                       std::fill(out.values.begin(), out.values.end(), 1);
                                     }};
  const Profile profile = ok(compile([odd, mlp = Mlp::init()](const Matrix& x) {
                               return odd(mlp(x));
                             }).profile(Matrix::ones({2, 64})));
  REQUIRE(profile.steps.size() == 4);
  CHECK(profile.steps[3].after == std::vector{2});
  CHECK(profile.steps[3].result == "f32[2,8]");
  for (const ProfileStep& step : profile.steps) CHECK(step.milliseconds > 0);
  CHECK(profile.table().find("+ relu (runner_test.cpp:") != std::string::npos);
  CHECK(profile.dot().find(R"(3 [label="a\"\\&amp; ()") != std::string::npos);
  CHECK(profile.dot().find("2 -> 3;") != std::string::npos);
  CHECK(profile.chrome_trace().find(R"({"name":"a\"\\& ()") != std::string::npos);
}
