// For tests of published models. Include it after support/checks.hpp and a header of the models.
#pragma once

namespace checks {
/// The folder of a Hugging Face model. Skips the test if it has not been fetched.
inline std::filesystem::path published(const std::string& name) {
  try {
    return models::find_model(name);
  } catch (const std::runtime_error&) {
    SKIP(name << " is not in $ONEDNNL_MODELS: ./dev test fetches it");
  }
  return {};
}

/// The largest difference between two tensors of one shape.
template <any_tensor A, any_tensor B>
double distance(const A& a, const B& b) {
  REQUIRE((a.shape() == b.shape()));
  return ok(max(abs(a - b)).item());
}
}  // namespace checks
