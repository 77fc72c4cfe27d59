// Runs a plan on the caller's buffers. Nothing here allocates or locks, but for an error.
module;
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/process.hpp"
module onednnl.runtime;
import onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::check;

class PlanRunner final : public Runner {
 public:
  PlanRunner(std::shared_ptr<const Plan> plan, std::span<const Value> arguments,
             const core::Device& device)
      : plan_(std::move(plan)), arena_(device, plan_->arena_size) {
    for (const Value& argument : arguments) ports_.push_back({argument.dtype(), argument.shape()});
    for (const StateOutput& state : plan_->state) ports_[state.argument].is_written = true;
    for (const auto& [dtype, shape] : plan_->results) ports_.push_back({dtype, shape, true});
    bases_.assign(ports_.size() + 1, arena_.bytes());
    // Its pages are touched now, and not in the first run.
    std::memset(arena_.bytes(), 0, arena_.size());
  }

  void begin() override { bound_ = 0; }

  void bind(core::DType dtype, const void* elements, std::size_t count, bool is_const) override {
    const Port& port = next_port();
    check(dtype == port.dtype && std::cmp_equal(count, port.count), Errc::invalid_shape,
          "buffer {} has {} elements of {}, and the plan needs {}{}", bound_, count, dtype,
          port.dtype, port.shape);
    check(!is_const || !port.is_written, Errc::invalid_arguments,
          "buffer {} is const, and the plan writes it", bound_);
    check(elements != nullptr || count == 0, Errc::null_pointer, "buffer {} is a null pointer",
          bound_);
    bases_[++bound_] = static_cast<std::byte*>(const_cast<void*>(elements));
  }

  void tensor(Value& value, const core::TensorType& /*type*/,
              const core::FieldId& /*id*/) override {
    if (!value.ok()) core::raise(value.error());
    const Port& port = next_port();
    const bool writes = port.is_written && may_write;
    check(
        !value.graph() && value.shape() == port.shape && (writes || value.layout().is_row_major()),
        Errc::invalid_shape, "buffer {} is {}, and the plan needs row-major data of shape {}",
        bound_, value, port.shape);
    const void* elements = writes ? writable(value) : value.bytes();
    bind(value.dtype(), elements, value.size(), !writes);
  }

  void run() override {
    check(bound_ == ports_.size(), Errc::invalid_arguments,
          "the plan needs {} buffers, for its arguments and then its results, and has {}",
          ports_.size(), bound_);
    for (std::size_t i = 0; i < ports_.size(); ++i)
      for (std::size_t j = 0; ports_[i].is_written && j < ports_.size(); ++j)
        check(i == j || !overlap(i, j), Errc::invalid_arguments,
              "buffer {} is written, and overlaps buffer {}", i, j);
    if (realtime_) return execute(*plan_, arena_);
    core::with_fresh_kernels([this] { run_with_current_threads(); });
  }

  bool is_realtime() const override { return realtime_; }
  std::string explain() const override { return plan_->explain(); }

 private:
  struct Port {
    core::DType dtype;
    core::Dims shape;
    bool is_written = false;
    Extent count = shape.product(), bytes = count * core::size_of(dtype);
  };

  /// Stands in for a plan whose oneDNN kernels cannot run where the runner is called.
  struct Substitute {
    Substitute(Plan made, bool ending, const core::Device& device)
        : plan(std::move(made)), arena(device, plan.arena_size), is_ending(ending) {}
    Plan plan;
    core::Buffer arena;
    bool is_ending;
  };

  void run_with_current_threads() {
    const int threads = core::usable_threads(plan_->threads);
    const core::ThreadScope scope{threads};
    const core::ThreadLimit limit{threads};
    const bool ending = core::is_ending();
    if (!plan_->remake || (threads == plan_->threads && !ending)) return execute(*plan_, arena_);
    if (!substitute_ || substitute_->plan.threads != threads || substitute_->is_ending != ending)
      substitute_ = std::make_unique<Substitute>(plan_->remake(threads), ending, arena_.device());
    execute(substitute_->plan, substitute_->arena);
  }

  void execute(const Plan& plan, const core::Buffer& arena) {
    std::optional<core::RealtimeScope> alone;
    if (plan_->threads == 1) alone.emplace();
    bases_[0] = arena.bytes();
    run_plan(plan, bases_);
    for (const StateOutput& state : plan.state)
      if (const Extent bytes = ports_[state.argument].bytes; !state.in_place && bytes > 0)
        std::memcpy(bases_[1 + state.argument], arena.bytes() + state.offset, bytes);
  }

  const Port& next_port() const {
    check(bound_ < ports_.size(), Errc::invalid_arguments, "the plan takes only {} buffers",
          ports_.size());
    return ports_[bound_];
  }

  bool overlap(std::size_t i, std::size_t j) const {
    const auto starts_within = [&](std::size_t a, std::size_t b) {
      return std::less{}(bases_[1 + a], bases_[1 + b] + ports_[b].bytes) && ports_[a].bytes > 0;
    };
    return starts_within(i, j) && starts_within(j, i);
  }

  std::shared_ptr<const Plan> plan_;
  core::Buffer arena_;
  std::vector<Port> ports_;
  std::vector<std::byte*> bases_;
  std::size_t bound_ = 0;
  bool realtime_ = plan_->threads == 1 && plan_->has_realtime_kernels();
  std::unique_ptr<Substitute> substitute_;
};
}  // namespace

std::unique_ptr<Runner> make_runner(const std::shared_ptr<const void>& plan,
                                    std::span<const Value> arguments, const core::Device& device) {
  return std::make_unique<PlanRunner>(std::static_pointer_cast<const Plan>(plan), arguments,
                                      device);
}
}  // namespace onednnl::runtime
