// What real cuDNN can show without a GPU: descriptors, and the plans that it builds for an H100.
#include <cudnn.h>

#include <fstream>
#include <iterator>

#include "devices/support.hpp"
import onednnl.cuda;
import onednnl.generated;
import onednnl.ops;

using namespace devices;

namespace {
const generated::SharedLibrary& real_cudnn() {
  static const generated::SharedLibrary library{"libcudnn.so.9", "cuDNN"};
  return library;
}
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define CUDNN(name) static_cast<decltype(&name)>(real_cudnn()[#name])

/// The name of the plan for an op, or nothing.
std::string plan_for(const core::Op& op, core::DType dtype, const std::vector<core::Dims>& shapes,
                     const core::Dims& result, FpmathMode mode = FpmathMode::strict) {
  static const auto library = [] {
    std::ifstream file{data_file("h100.json")};
    return cuda::open_dnn_for({std::istreambuf_iterator<char>{file}, {}});
  }();
  core::Task task{.nodes = {{.op = op, .dtype = dtype, .shape = result}}};
  for (const core::Dims& shape : shapes) {
    task.nodes[0].given.add(task.operands.size());
    task.operands.push_back({dtype, shape, core::row_major(shape)});
  }
  const auto offer = library->offer(task, {.fpmath_mode = mode});
  const auto call = offer ? offer->build() : std::nullopt;
  return call ? call->name : "";
}

struct Layer {
  Extent inputs, outputs, side, window, stride;
};

/// Those of ResNet-50 that differ.
std::vector<Layer> resnet_layers() {
  std::vector<Layer> layers{{3, 64, 224, 7, 2}};
  for (Extent width = 64, side = 56, inputs = 64; width <= 512; inputs = 4 * width, width *= 2) {
    const Extent stride = width == 64 ? 1 : 2, after = side / stride;
    layers.insert(layers.end(), {{inputs, 4 * width, side, 1, stride},
                                 {inputs, width, side, 1, 1},
                                 {width, width, side, 3, stride},
                                 {width, 4 * width, after, 1, 1},
                                 {4 * width, width, after, 1, 1},
                                 {width, width, after, 3, 1}});
    side = after;
  }
  return layers;
}
}  // namespace

TEST_CASE("a descriptor means the same to cuDNN in NCHW and NHWC", "[toolkit]") {
  using Typed = Descriptor<f32, 4>;
  for (const auto format : {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC}) {
    const Typed ours = ok(format == CUDNN_TENSOR_NCHW ? Typed::row_major({2, 3, 4, 5})
                                                      : Typed::channels_last({2, 3, 4, 5}));
    const CudnnDescriptor made = ok(to_cudnn(ours));
    std::size_t bytes = 0;
    REQUIRE(CUDNN(cudnnGetTensorSizeInBytes)(made.get(), &bytes) == CUDNN_STATUS_SUCCESS);
    CHECK(bytes == 480);
    CHECK(ok(from_cudnn<f32>(made.get())) == ours);
    // cuDNN's own idea of the format.
    REQUIRE(CUDNN(cudnnSetTensor4dDescriptor)(made.get(), format, CUDNN_DATA_FLOAT, 2, 3, 4, 5) ==
            CUDNN_STATUS_SUCCESS);
    CHECK(ok(from_cudnn<f32>(made.get())) == ours);
    check_error(from_cudnn<f16>(made.get()), Errc::invalid_data_type, {"f16"});
  }
}

TEST_CASE("a descriptor keeps its dtype, and one that cuDNN cannot hold is refused", "[toolkit]") {
  const auto type_of = []<class D>(D) {
    cudnnDataType_t type{};
    int n[8];
    CUDNN(cudnnGetTensor4dDescriptor)(
        ok(to_cudnn(ok(Descriptor<D, 4>::row_major({1, 2, 3, 4})))).get(), &type, n, n + 1, n + 2,
        n + 3, n + 4, n + 5, n + 6, n + 7);
    return type;
  };
  CHECK((type_of(f16{}) == CUDNN_DATA_HALF && type_of(bf16{}) == CUDNN_DATA_BFLOAT16));
  CHECK((type_of(f64{}) == CUDNN_DATA_DOUBLE && type_of(s8{}) == CUDNN_DATA_INT8));
  CHECK((type_of(u8{}) == CUDNN_DATA_UINT8 && type_of(s32{}) == CUDNN_DATA_INT32));

  using Typed = Descriptor<f32, 4>;
  constexpr Extent large = Extent{1} << 31;
  check_error(to_cudnn(ok(Typed::row_major({large, 1, 1, 1}))), Errc::out_of_range,
              {"extent", "2147483648"});
  check_error(to_cudnn(ok(Typed::strided({1, 1, 1, 1}, {large, 1, 1, 1}))), Errc::out_of_range,
              {"stride"});
  check_error(to_cudnn(ok(Typed::row_major({4, 1024, 1024, 1024}))), Errc::out_of_range,
              {"elements"});
  check_error(to_cudnn(ok(Typed::row_major({2, 0, 4, 5}))), Errc::invalid_arguments,
              {"CUDNN_STATUS_BAD_PARAM"});
  check_error(from_cudnn<f32>(nullptr), Errc::null_pointer, {});

  const CudnnDescriptor other = ok(to_cudnn(ok(Typed::row_major({1, 1, 1, 1}))));
  const int ones[] = {1, 1, 1, 1, 1};
  CUDNN(cudnnSetTensorNdDescriptor)(other.get(), CUDNN_DATA_FLOAT, 5, ones, ones);
  check_error(from_cudnn<f32>(other.get()), Errc::invalid_shape, {"rank is 5"});
}

TEST_CASE("cuDNN builds a plan for each of ResNet-50's convolutions", "[toolkit]") {
  using core::DType;
  for (const auto [inputs, outputs, side, size, stride] : resnet_layers()) {
    const core::Window window{size, stride, 1, size / 2, size / 2};
    const ops::Conv conv{{{}, {window, window}}};
    const core::Dims weight{outputs, inputs, size, size};
    for (const Extent batch : {1, 64}) {
      const core::Dims x{batch, inputs, side, side},
          y{batch, outputs, side / stride, side / stride};
      INFO(core::text("{} by {}", x, weight));
      CHECK(plan_for(conv, DType::f32, {x, weight}, y) == "cuDNN convolution");
      CHECK(plan_for(conv, DType::bf16, {x, weight}, y) == "cuDNN convolution");
      CHECK(plan_for(ops::ConvWeightGradient{conv.windows}, DType::f32, {x, y}, weight) ==
            "cuDNN filter gradient");
      if (inputs > 3 && batch > 1)
        CHECK(plan_for(conv, DType::f32, {x, weight}, y, FpmathMode::tf32) ==
              "cuDNN convolution in TF32");
      CHECK(plan_for(conv, DType::f32, {x, weight}, y.with(2, side + 1)).empty());
    }
  }
}

TEST_CASE("cuDNN builds plans for one and three axes, and for groups", "[toolkit]") {
  const core::Window window{3, 1, 1, 1, 1};
  const ops::Conv conv{{{}, {window, window, window}}}, grouped{{{}, {window, window}, 32}};
  CHECK(!plan_for(conv, core::DType::f32, {{2, 16, 50}, {8, 16, 3}}, {2, 8, 50}).empty());
  CHECK(!plan_for(conv, core::DType::f16, {{2, 16, 5, 6, 7}, {8, 16, 3, 3, 3}}, {2, 8, 5, 6, 7})
             .empty());
  CHECK(
      !plan_for(grouped, core::DType::f32, {{2, 32, 9, 9}, {32, 1, 3, 3}}, {2, 32, 9, 9}).empty());
}

TEST_CASE("cuDNN builds a plan for attention in bf16", "[toolkit]") {
  if (!Engine::create({.kind = EngineKind::cuda}))
    SKIP("its engines for attention need NVIDIA's driver");
  const core::Dims heads{2, 12, 128, 64};
  CHECK(plan_for(ops::Attention{0.125, 0, false}, core::DType::bf16, {heads, heads, heads},
                 heads) == "cuDNN attention");
  CHECK(plan_for(ops::Attention{0.125, 0, false}, core::DType::f32, {heads, heads, heads}, heads)
            .empty());
}
