#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

namespace driftwell {

inline std::string to_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.6g", value);
  return text;
}

/// Guards memory against arguments that the caller should have refused, so its failure is the library's own fault.
inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(std::string("Internal error: expected ") + what + ". Please report this.");
}

/// A computation that broke down. Bad input is std::invalid_argument instead.
class NumericalError : public std::runtime_error {
 public:
  explicit NumericalError(const std::string& cause) : std::runtime_error(cause) {}
  NumericalError(double time, const std::string& cause)
      : std::runtime_error("At t = " + to_text(time) + ", " + cause) {}
};

}  // namespace driftwell
