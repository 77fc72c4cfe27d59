// JSON as a stream of items: a tree of a large header would take many times its size.
module;
#include <cstddef>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>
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
}  // namespace onednnl::io
