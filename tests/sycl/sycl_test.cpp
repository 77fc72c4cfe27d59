// The SYCL engine. `./dev test --full` makes the build that has one.
#ifdef ONEDNNL_SYCL
#include <any>
#include <cmath>
#include <cstdlib>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <source_location>
#include <sycl/queue.hpp>
#include <sycl/usm.hpp>

#include "graphs/generator.hpp"
#include "support/published.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/resnet.hpp"
#endif
#include "support/checks.hpp"

using namespace checks;

#ifndef ONEDNNL_SYCL
TEST_CASE("without the option, a SYCL engine is refused by name") {
  check_error(Engine::create({.kind = EngineKind::sycl}), Errc::unimplemented,
              {"Meson option sycl"});
  check_error(Engine::create({.device = 0}), Errc::invalid_arguments, {"CPU engine", "device"});
}
#else
import onednnl.core;

namespace {
/// A user's own device and context, and callbacks that keep books.
struct Usm {
  sycl::device device{sycl::cpu_selector_v};
  sycl::context context{device};
  std::mutex mutex;
  std::map<void*, std::size_t> living;
  std::size_t allocations = 0, wrong_frees = 0;

  EngineOptions options() {
    const auto allocate = [this](std::size_t bytes, std::size_t alignment) {
      const std::scoped_lock lock{mutex};
      void* block = sycl::aligned_alloc_shared(alignment, bytes, device, context);
      ++allocations;
      living[block] = bytes;
      return block;
    };
    const auto free = [this](void* block, std::size_t bytes, std::size_t /*alignment*/) {
      const std::scoped_lock lock{mutex};
      const auto entry = living.extract(block);
      wrong_frees += !entry || entry.mapped() != bytes;
      sycl::free(block, context);
    };
    return {.kind = EngineKind::sycl,
            .allocate = allocate,
            .free = free,
            .device = device,
            .context = context};
  }

  void check_all_freed() const {
    CHECK(allocations > 0);
    CHECK(living.empty());
    CHECK(wrong_frees == 0);
  }
};
}  // namespace

TEST_CASE("ResNet-50 on the SYCL engine gives PyTorch's logits, and frees all that it took") {
  const auto folder = published("microsoft/resnet-50");
  struct {
    Tensor<f32, 2> photo, pattern;
  } expected;
  ok(load(expected, ONEDNNL_SOURCE_DIR "/tests/data/resnet50.safetensors"));
  const std::vector<double> logits = values(expected.photo),
                            labels = values(topk(expected.photo, 5).indices);
  Usm usm;
  {
    const EngineScope scope{ok(Engine::create(usm.options()))};
    const auto fast =
        compile(examples::ResNet::read(folder, examples::Config{folder / "config.json"}));
    const auto pixels = vision::Processor::read(folder)(
        vision::read_image(ONEDNNL_SOURCE_DIR "/examples/data/chelsea.png"));
    const auto found = ok(fast(Tensor<f32, 4>::from(pixels, {1, 3, 224, 224})));
    check_near(values(found), logits, 1e-3);
    CHECK(values(topk(found, 5).indices) == labels);
    const std::string plan = fast.explain();
    INFO(plan);
    CHECK(plan.find("[native packed") == std::string::npos);
    CHECK(plan.find("[native Winograd") == std::string::npos);
  }
  usm.check_all_freed();
}

TEST_CASE("200 random graphs are right on the SYCL engine, and free all that they took") {
  Usm usm;
  {
    const core::DevicePtr device = core::make_device(usm.options());
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
      const harness::Program program = graphs::generate(seed, graphs::Data::any);
      const bool is_f32 = program.precision == reference::Precision::f32;
      std::vector<harness::Way> ways{harness::ways[2]};
      if (is_f32) ways.insert(ways.end(), {harness::ways[0], harness::ways[1]});
      if (is_f32 && !is_coarse_in_partitions(program)) ways.push_back(harness::partition_ways[1]);
      INFO("seed " << seed << "\n" << program.text());
      for (const harness::Way& way : ways)
        CHECK(harness::fault(program, way, {.layout_seed = seed, .device = device}) == "");
    }
  }
  usm.check_all_freed();
}

TEST_CASE("oneDNN takes a partition's scratch memory from the engine's callbacks") {
  Usm usm;
  {
    const EngineScope scope{ok(Engine::create(usm.options()))};
    Graph graph;
    // oneDNN has to pack filters that are no constant, and needs room for that.
    const auto x = graph.input<f32, 4>({1, 16, 3, 3}),
               filters = graph.input<f32, 4>({16, 16, 3, 3});
    const auto compiled =
        ok(ok(graph.partitions(inputs(x, filters), conv(x, filters))).at(0).compile());
    const auto engine = to_engine<dnnl::engine>(compiled);
    auto* ones = sycl::malloc_shared<float>(16 * 16 * 9 + 16, usm.device, usm.context);
    float* sums = std::fill_n(ones, 16 * 16 * 9, 1.0F);
    const auto over = [&](const Port& port, float* data) {
      return dnnl::graph::tensor{ok(to_logical_tensor<dnnl::graph::logical_tensor>(port)), engine,
                                 data};
    };
    const std::size_t before = usm.allocations;
    dnnl::stream stream{engine};
    to_compiled_partition<dnnl::graph::compiled_partition>(compiled).execute(
        stream, {over(compiled.inputs()[0], ones), over(compiled.inputs()[1], ones)},
        {over(compiled.outputs()[0], sums)});
    stream.wait();
    CHECK(usm.allocations > before);
    CHECK(sums[15] == 16 * 9);
    sycl::free(ones, usm.context);
  }
  usm.check_all_freed();
}

TEST_CASE("the default SYCL engine runs, and its tensors do not mix with the CPU's") {
  const auto on_cpu = Tensor<f32, 1>::ones({3});
  for (int i = 0; i < 70; ++i) {  // More than can live at once.
    const Engine engine = ok(Engine::create({.kind = EngineKind::sycl}));
    const EngineScope scope{engine};
    const auto x = make<f32, 1>({1, -2, 3}, {3});
    CHECK(engine.kind() == EngineKind::sycl);
    check_near(values(relu(x)), {1, 0, 3});
    check_error(x + on_cpu, Errc::invalid_arguments, {"SYCL device", "the CPU"});
  }
}

TEST_CASE("a SYCL engine refuses what it cannot use") {
  constexpr EngineKind kind = EngineKind::sycl;
  check_error(Engine::create({.kind = kind, .threads = 2}), Errc::invalid_arguments, {"thread"});
  check_error(Engine::create({.kind = kind, .device = 0}), Errc::invalid_arguments,
              {"sycl::device"});
  const auto ones_from = [&](void* (*allocate)(std::size_t, std::size_t)) {
    const EngineScope scope{
        ok(Engine::create({.kind = kind, .allocate = allocate, .free = [](void* block, auto...) {
                             std::free(block);
                           }}))};
    return Tensor<f32, 1>::from({1, 1}, {2});
  };
  check_error(ones_from([](std::size_t, std::size_t) { return std::aligned_alloc(64, 64); }),
              Errc::invalid_arguments, {"shared or host memory"});
  check_error(ones_from([](std::size_t, std::size_t) -> void* { return nullptr; }),
              Errc::out_of_memory, {"out of memory"});
}
#endif
