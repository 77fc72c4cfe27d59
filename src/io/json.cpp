// JSON. A header is read as a stream of items, for its tree would take many times its size.
module;
#include <nlohmann/json.hpp>

#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
using Json = nlohmann::json;
using Kind = JsonItem::Kind;
using Visit = core::FunctionRef<void(JsonPath, const JsonItem&)>;
constexpr std::size_t max_depth = 128;

class Reader {
 public:
  Reader(const Source& source, Visit visit) : source_(source), visit_(visit) {}

  bool null() { return item({Kind::null}); }
  bool boolean(bool /*value*/) { return item({Kind::other}); }
  bool number_integer(Json::number_integer_t /*value*/) { return item({Kind::other}); }
  bool number_unsigned(Json::number_unsigned_t value) { return item({Kind::natural, {}, value}); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return item({Kind::other}); }
  bool string(const std::string& value) { return item({Kind::string, value}); }
  bool binary(const Json::binary_t& /*value*/) { return item({Kind::other}); }
  bool start_object(std::size_t /*size*/) { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) { return open(Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(const std::string& name) {
    path_.back() = name;
    return true;
  }
  bool parse_error(std::size_t position, const std::string& token, const Json::exception& /*why*/) {
    const std::size_t shown = std::min<std::size_t>(token.size(), 30);
    source_.refuse("has invalid or truncated JSON, at byte {} of it, after {}", position,
                   quote(std::string_view{token}.substr(token.size() - shown)));
  }

 private:
  bool item(const JsonItem& found) {
    visit_(path_, found);
    return true;
  }
  bool open(Kind kind) {
    if (path_.size() == max_depth) source_.refuse("nests JSON more than {} deep", max_depth);
    item({kind});
    path_.emplace_back();
    return true;
  }
  bool close() {
    path_.pop_back();
    return true;
  }

  const Source& source_;
  Visit visit_;
  std::vector<std::string> path_;
};

using core::Setting;

// JSON has no infinity, no NaN and no string that is not UTF-8, so objects stand for those.
Json tree_of(const Setting& setting) {
  Json tree;
  if (setting.kind == Setting::Kind::boolean) tree = setting.integer != 0;
  if (setting.kind == Setting::Kind::integer) tree = setting.integer;
  if (setting.kind == Setting::Kind::real) {
    if (std::isfinite(setting.real)) return setting.real;
    tree["real"] = std::isnan(setting.real) ? "nan" : setting.real > 0 ? "inf" : "-inf";
  }
  if (setting.kind == Setting::Kind::text) {
    Json string = setting.text;
    const auto dump = [&](Json::error_handler_t faults) {
      return string.dump(-1, ' ', false, faults);
    };
    if (dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace)) return string;
    tree["bytes"] = std::vector<std::uint8_t>(setting.text.begin(), setting.text.end());
  }
  if (setting.kind == Setting::Kind::list) tree = Json::array();
  for (const Setting& item : setting.items) tree.push_back(tree_of(item));
  return tree;
}

/// Throws one of the JSON library's exceptions if it is no setting.
Setting setting_in(const Json& tree, std::size_t depth) {
  if (tree.is_null()) return {};
  if (tree.is_boolean()) return {Setting::Kind::boolean, tree.get<bool>() ? 1 : 0};
  if (tree.is_number_integer()) return {Setting::Kind::integer, tree.get<std::int64_t>()};
  if (tree.is_number()) return {.kind = Setting::Kind::real, .real = tree.get<double>()};
  if (tree.is_string()) return {.kind = Setting::Kind::text, .text = tree.get<std::string>()};
  if (tree.is_array() && depth < max_depth) {
    Setting list{Setting::Kind::list};
    for (const Json& item : tree) list.items.push_back(setting_in(item, depth + 1));
    return list;
  }
  using Limits = std::numeric_limits<double>;
  for (const auto& [name, real] : {std::pair{"nan", Limits::quiet_NaN()},
                                   {"inf", Limits::infinity()},
                                   {"-inf", -Limits::infinity()}})
    if (tree.contains("real") && tree.at("real") == name)
      return {.kind = Setting::Kind::real, .real = real};
  const auto bytes = tree.at("bytes").get<std::vector<std::uint8_t>>();
  return {.kind = Setting::Kind::text, .text = {bytes.begin(), bytes.end()}};
}
}  // namespace

void read_json(const Source& source, std::string_view json, Visit visit) {
  // The parser would take it for the end of the text.
  if (json.find('\0') != std::string_view::npos) source.refuse("has a NUL byte in its JSON");
  Reader reader{source, visit};
  Json::sax_parse(json.begin(), json.end(), &reader);
}

std::string json_string(const std::string& string) {
  try {
    return Json(string).dump();
  } catch (const Json::type_error&) {
    fail(Errc::invalid_arguments, "{} is not valid UTF-8", quote(string));
  }
}

std::string repaired_json_string(std::string_view string) {
  return Json(string).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_of(const Setting& setting) { return tree_of(setting).dump(); }

std::optional<Setting> parse_setting(const std::string& json) {
  try {
    return setting_in(Json::parse(json), 0);
  } catch (const Json::exception&) {
    return {};
  }
}

std::string json_object(const Metadata& strings) {
  for (const auto& [key, string] : strings) json_string(key + string);
  return Json(strings).dump(-1, ' ', true);
}

Metadata parse_json_object(std::string_view json, const std::string& origin) {
  const Source source{json, nullptr, origin};
  Metadata strings;
  read_json(source, json, [&](JsonPath path, const JsonItem& item) {
    if (item.kind != (path.empty() ? Kind::object : Kind::string))
      source.refuse("has settings that are not an object of strings");
    if (!path.empty()) strings[path[0]] = item.string;
  });
  return strings;
}
}  // namespace onednnl::io
