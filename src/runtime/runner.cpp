// Runs a plan on the caller's buffers. Nothing here allocates or locks, but for an error.
module;
#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::check;

class PlanRunner final : public Runner {
 public:
  PlanRunner(std::shared_ptr<const Plan> plan, std::span<const Value> arguments,
             const core::DevicePtr& device)
      : plan_(std::move(plan)), arena_(device, plan_->arena_size) {
    for (const Value& argument : arguments) ports_.push_back({argument.dtype(), argument.shape()});
    for (const StateOutput& state : plan_->state) ports_[state.argument].is_written = true;
    for (const auto& [dtype, shape] : plan_->results) ports_.push_back({dtype, shape, true});
    bases_.assign(ports_.size() + 1, arena_.address());
    for (const core::Command& command : plan_->commands)
      pointers_.resize(std::max(pointers_.size(), command.operand_count()));
    // Its pages are touched now, and not in the first run.
    core::to_device(*device, arena_.address(), arena_.size(),
                    [&](std::byte* first) { std::memset(first, 0, arena_.size()); });
  }

  void begin() override { bound_ = 0; }

  void bind(core::DType dtype, const void* elements, std::size_t count, bool is_const) override {
    bind_address(dtype, core::Address::on_host(elements), count, is_const);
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
    core::require_host(*value.device());
    if (writes) make_writable(value);
    bind_address(value.dtype(), value.address(), value.size(), !writes);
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
    Substitute(Plan remade, bool ending, const core::DevicePtr& device)
        : plan(std::move(remade)), arena(device, plan.arena_size), is_ending(ending) {}
    Plan plan;
    core::DeviceBuffer arena;
    bool is_ending;
  };

  void bind_address(core::DType dtype, core::Address address, std::size_t count, bool is_const) {
    const Port& port = next_port();
    check(dtype == port.dtype && std::cmp_equal(count, port.count), Errc::invalid_shape,
          "buffer {} has {} elements of {}, and the plan needs {}{}", bound_, count, dtype,
          port.dtype, port.shape);
    check(!is_const || !port.is_written, Errc::invalid_arguments,
          "buffer {} is const, and the plan writes it", bound_);
    check(address.memory != nullptr || count == 0, Errc::null_pointer,
          "buffer {} is a null pointer", bound_);
    bases_[++bound_] = address;
  }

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

  void execute(const Plan& plan, const core::DeviceBuffer& arena) {
    std::optional<core::RealtimeScope> alone;
    if (plan_->threads == 1) alone.emplace();
    bases_[0] = arena.address();
    core::submit(*arena.device(), {plan.commands, bases_, pointers_}, {}, {});
  }

  const Port& next_port() const {
    check(bound_ < ports_.size(), Errc::invalid_arguments, "the plan takes only {} buffers",
          ports_.size());
    return ports_[bound_];
  }

  bool overlap(std::size_t i, std::size_t j) const {
    return core::overlap_on_host(bases_[1 + i], ports_[i].bytes, bases_[1 + j], ports_[j].bytes);
  }

  std::shared_ptr<const Plan> plan_;
  core::DeviceBuffer arena_;
  std::vector<Port> ports_;
  std::vector<core::Address> bases_;
  std::vector<void*> pointers_;
  std::size_t bound_ = 0;
  bool realtime_ = plan_->threads == 1 && plan_->has_realtime_kernels();
  std::unique_ptr<Substitute> substitute_;
};
}  // namespace

std::unique_ptr<Runner> make_runner(const std::shared_ptr<const void>& plan,
                                    std::span<const Value> arguments,
                                    const core::DevicePtr& device) {
  core::require_host(*device);
  return std::make_unique<PlanRunner>(std::static_pointer_cast<const Plan>(plan), arguments,
                                      device);
}
}  // namespace onednnl::runtime
