// oneDNN's own level, and the options that choose kernels.
#include <any>
#include <array>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <vector>

#include "../0.1/expect.hpp"
using namespace onednnl;

int main() {
  using Matrix = Tensor<f32, 2>;
  Graph graph;
  const auto x = graph.input<f32, 2>({1, 2});
  const Matrix y = relu(matmul(x, ok(Matrix::from({1, 2, 3, -4}, {2, 2}))));
  const std::vector<Partition> partitions =
      ok(graph.partitions(inputs(x), y, PartitionPolicy::fusion));
  expect(partitions.size() == 1 && partitions[0].is_supported());
  expect(ok(graph.partitions(inputs(x), y, PartitionPolicy::debug, Attributes{})).size() == 2);
  const PartitionOp op = partitions[0].ops()[1];
  expect(op.name == "relu" && op.where.line() > 0);

  const CompiledPartition compiled = ok(partitions[0].compile());
  const Port port = compiled.inputs()[0];
  expect(port.dtype_name() == "f32" && !port.is_constant() && !port.is_opaque());
  expect(port.shape() == std::vector<Extent>{1, 2} && port.strides()[1] == 1 &&
         port.size_bytes() == 8);
  const LogicalTensor<f32, 2> in = ok(port.as<f32, 2>()), out = ok(graph.logical_tensor(y));
  expect(ok(in.descriptor()).shape() == in.shape() && out.id() == partitions[0].outputs()[0].id());
  const std::vector<InPlacePair> pairs = compiled.in_place_pairs();
  expect(pairs.empty());

  Bindings values;
  std::array<float, 2> result{};
  ok(values.set(in, Matrix::ones({1, 2})));
  ok(values.borrow(out, result));
  ok(compiled.run(values));
  ok(partitions[0].run_eagerly(values));
  is(ok(values.get(out)), {4, 0});
  is(ok(compiled.run<Matrix>(inputs(Matrix::ones({1, 2})))), {4, 0});

  const auto engine = to_engine<dnnl::engine>(compiled);
  const auto raw = to_compiled_partition<dnnl::graph::compiled_partition>(compiled);
  expect(ok(call_onednn<dnnl::error>([&] {
           return raw.query_logical_tensor(in.id());
         })).is_equal(ok(to_logical_tensor<dnnl::graph::logical_tensor>(in))));
  expect(ok(to_partition<dnnl::graph::partition>(partitions[0])).is_supported());
  expect(ok(to_graph_tensor<dnnl::graph::tensor>(compiled.inputs()[1], engine)).get_data_handle() !=
         nullptr);

  is(ok(ok(graph.compile(inputs(x), y, {.measure_kernels = true, .timings_file = {}}))(
         Matrix::ones({1, 2}))),
     {4, 0});
  expect(!Engine::create({.kind = EngineKind::sycl, .device = 0, .context = 0}));
}
