// `grad` on tensors and models, and the layers that differ in training. Expected values follow by
// hand.
#include <tuple>

#include "support/ways.hpp"

namespace {
using namespace checks;
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Scalar = Tensor<f32, 0>;

struct Parts {
  Vector a, twin, same, fixed;
  Buffer<Vector> kept;
  Tensor<s64, 1> count;

  static Parts init() {
    const Vector one = make<f32, 1>({1, 2}, {2});
    return {one, one, one, one, one, arange<s64>(2)};
  }

  void describe(Fields& fields) const {
    fields.tie(twin, a);
    fields.freeze(fixed);
  }
};

CustomOp<Vector(Vector)> make_cube() {
  return {"cube", [](Shape<1> shape) { return shape; },
          [](Elements<f32, 1> out, Elements<const f32, 1> x) {
            for (std::size_t i = 0; i < x.values.size(); ++i)
              out.values[i] = x.values[i] * x.values[i] * x.values[i];
          }};
}
}  // namespace

TEST_CASE("the gradient of a broadcast is summed, and a pool's tie goes to the first") {
  const auto column = make<f32, 2>({1, 2}, {2, 1}), row = make<f32, 2>({10, 20, 30}, {1, 3});
  const auto product = grad([](const Matrix& a, const Matrix& b) { return sum(a * b); });
  check_all_ways({60, 60}, 0, product, column, row);
  check_all_ways({3, 3, 3}, 0, product, row, column);
  check_all_ways({0, 1, 0, 0}, 0, grad([](const Tensor<f32, 4>& x) { return sum(max_pool(x)); }),
                 make<f32, 4>({1, 2, 2, 2}, {1, 1, 2, 2}));
}

TEST_CASE("gradients at kinks are PyTorch's") {
  const auto x = make<f32, 1>({0, 3, 3}, {3});
  const auto check = [&](const std::vector<double>& expected, Scalar (*f)(const Vector&)) {
    check_all_ways(expected, 0, grad(f), x);
  };
  check({0, 1, 1}, [](const Vector& v) { return sum(relu(v)); });
  check({0, 0.5, 0.5}, [](const Vector& v) { return max(v); });
  check({0, 0.5, 0.5}, [](const Vector& v) { return sum(maximum(v, 3)); });
  check({9, 0, 0}, [](const Vector& v) { return prod(v); });
  check({0, 0, 0}, [](const Vector& v) { return l2_norm(v * 0) + sum(pow(v, 0)); });
}

TEST_CASE("gradients nest, and stop where they are told to") {
  const auto fourth = [](const Scalar& x) { return x * x * x * x; };
  check_all_ways({48}, 0, grad(grad(grad(fourth))), scalar<f32>(2));
  check_all_ways({8}, 0, grad([](const Scalar& x) { return x * stop_gradient(x * x * x); }),
                 scalar<f32>(2));
  // The inner derivative must not take x for its own variable, nor lose it.
  const auto outer = [](const Scalar& x) {
    return x * grad([&](const Scalar& y) { return x * y * y; })(x) +
           grad([&](const Scalar& y) { return x * y; })(scalar<f32>(1));
  };
  check_all_ways({25}, 0, grad(outer), scalar<f32>(2));
  check_all_ways({32}, 0, grad([fast = compile(fourth)](const Scalar& x) { return fast(x); }),
                 scalar<f32>(2));

  Graph graph;
  const auto x = graph.input<f32, 0>({});
  const auto stopped = ok(graph.compile(inputs(x), grad(fourth)(x) * stop_gradient(x)));
  check_all_ways({96}, 0, grad([&](const Scalar& at) { return stopped(at); }), scalar<f32>(2));
}

TEST_CASE("inside an explicit graph, a function takes the graph's tensors as arguments") {
  Graph graph;
  const auto x = graph.input<f32, 0>({});
  const Scalar weight = scalar<f32>(3);
  const auto loss = [](const Scalar& w, const Scalar& at) { return w * w * at; };
  const auto slope = ok(graph.compile(inputs(x), grad(loss)(weight, x)));
  check_near(values(slope(scalar<f32>(5))), {30});
  check_error(grad([&](const Scalar& w) { return loss(w, x); })(weight), Errc::invalid_graph,
              {"what it captures"});
}

TEST_CASE("the gradient of a model is a model, with ties, frozen fields and further outputs") {
  const auto both = value_and_grad([](const Parts& p, int times) {
    return std::tuple{sum(p.a * p.fixed + p.twin * p.kept * 10 + p.same * times), p.a + 1};
  });
  for (const auto& [value, gradient] :
       {both(Parts::init(), 7), ok(compile(both)(Parts::init(), 7))}) {
    check_near(values(std::get<0>(value)), {76});
    check_near(values(std::get<1>(value)), {2, 3});
    check_near(values(gradient.a), {11, 22});
    check_near(values(gradient.twin), {11, 22});
    check_near(values(gradient.same), {7, 7});
    check_near(values(gradient.fixed), {0, 0});
    check_near(values(gradient.kept), {1, 2});
  }
  Parts parts = Parts::init();
  parts.twin = parts.a * 2;
  check_error(Optimizer::sgd(parts).steps(), Errc::invalid_arguments, {"twin is tied to a"});
  parts.twin = parts.a * 1;
  ok(Optimizer::sgd(parts, {.lr = 1, .weight_decay = 1}).step(parts, both(parts, 7).gradient));
  check_near(values(concat<0>(
                 std::vector<Vector>{parts.a, parts.twin, parts.same, parts.fixed, parts.kept})),
             {-11, -22, -11, -22, -7, -7, 1, 2, 1, 2});
}

TEST_CASE("bf16 tensors have bf16 gradients") {
  const auto x = cast<bf16>(make<f32, 2>({1, 2, 3, 4}, {2, 2}));
  check_all_ways({3.5, 5.5, 4.5, 6.5}, 0,
                 grad([](const Tensor<bf16, 2>& m) { return sum(relu(matmul(m, m)) * 0.5); }), x);
}

TEST_CASE("a custom op brings its own rule, and without one is named") {
  const auto x = make<f32, 1>({1, 2}, {2});
  const auto through = [](const CustomOp<Vector(Vector)>& op) {
    return grad([op](const Vector& v) { return sum(op(v) * 2); });
  };
  check_error(through(make_cube())(x), Errc::unimplemented, {"cube", "no gradient rule"});
  check_error(compile(through(make_cube()))(x), Errc::unimplemented, {"cube", "no gradient rule"});
  using V = const Vector&;
  check_all_ways({6, 24}, 0,
                 through(make_cube().with_gradient([](V g, V, V v) { return g * v * v * 3; })), x);
  check_error(through(make_cube().with_gradient([](V g, V, V) { return slice<0>(g, 0, 1); }))(x),
              Errc::invalid_shape, {"cube", "f32[1]", "f32[2]"});
  check_error(through(make_cube().with_gradient([](V, V, V) { return Vector{}; }))(x),
              Errc::uninitialised, {"cube"});
  check_all_ways({1, 8}, 0,
                 grad([cube = make_cube()](V v) { return sum(v * cube(stop_gradient(v))); }), x);
}

TEST_CASE("a failure is carried by the value and by the whole gradient") {
  const auto [value, gradient] =
      value_and_grad([](const Parts& p) { return sum(p.a + Vector::ones({3})); })(Parts::init());
  check_error(value, Errc::invalid_shape, {"add", "f32[3]"});
  check_error(gradient.fixed, Errc::invalid_shape, {"add"});
  check_error(grad([](const Vector& v) { return sum(v); })(Vector{}), Errc::uninitialised,
              {"grad"});
  Vector escaped;
  check_near(values(grad([&](const Vector& v) { return sum(escaped = v * 2); })(Parts::init().a)),
             {2, 2});
  check_error(escaped + 1, Errc::invalid_graph, {"escaped"});
}

TEST_CASE("dropout is seeded, fresh on each step, and free of the order of its layers") {
  struct Two {
    nn::Dropout left{0.25}, right{0.25};
  };
  const auto masks = [](const Vector& x, Rng& rng, bool left_first) {
    const Two two;
    const Context context = Context::training(two, rng);
    const Vector first = (left_first ? two.left : two.right)(x, context);
    const Vector second = (left_first ? two.right : two.left)(x, context);
    return stack<0>(std::vector<Vector>{left_first ? first : second, left_first ? second : first,
                                        two.left(x, context)});
  };
  const Vector x = Vector::full({4000}, 3);
  const auto fast = compile(masks);
  Rng one{5}, other{5};
  const Matrix first = ok(fast(x, one, true));
  CHECK(values(first) == values(masks(x, other, false)));
  CHECK(ok(all((first == 0) | (first == 4)).item()));
  const auto agreement = [](const Vector& a, const Vector& b) {
    return ok(mean(cast<f32>(a == b)).item());
  };
  const Vector left = select<0>(first, 0);
  CHECK(std::abs(agreement(left, x * 0) - 0.25) < 0.03);
  // Independent masks agree on 0.25² + 0.75² of the elements.
  for (const Vector& another :
       {select<0>(first, 1), select<0>(first, 2), select<0>(ok(fast(x, one, true)), 0)})
    CHECK(std::abs(agreement(left, another) - 0.625) < 0.03);
  CHECK(values(nn::Dropout{}(x, Context{})) == values(x));
  check_error(dropout(x, 1.5, one), Errc::invalid_arguments, {"probability 1.5"});
}

TEST_CASE("a batch norm moves its statistics once for each use, when a step succeeds") {
  auto norm = nn::BatchNorm1d<f32>::init(1);
  Rng rng;
  const auto gradient_for = [&](const Matrix& x) {
    return grad([&](const nn::BatchNorm1d<f32>& layer) {
      const Context context = Context::training(layer, rng);
      return sum(layer(x, context)) + sum(layer(x, context));
    })(norm);
  };
  Optimizer optimizer = Optimizer::sgd(norm);
  check_error(optimizer.step(norm, gradient_for(make<f32, 2>({1, NAN}, {2, 1}))), Errc::not_finite,
              {"weight"});
  check_error(optimizer.step(norm, gradient_for(Matrix::ones({1, 1}))), Errc::invalid_shape,
              {"more than one value"});
  check_near(values(norm.running_mean), {0});
  ok(optimizer.step(norm, gradient_for(make<f32, 2>({8, 12}, {2, 1}))));
  check_near(values(norm.running_mean), {1.9});
  check_near(values(norm.running_var), {0.81 + 0.19 * 8});
}
