// Descriptors, DLPack, mdspan and oneDNN's types, as version 0.1 has them.
#include <dlpack/dlpack.h>

#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <version>
#ifdef __cpp_lib_mdspan
#include <mdspan>
namespace md = std;
#else
#include <experimental/mdspan>
namespace md = std::experimental;
#endif

#include "expect.hpp"
using namespace onednnl;

using Matrix = Tensor<f32, 2>;
using Layout = Descriptor<f32, 2>;
using Span = md::mdspan<const f32, md::dextents<std::size_t, 2>>;
static_assert(versioned_dlpack<DLManagedTensorVersioned> && strided_mdspan<Span> &&
              read_only<Span>);

int main() {
  const Layout layout = ok(Layout::row_major({2, 3}));
  expect(layout == ok(Layout::channels_last({2, 3})) && layout.size_bytes() == 24);
  expect(layout == ok(Layout::strided(layout.shape(), layout.strides())));
  const std::array<f32, 6> elements{1, 2, 3, 4, 5, 6};
  const Numbers same{1, 2, 3, 4, 5, 6};
  const Matrix x = ok(layout.view(elements));

  DLPack<DLManagedTensorVersioned> managed = ok(to_dlpack<DLManagedTensorVersioned>(x));
  is(ok(from_dlpack<Matrix>(std::move(managed))), same);
  const Lent<Span> span = ok(to_mdspan<Span>(x));
  is(ok(from_mdspan(Span{span})), same);

  const dnnl::engine cpu{dnnl::engine::kind::cpu, 0};
  const auto memory = ok(to_memory<dnnl::memory>(x, cpu));
  is(ok(from_memory<Matrix>(memory)), same);
  const auto tensor = ok(to_graph_tensor<dnnl::graph::tensor>(x, cpu, 7));
  is(ok(from_graph_tensor<Matrix>(tensor)), same);
  const auto logical = ok(to_logical_tensor<dnnl::graph::logical_tensor>(layout, 7));
  expect(ok(from_logical_tensor<f32, 2>(logical)) == layout);
}
