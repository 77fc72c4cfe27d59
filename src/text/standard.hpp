// The standard headers that every implementation file of the text and model modules needs.
#pragma once
#include <filesystem>
#include <source_location>
#include <stdexcept>
#include <unordered_set>
#include <variant>

#include "base/standard.hpp"
