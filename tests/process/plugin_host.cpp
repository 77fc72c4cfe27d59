// A program that links neither oneDNN nor OpenMP, and uses a plugin that does.
// Usage: plugin_host PLUGIN main|worker
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const auto use = [&] {
    for (int round = 0; round < 2; ++round) {
      void* plugin = dlopen(argv[1], RTLD_NOW);
      void* work = plugin ? dlsym(plugin, "work_in_plugin") : nullptr;
      if (!work) {
        std::puts(dlerror());
        std::exit(1);
      }
      if (round == 0)
        std::jthread{reinterpret_cast<void (*)()>(work)}.join();
      else
        reinterpret_cast<void (*)()>(work)();
      dlclose(plugin);
    }
  };
  if (std::string_view{argv[2]} == "main")
    use();
  else
    std::jthread{use}.join();
}
