// The estimates follow the CPU's features. oneDNN is made to report those of other CPUs, and
// nothing is built or run. The library asks once, so each case needs a process of its own.
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string>
#include <vector>

import onednnl.core;
import onednnl.ops;

namespace {
using namespace onednnl;
using core::DType;

dnnl_cpu_isa_t reported = dnnl_cpu_isa_avx2;

/// The provider that gets a product of two square matrices, or nothing if it has to be widened.
std::string winner(DType dtype, FpmathMode mode = FpmathMode::strict, Extent size = 1024) {
  const core::Operand matrix{dtype, {size, size}, {size, 1}};
  core::Task task{{matrix, matrix},
                  {{.op = ops::Matmul{}, .dtype = dtype, .shape = matrix.shape, .inputs = {0, 1}}}};
  task.operands[1].constant = [] { return core::Value{}; };
  const std::vector<core::Candidate> offers = core::candidates(
      task, {.device = core::current_device(), .attributes = {.fpmath_mode = mode}});
  if (offers.empty()) return {};
  const std::string name =
      std::ranges::min(offers, {}, [](const core::Candidate& offer) { return offer.cost(); }).name;
  return name.substr(0, name.find(' '));
}
}  // namespace

extern "C" dnnl_cpu_isa_t dnnl_get_effective_cpu_isa() { return reported; }

TEST_CASE("without the hardware, narrow floats are widened", "[sse41]") {
  reported = dnnl_cpu_isa_sse41;
  CHECK(winner(DType::bf16).empty());
  CHECK(winner(DType::f16).empty());
  CHECK(winner(DType::f32, FpmathMode::bf16, 32) == "native");
}

TEST_CASE("oneDNN gets the products of bf16 where the CPU has that", "[bf16]") {
  reported = dnnl_cpu_isa_avx512_core_bf16;
  CHECK(winner(DType::bf16) == "oneDNN");
  CHECK(winner(DType::f16).empty());
}

TEST_CASE("with AMX it gets f16, and f32 that may be rounded and is worth a call", "[amx]") {
  reported = dnnl_cpu_isa_avx512_core_amx;
  CHECK(winner(DType::f16) == "oneDNN");
  CHECK(winner(DType::f32, FpmathMode::bf16) == "oneDNN");
  CHECK(winner(DType::f32, FpmathMode::bf16, 8) == "native");
}
