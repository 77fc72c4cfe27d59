#include <catch2/catch_session.hpp>

int main(int argc, char** argv) {
  // Meson would take Catch2's own status for a run of nothing but skips as a failure.
  constexpr int meson_skip = 77;
  const int status = Catch::Session().run(argc, argv);
  return status == Catch::AllTestsSkippedExitCode ? meson_skip : status;
}
