module;
#include <exception>
#include <format>
#include <mutex>
#include <new>
#include <set>
#include <source_location>
#include <stdexcept>
#include <system_error>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.core;

namespace onednnl {
namespace {
class Category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "onednnl"; }

  std::string message(int code) const override {
    switch (static_cast<Errc>(code)) {  // clang-format off
      case Errc::invalid_arguments: return "invalid arguments";
      case Errc::out_of_memory: return "out of memory";
      case Errc::unimplemented: return "unimplemented";
      case Errc::invalid_data_type: return "invalid data type";
      case Errc::invalid_graph: return "invalid graph";
      case Errc::invalid_graph_op: return "invalid graph op";
      case Errc::invalid_shape: return "invalid shape";
      case Errc::runtime_error: return "runtime error";
      case Errc::last_impl_reached: return "last implementation reached";
      case Errc::not_required: return "not required";
      case Errc::invalid_layout: return "invalid layout";
      case Errc::null_pointer: return "null pointer";
      case Errc::invalid_query_result: return "invalid query result";
      case Errc::uninitialised: return "uninitialised tensor";
      case Errc::out_of_range: return "index or value out of range";
      case Errc::not_finite: return "NaN or infinity";
      case Errc::requirement_failed: return "requirement failed";
      case Errc::io_error: return "cannot read or write a file";
      case Errc::invalid_file: return "invalid file";
      case Errc::key_mismatch: return "the file does not match the model";
      case Errc::unknown: break;
    }  // clang-format on
    return "unknown error";
  }
};

thread_local core::Site active_site;

struct MissingAxis {
  Extent axis;
  int rank;
  core::Where where;
};
constinit thread_local std::optional<MissingAxis> missing_axis;

void raise_missing_axis() {
  if (!missing_axis) [[likely]]
    return;
  const auto [axis, rank, where] = *std::exchange(missing_axis, std::nullopt);
  throw Error{Errc::out_of_range,
              core::is_name(axis)
                  ? core::text("shape: it takes no name, so write `extent_of<{}>(x)`",
                               core::names::decode(axis).text)
                  : core::text("shape: there is no axis {} at rank {}", axis, rank),
              where};
}

Error at_site(Errc code, std::string_view message) {
  return {code, core::text("{}: {}", active_site.name, message), active_site.where};
}
}  // namespace

std::error_code make_error_code(Errc code) noexcept {
  // Never destroyed, for codes may outlive statics.
  alignas(Category) static char place[sizeof(Category)];
  static const Category& category = *new (place) Category;
  return {static_cast<int>(code), category};
}

std::string Error::text() const {
  return where.line() == 0 ? message : core::describe(where) + ": " + message;
}
}  // namespace onednnl

namespace onednnl::core {
const char* lasting_name(std::string name) {
  constexpr std::size_t budget = 8 << 20, overhead = 96;
  static constinit Mutex mutex;
  const std::scoped_lock lock{mutex};
  static auto& names = *new std::set<std::string>;
  static std::size_t bytes = 0;
  // A server may load new models without end. Past the budget, a name is cut to its first word,
  // which is the kind of op.
  if (bytes + name.size() > budget && !names.contains(name)) name = name.substr(0, name.find(' '));
  if (const auto found = names.find(name); found != names.end()) return found->c_str();
  if (bytes + name.size() > 2 * budget) return "op";
  bytes += name.size() + overhead;
  return names.insert(std::move(name)).first->c_str();
}

const Site& current_site() noexcept { return active_site; }
SiteScope::SiteScope(const Site& site) noexcept : outer_(std::exchange(active_site, site)) {}
SiteScope::~SiteScope() { active_site = outer_; }

std::string describe(const Where& where) {
  const std::string_view path = where.file_name();
  return text("{}:{}", path.substr(path.find_last_of('/') + 1), where.line());
}

std::string describe(const Dims& dims) {
  std::string out;
  for (const Extent extent : dims)
    out += (out.empty() ? "" : ",") + (extent == dyn     ? "?"
                                       : is_name(extent) ? std::string{names::decode(extent).text}
                                                         : std::to_string(extent));
  return "[" + out + "]";
}

std::string describe(double number) { return std::format("{:.6g}", number); }

std::string format_strings(std::string_view pattern, std::initializer_list<std::string> strings) {
  std::array<std::string_view, 8> s;
  std::copy_n(strings.begin(), std::min(strings.size(), s.size()), s.begin());
  return std::vformat(pattern,
                      std::make_format_args(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]));
}

void raise(const Error& error) { throw Error{error}; }
void raise(Errc code, std::string_view message) { throw at_site(code, message); }

void note_missing_axis(Extent axis, int rank, const Where& where) noexcept {
  if (!missing_axis) missing_axis = {axis, rank, where};
}

Status attempt(const Site& site, FunctionRef<void()> work) noexcept {
  const SiteScope scope{site};
  try {
    raise_missing_axis();
    work();
    raise_missing_axis();
    return std::nullopt;
  } catch (Error& error) {
    return std::move(error);
  } catch (const std::bad_alloc&) {
    // Short enough to need no allocation.
    return Error{Errc::out_of_memory, "out of memory", site.where};
  } catch (const std::length_error&) {
    return at_site(Errc::out_of_memory, "the result is too large to hold");
  } catch (const std::exception& exception) {
    return at_site(Errc::runtime_error, exception.what());
  } catch (...) {
    return at_site(Errc::unknown, "an exception of unknown type");
  }
}
}  // namespace onednnl::core
