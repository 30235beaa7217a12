#include "bindings/common.hpp"

namespace driftwell {

void bind_filters(py::module_&) {}

}  // namespace driftwell
