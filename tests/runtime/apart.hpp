// What the tests take from files that are compiled apart from them.
#pragma once
#include <functional>

bool works_without_includes(const char* file);
long calls_that_may_wait();
void in_openmp_team(int threads, const std::function<void(int)>& work);
