// A libFuzzer target for the parser that the macro PARSER names. Whatever the bytes, the parser
// gives an error about the file, or tensors whose every element can be read.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

import onednnl.core;
import onednnl.io;

using namespace onednnl;

namespace {
void read_all(const io::Stored& stored) {
  for (const auto dtype :
       {core::DType::f32, core::DType::bf16, core::DType::f16, core::DType::f64, core::DType::s8,
        core::DType::u8, core::DType::s32, core::DType::s64, core::DType::boolean}) {
    if (!io::obstacle(stored, dtype, false).empty()) continue;
    const core::Value value = io::decode(stored, dtype);
    const auto bytes = core::to_host(value);
    const std::byte* first = bytes.get();
    const Extent size = core::footprint(value.shape(), value.strides()) * core::size_of(dtype);
    for (Extent i = 0; i < size; ++i) {
      const volatile std::byte byte = first[i];
      if (dtype == core::DType::boolean && byte > std::byte{1}) std::abort();
    }
  }
}

[[maybe_unused]] void read_all(const io::Checkpoint& checkpoint) {
  for (const auto& [key, stored] : checkpoint.tensors) read_all(stored);
  io::all_metadata(checkpoint);
}
}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const io::Source source{{reinterpret_cast<const char*>(data), size}, {}, "input"};
  const core::Status status = core::attempt({}, [&] { read_all(io::PARSER(source)); });
  if (status && status->code != Errc::invalid_file) {
    std::fputs(status->message.c_str(), stderr);
    std::abort();
  }
  return 0;
}
