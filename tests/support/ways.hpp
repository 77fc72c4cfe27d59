// Runs a typed function eagerly and compiled. Include this last, as it includes checks.hpp.
#pragma once
#include "support/checks.hpp"

namespace checks {
/// `function(arguments...)` has the expected elements, eagerly and compiled on the engine's routes.
template <class Function, class... Arguments>
void check_all_ways(const std::vector<double>& expected, double tolerance, const Function& function,
                    const Arguments&... arguments) {
  {
    INFO("eager");
    check_near(values(function(arguments...)), expected, tolerance);
  }
  for (const Route route : {Route::fastest, Route::graph}) {
    if (route == Route::graph && Engine::current().kind() != EngineKind::cpu) continue;
    INFO((route == Route::graph ? "the graph route" : "the fastest route"));
    check_near(values(compile(function, {.route = route})(arguments...)), expected, tolerance);
  }
}
}  // namespace checks
