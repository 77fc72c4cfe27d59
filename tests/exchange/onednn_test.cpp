#include <algorithm>
#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <vector>

#include "support/checks.hpp"

using namespace checks;
using Numbers = std::vector<double>;

namespace {
using Memory = dnnl::memory;
using Logical = dnnl::graph::logical_tensor;
using Matrix = Tensor<f32, 2>;

dnnl::engine cpu() { return {dnnl::engine::kind::cpu, 0}; }
}  // namespace

TEST_CASE("a primitive reads a tensor's memory, and a tensor keeps the primitive's result") {
  const dnnl::engine engine = cpu();
  const std::array<f32, 6> elements{0, 1, 2, 3, 4, 5};
  auto source = ok(to_memory<Memory>(transpose<1, 0>(ok(Matrix::view(elements, {2, 3}))), engine));
  CHECK(source.get_data_handle() == elements.data());
  CHECK(source.get_desc() == Memory::desc{{3, 2}, Memory::data_type::f32, Memory::format_tag::ba});

  Tensor<s32, 2> result;
  {
    Memory target{{{3, 2}, Memory::data_type::s32, Memory::format_tag::ab}, engine};
    dnnl::stream stream{engine};
    dnnl::reorder{source, target}.execute(stream, source, target);
    stream.wait();
    result = ok(from_memory<Tensor<s32, 2>>(target));
    CHECK(ok(to_memory<Memory>(result, engine)).get_data_handle() == target.get_data_handle());
  }
  CHECK(values(result) == Numbers{0, 3, 1, 4, 2, 5});
}

TEST_CASE("from_memory takes a part of a memory, and rank 0") {
  std::array<f32, 6> elements{0, 1, 2, 3, 4, 5};
  const Memory::desc whole{{2, 3}, Memory::data_type::f32, Memory::format_tag::ab};
  const Memory part{whole.submemory_desc({2, 2}, {0, 1}), cpu(), elements.data()};
  CHECK(values(from_memory<Matrix>(part)) == Numbers{1, 2, 4, 5});
  const auto one = ok(to_memory<Memory>(scalar<bf16>(3), cpu()));
  CHECK(one.get_desc().get_data_type() == Memory::data_type::bf16);
  CHECK(values(from_memory<Tensor<bf16, 0>>(one)) == Numbers{3});
}

TEST_CASE("from_memory names what it refuses") {
  const Memory blocked{{{1, 16, 2, 2}, Memory::data_type::f32, Memory::format_tag::nChw8c}, cpu()};
  const Memory::desc plain{{2, 3}, Memory::data_type::f32, Memory::format_tag::ab};
  check_error(from_memory<Tensor<f32, 4>>(blocked), Errc::invalid_layout, {"blocked"});
  check_error(from_memory<Tensor<s8, 2>>(Memory{plain, cpu()}), Errc::invalid_data_type, {"s8"});
  check_error(from_memory<Tensor<f32, 1>>(Memory{plain, cpu()}), Errc::invalid_shape,
              {"rank is 2"});
  check_error(from_memory<Matrix>(Memory{plain, cpu(), nullptr}), Errc::null_pointer, {"data"});
  check_error(from_memory<Matrix>(Memory{}), Errc::null_pointer, {"empty"});
  check_error(to_memory<Memory>(Matrix::ones({1, 1}), dnnl::engine{}), Errc::null_pointer,
              {"engine"});
}

TEST_CASE("descriptors and logical tensors convert both ways") {
  const auto nhwc = ok(Descriptor<f16, 4>::channels_last({2, 3, 4, 5}));
  const Logical expected{7, Logical::data_type::f16, {2, 3, 4, 5}, {60, 1, 15, 3}};
  CHECK(ok(to_logical_tensor<Logical>(nhwc, 7)).is_equal(expected));
  CHECK(ok(from_logical_tensor<f16, 4>(expected)) == nhwc);
  const auto flag = ok(Descriptor<boolean, 0>::row_major({}));
  CHECK(ok(from_logical_tensor<boolean, 0>(ok(to_logical_tensor<Logical>(flag, 1)))) == flag);

  const auto matrix = [](const Logical::dims& shape, Logical::layout_type layout) {
    return from_logical_tensor<f32, 2>(Logical{0, Logical::data_type::f32, shape, layout});
  };
  check_error(matrix({2, 3}, Logical::layout_type::any), Errc::invalid_layout, {"undecided"});
  check_error(matrix({DNNL_GRAPH_UNKNOWN_DIM, 3}, Logical::layout_type::strided),
              Errc::invalid_shape, {"negative"});
}

TEST_CASE("a compiled partition runs on a tensor") {
  namespace graph = dnnl::graph;
  const dnnl::engine engine = cpu();
  const auto input = ok(to_graph_tensor<graph::tensor>(make<f32, 2>({-1, 2}, {1, 2}), engine, 0));
  const Logical in = input.get_logical_tensor();
  const auto out = ok(to_logical_tensor<Logical>(ok(Descriptor<f32, 2>::row_major({1, 2})), 1));
  graph::graph relu_alone{dnnl::engine::kind::cpu};
  relu_alone.add_op(graph::op{0, graph::op::kind::ReLU, {in}, {out}});
  relu_alone.finalize();
  const auto compiled = relu_alone.get_partitions().at(0).compile({in}, {out}, engine);

  Matrix result;
  {
    const graph::tensor output{out, engine};
    dnnl::stream stream{engine};
    compiled.execute(stream, {input}, {output});
    stream.wait();
    result = ok(from_graph_tensor<Matrix>(output));
  }
  CHECK(values(result) == Numbers{0, 2});
}
