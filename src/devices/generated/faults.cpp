// Faults on the device, such as a bad index. The host learns of them only when it waits.
module;
#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
struct Record {
  std::int32_t command = 0;  ///< Its position plus 1, or 0 for no fault.
  std::int32_t kind = 0;     ///< Among those of the command's kernel.
  Extent number = 0;
  Extent origin = 0;  ///< The record of the work whose command it is.
};
/// When so many works wait for their verdict, the host waits for them.
constexpr int max_records = 1024, max_pending = 16 * max_records;

// A record that holds a fault keeps it. Moving from the first record clears that.
constexpr const char* mover = R"(typedef struct { s64 from, to; } Numbers;
KERNEL run(GLOBAL s64* records, const Numbers p) {
  if (THREAD != 0) return;
  GLOBAL s64* from = records + 3 * p.from;
  GLOBAL s64* to = records + 3 * p.to;
  if (p.from != 0 && (to[0] != 0 || from[0] == 0)) return;
  to[0] = from[0];
  to[1] = from[1];
  to[2] = from[2] != 0 ? from[2] : p.to;
  if (p.from == 0) from[0] = from[1] = from[2] = 0;
}
)";

std::vector<std::byte> bytes_of(std::span<const Record> records) {
  const auto bytes = std::as_bytes(records);
  return {bytes.begin(), bytes.end()};
}

bool has_command(const core::Work& work, bool (*is_such)(const core::Command&)) {
  return std::any_of(work.commands.begin(), work.commands.end(), is_such);
}
bool can_fail(const core::Command& command) { return command.kernel->can_fail; }
bool matters(const core::Command& command) { return can_fail(command) || command.writes_state; }
}  // namespace

FaultTable::FaultTable(Driver& driver, Programs& programs, MemoryPool& pool, core::FaultLog& log)
    : driver_(driver),
      pool_(pool),
      log_(log),
      mover_(programs.get(mover)),
      memory_(pool.take(max_records * sizeof(Record))) {
  // A driver that lacks one of its tools may report success and compute nothing.
  const Record sample[] = {{3, 5, -7, 0}, {}};
  Record moved[2];
  driver.upload(bytes_of(sample), {memory_});
  move(0, 1);
  driver.download({memory_}, std::as_writable_bytes(std::span{moved}));
  const bool is_right = moved[0].command == 0 && moved[1].command == 3 && moved[1].number == -7;
  if (!is_right) pool.give_back(memory_, max_records * sizeof(Record));
  core::check(is_right, Errc::runtime_error,
              "{} gets a small kernel wrong. PoCL does that if it finds no `ld` on PATH",
              driver.traits.name);
}

FaultTable::~FaultTable() { pool_.give_back(memory_, max_records * sizeof(Record)); }

void FaultTable::move(int from, int to) {
  const Extent numbers[] = {from, to};
  driver_.launch(mover_, 1, {&memory_, 1}, numbers);
}

std::vector<int> FaultTable::records_of(const core::Work& work) const {
  std::vector<int> records;
  for (const auto& source : work.sources)
    if (const auto found = record_of_.find(source.get());
        found != record_of_.end() && std::ranges::count(records, found->second) == 0)
      records.push_back(found->second);
  return records;
}

void FaultTable::make_room() {
  if (fallible_.size() >= max_records || pending_.size() >= max_pending) settle();
}

bool FaultTable::begin(const core::Work& work) {
  make_room();
  for (const auto& source : work.sources) {
    if (!source->fault) continue;
    work.status->fault = source->fault;
    pending_.push_back({work.status, 0});
    return false;
  }
  const std::vector<int> records = records_of(work);
  if (records.size() > 1 || has_command(work, matters))
    for (const int record : records) move(record, 0);
  return true;
}

bool FaultTable::has_failed() {
  Record present;
  driver_.download({memory_}, std::as_writable_bytes(std::span{&present, 1}));
  return present.command != 0;
}

void FaultTable::fail() {
  const Record failed{-1};
  driver_.upload(bytes_of({&failed, 1}), {memory_});
}

void FaultTable::end(const core::Work& work, bool abandoned) {
  if (abandoned) return driver_.upload(std::vector<std::byte>(sizeof(Record)), {memory_});
  const std::vector<int> records = records_of(work);
  if (records.empty() && !has_command(work, can_fail)) return;
  // Work that can only fail through one source shares that one's record.
  int record = records.empty() ? 0 : records[0];
  if (records.size() != 1 || has_command(work, matters)) {
    record = static_cast<int>(fallible_.size());
    auto& commands = fallible_.emplace_back();
    for (const core::Command& command : work.commands)
      if (can_fail(command))
        commands[&command - work.commands.data()] = {command.kernel, command.site};
    move(0, record);
  }
  pending_.push_back({work.status, record});
  record_of_[work.status.get()] = record;
}

void FaultTable::settle() {
  std::vector<Record> records(fallible_.size());
  if (records.size() == 1)
    driver_.finish();
  else
    driver_.download({memory_}, std::as_writable_bytes(std::span{records}));
  std::vector<std::shared_ptr<core::Fault>> by_origin(records.size());
  for (const auto& [status, index] : std::exchange(pending_, {})) {
    if (const Record& record = records[index]; index != 0 && record.command != 0) {
      const auto& [kernel, site] = fallible_.at(record.origin).at(record.command - 1);
      std::shared_ptr<core::Fault>& fault = by_origin[record.origin];
      if (!fault)
        if (const core::Status error = core::attempt(site, [&] {
              static_cast<const DeviceKernel&>(*kernel).raise(record.kind, record.number);
            }))
          fault = std::make_shared<core::Fault>(*error);
      status->fault = fault;
    }
    log_.add(*status);
  }
  record_of_.clear();
  fallible_.resize(1);
}
}  // namespace onednnl::generated
