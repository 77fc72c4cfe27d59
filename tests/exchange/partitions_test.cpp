// oneDNN's own level. tests/ops and tests/graphs compare its results with the reference.
#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <limits>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <span>
#include <thread>

// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
using Matrix = Tensor<f32, 2>;
using Images = Tensor<f32, 4>;
using Logical = dnnl::graph::logical_tensor;

/// Such as "conv relu | max_pool", with a question mark after what is not supported.
std::string outline(const std::vector<Partition>& partitions) {
  std::string text;
  for (const Partition& partition : partitions) {
    if (!text.empty()) text += "| ";
    for (const PartitionOp& op : partition.ops())
      text += op.name + (partition.is_supported() ? " " : "? ");
  }
  return text.substr(0, text.size() - 1);
}

void run_all(const std::vector<Partition>& partitions, Bindings& bindings) {
  for (const Partition& partition : partitions)
    ok(partition.is_supported() ? ok(partition.compile()).run(bindings)
                                : partition.run_eagerly(bindings));
}

/// `relu(x w + z)`, where w swaps the columns and doubles one.
struct Layer {
  Graph graph;
  Matrix x = graph.input<f32, 2>({2, 2}), z = graph.input<f32, 2>({2, 2});
  Matrix y = relu(matmul(x, make<f32, 2>({0, 2, 1, 0}, {2, 2})) + z);
  Partition partition = ok(graph.partitions(inputs(x, z), y)).at(0);
  CompiledPartition compiled = ok(partition.compile());
  LogicalTensor<f32, 2> in = ok(graph.logical_tensor(x)), addend = ok(graph.logical_tensor(z)),
                        out = ok(graph.logical_tensor(y));
};
}  // namespace

TEST_CASE("the policy decides what is fused, and each op has its line") {
  Graph graph;
  const auto x = graph.input<f32, 4>({1, 8, 6, 6});
  const auto line = std::source_location::current().line() + 1;
  const Images features = relu(conv(x, Images::ones({8, 8, 3, 3}), {.padding = 1}) + x);
  const Images y = sin(max_pool(features, {.window = 2}));
  const auto fused = ok(graph.partitions(inputs(x), y));
  CHECK(outline(fused) == "conv add relu | max_pool | sin?");
  CHECK(outline(ok(graph.partitions(inputs(x), y, PartitionPolicy::debug))) ==
        "conv | add | relu | max_pool | sin?");
  CHECK(fused[0].ops()[2].where.line() == line);
  check_error(fused[2].compile(), Errc::unimplemented,
              {"sin", "partitions_test.cpp", "run_eagerly"});
  check_error(to_partition<dnnl::graph::partition>(fused[2]), Errc::unimplemented, {"support"});

  // Ports join the partitions, and the graph's ends.
  CHECK(fused[0].outputs()[0].id() == fused[1].inputs()[0].id());
  CHECK(fused[2].outputs()[0].id() == ok(graph.logical_tensor(y)).id());
  const std::vector<Port> ports = fused[0].inputs();
  REQUIRE(ports.size() == 2);
  CHECK((ports[0].id() == ok(graph.logical_tensor(x)).id() && !ports[0].is_constant()));
  CHECK((ports[1].is_constant() && ports[1].shape() == std::vector<Extent>{8, 8, 3, 3}));
  CHECK(ports[1].dtype_name() == "f32");

  const CompiledPartition compiled = ok(fused[0].compile());
  const auto written = ok(compiled.outputs()[0].as<f32, 4>());
  CHECK(ok(written.descriptor()) == ok(Descriptor<f32, 4>::channels_last({1, 8, 6, 6})));
  CHECK(ok(fused[1].compile()).inputs()[0].strides() == written.strides());
  CHECK(compiled.inputs()[1].size_bytes() >= 8 * 8 * 9 * sizeof(float));
  CHECK(compiled.in_place_pairs().empty());  // The convolution reads its addend too.
}

TEST_CASE("attention and a gated MLP are one partition each") {
  Rng rng{1};
  const auto gate = nn::Linear<f32>::init(rng, 16, 40), up = nn::Linear<f32>::init(rng, 16, 40),
             down = nn::Linear<f32>::init(rng, 40, 16);
  const Extent key_heads = GENERATE(6, 2, 1);
  const auto model = [&](const Images& q, const Images& k) {
    const Images mixed = attention(q, k, k, {.causal = true});
    return down(silu(gate(mixed)) * up(mixed));
  };
  Graph graph;
  const auto q = graph.input<f32, 4>({2, 6, 5, 16}), k = graph.input<f32, 4>({2, key_heads, 7, 16});
  const Images y = model(q, k);
  const auto partitions = ok(graph.partitions(inputs(q, k), y));
  REQUIRE(partitions.size() == 2);
  CHECK((partitions[0].is_supported() && partitions[1].is_supported()));
  CHECK(partitions[1].ops().size() == 5);

  const auto queries = Images::normal(rng, q.shape()), keys = Images::normal(rng, k.shape());
  Bindings bindings;
  ok(bindings.set(ok(graph.logical_tensor(q)), queries));
  ok(bindings.set(ok(graph.logical_tensor(k)), keys));
  run_all(partitions, bindings);
  const std::vector<double> eager = values(model(queries, keys));  // On our own kernels.
  check_near(values(bindings.get(ok(graph.logical_tensor(y)))), eager);
  const auto routed = compile(model, {.route = Route::graph});
  check_near(values(routed(queries, keys)), eager);
  INFO(routed.explain());
  CHECK(routed.explain().find("[oneDNN partition, attention]") != std::string::npos);
  CHECK(routed.explain().find("[native elementwise") == std::string::npos);
}

TEST_CASE("what oneDNN would fuse wrongly stays apart") {
  Graph graph;
  const auto x = graph.input<f32, 3>({2, 3, 2});
  const auto y =
      matmul(x, make<f32, 2>({1, 0, 0, 1}, {2, 2})) + make<f32, 3>({10, 20, 30}, {1, 3, 1});
  const auto partitions = ok(graph.partitions(inputs(x), y));
  CHECK(outline(partitions) == "matmul | add");
  Bindings bindings;
  ok(bindings.set(ok(graph.logical_tensor(x)), Tensor<f32, 3>::zeros({2, 3, 2})));
  run_all(partitions, bindings);
  check_near(values(bindings.get(ok(graph.logical_tensor(y)))),
             {10, 10, 20, 20, 30, 30, 10, 10, 20, 20, 30, 30});

  const auto image = graph.input<f32, 4>({1, 16, 4, 4}), small = graph.input<f32, 4>({1, 16, 2, 2});
  CHECK(outline(ok(graph.partitions(inputs(image, small),
                                    max_pool(image, {.window = 2}) + small))) == "max_pool | add");
  CHECK(outline(ok(graph.partitions(inputs(x), layer_norm(x) + x))) == "layer_norm | add");
}

TEST_CASE("a value that two outputs need is a port") {
  Graph graph;
  const auto x = graph.input<f32, 2>({1, 2});
  const Matrix sums = matmul(x, Matrix::ones({2, 2})), again = matmul(x, Matrix::ones({2, 2}));
  const Matrix clipped = relu(sums), fixed = graph.constant(Matrix::ones({1, 2})) * 3;
  Bindings bindings;
  ok(bindings.set(ok(graph.logical_tensor(x)), make<f32, 2>({1, -3}, {1, 2})));
  run_all(ok(graph.partitions(inputs(x), std::tuple{sums, clipped, again, fixed})), bindings);
  const auto at = [&](const Matrix& end) {
    return values(bindings.get(ok(graph.logical_tensor(end))));
  };
  check_near(at(sums), {-2, -2});
  check_near(at(again), {-2, -2});
  check_near(at(clipped), {0, 0});
  check_near(at(fixed), {3, 3});
}

TEST_CASE("a tensor that no partition would write has no port") {
  Graph graph;
  const auto x = graph.input<f32, 2>({1, 2});
  const Matrix inner = exp(x), y = relu(inner);
  check_error(graph.partitions(inputs(x), std::tuple{y, cast<f32>(x)}), Errc::invalid_graph,
              {"output 1 is the input"});
  check_error(graph.partitions(inputs(x), std::tuple{y, inner, cast<f32>(y)}), Errc::invalid_graph,
              {"outputs 0 and 2 are one tensor", "relu"});
  ok(graph.partitions(inputs(x), y));
  check_error(graph.logical_tensor(inner), Errc::invalid_graph, {"exp", "as an output"});
  check_error(graph.logical_tensor(Matrix::ones({1, 2})), Errc::invalid_graph, {"Graph::constant"});
}

TEST_CASE("the parts of a composed op have its name, and each its own primitive") {
  Graph graph;
  const auto x = graph.input<f32, 2>({2, 2});
  const auto ops =
      ok(graph.partitions(inputs(x), l1_norm<1>(x), PartitionPolicy::debug)).at(0).ops();
  CHECK((ops.at(0).name == "l1_norm" && ops.at(0).primitive == "abs"));
}

TEST_CASE("oneDNN interpolates only where its positions are exact") {
  Graph graph;
  const auto x = graph.input<f32, 4>({1, 1, 200, 200});
  const auto is_onednns = [&](Extent size) {
    const auto partitions = ok(graph.partitions(
        inputs(x), interpolate(x, {size, size}, {.mode = InterpolateMode::linear})));
    return partitions.size() == 1 && partitions[0].is_supported();
  };
  CHECK(is_onednns(400));
  CHECK(!is_onednns(255));
}

TEST_CASE("a compiled partition runs on tensors, on the caller's memory, and in place") {
  const Layer layer;
  const auto x = make<f32, 2>({1, 2, 3, -4}, {2, 2}), z = make<f32, 2>({0, 1, 0, 1}, {2, 2});
  const std::vector<double> expected{2, 3, 0, 7};
  check_near(values(layer.compiled.run<Matrix>(inputs(x, z))), expected);
  check_near(values(layer.compiled.run<Matrix>(
                 inputs(transpose<1, 0>(carry(Matrix::from({1, 3, 2, -4}, {2, 2}))), z))),
             expected);

  const std::array<float, 4> rows{1, 2, 3, -4};
  std::array<float, 4> addend{0, 1, 0, 1}, result{};
  Bindings bindings;
  ok(bindings.borrow(layer.in, rows));
  ok(bindings.borrow(layer.addend, addend));
  ok(bindings.borrow(layer.out, result));
  ok(layer.compiled.run(bindings));
  check_near({result.begin(), result.end()}, expected);
  result = {};
  ok(layer.partition.run_eagerly(bindings));
  check_near({result.begin(), result.end()}, expected);

  const std::vector<InPlacePair> pairs = layer.compiled.in_place_pairs();
  REQUIRE(pairs.size() == 1);
  CHECK((pairs[0].input.id() == layer.addend.id() && pairs[0].output.id() == layer.out.id()));
  ok(bindings.borrow(layer.out, addend));
  ok(layer.compiled.run(bindings));
  check_near({addend.begin(), addend.end()}, expected);
}

TEST_CASE("a partition keeps NaN, and a later run leaves an earlier result alone") {
  const Layer layer;
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  Bindings bindings;
  ok(bindings.set(layer.in, Matrix::ones({2, 2})));
  ok(bindings.set(layer.addend, make<f32, 2>({nan, -9, 0, 0}, {2, 2})));
  ok(layer.compiled.run(bindings));
  const Matrix first = ok(bindings.get(layer.out));
  ok(bindings.set(layer.addend, Matrix::zeros({2, 2})));
  ok(layer.compiled.run(bindings));
  check_near(values(first), {nan, 0, 1, 2});
  check_near(values(bindings.get(layer.out)), {1, 2, 1, 2});
}

TEST_CASE("a compiled partition outlives its graph, and threads share it") {
  const CompiledPartition compiled = Layer{}.compiled;
  std::array<int, 3> right{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(right.size());
    for (int& count : right) {
      threads.emplace_back([&] {
        for (int i = 0; i < 50; ++i) {
          const auto y =
              compiled.run<Matrix>(inputs(Matrix::ones({2, 2}) * i, Matrix::zeros({2, 2})));
          count += sum(carry(y)).item() == 6.0F * static_cast<float>(i);
        }
      });
    }
  }
  CHECK(right == std::array{50, 50, 50});
}

TEST_CASE("a wrong dtype, size or port is an error") {
  const Layer layer, other;
  const Port port = layer.partition.inputs()[0], weight = layer.partition.inputs()[1];
  const Matrix two = Matrix::ones({2, 2});
  check_error(port.as<s32, 2>(), Errc::invalid_data_type, {"f32[2,2]", "s32"});
  check_error(port.as<f32, 3>(), Errc::invalid_shape, {"f32[2,2]", "rank 3"});
  check_error(layer.graph.logical_tensor(other.x), Errc::invalid_graph, {"this graph"});
  check_error(layer.graph.partitions(inputs(layer.x), layer.y), Errc::invalid_graph,
              {"not listed"});
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  check_error(layer.graph.partitions(inputs(layer.x), layer.x, PartitionPolicy{7}),
              Errc::invalid_arguments, {"policy"});

  Bindings bindings;
  check_error(bindings.set(port, Tensor<s32, 2>::ones({2, 2})), Errc::invalid_data_type,
              {"s32[2,2]"});
  check_error(bindings.set(layer.in, Matrix::ones({2, 3})), Errc::invalid_shape, {"f32[2,3]"});
  check_error(bindings.set(layer.in, layer.z), Errc::invalid_graph, {"no data"});
  check_error(bindings.set(weight, two), Errc::invalid_arguments, {"constant"});
  std::array<float, 6> memory{};
  check_error(bindings.borrow(layer.in, memory), Errc::invalid_shape, {"4 elements", "has 6"});

  // The other graph's ports have the same numbers, and are other ports.
  ok(bindings.set(other.in, two));
  ok(bindings.set(layer.addend, two));
  check_error(layer.compiled.run(bindings), Errc::invalid_arguments, {"port 0", "no data"});
  check_error(bindings.get(layer.out), Errc::invalid_arguments, {"no data"});

  const std::span all{memory};
  ok(bindings.borrow(layer.in, all.first(4)));
  ok(bindings.borrow(layer.out, all.first(4)));
  check_error(layer.compiled.run(bindings), Errc::invalid_arguments, {"no in-place pair"});
  ok(bindings.set(layer.in, two));
  ok(bindings.borrow(layer.addend, all.last(4)));
  check_error(layer.compiled.run(bindings), Errc::invalid_arguments, {"a part of their memory"});
  ok(bindings.borrow(layer.out, std::span<const float>{all.first(4)}));
  check_error(layer.compiled.run(bindings), Errc::invalid_arguments, {"const"});
  CHECK(memory == std::array<float, 6>{});

  check_error(layer.compiled.run<Matrix>(inputs(two)), Errc::invalid_arguments,
              {"takes 2 tensors"});
  check_error(layer.compiled.run<Tensor<f32, 1>>(inputs(two, two)), Errc::invalid_shape,
              {"rank 1"});
  check_error(layer.compiled.run<Tensor<f32, 2, 2, 3>>(inputs(two, two)), Errc::invalid_shape,
              {"[2,2]"});
}

TEST_CASE("oneDNN's own objects run by themselves") {
  const Layer layer;
  CHECK(ok(to_partition<dnnl::graph::partition>(layer.partition)).get_ops_num() == 3);
  const auto raw = to_compiled_partition<dnnl::graph::compiled_partition>(layer.compiled);
  const auto engine = to_engine<dnnl::engine>(layer.compiled);
  std::array<float, 4> x{1, 2, 3, -4}, z{0, 1, 0, 1}, y{};
  const std::vector<Port> ports = layer.compiled.inputs();
  const auto over = [&](const Port& port, float* data) {
    const auto logical = ok(to_logical_tensor<Logical>(port));
    CHECK(raw.query_logical_tensor(port.id()).is_equal(logical));
    return dnnl::graph::tensor{logical, engine, data};
  };
  const auto weight = ok(to_graph_tensor<dnnl::graph::tensor>(ports[1], engine));
  dnnl::stream stream{engine};
  raw.execute(stream, {over(ports[0], x.data()), weight, over(ports[2], z.data())},
              {over(layer.compiled.outputs()[0], y.data())});
  stream.wait();
  CHECK(y == std::array<float, 4>{2, 3, 0, 7});
  check_error(to_graph_tensor<dnnl::graph::tensor>(ports[0], engine), Errc::invalid_arguments,
              {"not a constant"});
}
