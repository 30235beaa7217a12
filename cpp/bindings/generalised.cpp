#include "bindings/common.hpp"

namespace driftwell {

void bind_generalised(py::module_&) {}

}  // namespace driftwell
