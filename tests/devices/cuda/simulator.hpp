// A stand-in for NVIDIA's driver, compiler and libraries, written from their documentation. It runs
// the CUDA engine's own code on the CPU. It says nothing of what the real ones do.
#pragma once
#include <functional>

namespace simulator {
/// Work runs only when its stream is waited for, or is recorded while the stream captures.
void queue(void* stream, std::function<void()> work);
/// Counts a call of the function. It ends the process if the thread has no context.
void called(const char* function = __builtin_FUNCTION());
}  // namespace simulator
