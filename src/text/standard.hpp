// The standard headers that every implementation file of this module needs.
#pragma once
#include <filesystem>
#include <stdexcept>
#include <unordered_set>
#include <variant>

#include "base/standard.hpp"
