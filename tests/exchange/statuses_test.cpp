// Each of oneDNN's statuses, from oneDNN itself, and the `Errc` that it becomes. The library checks
// its own calls first, so these come from the objects that it gives up, and from fresh ones.
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>

// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
using dnnl::memory;
using dnnl::graph::logical_tensor;
using dnnl::graph::op;

logical_tensor strided(std::size_t id, const logical_tensor::dims& dims,
                       logical_tensor::data_type type = logical_tensor::data_type::f32) {
  return {id, type, dims, logical_tensor::layout_type::strided};
}

void check_status(dnnl_status_t status, Errc code, const auto& work) {
  INFO(static_cast<int>(status));
  dnnl_status_t seen = dnnl_success;
  const auto watched = [&] {
    try {
      work();
    } catch (const dnnl::error& error) {
      seen = error.status;
      throw;
    }
  };
  check_error(call_onednn<dnnl::error>(watched), code, {"oneDNN"});
  CHECK(seen == status);
}
}  // namespace

TEST_CASE("each status that oneDNN gives has its Errc") {
  Graph graph;
  const auto a = graph.input<f32, 2>({2, 3}), b = graph.input<f32, 2>({3, 4});
  const Partition product = ok(graph.partitions(inputs(a, b), matmul(a, b))).at(0);
  const auto raw = ok(to_partition<dnnl::graph::partition>(product));
  const auto engine = to_engine<dnnl::engine>(ok(product.compile()));
  const std::size_t left = product.inputs()[0].id(), right = product.inputs()[1].id(),
                    out = product.outputs()[0].id();
  CHECK(ok(call_onednn<dnnl::error>([&] { return raw.get_ops_num(); })) == 1);

  check_status(dnnl_invalid_arguments, Errc::invalid_arguments,
               [&] { raw.compile({strided(left, {2, 3})}, {strided(out, {2, 4})}, engine); });
  check_status(dnnl_invalid_shape, Errc::invalid_shape, [&] {
    raw.compile({strided(left, {2, 3}), strided(right, {5, 4})}, {strided(out, {-1, -1})}, engine);
  });
  check_status(dnnl_invalid_graph_op, Errc::invalid_graph_op, [] {
    dnnl::graph::graph{dnnl::engine::kind::cpu}.add_op(
        {0, op::kind::Add, {strided(1, {2})}, {strided(2, {2})}});
  });
  check_status(dnnl_invalid_graph, Errc::invalid_graph, [] {
    dnnl::graph::graph unfinished{dnnl::engine::kind::cpu};
    unfinished.add_op({0, op::kind::ReLU, {strided(1, {2})}, {strided(2, {2})}});
    unfinished.get_partitions();
  });

  const auto vector = [](memory::dim size, memory::data_type type = memory::data_type::f32) {
    return memory::desc{{size}, type, memory::format_tag::a};
  };
  const auto absolute = [&](const memory::desc& layout) {
    return dnnl::eltwise_forward::primitive_desc{engine, dnnl::prop_kind::forward_inference,
                                                 dnnl::algorithm::eltwise_abs, layout, layout};
  };
  check_status(dnnl_unimplemented, Errc::unimplemented,
               [&] { absolute(vector(4, memory::data_type::f64)); });
  check_status(dnnl_last_impl_reached, Errc::last_impl_reached, [&] {
    const auto description = absolute(vector(4));
    while (true)
      dnnl::error::wrap_c_api(dnnl_primitive_desc_next_impl(description.get()), "no more");
  });
  // Hints can be given once, and these are the default.
  dnnl_set_cpu_isa_hints(dnnl_cpu_isa_no_hints);
  check_status(dnnl_runtime_error, Errc::runtime_error, [] {
    dnnl::error::wrap_c_api(dnnl_set_cpu_isa_hints(dnnl_cpu_isa_no_hints), "no hints now");
  });
#ifndef __SANITIZE_ADDRESS__  // It ends the program instead.
  check_status(dnnl_out_of_memory, Errc::out_of_memory,
               [&] { const memory huge{vector(memory::dim{1} << 58), engine}; });
#endif
}

TEST_CASE("the two statuses that no call of oneDNN 3.13 can give have their Errc too") {
  check_status(dnnl_not_required, Errc::not_required,
               [] { dnnl::error::wrap_c_api(dnnl_not_required, "made up"); });
  check_status(dnnl_invalid_data_type, Errc::invalid_data_type,
               [] { dnnl::error::wrap_c_api(dnnl_invalid_data_type, "made up"); });
}
