#include "bindings/common.hpp"

namespace driftwell {

void bind_density(py::module_&) {}

}  // namespace driftwell
