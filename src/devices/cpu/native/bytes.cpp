// Tables and max pools of bytes, which keep a quantised network in its codes between its layers.
module;
#include "base/standard.hpp"
#include "devices/cpu/native/simd/integer.hpp"
module onednnl.cpu.native;
#include "devices/cpu/native/integer.hpp"

namespace onednnl::native {
namespace {
simd::Bytes bytes_in(const Launch& launch, DType dtype) {
  return {launch.input<u8>(0), dtype == DType::s8};
}

/// Nothing unless both layouts are rows of one length.
std::optional<simd::ByteRows> byte_rows(Dims shape, const Dims& reads, const Dims& writes) {
  Dims strides[] = {reads, writes};
  collapse(shape, core::memory_order(shape, writes), strides);
  if (shape.product() == 1) return simd::ByteRows{1, 1, 1, 1};
  if (shape.rank() > 2 || strides[0][-1] != 1 || strides[1][-1] != 1) return std::nullopt;
  return simd::ByteRows{shape.product() / shape[-1], shape[-1], strides[0][0], strides[1][0]};
}

KernelPtr recode_kernel(const Request& request) {
  const Operand& x = request.task[ops::Recode::codes];
  return make_kernel("table", [rows = byte_rows(x.shape, x.strides, request.writes).value(),
                               dtype = x.dtype](const Launch& launch) {
    simd::recode(rows, bytes_in(launch, dtype), launch.input<u8>(ops::Recode::table),
                 launch.output<u8>());
  });
}

KernelPtr byte_pool_kernel(const Request& request, const ops::Windows& given) {
  return make_kernel("pool of bytes", [windows = byte_windows(request, given),
                                       dtype = request.task[0].dtype](const Launch& launch) {
    simd::max_pool_bytes(windows, bytes_in(launch, dtype), launch.output<u8>());
  });
}
}  // namespace

void offer_table(const Offers& offers) {
  if (!offers.task.first().op.is<ops::Recode>()) return;
  const Operand& x = offers.task[ops::Recode::codes];
  const auto offer = [&](const Dims& writes) {
    const Dims reads =
        byte_rows(x.shape, x.strides, writes) ? x.strides : core::dense_like(x.shape, writes);
    if (!byte_rows(x.shape, reads, writes)) return;
    Candidate& candidate = offers.in_row_major(offers.add(recode_kernel));
    candidate.reads[ops::Recode::codes] = reads;
    candidate.writes[0] = writes;
  };
  if (offers.task.wanted) offer(*offers.task.wanted);
  offer(core::dense_like(x.shape, x.strides));
}

bool offer_byte_pool(const Offers& offers, const ops::Windows& windows) {
  const Operand& x = offers.task[0];
  if (x.shape.rank() > 4 || !core::is_one_of(x.dtype, DType::u8, DType::s8)) return false;
  Candidate& candidate =
      offers.add([windows](const Request& request) { return byte_pool_kernel(request, windows); });
  candidate.reads[0] = as_rows(x.shape, x.strides, 1);
  candidate.writes[0] = offers.rows_to_write(1);
  return true;
}
}  // namespace onednnl::native
