// Moves tensors between the fields of a model and their keys.
module;
#include <unordered_set>

#include "base/standard.hpp"
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
using Entry = StoredTensors::value_type;

/// The ends of keys under which PyTorch saves counters, and tables that follow from the settings.
constexpr std::string_view always_ignored[] = {
    "num_batches_tracked", "position_ids", "attn.bias", "attn.masked_bias", "rotary_emb.inv_freq",
};

bool matches(std::string_view pattern, std::string_view key) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return key == pattern;
  if (!key.starts_with(pattern.substr(0, star))) return false;
  key.remove_prefix(star);
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return key.ends_with(pattern);
    const std::size_t at = key.find(pattern.substr(0, star));
    if (at == std::string_view::npos) return false;
    key.remove_prefix(at + star);
  }
}

bool is_ignored(std::string_view key, const LoadOptions& options) {
  for (const std::string_view end : always_ignored)
    if (key == end || (key.ends_with(end) && key[key.size() - end.size() - 1] == '.')) return true;
  return std::any_of(options.ignore.begin(), options.ignore.end(),
                     [&](const std::string& pattern) { return matches(pattern, key); });
}

Dims flipped_if(bool transposed, const Dims& dims) {
  return transposed && dims.rank() == 2 ? dims.permuted({1, 0}) : dims;
}

Value transposed_if(bool transposed, const Value& value) {
  if (!transposed) return value;
  return {
      value.dtype(),
      {flipped_if(true, value.shape()), flipped_if(true, value.strides()), value.layout().offset},
      value.buffer()};
}

bool same_bits(const Value& a, const Value& b) {
  if (!a.ok() || !b.ok()) return a.ok() == b.ok();
  return a.shape() == b.shape() && HostBytes{core::in_row_major(core::transient(a))}.view ==
                                       HostBytes{core::in_row_major(core::transient(b))}.view;
}

/// Notes it if the field cannot take a tensor that `holder` has in the shape `given`.
void check_fit(const Slot& slot, const Dims& given, bool transposed, std::string_view holder,
               Mismatches& mismatches) {
  const Dims wanted =
      flipped_if(transposed, slot.value->ok() ? slot.value->shape() : slot.type.extents);
  if (given.rank() == wanted.rank() && core::rules::same(given, wanted)) return;
  mismatches.misshapen.push_back(text("{} is {} in {}, and the model needs {}",
                                      slot.key.empty() ? "the tensor" : quote(slot.key), given,
                                      holder, wanted));
}

/// Where each slot takes its tensor from.
struct Supply {
  const Entry* entry = nullptr;
  bool transposed = false;
};

std::vector<Supply> supplies_for(std::span<const Slot> slots,
                                 std::span<const Entry* const> entries) {
  std::vector<Supply> supplies;
  for (std::size_t i = 0; i < slots.size(); ++i)
    supplies.push_back({entries[i], slots[i].transposed});
  // A writer that drops shared tensors may have kept the tied key in place of its source's.
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const std::size_t source = slots[i].source;
    if (!supplies[source].entry && !slots[source].skipped) supplies[source] = supplies[i];
  }
  return supplies;
}

void check_slot(std::span<const Slot> slots, std::span<const Supply> supplies, std::size_t i,
                bool convert, Mismatches& mismatches) {
  const Slot &slot = slots[i], &source = slots[slot.source];
  const auto [entry, transposed] = supplies[slot.source];
  const bool tied = slot.source != i;
  if (source.skipped) {
    if (tied && source.value->ok())
      check_fit(slot, source.value->shape(), false, "its source", mismatches);
    return;
  }
  if (!entry) {
    if (!tied) mismatches.missing.push_back(slot.key);
    return;
  }
  const Stored& stored = entry->second;
  if (stored.value.ok())
    check_fit(slot, stored.value.shape(), transposed, tied ? "its source" : "the file", mismatches);
  if (tied) return;
  if (const std::string why = obstacle(stored, slot.type.dtype, convert); !why.empty())
    mismatches.mistyped.push_back(quote(entry->first) + " " + why);
}
}  // namespace

void match(core::Walk model, Checkpoint file, const LoadOptions& options, std::string_view origin) {
  for (const std::string_view pattern : options.ignore)
    if (pattern.starts_with(setting_prefix))
      std::erase_if(file.settings, [&](const auto& setting) {
        return matches(pattern.substr(setting_prefix.size()), setting.first);
      });
  const StoredTensors& tensors = file.tensors;
  SettingTaker taker{file.settings, origin};
  const std::vector<Slot> slots = slots_fitted_to(model, file, taker);
  const std::vector<const Entry*> entries = entries_for(slots, tensors);
  const std::vector<Supply> supplies = supplies_for(slots, entries);

  Mismatches mismatches;
  std::unordered_set<const Entry*> used{entries.begin(), entries.end()};
  for (std::size_t i = 0; i < slots.size(); ++i) {
    check_slot(slots, supplies, i, options.convert, mismatches);
    if (!slots[i].skipped) continue;
    if (const auto own = tensors.find(slots[i].key); own != tensors.end()) used.insert(&*own);
  }
  // A model by itself takes its weights from a training checkpoint, and leaves the rest.
  const bool resumes = std::any_of(slots.begin(), slots.end(), [](const Slot& slot) {
    return slot.key.starts_with(own_prefix);
  });
  for (const Entry& entry : tensors)
    if (!used.contains(&entry) && !is_ignored(entry.first, options) &&
        (resumes || !entry.first.starts_with(own_prefix)))
      mismatches.unused.push_back(entry.first);
  report(mismatches, origin);

  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].skipped || slots[i].source != i) continue;
    *slots[i].value = transposed_if(supplies[i].transposed,
                                    decode(supplies[i].entry->second, slots[i].type.dtype));
  }
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (slots[i].source != i) *slots[i].value = *slots[slots[i].source].value;
  check_options(model, file, origin);
}

void check_ties(std::span<const Slot> slots) {
  const core::Recording eager{nullptr};
  for (const Slot& slot : slots) {
    const Value &tied = *slot.value, &source = *slots[slot.source].value;
    if (tied.is(source) || tied.is_empty() || !source.ok()) continue;
    if (!tied.ok()) core::raise(tied.error());
    if (tied.graph() || source.graph()) continue;
    const auto *a = ops::quantized_parts_of(tied), *b = ops::quantized_parts_of(source);
    check(a && b ? same_bits(a->codes, b->codes) && same_bits(a->scale, b->scale)
                 : !a && !b && same_bits(tied, source),
          Errc::invalid_arguments,
          "{} is tied to {}, and holds other values: assign it that tensor", slot.key,
          slots[slot.source].key);
  }
}

NamedValues collect(core::Walk model) {
  const std::vector<Slot> slots = slots_of(model);
  check_ties(slots);
  NamedValues tensors;
  std::vector<std::string> empty;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Slot& slot = slots[i];
    if (slot.skipped || slot.source != i) continue;
    const Value& value = *slot.value;
    if (value.is_empty())
      empty.push_back(slot.key);
    else
      tensors.emplace(
          slot.key,
          transposed_if(slot.transposed, ops::parts_of(value) ? value : runtime::readable(value)));
  }
  check(empty.empty(), Errc::uninitialised, "nothing was assigned or loaded into {}",
        list_some(empty));
  return tensors;
}
}  // namespace onednnl::io
