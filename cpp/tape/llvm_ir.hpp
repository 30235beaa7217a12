#pragma once

#include <string>

#include "tape/stages.hpp"

namespace driftwell {

/// `state` and `next` are the rows of the carried arguments and results, which swap from step to step.
using NativeFunction = void (*)(double* registers, const double* state, double* next, double* scratch);

/// A module in LLVM's assembly language, with a `NativeFunction` named stage0, stage1... for each stage. It has no
/// fast-math flags, so LLVM may change no rounding.
std::string to_llvm(const Tape::Body& body, const Stages& stages, Index width, Index carried);

}  // namespace driftwell
