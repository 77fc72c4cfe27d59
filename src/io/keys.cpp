// Gives each tensor and setting of a model its key, by the names of the fields and the model's
// rules.
module;
#include <charconv>
#include <system_error>
#include <unordered_set>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
using core::FieldId;
using core::FieldRule;
constexpr std::size_t npos = std::string::npos;

// These keep a small file from making a large model, or a slow search for one.
constexpr int max_nesting = 64;
constexpr std::size_t max_gaps = 4096;
constexpr std::size_t max_looks_per_key = 4096;

struct HashId {
  std::size_t operator()(const FieldId& id) const { return std::hash<const void*>{}(id.address); }
};
using Ids = std::unordered_set<FieldId, HashId>;

/// A key in the making. The names of deeper fields go between `head` and `tail`.
struct Key {
  std::string head = {};
  std::string tail = {};
  bool needs_dot = false;

  Key then(std::string_view name) const {
    if (name.empty()) return *this;
    const std::size_t star = name.find('*');
    Key key = *this;
    if (needs_dot) key.head += '.';
    key.head += name.substr(0, star);
    key.needs_dot = star == npos;
    if (star != npos) key.tail.insert(0, name.substr(star + 1));
    return key;
  }
};

/// The key of the element of a vector, an array or a tuple.
Key element_key(const Key& key, std::string pattern, std::string_view index) {
  return key.then(pattern.empty() ? index : pattern.replace(pattern.find('#'), 1, index));
}

/// Stands for the index in the key of any element.
constexpr std::string_view any_index{"\0", 1};

/// The index with which `element`, whose head `key` is known to start like, leads to `key`.
std::optional<std::size_t> index_in(std::string_view key, const Key& element) {
  constexpr std::string_view digits = "0123456789";
  const std::string_view head = element.head, tail = element.tail;
  const std::size_t in_head = head.find(any_index), in_tail = tail.find(any_index);
  const std::string_view ending = in_tail == npos ? tail : tail.substr(in_tail + 1);
  key.remove_prefix(std::min(in_head, head.size()));
  if (!key.ends_with(ending)) return {};
  key.remove_suffix(ending.size());

  std::string_view number;
  if (in_tail != npos) {
    number = key.substr(key.find_last_not_of(digits) + 1);
    key.remove_suffix(number.size());
    if (!key.ends_with(tail.substr(0, in_tail))) return {};
  } else {
    number = key.substr(0, key.find_first_not_of(digits));
    key.remove_prefix(number.size());
    if (!key.starts_with(head.substr(in_head + 1))) return {};
    key.remove_prefix(head.size() - in_head - 1);
    if (element.needs_dot && !key.empty() && key[0] != '.') return {};
  }
  std::size_t index = 0;
  if (std::from_chars(number.data(), number.data() + number.size(), index).ec != std::errc{} ||
      (number.size() > 1 && number[0] == '0'))
    return {};
  return index;
}

/// What the walks of one load share.
struct Fitting {
  const StoredTensors& tensors;
  const Metadata& settings;
  std::size_t looks_left = max_looks_per_key * (tensors.size() + settings.size());
  std::size_t gaps_left = max_gaps;
  bool growing = true;
  Ids on_trial = {};  ///< Optionals that were empty, and are filled to learn their keys.
  Ids confirmed = {};

  bool has_keys_under(const Key& key) const {
    const std::string start = key.needs_dot ? key.head + '.' : key.head;
    const auto has = [&](const auto& entries) {
      const auto first = entries.lower_bound(start);
      return first != entries.end() && first->first.starts_with(start);
    };
    return has(tensors) || has(settings);
  }

  /// An element too far past the others is left out, and its keys go unused.
  std::size_t length_for(const Key& element) {
    const std::string start = element.head.substr(0, element.head.find(any_index));
    std::vector<std::size_t> indices;
    const auto gather = [&](const auto& entries) {
      for (auto at = entries.lower_bound(start);
           at != entries.end() && at->first.starts_with(start); ++at) {
        check(looks_left-- > 0, Errc::invalid_file, "the keys describe too many nested vectors");
        if (const auto index = index_in(at->first, element)) indices.push_back(*index);
      }
    };
    gather(tensors);
    gather(settings);
    std::sort(indices.begin(), indices.end());
    std::size_t length = 0;
    for (const std::size_t index : indices) {
      if (index < length) continue;
      if (index - length > gaps_left) break;
      gaps_left -= index - length;
      length = index + 1;
    }
    return length;
  }
};

/// One walk. It does not enter a vector or an optional that it has just filled: the hooks above it
/// have already run, and could not name the new fields.
class Namer final : public core::Walker {
 public:
  explicit Namer(Fitting* fitting, SettingVisitor* visitor = nullptr)
      : fitting_(fitting), visitor_(visitor) {}

  void rule(const FieldRule& rule) override {
    Frame& frame = frames_.back();
    if (rule.kind == FieldRule::Kind::prefix) {
      Key prefixed = frame.key.then(rule.name);
      if (!fitting_ || fitting_->has_keys_under(prefixed)) frame.key = std::move(prefixed);
      return;
    }
    Rules& rules = rules_[rule.field];
    // The outermost hook comes first, and has the last word.
    if (rule.kind == FieldRule::Kind::rename && !rules.name) rules.name = rule.name;
    if (rule.kind == FieldRule::Kind::tie && !rules.source) rules.source = rule.source;
    rules.transposed |= rule.kind == FieldRule::Kind::transpose;
    rules.skipped |= rule.kind == FieldRule::Kind::skip;
    rules.frozen |= rule.kind == FieldRule::Kind::freeze;
  }

  bool enter(std::string_view name, std::size_t index, const FieldId& id) override {
    const Frame& parent = frames_.back();
    if (parent.fresh) return false;
    if (!name.empty()) check_no_pattern(parent);
    Frame frame{
        .id = id, .skipped = parent.skipped, .frozen = parent.frozen, .trial = parent.trial};
    Rules* rules = rules_for(id);
    if (rules) frame.skipped |= rules->skipped;
    if (rules) frame.frozen |= rules->frozen;
    if (rules && rules->name) {
      rules->renamed = true;
      const bool indexed = rules->name->find('#') != npos;
      frame.key = indexed ? parent.key : parent.key.then(*rules->name);
      if (indexed) frame.pattern = *rules->name;
    } else {
      frame.key = name.empty() ? element_key(parent.key, parent.pattern, std::to_string(index))
                               : parent.key.then(name);
    }
    frames_.push_back(std::move(frame));
    return true;
  }
  void leave() override { frames_.pop_back(); }

  void tensor(Value& value, const core::TensorType& type, const FieldId& id) override {
    const Frame& frame = frames_.back();
    check_no_pattern(frame);
    const Rules* rules = rules_for(id);
    if (rules && rules->source) ties_.emplace_back(slots_.size(), *rules->source);
    slots_.push_back({.key = frame.key.head + frame.key.tail,
                      .value = &value,
                      .type = type,
                      .transposed = rules && rules->transposed,
                      .skipped = frame.skipped || (rules && rules->skipped),
                      .frozen = frame.frozen || (rules && rules->frozen),
                      .source = slots_.size()});
    places_.push_back({id, frame.trial});
  }

  void named_setting(const core::SettingField& field) override {
    if (const auto key = setting_key({})) grew_ |= visitor_->field(*key, field);
  }
  std::optional<double> option(std::string_view name, double value) override {
    const auto key = setting_key(name);
    return key ? visitor_->option(*key, value) : std::nullopt;
  }

  std::size_t length(std::size_t current) override {
    Frame& frame = frames_.back();
    if (current > 0 || !may_grow(frame)) return current;
    const std::size_t length =
        fitting_->length_for(element_key(frame.key, frame.pattern, any_index));
    if (length > 0) frame.fresh = grew_ = true;
    return length;
  }

  bool present(bool current) override {
    Frame& frame = frames_.back();
    if (!current && may_grow(frame)) {
      fitting_->on_trial.insert(frame.id);
      return frame.fresh = grew_ = true;
    }
    if (!current || !fitting_ || !fitting_->on_trial.contains(frame.id)) return current;
    if (!fitting_->growing) return fitting_->confirmed.contains(frame.id);
    trials_.push_back({frame.id, frame.trial});
    frame.trial = trials_.size() - 1;
    return true;
  }

  bool grew() const { return grew_; }

  /// Keeps each optional on trial for which the file has a tensor or a setting.
  void confirm_optionals() {
    const auto entries = entries_for(slots_, fitting_->tensors);
    for (std::size_t i = 0; i < slots_.size(); ++i)
      if (entries[i]) found_in_.push_back(places_[i].trial);
    for (const std::size_t trial : found_in_)
      for (std::size_t at = trial; at != npos; at = trials_[at].trial)
        fitting_->confirmed.insert(trials_[at].id);
  }

  std::vector<Slot> finish() {
    for (const auto& [id, rules] : rules_)
      check(rules.met && (!rules.name || rules.renamed), Errc::invalid_arguments,
            "a `describe` hook names something that is no field of its model, such as a copy of "
            "one, or the contents of an optional in place of the optional");
    std::unordered_set<std::string_view> keys;
    for (const Slot& slot : slots_)
      if (!slot.skipped && !keys.insert(slot.key).second)
        fail(Errc::invalid_arguments, "two fields have the key {}", quote(slot.key));
    if (!ties_.empty()) resolve_ties();
    return std::move(slots_);
  }

 private:
  struct Rules {
    std::optional<std::string> name;
    std::optional<FieldId> source;
    bool transposed = false;
    bool skipped = false;
    bool frozen = false;
    bool met = false;
    bool renamed = false;
  };
  struct Frame {
    FieldId id = {};
    Key key = {};
    std::string pattern = {};  ///< A name with `#`, which waits for an element's index.
    bool skipped = false;
    bool frozen = false;
    bool fresh = false;
    std::size_t trial = npos;  ///< The innermost optional on trial around it, in `trials_`.
  };
  struct Place {
    FieldId id;
    std::size_t trial;
  };

  Rules* rules_for(const FieldId& id) {
    const auto found = rules_.find(id);
    if (found == rules_.end()) return nullptr;
    found->second.met = true;
    return &found->second;
  }

  /// Nothing, if the setting is not to be visited.
  std::optional<std::string> setting_key(std::string_view name) {
    const Frame& frame = frames_.back();
    if (!visitor_ || frame.skipped) return {};
    const Key parts = frame.key.then(name);
    std::string key = parts.head + parts.tail;
    // Structs whose fields were lifted into one parent may each have an `eps`.
    if (const int uses = ++setting_uses_[key]; uses > 1) key += text("#{}", uses);
    if (fitting_ && fitting_->settings.contains(key)) found_in_.push_back(frame.trial);
    return key;
  }

  bool may_grow(const Frame& frame) const {
    return fitting_ && fitting_->growing && !frame.skipped && !frame.fresh;
  }

  static void check_no_pattern(const Frame& frame) {
    check(frame.pattern.empty(), Errc::invalid_arguments,
          "the key \"{}\" has a #, and its field has no elements to count", frame.pattern);
  }

  void resolve_ties() {
    std::unordered_map<FieldId, std::size_t, HashId> slot_of;
    for (std::size_t i = 0; i < places_.size(); ++i) slot_of[places_[i].id] = i;
    for (const auto& [slot, source] : ties_) {
      const auto found = slot_of.find(source);
      if (found == slot_of.end())
        fail(Errc::invalid_arguments, "{} is tied to a tensor outside the model",
             quote(slots_[slot].key));
      std::size_t end = found->second;
      while (slots_[end].source != end) end = slots_[end].source;
      if (end == slot)
        fail(Errc::invalid_arguments, "{} is tied to itself", quote(slots_[end].key));
      slots_[slot].source = end;
    }
    for (Slot& slot : slots_)
      while (slots_[slot.source].source != slot.source) slot.source = slots_[slot.source].source;
  }

  Fitting* fitting_;
  SettingVisitor* visitor_;
  std::unordered_map<std::string, int> setting_uses_;
  std::vector<std::size_t> found_in_;  ///< The trial around each thing that the file has.
  std::vector<Frame> frames_{1};
  std::unordered_map<FieldId, Rules, HashId> rules_;
  std::vector<Slot> slots_;
  std::vector<Place> places_;  ///< One for each slot.
  std::vector<Place> trials_;
  std::vector<std::pair<std::size_t, FieldId>> ties_;
  bool grew_ = false;
};

/// Another key under which published files hold the same tensor, or nothing. Early TensorFlow ports
/// have the first two, and PyTorch has renamed the parts of a weight norm.
std::string synonym_of(std::string_view key) {
  constexpr std::pair<std::string_view, std::string_view> synonyms[] = {
      {"weight", "gamma"},
      {"bias", "beta"},
      {"weight_g", "parametrizations.weight.original0"},
      {"weight_v", "parametrizations.weight.original1"}};
  const std::size_t last = key.find_last_of('.') + 1;
  for (const auto& [name, other] : synonyms)
    if (key.substr(last) == name) return std::string{key.substr(0, last)}.append(other);
  return {};
}
}  // namespace

std::vector<Slot> slots_of(core::Walk model) {
  Namer namer{nullptr};
  model(namer);
  return namer.finish();
}

void visit_settings(core::Walk model, SettingVisitor& visitor, const Checkpoint* file) {
  std::optional<Fitting> fitting;
  if (file)
    fitting.emplace(
        Fitting{.tensors = file->tensors, .settings = file->settings, .growing = false});
  Namer namer{file ? &*fitting : nullptr, &visitor};
  model(namer);
}

std::vector<Slot> slots_fitted_to(core::Walk model, const Checkpoint& file,
                                  SettingVisitor& visitor) {
  Fitting fitting{file.tensors, file.settings};
  for (int depth = 0; fitting.growing; ++depth) {
    check(depth <= max_nesting, Errc::invalid_file,
          "the keys nest vectors and optionals more than {} deep", max_nesting);
    Namer namer{&fitting, &visitor};
    model(namer);
    if (namer.grew()) continue;
    if (fitting.on_trial.empty()) return namer.finish();
    namer.confirm_optionals();
    fitting.growing = false;
  }
  // The hooks of the walk that empties optionals still see them full, so another has to follow.
  Namer emptying{&fitting}, namer{&fitting};
  model(emptying);
  model(namer);
  return namer.finish();
}

std::vector<const StoredTensors::value_type*> entries_for(std::span<const Slot> slots,
                                                          const StoredTensors& tensors) {
  std::unordered_set<std::string_view> claimed;
  for (const Slot& slot : slots) claimed.insert(slot.key);
  const auto entry_for = [&](const Slot& slot) {
    if (slot.skipped) return tensors.end();
    // A tensor by itself has no name, and neither has the array of an npy file.
    if (slots.size() == 1 && tensors.size() == 1 && (slot.key.empty() || tensors.contains("")))
      return tensors.begin();
    if (const auto exact = tensors.find(slot.key); exact != tensors.end()) return exact;
    const std::string other = synonym_of(slot.key);
    return other.empty() || claimed.contains(other) ? tensors.end() : tensors.find(other);
  };
  std::vector<const StoredTensors::value_type*> entries;
  for (const Slot& slot : slots) {
    const auto entry = entry_for(slot);
    entries.push_back(entry == tensors.end() ? nullptr : &*entry);
  }
  return entries;
}
}  // namespace onednnl::io
