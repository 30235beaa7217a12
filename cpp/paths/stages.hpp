#pragma once

#include "noise/piecewise.hpp"
#include "paths/recorders.hpp"
#include "stepping/controller.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell {

/// The stages of one Runge-Kutta step on a block, in which every lane has its own time and step.
///
/// `V` is double for a block of one lane, and Batch otherwise. Only the model's own functions run on the tape: the sums
/// over stages and the noise's polynomials are the same for every model, and stay in registers here.
template <class V, TableauId id>
class StageSums {
 public:
  static constexpr int kStages = kTableaus[id].stages;

  StageSums(const Tape& field, Index dim, const Ensemble& ensemble, Index width, bool uses_time)
      : machine(field, width),
        signals(ensemble.signals, width),
        sources_(ensemble.signals),
        dim_(dim),
        width_(width),
        signal_count_(sources_.rows()),
        uses_time_(uses_time),
        elapsed_(width),
        h_(width),
        slopes_(dim_ * kStages * width),
        stage_signals_(signal_count_ * kStages * width) {
    machine.load(ensemble.params);
  }

  Machine machine;
  Signals signals;

  /// Moves the noise to the cells that hold `time`, and returns where the first of them ends, or `limit`.
  double enter(double time, double limit) {
    for (std::size_t k = 0; k < sources_.terms.size(); ++k) limit = pieces(k).enter(time, limit);
    origin_ = time;
    return limit;
  }

  /// `h` times the slope of a state at a stage.
  const double* slope(Index row, int stage) const { return &slopes_[(row * kStages + stage) * width_]; }

  /// The sum of a state's slopes with those weights, for the lanes from `i`.
  template <Weights weights>
  V sum(Index row, Index i) const {
    const double* const first = slopes_.data() + row * kStages * width() + i;
    return weighted_sum<weights>(V(0.0), [first, stride = width()](int j) { return load<V>(first + j * stride); });
  }

  /// Takes each lane's step, counted from the time last entered. Leaves the machine's state at its end. Lanes
  /// that are `excused` stay where they are.
  void run(const double* x, std::span<const Controller<Batch>> controllers, const double* excused) {
    start_ = x;
    for (Index i = 0; i < width(); i += kStep) {
      store(&elapsed_[i], narrowed<V>(controllers[i / kStep].elapsed));
      store(&h_[i], narrowed<V>(controllers[i / kStep].h) * (1.0 - load<V>(excused + i)));
    }
    read_signals();
    run_stages<id>(*this);
  }

  /// Gives another machine the time and the length of each lane's step, and the signals at those shares of it. If it
  /// has room for more, their rates of change at the start follow.
  void describe_step(Machine& other, std::span<const Controller<Batch>> controllers, std::span<const double> nodes) {
    const Index width = this->width(), size = signal_count_ * width;
    double* const rows = other.argument(Arg::signals);
    std::fill_n(rows, other.count(Arg::signals) * width, 0.0);
    const bool with_rates = other.count(Arg::signals) > std::ssize(nodes) * signal_count_;
    for (Index i = 0; i < width; i += kStep) {
      const V elapsed = narrowed<V>(controllers[i / kStep].elapsed), h = narrowed<V>(controllers[i / kStep].h);
      store(other.argument(Arg::time) + i, origin_ + elapsed);
      store(other.argument(Arg::step) + i, h);
      for (std::size_t term = 0; term < sources_.terms.size(); ++term) {
        const Piecewise& noise = pieces(term);
        for (Index node = 0; node < std::ssize(nodes); ++node) {
          const V at = noise.position(origin_) + (elapsed + nodes[node] * h) * noise.rate();
          for (Index c = 0; c < sources_.terms[term].count; ++c) {
            V value = 0.0, rate = 0.0;
            for (Index k = noise.terms() - 1; k >= 0; --k) {
              rate = mul_add(rate, at, value);
              value = mul_add(value, at, load<V>(noise.coefficients(c) + k * width + i));
            }
            double* const row = rows + (sources_.terms[term].first + c) * width + i;
            store(row + node * size, load<V>(row + node * size) + value);
            double* const rates = row + std::ssize(nodes) * size;
            if (with_rates && node == 0) store(rates, load<V>(rates) + rate * noise.rate());
          }
        }
      }
    }
  }

  /// Keeps the results of the stage before, and sets the state of this one.
  template <Weights weights, int stage>
  void move_to() {
    const Index width = this->width();
    double* const arguments = machine.argument(Arg::state);
    const double *const results = machine.result(0), *const x = start_, *const h = h_.data();
    for (Index row = 0; row < dim_; ++row) {
      double* const slopes = slopes_.data() + row * kStages * width;
      const auto moved = [&](V from, Index i) {
        return weighted_sum<weights>(from, [&](int j) { return load<V>(slopes + j * width + i); });
      };
      for (Index i = 0, at = row * width; i < width; i += kStep, at += kStep) {
        if constexpr (stage > 0) store(slopes + (stage - 1) * width + i, load<V>(h + i) * load<V>(results + at));
        // The result is summed apart from the state, which is then rounded only once.
        store(arguments + at, stage < kStages ? moved(load<V>(x + at), i) : load<V>(x + at) + moved(0.0, i));
      }
    }
  }

  template <int stage>
  void evaluate(double node) {
    double *const time = machine.argument(Arg::time), *const noise = machine.argument(Arg::signals);
    for (Index i = 0; uses_time_ && i < width(); i += kStep)
      store(time + i, origin_ + mul_add(V(node), load<V>(&h_[i]), load<V>(&elapsed_[i])));
    for (Index c = 0; c < signal_count_; ++c)
      copy_row(&stage_signals_[(c * kStages + stage) * width()], noise + c * width());
    machine.run();
  }

 private:
  static constexpr Index kStep = kWidthOf<V>;
  template <int stage>
  static constexpr double kNode = kTableaus[id].node(stage);

  Index width() const { return kStep == 1 ? 1 : width_; }
  Piecewise& pieces(std::size_t term) { return static_cast<Piecewise&>(signals.process(term)); }

  DRIFTWELL_INLINE void copy_row(const double* from, double* to) const {
    for (Index i = 0, count = width(); i < count; i += kStep) store(to + i, load<V>(from + i));
  }

  /// The noise at the times of all the stages.
  void read_signals() {
    const Index width = width_;
    const double *const elapsed = elapsed_.data(), *const h = h_.data();
    for (std::size_t term = 0; term < sources_.terms.size(); ++term) {
      const Piecewise& noise = pieces(term);
      const Index first = sources_.terms[term].first, count = sources_.terms[term].count, top = noise.terms() - 1;
      const bool adds = term > 0 && sources_.terms[term - 1].first == first;
      for (Index i = 0; i < width; i += kStep) {
        const V start = mul_add(load<V>(elapsed + i), V(noise.rate()), V(noise.position(origin_)));
        const V length = load<V>(h + i) * noise.rate();
        [&]<int... stage>(std::integer_sequence<int, stage...>) {
          const V at[] = {mul_add(V(kNode<stage>), length, start)...};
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
  const Index dim_, width_, signal_count_;
  const bool uses_time_;
  const double* start_ = nullptr;
  Buffer elapsed_, h_, slopes_, stage_signals_;
  double origin_ = 0;
};

}  // namespace driftwell
