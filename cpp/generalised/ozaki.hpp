#pragma once

#include "core/matrix.hpp"
#include "core/threads.hpp"
#include "model/timeline.hpp"
#include "tape/function.hpp"

namespace driftwell {

/// Solves a stiff equation by Ozaki's (1992) local linearisation, which is exact when f is affine:
///   x += h phi1(h J) f(x),  phi1(z) = (e^z - 1) / z.
/// Each step is checked against two of half its length.
///
/// `field` gives dx/dt and then its Jacobian in (x, t), row by row. The local error of the first
/// `controlled` components stays below `tolerance` times the largest size that each has had. Writes a row of `path`
/// for each saved time, and returns the number of steps.
Index ozaki_path(const Function& field, Params params, ConstVectorRef start, const Timeline& timeline, Index controlled,
                 double tolerance, double* path, Monitor& monitor);

}  // namespace driftwell
