// The settings of a model in the metadata of its file. docs/weights.md describes the format.
module;
#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
using core::Setting;

bool is_default(const core::SettingField& field, const std::string& json) {
  const std::optional<Setting> initial = field.initial();
  return initial && json_of(*initial) == json;
}

[[noreturn]] void refuse_setting(std::string_view origin, const Metadata::value_type& setting) {
  fail(Errc::invalid_file, "{} gives the setting {} the value {}, which its field cannot hold",
       origin, quote(setting.first), quote(setting.second));
}

struct Collector final : SettingVisitor {
  explicit Collector(Settings wanted) : which(wanted) {}

  bool field(const std::string& key, const core::SettingField& field) override {
    std::string json = json_of(field.get());
    if (which != Settings::changed || !is_default(field, json)) settings[key] = std::move(json);
    return false;
  }
  std::optional<double> option(const std::string& key, double value) override {
    if (which == Settings::all)
      settings[key] = json_of({.kind = Setting::Kind::real, .real = value});
    return {};
  }

  Settings which;
  Metadata settings;
};

struct OptionReader final : SettingVisitor {
  OptionReader(const Metadata& saved, std::string_view file) : settings(saved), origin(file) {}

  std::optional<double> option(const std::string& key, double value) override {
    const auto found = settings.find(key);
    if (found == settings.end()) return value;
    const Setting saved = parse_setting(found->second).value_or(Setting{});
    if (saved.kind == Setting::Kind::integer) return static_cast<double>(saved.integer);
    if (saved.kind != Setting::Kind::real) refuse_setting(origin, *found);
    return saved.real;
  }

  const Metadata& settings;
  std::string_view origin;
};
}  // namespace

Metadata settings_of(core::Walk model, Settings which) {
  Collector collector{which};
  visit_settings(model, collector);
  return std::move(collector.settings);
}

Metadata with_settings(Metadata metadata, core::Walk model, Settings which) {
  for (auto& [key, json] : settings_of(model, which))
    metadata[std::string{setting_prefix} + key] = std::move(json);
  return metadata;
}

bool SettingTaker::field(const std::string& key, const core::SettingField& field) {
  const auto found = settings_.find(key);
  if (found == settings_.end()) return false;
  const std::string before = json_of(field.get());
  if (before == found->second || !is_default(field, before)) return false;
  const std::optional<Setting> saved = parse_setting(found->second);
  if (!saved || !field.set(*saved)) refuse_setting(origin_, *found);
  return json_of(field.get()) != before;
}

void take_settings(core::Walk model, const Metadata& settings, std::string_view origin) {
  SettingTaker taker{settings, origin};
  visit_settings(model, taker);
}

void check_options(core::Walk model, const Checkpoint& file, std::string_view origin) {
  OptionReader reader{file.settings, origin};
  visit_settings(model, reader, &file);
}
}  // namespace onednnl::io
