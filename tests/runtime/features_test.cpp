// The estimates follow the CPU's features. oneDNN is made to report those of other CPUs, and
// nothing is built or run.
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
std::string winner(dnnl_cpu_isa_t isa, DType dtype, FpmathMode mode = FpmathMode::strict,
                   Extent size = 1024) {
  reported = isa;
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

TEST_CASE("oneDNN gets the products that only its hardware paths do well") {
#ifndef __x86_64__
  SKIP("these are the features of x86");
#endif
  CHECK(winner(dnnl_cpu_isa_avx2, DType::bf16).empty());
  CHECK(winner(dnnl_cpu_isa_avx512_core_bf16, DType::bf16) == "oneDNN");
  CHECK(winner(dnnl_cpu_isa_avx512_core_bf16, DType::f16).empty());
  CHECK(winner(dnnl_cpu_isa_avx512_core_fp16, DType::f16) == "oneDNN");

  // AMX serves f32 only where the caller permits its rounding, and where the product is worth a
  // call.
  CHECK(winner(dnnl_cpu_isa_avx512_core_amx, DType::f32, FpmathMode::bf16) == "oneDNN");
  CHECK(winner(dnnl_cpu_isa_avx512_core_amx, DType::f32, FpmathMode::bf16, 8) == "native");
  CHECK(winner(dnnl_cpu_isa_sse41, DType::f32, FpmathMode::bf16, 128) == "native");
}
