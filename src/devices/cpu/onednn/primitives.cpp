// What all of oneDNN's primitives need: memory, attributes and errors.
module;
#include "base/standard.hpp"
#include "devices/cpu/onednn/context.hpp"
module onednnl.cpu.onednn;
#include "devices/cpu/onednn/internal.hpp"

namespace onednnl::core {
extern "C++" Errc code_of_status(int status) {
  switch (status) {  // clang-format off
    case dnnl_out_of_memory: return Errc::out_of_memory;
    case dnnl_invalid_arguments: return Errc::invalid_arguments;
    case dnnl_unimplemented: return Errc::unimplemented;
    case dnnl_last_impl_reached: return Errc::last_impl_reached;
    case dnnl_runtime_error: return Errc::runtime_error;
    case dnnl_not_required: return Errc::not_required;
    case dnnl_invalid_graph: return Errc::invalid_graph;
    case dnnl_invalid_graph_op: return Errc::invalid_graph_op;
    case dnnl_invalid_shape: return Errc::invalid_shape;
    case dnnl_invalid_data_type: return Errc::invalid_data_type;
    default: return Errc::unknown;
  }  // clang-format on
}
}  // namespace onednnl::core

namespace onednnl::onednn {
void rethrow(const dnnl::error& error) {
  core::fail(core::code_of_status(error.status), "oneDNN: {}", error.what());
}

Arguments::Arguments(SpareMemory& spare)
    : spare_(spare.is_taken.test_and_set() ? nullptr : &spare),
      bound_(spare_ ? spare.bound : own_) {}

Arguments::~Arguments() {
  if (spare_) spare_->is_taken.clear();
}

void Arguments::bind(int name, const memory::desc& layout, const void* address) {
  if (const auto found = bound_.find(name); found != bound_.end())
    found->second.set_data_handle(const_cast<void*>(address));
  else
    bound_.emplace(name, memory{layout, engine(), const_cast<void*>(address)});
}

void Arguments::execute(const dnnl::primitive& primitive) const {
  dnnl::stream stream = new_stream();
  primitive.execute(stream, bound_);
  stream.wait();
}

void reorder(const memory::desc& from, const void* source, const memory::desc& to, void* target) {
  memory in{from, engine(), const_cast<void*>(source)}, out{to, engine(), target};
  dnnl::stream stream = new_stream();
  dnnl::reorder{in, out}.execute(stream, in, out);
  stream.wait();
}

dnnl::fpmath_mode fpmath_of(const Attributes& attributes) {
  switch (attributes.fpmath_mode) {  // clang-format off
    case FpmathMode::bf16: return dnnl::fpmath_mode::bf16;
    case FpmathMode::f16: return dnnl::fpmath_mode::f16;
    case FpmathMode::tf32: return dnnl::fpmath_mode::tf32;
    case FpmathMode::any: return dnnl::fpmath_mode::any;
    default: return dnnl::fpmath_mode::strict;
  }  // clang-format on
}

std::pair<dnnl::accumulation_mode, const char*> accumulation_of(const Attributes& attributes) {
  switch (attributes.accumulation_mode) {  // clang-format off
    case AccumulationMode::relaxed: return {dnnl::accumulation_mode::relaxed, "relaxed"};
    case AccumulationMode::any: return {dnnl::accumulation_mode::any, "any"};
    case AccumulationMode::s32: return {dnnl::accumulation_mode::s32, "s32"};
    case AccumulationMode::f16: return {dnnl::accumulation_mode::f16, "f16"};
    // Also for `f32`, which means the same for floats, and which some primitives refuse by name.
    default: return {dnnl::accumulation_mode::strict, "strict"};
  }  // clang-format on
}

dnnl::primitive_attr primitive_attributes(const Attributes& attributes) {
  dnnl::primitive_attr result;
  result.set_fpmath_mode(fpmath_of(attributes));
  result.set_accumulation_mode(accumulation_of(attributes).first);
  result.set_deterministic(attributes.deterministic);
  return result;
}
}  // namespace onednnl::onednn
