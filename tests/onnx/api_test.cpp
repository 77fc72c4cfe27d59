// The typed and the untyped way to load a model. api_models.py writes the models.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tuple>
#include <vector>

#include "support/checks.hpp"

import onednnl.onnx;

using namespace checks;
using Matrix = Tensor<f32, 2>;
using Vector = Tensor<f32, 1>;
using Indices = Tensor<s64, 1>;

static_assert(!onnx::signature_of_tensors<float(Matrix)>);
static_assert(!onnx::signature_of_tensors<Matrix(int)>);

TEST_CASE("A typed model runs at each batch size, and checks its arguments") {
  const auto affine = ok(onnx::load<Matrix(Matrix)>("affine.onnx"));
  check_near(values(affine(make<f32, 2>({1, 1}, {1, 2}))), {15, 27, 39});
  check_near(values(affine(make<f32, 2>({1, 0, 0, 1}, {2, 2}))), {11, 22, 33, 14, 25, 36});
  CHECK(affine.cached_plans() == 2);
  check_error(affine(Matrix::ones({1, 5})), Errc::invalid_shape, {"\"x\" is f32[1,5]", "f32[N,2]"});
}

TEST_CASE("A model is a part of a function that calls it, and outlives its handle there") {
  Graph graph;
  const Matrix x = graph.input<f32, 2>({1, 2});
  const Matrix y = ok(ok(onnx::load<Matrix(Matrix)>("affine.onnx"))(x));
  const auto outer = ok(graph.compile(inputs(x), y));
  check_near(values(outer(Matrix::ones({1, 2}))), {15, 27, 39});
  CHECK(outer.explain().find("Gemm") != std::string::npos);
}

TEST_CASE("Several outputs are a tuple, and an op's fault has its name and the line of the load") {
  const auto pair = ok(onnx::load<std::tuple<Matrix, Indices>(Matrix, Indices)>("pair.onnx"));
  const unsigned line = __LINE__ - 1;
  const Matrix table = make<f32, 2>({1, 9, 2, 7, 3, 4}, {2, 3});
  const auto [picked, best] = ok(pair(table, make<s64, 1>({-1, 0}, {2})));
  check_near(values(picked), {7, 3, 4, 1, 9, 2});
  check_near(values(best), {0, 1});
  const auto failed = pair(table, make<s64, 1>({-3}, {1}));
  check_error(failed, Errc::out_of_range, {"Gather", "-3"});
  CHECK(failed.error().where.line() == line);
}

TEST_CASE("No gradient flows through a score that a choice has replaced") {
  const auto masked = ok(onnx::load<Matrix(Matrix)>("masked.onnx"));
  const Matrix q = Matrix::zeros({1, 1});
  check_near(values(masked(q)), {1});
  CHECK(masked.explain().find("attention") != std::string::npos);
  // The first weight, 1/3, times its value less the result, times its key.
  check_near(values(grad([&](const Matrix& x) { return sum(ok(masked(x))); })(q)), {2.0 / 3});
}

TEST_CASE("A model keeps nothing of its file, and a result nothing of an input") {
  std::filesystem::copy_file("reshape.onnx", "passing.onnx",
                             std::filesystem::copy_options::overwrite_existing);
  const onnx::Model model = ok(onnx::load("passing.onnx"));
  std::filesystem::resize_file("passing.onnx", 0);
  std::vector<float> buffer{1, 2, 3, 4, 5, 6};
  onnx::Tensors given;
  given.set("x", ok(Tensor<f32, 1>::view(buffer, {6}))).set("shape", make<s64, 1>({2, 3}, {2}));
  const Matrix y = ok(ok(model(given)).get<Matrix>("y"));
  buffer.assign(6, 0);
  check_near(values(y), {1, 2, 3, 4, 5, 6});
}

TEST_CASE("A signature may name axes, but not move a name that the file has") {
  constexpr Extent n = named("N"), rows = named("rows");
  using Rows = Tensor<f32, 2, rows, dyn>;
  const auto model = ok(onnx::load<Rows(Rows)>("affine.onnx"));
  CHECK(extent_of<rows>(ok(model(Rows::zeros({5, 2})))) == 5);
  ok(onnx::load<Matrix(Tensor<f32, 2, n, 2>)>("affine.onnx"));
  check_error(onnx::load<Matrix(Tensor<f32, 2, dyn, n>)>("affine.onnx"), Errc::key_mismatch,
              {"Tensor<f32, 2, dyn, N>", "\"x\" f32[N,2]"});
}

TEST_CASE("A wrong signature is shown beside the file's") {
  check_error(onnx::load<Matrix(Indices)>("affine.onnx"), Errc::key_mismatch,
              {"asked for: Tensor<f32, 2>(Tensor<s64, 1>)",
               "the file:  Tensor<f32, 2>(Tensor<f32, 2>)", "\"x\" f32[N,2]"});
  check_error(onnx::load<Tensor<f32, 2, dyn, 4>(Matrix)>("affine.onnx"), Errc::key_mismatch,
              {"Tensor<f32, 2, dyn, 4>", "\"y\" f32[N,3]"});
  check_error(onnx::load<Matrix(Matrix)>("unknown.onnx"), Errc::unimplemented,
              {"my.Bend", "my.Twist"});
  check_error(onnx::load("absent.onnx"), Errc::io_error, {"absent.onnx"});
}

TEST_CASE("The untyped form takes and gives tensors by name") {
  const onnx::Model model = ok(onnx::load("pair.onnx"));
  CHECK(model.inputs() == std::vector<std::string>{"table", "rows"});
  CHECK(model.outputs() == std::vector<std::string>{"picked", "best"});
  onnx::Tensors given;
  given.set("table", make<f32, 2>({1, 9, 2}, {1, 3}));
  check_error(model(given), Errc::key_mismatch, {"\"rows\" is missing"});
  check_error(model(given.set("rows", Indices{})), Errc::uninitialised, {});
  const onnx::Tensors outputs = ok(model(given.set("rows", Indices::zeros({2}))));
  check_near(values(outputs.get<Indices>("best")), {1, 1});
  check_error(outputs.get<Matrix>("best"), Errc::invalid_data_type, {"s64[2]", "f32[?,?]"});
  check_error(outputs.get<Tensor<s64, 1, 3>>("best"), Errc::invalid_shape, {"s64[2]", "s64[3]"});
  check_error(outputs.get<Matrix>("worst"), Errc::key_mismatch, {"\"worst\"", "\"picked\""});
}

TEST_CASE("A shape may be an input, behind a signature too") {
  const auto reshape = ok(onnx::load<Matrix(Vector, Indices)>("reshape.onnx"));
  for (const Extent rows : {2, 3, 2}) {
    const Matrix y = ok(reshape(arange<f32>(6), make<s64, 1>({rows, -1}, {2})));
    CHECK(y.shape()[0] == rows);
    check_near(values(y), {0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE("Plans follow the shapes that data gives, and not the data") {
  const auto positive = ok(onnx::load<Vector(Vector)>("positive.onnx"));
  for (int i = 1; i < 20; ++i) {
    const auto number = static_cast<float>(i);
    check_near(values(positive(make<f32, 1>({number, -1, 3}, {3}))), {2.0 * i, 6});
  }
  CHECK(positive.cached_plans() == 2);
  CHECK(ok(positive(Vector::zeros({3}))).size() == 0);
  CHECK(positive.cached_plans() == 3);
  CHECK(positive.explain().find("on the host: NonZero") != std::string::npos);
  const Vector x = Vector::ones({3});
  CHECK(ok(positive.profile(x)).table().find("NonZero [host]") != std::string::npos);
  check_error(positive.prepare(x), Errc::unimplemented, {"no one plan", "NonZero"});
  const auto outer = compile([&](const Vector& v) { return positive(v); });
  check_error(outer(x), Errc::invalid_graph, {"NonZero", "depends on the input"});
}

TEST_CASE("Light work on shapes that data gives gets a plan only when they come again") {
  const auto call_with_each_count = [](const auto& positive) {
    for (int count = 1; count <= 12; ++count) {
      std::vector<double> doubled;
      for (int i = 0; i < count; ++i) doubled.push_back(2 * (count - i));
      check_near(values(positive(count - arange<f32>(40))), doubled, 0);
    }
    return positive.cached_plans();
  };
  const auto positive = ok(onnx::load<Vector(Vector)>("positive.onnx"));
  CHECK(call_with_each_count(positive) == 1 + 4);
  CHECK(call_with_each_count(positive) > 1 + 8);
  const auto checked = ok(onnx::load<Vector(Vector)>("positive.onnx", {.check_finite = true}));
  CHECK(call_with_each_count(checked) == 1 + 12);
}

TEST_CASE("A loop has one plan for all its trips, and a limit on them") {
  const auto doubling =
      ok(onnx::load<Vector(Vector, Vector)>("doubling.onnx", {}, {.max_open_trips = 20}));
  const Vector bound = Vector::full({1}, 1000);
  check_near(values(doubling(Vector::full({1}, 3), bound)), {1536});
  check_near(values(doubling(Vector::full({1}, 400), bound)), {1600});
  CHECK(doubling.cached_plans() == 1);
  check_error(doubling(Vector::zeros({1}), bound), Errc::out_of_range,
              {"Loop", "20 trips", "max_open_trips"});
  const auto brief = ok(onnx::load<Vector(Vector, Vector)>("doubling.onnx", {}, {.max_trips = 3}));
  check_error(brief(Vector::ones({1}), bound), Errc::out_of_range, {"3 trips", "max_trips"});
}

TEST_CASE("Each call draws new random numbers, and a seed repeats the calls") {
  const auto two_calls = [](std::uint64_t seed) {
    const auto noise = ok(onnx::load<Vector(Vector)>("noise.onnx", {}, {.seed = seed}));
    return std::vector{values(noise(Vector::zeros({8}))), values(noise(Vector::zeros({8})))};
  };
  const auto calls = two_calls(1);
  CHECK(calls[0] != calls[1]);
  CHECK(calls == two_calls(1));
  CHECK(calls[0] != two_calls(2)[0]);
}

TEST_CASE("The layers of a decoder share the one small plan that a longer past needs") {
  const onnx::Model decoder = ok(onnx::load("decoder.onnx"));
  onnx::Tensors given;
  for (int layer = 0; layer < 6; ++layer)
    given.set("past" + std::to_string(layer), Matrix::zeros({0, 64}));
  std::size_t plans = 0;
  for (int token = 0; token < 12; ++token) {
    given.set("x0", reshape(sin(arange<f32>(64) * (token + 1)), {1, 64}));
    const onnx::Tensors outputs = ok(decoder(given));
    // A model that has just been loaded runs as one plan.
    const onnx::Tensors whole = ok(ok(onnx::load("decoder.onnx"))(given));
    CHECK(values(max(abs(ok(outputs.get<Matrix>("x6")) - ok(whole.get<Matrix>("x6")))))[0] < 1e-4);
    for (int layer = 0; layer < 6; ++layer)
      given.set("past" + std::to_string(layer),
                ok(outputs.get<Matrix>("keys" + std::to_string(layer))));
    if (token > 3) CHECK(decoder.cached_plans() == plans + 1);
    plans = decoder.cached_plans();
  }
  CHECK(decoder.explain().starts_with("a segment of"));
}
