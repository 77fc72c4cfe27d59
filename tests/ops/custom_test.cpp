// A user's own op.
#include <stdexcept>

#include "support/ways.hpp"

namespace {
using namespace checks;
using Matrix = Tensor<f32, 2>;
using Indices = Tensor<s64, 1>;

/// Picks one column from each row.
CustomOp<Tensor<f32, 1>(Matrix, Indices)> make_pick() {
  return {"pick",
          [](Shape<2> x, Shape<1> columns) -> Result<Shape<1>> {
            if (x[0] != columns[0]) return Failure{Error{Errc::invalid_shape, "one column a row"}};
            return columns;
          },
          [](Elements<f32, 1> out, Elements<const f32, 2> x,
             Elements<const s64, 1> columns) -> Result<void> {
            for (Extent row = 0; row < x.shape[0]; ++row) {
              const s64 column = columns.values[row];
              if (column < 0) throw std::runtime_error{"a negative column"};
              if (column >= x.shape[1]) return Failure{Error{Errc::out_of_range, "no such column"}};
              out.values[row] = x.values[row * x.shape[1] + column];
            }
            return {};
          }};
}

CustomOp<Matrix(Matrix)> make_shift(float by) {
  return {"shift", [](Shape<2> shape) { return shape; },
          [by](Elements<f32, 2> out, Elements<const f32, 2> x) {
            for (std::size_t i = 0; i < x.values.size(); ++i) out.values[i] = x.values[i] + by;
          }};
}

Matrix six() { return make<f32, 2>({1, 2, 3, 4, 5, 6}, {2, 3}); }
}  // namespace

TEST_CASE("a custom op sees row-major operands, and runs among other ops") {
  const auto function = [pick = make_pick()](const Matrix& x, const Indices& columns) {
    return pick(swap_axes<0, 1>(x * 10), columns) + 1;
  };
  check_all_ways({41, 21, 61}, 0, function, six(), make<s64, 1>({1, 0, 1}, {3}));
}

TEST_CASE("custom ops of one name stay apart, also when they are folded") {
  const auto function = [one = make_shift(1), five = make_shift(5), w = six()](const Matrix& x) {
    return five(x) - one(x) + (five(w) - one(w)) * x;
  };
  check_all_ways({8, 12, 16, 20, 24, 28}, 0, function, six());
}

TEST_CASE("a plan names a custom op that is gone") {
  Graph graph;
  const Matrix x = graph.input<f32, 2>({2, 3});
  const Matrix y = make_shift(2)(x);
  const auto plan = ok(graph.compile(inputs(x), y));
  check_near(values(plan(six())), {3, 4, 5, 6, 7, 8}, 0);
  CHECK(plan.explain().find("shift") != std::string::npos);
}

TEST_CASE("what a custom op refuses or throws is an error") {
  const auto pick = make_pick();
  const auto compiled = compile(pick);
  const auto refuses = [&](const Indices& columns, Errc code, const char* words) {
    check_error(pick(six(), columns), code, {words});
    check_error(compiled(six(), columns), code, {words});
  };
  refuses(Indices::zeros({3}), Errc::invalid_shape, "one column a row");
  refuses(Indices::full({2}, 3), Errc::out_of_range, "no such column");
  refuses(Indices::full({2}, -1), Errc::runtime_error, "a negative column");
  check_near(values(compiled(six(), Indices::ones({2}))), {2, 5}, 0);
}
