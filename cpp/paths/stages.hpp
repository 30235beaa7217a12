#pragma once

#include "noise/piecewise.hpp"
#include "paths/dop853.hpp"
#include "paths/recorders.hpp"

namespace driftwell {

/// The stages of one DOP853 step on a block, in which every lane has its own time and step.
///
/// `V` is double for a block of one lane, and Batch otherwise. Only the model's own functions run on the tape: the sums
/// over stages and the noise's polynomials are the same for every model, and stay in registers here.
template <class V>
class Stages {
 public:
  static constexpr int kStages = dop853::kStages;

  Stages(const Tape& field, Index dim, const Ensemble& ensemble, Index width)
      : machine(field, width),
        signals(ensemble.signals, width),
        sources_(ensemble.signals),
        dim_(dim),
        results_(field.results),
        width_(width),
        signal_count_(sources_.rows()),
        first_signal_(dim + 1 + ensemble.timeline.inputs.cols() + ensemble.swept.cols()),
        slopes_(results_ * kStages * width),
        stage_signals_(signal_count_ * kStages * width) {
    machine.prepare();
  }

  Machine machine;
  Signals signals;

  /// Moves the noise to the cells that hold `time`, and returns where the first of them ends, or `limit`.
  double enter(double time, double limit) {
    for (std::size_t k = 0; k < sources_.terms.size(); ++k) limit = pieces(k).enter(time, limit);
    origin_ = time;
    return limit;
  }

  /// One row a stage: `h` times the slope of a state, or after the states, the stop function.
  const double* slopes(Index result) const { return &slopes_[result * kStages * width_]; }

  /// Steps by `h` from `elapsed` after the time last entered. Leaves the machine's arguments at the end of the step.
  void run(const double* x, const double* elapsed, const double* h, bool uses_time) {
    read_signals(elapsed, h);
    [&]<int... stage>(std::integer_sequence<int, stage...>) {
      ((prepare<stage>(x, elapsed, h, uses_time), stage < kStages ? machine.run() : void()), ...);
    }(std::make_integer_sequence<int, kStages + 1>{});
  }

 private:
  static constexpr Index kStep = kWidthOf<V>;

  Piecewise& pieces(std::size_t term) { return static_cast<Piecewise&>(signals.process(term)); }

  /// Keeps the results of the stage before, and sets the arguments of this one.
  template <int stage>
  void prepare(const double* x, const double* elapsed, const double* h, bool uses_time) {
    const Index width = kStep == 1 ? 1 : width_;
    double* const arguments = machine.argument(0);
    const double* const results = machine.result(0);
    for (Index row = 0; row < dim_; ++row) {
      double* const slopes = slopes_.data() + row * kStages * width;
      for (Index i = 0, at = row * width; i < width; i += kStep, at += kStep) {
        if constexpr (stage > 0) store(slopes + (stage - 1) * width + i, load<V>(h + i) * load<V>(results + at));
        if constexpr (stage < kStages) {
          store(arguments + at, dop853::combine<dop853::kRows[stage]>(load<V>(x + at), slopes + i, width));
        } else {  // Summed apart from the state, which is then rounded only once.
          store(arguments + at, load<V>(x + at) + dop853::combine<dop853::kRows[stage]>(V(0.0), slopes + i, width));
        }
      }
    }
    if (stage > 0 && results_ > dim_) copy_row(results + dim_ * width, &slopes_[(dim_ * kStages + stage - 1) * width]);
    if constexpr (stage < kStages) {
      for (Index i = 0; uses_time && i < width; i += kStep) {
        store(arguments + dim_ * width + i,
              origin_ + mul_add(V(dop853::kNodes[stage]), load<V>(h + i), load<V>(elapsed + i)));
      }
      for (Index c = 0; c < signal_count_; ++c) {
        copy_row(&stage_signals_[(c * kStages + stage) * width], arguments + (first_signal_ + c) * width);
      }
    }
  }

  DRIFTWELL_INLINE void copy_row(const double* from, double* to) const {
    for (Index i = 0, width = kStep == 1 ? 1 : width_; i < width; i += kStep) store(to + i, load<V>(from + i));
  }

  /// The noise at the times of all the stages.
  void read_signals(const double* elapsed, const double* h) {
    const Index width = width_;
    for (std::size_t term = 0; term < sources_.terms.size(); ++term) {
      const Piecewise& noise = pieces(term);
      const Index first = sources_.terms[term].first, count = sources_.terms[term].count, top = noise.terms() - 1;
      const bool adds = term > 0 && sources_.terms[term - 1].first == first;
      for (Index i = 0; i < width; i += kStep) {
        const V start = mul_add(load<V>(elapsed + i), V(noise.rate()), V(noise.position(origin_)));
        const V length = load<V>(h + i) * noise.rate();
        [&]<int... stage>(std::integer_sequence<int, stage...>) {
          const V at[] = {mul_add(V(dop853::kNodes[stage]), length, start)...};
          for (Index c = 0; c < count; ++c) {
            const double* const coefficients = noise.coefficients(c) + i;
            V sums[] = {(void(stage), load<V>(coefficients + top * width))...};
            for (Index k = top - 1; k >= 0; --k) {
              const V coefficient = load<V>(coefficients + k * width);
              ((sums[stage] = mul_add(sums[stage], at[stage], coefficient)), ...);
            }
            double* const out = &stage_signals_[(first + c) * kStages * width + i];
            if (adds) ((sums[stage] += load<V>(out + stage * width)), ...);
            (store(out + stage * width, sums[stage]), ...);
          }
        }(std::make_integer_sequence<int, kStages>{});
      }
    }
  }

  const NoiseSources& sources_;
  const Index dim_, results_, width_, signal_count_, first_signal_;
  Buffer slopes_, stage_signals_;
  double origin_ = 0;
};

}  // namespace driftwell
