// Memory that is shared with other libraries. Faults are thrown.
module;
#include <cstdint>
#include <memory>
#include <span>
export module onednnl.exchange;
import onednnl.core;

export namespace onednnl::exchange {
using core::Dims;
using core::DType;
using core::Value;

/// Extents or strides as another library lists them. Fails unless there are `rank` of them.
Dims dims_from(std::span<const Extent> list, int rank);

/// Another library's elements, borrowed, and kept alive by any `owner`. The shape must agree with
/// `extents`, and the offset is in bytes.
Value adopt(DType dtype, const Dims& extents, const Dims& shape, const Dims& strides,
            const void* base, std::uint64_t offset, std::shared_ptr<const void> owner);
/// The same for memory on the device that DLPack knows by this type and id. It must be the current
/// one.
Value adopt_from(int type, int id, DType dtype, const Dims& extents, const Dims& shape,
                 const Dims& strides, const void* base, std::uint64_t offset,
                 std::shared_ptr<const void> owner);
struct DLPlace {
  int type, id;
  void* data;
};
/// Where DLPack finds a value's elements, once they are computed.
DLPlace share(const Value& value);
/// Whether nothing of ours keeps the value's memory alive.
bool may_dangle(const Value& value);

/// The value with its data at hand, copied unless each stride is at least the next smaller one
/// times its extent. That is the test by which oneDNN and mdspan rule out shared addresses.
Value with_distinct_elements(const Value& value);
/// The value with its data at hand, copied unless it has these strides. A copy has no gaps.
Value with_strides(const Value& value, const Dims& strides);

/// The code and the bits by which DLPack knows a dtype.
struct DLType {
  std::uint8_t code;
  std::uint8_t bits;
};
DLType dl_type(DType dtype);
/// Fails unless DLPack's description is that of `dtype`.
void check_dl_type(DLType type, int lanes, DType dtype);
}  // namespace onednnl::exchange
