// A cache's keys or values, [rows, heads, capacity, depth]: writing them in place, and moving them.
module;
#include <atomic>

#include "base/standard.hpp"
module onednnl.runtime;

namespace onednnl::runtime {
namespace {
/// Some tokens of some rows, as a view that can be written through.
Value tokens_in(const Value& whole, Extent row, Extent rows, Extent start, Extent count) {
  const core::Dims& strides = whole.strides();
  return {whole.dtype(),
          {whole.shape().with(0, rows).with(2, count), strides,
           whole.layout().offset + row * strides[0] + start * strides[2]},
          whole.buffer()};
}

std::vector<s64> numbers_in(const Value& list) {
  std::vector<s64> numbers(list.size());
  copy_out(list, numbers.data(), list.size());
  return numbers;
}

/// The tokens that a call is about to overwrite.
class Overwritten {
 public:
  /// Null unless `part` is data that fits into the data of `whole` at that place.
  static std::optional<Overwritten> at(Value& whole, const Value& part, const Value& start,
                                       const Value* rows) {
    for (const Value* value : {static_cast<const Value*>(&whole), &part, &start, rows})
      if (value && core::Recording::graph_for({value, 1})) return std::nullopt;
    const Extent batch = part.shape()[0], count = part.shape()[2];
    const std::vector<s64> starts = numbers_in(start);
    std::vector<s64> places = rows ? numbers_in(*rows) : std::vector<s64>{};
    while (!rows && places.size() < starts.size()) places.push_back(std::ssize(places));
    std::vector<s64> sorted = places;
    std::sort(sorted.begin(), sorted.end());
    const auto is_outside = [&](s64 at) { return at < 0 || at > whole.shape()[2] - count; };
    const bool fits =
        whole.shape().with(0, rows ? batch : whole.shape()[0]).with(2, count) == part.shape() &&
        (start.rank() == 0 || start.size() == batch) && places.size() == starts.size() &&
        part.size() > 0;
    if (!fits || std::any_of(starts.begin(), starts.end(), is_outside) || sorted.front() < 0 ||
        sorted.back() >= whole.shape()[0] ||
        std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end())
      return std::nullopt;
    make_writable(whole);
    Overwritten old;
    const Extent each = start.rank() == 0 ? batch : 1;
    for (Extent i = 0; i < std::ssize(starts); ++i) {
      const Value target = tokens_in(whole, places[i], each, starts[i], count);
      old.parts_.push_back({target, core::owned_copy(target), ops::slice(part, 0, i, i + each)});
    }
    return old;
  }

  void write() const {
    for (const Part& part : parts_) core::overwrite(part.target, part.after);
  }
  void restore() const {
    for (const Part& part : parts_) core::overwrite(part.target, part.before);
  }

 private:
  struct Part {
    Value target, before, after;
  };
  std::vector<Part> parts_;
};

/// Refuses an eager call that goes on where only a copy of this cache has got to, as happens when a
/// function takes its cache by value. It looks at the first sequence.
void check_not_left_behind(const Value& keys, Extent count, const Value& start, const Value* rows) {
  for (const Value* value : {&keys, &start, rows})
    if (value && (value->size() == 0 || core::Recording::graph_for({value, 1}))) return;
  std::atomic<Extent>&from = keys.buffer()->copied_from, &to = keys.buffer()->copied_to;
  if (keys.is_exclusive() && to == 0) return;
  const Extent at = numbers_in(start)[0], row = rows ? numbers_in(*rows)[0] : 0;
  if (at < 0 || at > keys.shape()[2] || row < 0 || row >= keys.shape()[0]) return;
  if (at > from && at <= to) {
    const Value last = tokens_in(keys, row, 1, at - 1, 1);
    if (numbers_in(ops::cast(ops::any(last, {}, false), core::DType::s64))[0] == 0) {
      to = std::max<Extent>(to, at + count);  // So that the calls after this one fail too.
      core::raise(lost_tokens(core::current_site().where));
    }
  }
  from = at;
  to = keys.is_exclusive() ? 0 : at + count;
}

void check_tokens(const Value& whole, Extent begin, Extent end) {
  core::check(!core::Recording::graph_for({&whole, 1}), Errc::invalid_graph,
              "a cache is rearranged between calls, and not while a graph is recorded");
  core::check(begin >= 0 && begin <= end && end <= whole.shape()[2], Errc::out_of_range,
              "the tokens from {} to {} are not within the capacity of {}", begin, end,
              whole.shape()[2]);
}

void check_row(const Value& whole, Extent row) {
  core::check(row >= 0 && row < whole.shape()[0], Errc::out_of_range,
              "the row {} is not one of the {} that the cache has", row, whole.shape()[0]);
}
}  // namespace

Error lost_tokens(const core::Where& where) {
  return {Errc::invalid_arguments,
          "attend: the tokens are stored in a copy of the cache, and lost with it: pass the cache "
          "as `nn::KeyValueCache&`, or return it",
          where};
}

Value attend_to_cache(Value& keys, Value& values, const Value& k, const Value& v,
                      const Value& start, const Value* rows,
                      core::FunctionRef<Value(const Value&, const Value&)> attend) {
  check_not_left_behind(keys, k.shape()[2], start, rows);
  if (keys.graph()) keys.graph()->cache_writes.push_back({keys.node(), core::current_site().where});
  // Being values, these keep what they hold now, even if they are the cache's own tensors.
  const Value new_keys = ops::stored_as(k, keys.dtype()),
              new_values = ops::stored_as(v, values.dtype());
  const auto old_keys = Overwritten::at(keys, new_keys, start, rows);
  const auto old_values =
      old_keys ? Overwritten::at(values, new_values, start, rows) : std::nullopt;
  if (!old_values) {
    const Value all_keys = ops::update_rows(keys, new_keys, start, rows),
                all_values = ops::update_rows(values, new_values, start, rows);
    const Value result = attend(all_keys, all_values);
    // On a late queue, only a read tells whether it has failed.
    if (result.buffer()) core::to_host(result.buffer(), 0, 0);
    keys = all_keys, values = all_values;
    return result;
  }
  try {
    old_keys->write();
    old_values->write();
    return attend(keys, values);
  } catch (...) {
    old_keys->restore();
    old_values->restore();
    throw;
  }
}

Value resized_cache(const Value& whole, Extent rows, Extent capacity, Extent length) {
  check_tokens(whole, 0, length);
  core::check(length <= capacity, Errc::out_of_range,
              "a capacity of {} does not hold the {} tokens that are to be kept", capacity, length);
  const core::Dims shape = whole.shape().with(0, rows).with(2, capacity);
  core::check_shape(shape);
  const core::DeviceScope device{whole.device()};
  Value resized = ops::full(whole.dtype(), shape, 0);
  make_writable(resized);
  const Extent kept = std::min(rows, whole.shape()[0]);
  if (kept * length > 0)
    core::overwrite(tokens_in(resized, 0, kept, 0, length),
                    tokens_in(core::decoded(whole), 0, kept, 0, length));
  return resized;
}

void copy_cached_rows(std::span<Value* const> arrays, std::span<const s64> from,
                      std::span<const s64> to, Extent begin, Extent end) {
  // All that can fail comes before the first write.
  std::vector<std::pair<Value, Value>> copies;
  for (Value* whole : arrays) {
    if (!whole->ok()) core::raise(whole->error());
    check_tokens(*whole, begin, end);
    for (const std::span<const s64> list : {from, to})
      for (const s64 row : list) check_row(*whole, row);
    make_writable(*whole);
  }
  for (const Value* whole : arrays) {
    for (std::size_t i = 0; i < from.size() && begin < end; ++i) {
      if (from[i] == to[i]) continue;
      const Value source = tokens_in(*whole, from[i], 1, begin, end - begin);
      const auto target = std::find(to.begin(), to.end(), from[i]);
      const bool is_written = target != to.end() && from[target - to.begin()] != from[i];
      copies.emplace_back(tokens_in(*whole, to[i], 1, begin, end - begin),
                          is_written ? core::owned_copy(source) : source);
    }
  }
  for (const auto& [target, source] : copies) core::overwrite(target, source);
}
}  // namespace onednnl::runtime
