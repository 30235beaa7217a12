/// Times that steps must land on, because the model itself does something there.
///
/// An error estimate sees a model only at the stages of its steps. It can pass over a dose that lasts a moment, or meet
/// a daily cycle at the same hour every time, and find nothing wrong. So the terms that depend on time but not on the
/// path are enclosed over the whole span, which is halved wherever they may switch or are unresolved.
#pragma once

#include "model/system.hpp"
#include "model/timeline.hpp"
#include "tape/machine.hpp"

namespace driftwell {

class Breakpoints {
 public:
  /// For the drift, the noise and any `other` function, such as a stop or a fitness. `width` is that of the enclosure.
  /// With none, only switches are found, which is all that a solver needs if it encloses its own steps.
  Breakpoints(const System& system, const std::optional<Function>& other, std::optional<double> width);
  /// For a solver of high order with error control, and for any other.
  static constexpr double kUsualWidth = 4, kFineWidth = 1;

  void load(Params params);

  /// In rising order and within the timeline: just either side of each switch, and around any pulses and cycles. They
  /// serve every row of `swept`.
  std::vector<double> along(const Timeline& timeline, const RowMatrix& swept);
  /// For one interval of a filter, so that a stream and a batch cut alike.
  std::vector<double> between(double from, double to, const double* inputs);

 private:
  struct Piece {
    double from, to;
    /// Whose inputs hold.
    Index knot;
  };
  using Pieces = std::vector<Piece>;

  /// Each takes a piece's start as its time, and its end as its step.
  struct Functions {
    /// Whether any term may switch within it, and whether any is on another branch at its end.
    Function switches;
    /// The doubt of each largest term, then its least size.
    Function features;
  };
  static Functions functions_of(const System& system, const std::optional<Function>& other,
                                std::optional<double> width);
  explicit Breakpoints(const Functions& functions);

  /// Calls `visit(piece, lane)` once the machine has run on that piece.
  template <class Visit>
  void evaluate(Machine& machine, const Pieces& pieces, const Timeline& timeline, Visit visit);
  std::vector<double> search(const Timeline& timeline, std::size_t most);
  /// The gaps, a few roundings wide, that hold a switch.
  Pieces switches(Pieces open, const Timeline& timeline, std::size_t most);
  void add_features(Pieces open, const Timeline& timeline, std::size_t most, std::vector<double>& found);

  Machine switches_, features_;
  bool has_switches_, uses_inputs_, uses_swept_;
  Index terms_;
};

}  // namespace driftwell
