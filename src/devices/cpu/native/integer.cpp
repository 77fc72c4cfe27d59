// Products of integers.
module;
#include "base/standard.hpp"
module onednnl.cpu.native;
