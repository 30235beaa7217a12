#include "bindings/common.hpp"

namespace driftwell {

void bind_noise(py::module_&) {}

}  // namespace driftwell
