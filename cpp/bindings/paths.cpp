#include "bindings/common.hpp"

namespace driftwell {

void bind_paths(py::module_&) {}

}  // namespace driftwell
