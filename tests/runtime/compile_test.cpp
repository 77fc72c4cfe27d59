// Compiled functions and the explicit graph: arguments, results, constants and the plan cache.
#include <algorithm>
#include <array>
#include <format>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <tuple>

#include "runtime/apart.hpp"
#include "support/folder.hpp"
// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;

struct Pair {
  Vector first;
  std::optional<Vector> second;
  int times = 1;
};

struct Scaler {
  Matrix weight;
  Matrix operator()(const Matrix& x) const { return matmul(x, weight); }
  Matrix twice(const Matrix& x) const { return matmul(x, weight) * 2; }
};

Vector halve(const Vector& x) { return x / 2; }
}  // namespace

TEST_CASE("arguments and results may be aggregates, and their settings choose the plan") {
  const auto fast = compile([](const Pair& p, const std::vector<Vector>& more) {
    Vector total = p.first * p.times;
    if (p.second) total += *p.second;
    for (const Vector& x : more) total += x;
    return std::tuple{Pair{total, p.first, p.times + 1}, std::array{total, total}};
  });
  const auto x = make<f32, 1>({1, 2}, {2});
  const auto [pair, both] = ok(fast(Pair{x, {}, 3}, std::vector{x}));
  check_near(values(pair.first), {4, 8});
  check_near(values(*pair.second), {1, 2});
  check_near(values(both[1]), {4, 8});
  CHECK(pair.times == 4);
  check_near(values(std::get<0>(ok(fast(Pair{x, x, 3}, std::vector{x}))).first), {5, 10});
  check_near(values(std::get<0>(ok(fast(Pair{x, {}, 5}, std::vector{x}))).first), {6, 12});
  check_near(values(std::get<0>(ok(fast(Pair{x, {}, 3}, std::vector{x, x}))).first), {5, 10});
  CHECK(fast.cached_plans() == 4);
}

TEST_CASE("functions, methods, generic lambdas and Results all compile") {
  const auto x = make<f32, 1>({2, 4}, {2});
  check_near(values(compile(halve)(x)), {1, 2});
  check_near(values(compile(Scaler{Matrix::full({2, 1}, 3)}, &Scaler::twice)(reshape(x, {1, 2}))),
             {36});
  const auto generic = compile([](const auto& y) { return y + y; });
  check_near(values(generic(x)), {4, 8});
  check_near(values(generic(cast<s32>(x))), {4, 8});
  check_near(values(generic(generic(x))), {8, 16});
  check_error(generic(Vector::from({1}, {2})), Errc::invalid_shape, {"from"});
  check_near(values(compile([](const Vector& y) { return (y + 1).checked(); })(x)), {3, 5});
  check_near(values(compile([] { return arange<f32>(3); })()), {0, 1, 2});

  const Compiled<Vector(Vector)> erased = generic;
  check_near(values(erased(x)), {4, 8});
  const auto outer = compile([erased](const Vector& y) { return carry(erased(y)) + 1; });
  check_near(values(outer(x)), {5, 9});
  CHECK(outer.explain().starts_with("1 step,"));
}

TEST_CASE("a run-time scalar is no part of the plan's key") {
  int recordings = 0;
  const auto fast =
      compile([&](const Vector& x, const Tensor<f32, 0>& rate) { return ++recordings, x * rate; });
  for (int rate = 1; rate <= 3; ++rate)
    check_near(values(fast(Vector::ones({1}), scalar<f32>(rate))), {1.0 * rate});
  CHECK(recordings == 1);
}

TEST_CASE("neither constants nor results alias a view") {
  auto weights = std::make_unique<std::vector<float>>(100, 2.0F);
  const auto fast = compile([w = ok(Vector::view(*weights, {100}))](const Vector& x) {
    return std::pair{sum(x * w), x};
  });
  weights->assign(100, -1);
  weights.reset();
  std::vector<float> input(100, 1);
  const auto [total, same] = ok(fast(ok(Vector::view(input, {100}))));
  input.assign(100, 7);
  CHECK(ok(total.item()) == 200);
  CHECK(ok(sum(same).item()) == 100);
}

TEST_CASE("products of one input with constant weights become one") {
  const nn::Linear<f32> a{make<f32, 2>({1, 2}, {1, 2}), make<f32, 1>({10}, {1})};
  const nn::Linear<f32> b{make<f32, 2>({3, 4, 5, 6}, {2, 2}), make<f32, 1>({20, 30}, {2})};
  const auto fast = compile([=](const Matrix& x) {
    const Matrix first = relu(a(x));
    return first * b(x);
  });
  check_near(values(fast(make<f32, 2>({1, 1, 2, 0}, {2, 2}))),
             {13 * 27, 13 * 41, 12 * 26, 12 * 40});
  const std::string plan = fast.explain();
  REQUIRE(plan.find("matmul") != std::string::npos);
  CHECK(plan.find("matmul") == plan.rfind("matmul"));
}

TEST_CASE("packed weights are never stale") {
  for (const Route route : {Route::fastest, Route::graph}) {
    Scaler model{Matrix::ones({64, 64})};
    const auto x = Matrix::ones({64, 64});
    const auto before = compile(model, {.route = route});
    CHECK(values(before(x))[0] == 64);
    for (const float weight : {2.0F, 3.0F, 4.0F}) {
      ok(model.weight.write(
          [&](std::span<float> all) { std::fill(all.begin(), all.end(), weight); }));
      CHECK(values(compile(model, {.route = route})(x))[0] == 64 * weight);
    }
    CHECK(values(before(x))[0] == 64);
  }
}

TEST_CASE("a living function is right after many others have come and gone") {
  const auto convolve = [](double weight) {
    return compile([w = Tensor<f32, 3>::full({2, 2, 1}, weight)](
                       const Tensor<f32, 3>& x) { return conv(x, w); },
                   {.route = Route::graph});
  };
  const auto x = Tensor<f32, 3>::ones({1, 2, 1});
  const auto living = convolve(-1);
  int wrong = 0;
  for (int i = 0; i < 1100; ++i)
    wrong += values(convolve(i)(x))[1] != 2 * i || values(living(x))[1] != -2;
  CHECK(wrong == 0);
}

TEST_CASE("recording can read constants and shapes, but not the inputs' data") {
  const auto w = make<f32, 1>({1, 2}, {2});
  const auto x = Vector::ones({3});
  check_near(
      values(compile([&](const Vector& y) { return y * ok(sum(w).item()) * y.shape()[0]; })(x)),
      {9, 9, 9});
  check_error(compile([](const Vector& y) { return sum(y).item(); })(x), Errc::invalid_graph,
              {"depends on the input"});

  Vector escaped;
  check_error(compile([&](const Vector& y) { return escaped = y + 1; })(x), Errc::invalid_graph,
              {"captured"});
  check_error(escaped * 2, Errc::invalid_graph, {"escaped"});
  check_error(compile([](const Vector&) -> Vector { throw std::runtime_error{"mine"}; })(x),
              Errc::runtime_error, {"mine"});
  check_error(compile([](const Vector&) -> Vector { throw std::length_error{""}; })(x),
              Errc::out_of_memory, {"too large"});
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass)
  check_error(compile([](const Vector&) -> Vector { throw 7; })(x), Errc::unknown,
              {"unknown type"});
}

TEST_CASE("a wrong shape in a compiled model names the op and a line of the user's") {
  Rng rng{1};
  const auto fast = compile(nn::Linear<f32>::init(rng, 4, 2));
  const auto result = fast(Matrix::ones({1, 5}));
  check_error(result, Errc::invalid_shape, {"linear", "f32[1,5]", "4 inputs"});
  CHECK(result.error().text().starts_with("compile_test.cpp:"));
  CHECK(fast.cached_plans() == 0);
  (void)ok(fast(Matrix::ones({1, 4})));
}

TEST_CASE("the plan cache is bounded, and keeps what is in use") {
  int recordings = 0;
  const auto fast =
      compile([&](const Vector& x) { return ++recordings, sum(x); }, {.cache_capacity = 3});
  ok(fast.warm(Vector::ones({100})));
  for (int length = 1; length <= 10; ++length) {
    CHECK(values(fast(Vector::ones({length})))[0] == length);
    CHECK(values(fast(Vector::ones({100})))[0] == 100);
  }
  CHECK(fast.cached_plans() == 3);
  CHECK(recordings == 11);
  check_error(compile(halve, {.cache_capacity = 0})(Vector::ones({1})), Errc::invalid_arguments,
              {"capacity"});
}

TEST_CASE("options that cannot be followed are refused") {
  const auto x = Vector::ones({1});
  check_error(compile(halve, {.route = static_cast<Route>(2)})(x), Errc::invalid_arguments,
              {"route"});
  check_error(compile(halve).with_threads(0).prepare(x), Errc::invalid_arguments, {"thread count"});
}

TEST_CASE("the interface needs no header in the importer") {
  const Folder folder;
  CHECK(works_without_includes((folder / "net.safetensors").c_str()));
}

TEST_CASE("oneDNN's convolutions with constant filters pack them once, and fuse what follows") {
  using Signal = Tensor<f32, 3>;
  const auto weight = make<f32, 3>({1, 2, 3, 4, 5, 6, 7, 8}, {4, 2, 1});
  const auto x = make<f32, 3>({1, 0, 0, 1, 1, 1, 2, 0}, {1, 4, 2});
  const auto check = [&](const auto& function, const std::vector<double>& expected) {
    const auto fast = compile(function, {.route = Route::graph});
    check_near(values(fast(x)), expected);
    CHECK(fast.explain().find("[oneDNN primitive") != std::string::npos);
  };
  // Alone, it gives 1, 2, 3, 4, 17, 5, 23 and 7.
  const auto grouped = [=](const Signal& y) { return conv(y, weight, {.groups = 2}); };
  check([=](const Signal& y) { return grouped(y) + y; }, {2, 2, 3, 5, 18, 6, 25, 7});
  check([=](const Signal& y) { return (grouped(y) + exp(y * 0)) * 2 - y; },
        {3, 6, 8, 9, 35, 11, 46, 16});
  const auto channels = make<f32, 1>({1, 2, 3, 4}, {4}), ones = Vector::ones({4});
  check([=](const Signal& y) { return grouped(y) * unsqueeze<1>(channels); },
        {1, 2, 6, 8, 51, 15, 92, 28});
  check([=](const Signal& y) { return batch_norm(grouped(y), ones, ones, channels, ones, {0}); },
        {1, 2, 5, 7, 49, 13, 89, 25});
  check([=](const Signal& y) { return conv_transpose(y, weight, channels, {.groups = 2}); },
        {2, 4, 4, 6, 22, 8, 26, 10});
}

TEST_CASE("a residual that a later op of the chain reads is not overwritten", "[avx]") {
  // Without AVX2, oneDNN keeps partial sums in the result.
  using Signal = Tensor<f32, 3>;
  const auto weight = Signal::ones({1024, 512, 1});
  const auto model = [=](const Signal& x) {
    const auto residual = x + 1;
    return (conv(x, weight, {.groups = 2}) + residual) * residual;
  };
  for (const Route route : {Route::fastest, Route::graph})
    check_near(values(compile(model, {.route = route})(Signal::ones({1, 1024, 8}))),
               std::vector<double>(8192, (512 + 2) * 2));
}

TEST_CASE("check_finite names the first op and line to make a NaN or an infinity") {
  unsigned line = 0;
  const auto model = [&](const Vector& x) {
    line = std::source_location::current().line() + 1;
    const Vector logs = log(x - 1);
    return relu(logs) * 2;
  };
  const auto fast = compile(model, {.check_finite = true});
  check_near(values(fast(Vector::full({2}, 2))), {0, 0});
  const auto result = fast(Vector::ones({2}));
  check_error(result, Errc::not_finite, {"log: ", "f32[2]"});
  CHECK(result.error().where.line() == line);
}

TEST_CASE("attributes are strict by default, and deterministic results repeat") {
  CHECK((compile(halve).attributes() ==
         Attributes{AccumulationMode::strict, false, FpmathMode::strict}));
  Rng rng{2};
  const auto layer = nn::Conv2d<f32>::init(rng, 16, 16, 3);
  const auto gru = nn::GRU<f32>::init(rng, 14 * 14, 8);
  const auto x = Tensor<f32, 4>::normal(rng, {2, 16, 16, 16});
  const auto model = [&](const Tensor<f32, 4>& y) {
    return matmul(gru(flatten<2>(layer(y))).output, Matrix::ones({8, 3}));
  };
  const Attributes repeatable{.deterministic = true};
  const auto first = values(compile(model, {.attributes = repeatable})(x));
  for (int i = 0; i < 5; ++i) CHECK(values(compile(model, {.attributes = repeatable})(x)) == first);

  const Attributes loose{AccumulationMode::relaxed, false, FpmathMode::bf16};
  const auto fast = compile(model, {.attributes = loose});
  CHECK((fast.attributes() == loose));
  check_near(values(fast(x)), values(model(x)), 0.05);
}

TEST_CASE("a chain of 100,000 ops compiles and runs in a small arena") {
  const auto chain = [](Vector x) {
    for (int i = 0; i < 25'000; ++i) x = cumsum<0>(abs(x + 1) * make<f32, 1>({1, 0}, {2}));
    return x;
  };
  const auto fast = compile(chain);
  check_near(values(fast(Vector::zeros({2}))), {25'000, 25'000});
  CHECK(fast.explain().find("an arena of 128 bytes") != std::string::npos);
  check_near(values(compile([&] { return chain(Vector::zeros({2})); })()), {25'000, 25'000});
}

TEST_CASE("an explicit graph compiles to a function of its inputs") {
  std::optional<Compiled<Tensor<f32, 4>(Tensor<f32, 4>)>> plan;
  {
    Graph graph;
    const auto x = graph.input<f32, 4>({1, 1, 3, 3});
    const auto weight = graph.constant(Tensor<f32, 4>::ones({2, 1, 3, 3})) * 2;
    CHECK(std::format("{}", weight) == "f32[2,1,3,3] recorded");
    plan = ok(graph.compile(inputs(x), relu(conv(x, weight, {.stride = 2, .padding = 1}) - 9),
                            {.route = Route::graph}));
  }
  const std::string text = plan->explain();
  INFO(text);
  CHECK(text.find(") + relu (compile_test.cpp:") != std::string::npos);
  CHECK(text.find("oneDNN partition") != std::string::npos);
  // The corners' sums are 8, 12, 20 and 24.
  check_near(values((*plan)(reshape(arange<f32>(9), {1, 1, 3, 3}))),
             {7, 15, 31, 39, 7, 15, 31, 39});
  CHECK(plan->cached_plans() == 1);
  check_error((*plan)(Tensor<f32, 4>::ones({2, 1, 3, 3})), Errc::invalid_shape,
              {"f32[2,1,3,3]", "[1,1,3,3]"});
}

TEST_CASE("an explicit graph refuses loose ends") {
  Graph graph, other;
  const auto a = graph.input<f32, 1>({2}), b = graph.input<f32, 1>({2}),
             c = other.input<f32, 1>({2});
  check_error(a + c, Errc::invalid_graph, {"two different graphs"});
  check_error(a.to_vector(), Errc::invalid_graph, {"depends on the input"});
  check_error(graph.compile(inputs(a), a + b), Errc::invalid_graph, {"not listed"});
  check_error(graph.compile(inputs(a, a), a), Errc::invalid_graph, {"twice"});
  check_error(graph.compile(inputs(a + b), a), Errc::invalid_graph, {"not an input"});
  check_error(graph.compile(inputs(a), c), Errc::invalid_graph, {"two different graphs"});
  check_error(graph.compile(inputs(a), a + Vector::ones({3})), Errc::invalid_shape, {"add"});
  const auto both = ok(graph.compile(inputs(b, a), std::pair{a - b, a}));
  check_near(values(ok(both(Vector::ones({2}), Vector::full({2}, 5))).first), {4, 4});
}
