// The tensors inside arguments and results. Internal to the runtime.
module;
#include <cstddef>
#include <span>
#include <vector>
export module onednnl.runtime.leaves;
import onednnl.core;

export namespace onednnl::runtime {
/// Lists the tensors of a walk, and hashes all else that it meets.
class Leaves final : public core::Walker {
 public:
  explicit Leaves(core::Walk walk) { walk(*this); }

  void tensor(core::Value& value, const core::TensorType& /*type*/,
              const core::FieldId& /*id*/) override {
    values.push_back(&value);
  }
  void setting(std::span<const std::byte> bytes) override {
    structure.add(bytes.size()).add_bytes(bytes.data(), bytes.size());
  }
  std::size_t length(std::size_t current) override {
    structure.add(current);
    return current;
  }
  bool present(bool current) override {
    structure.add(current);
    return current;
  }

  /// Throws the first error that a tensor carries.
  const Leaves& checked() const {
    for (const core::Value* value : values)
      if (!value->ok()) core::raise(value->error());
    return *this;
  }

  std::vector<core::Value*> values;
  core::Digest structure;
};

/// Gives the tensors of a walk the values of a list.
class Filler final : public core::Walker {
 public:
  explicit Filler(std::span<const core::Value> values) : next_(values.begin()) {}
  void tensor(core::Value& value, const core::TensorType& /*type*/,
              const core::FieldId& /*id*/) override {
    value = *next_++;
  }

 private:
  std::span<const core::Value>::iterator next_;
};

}  // namespace onednnl::runtime
