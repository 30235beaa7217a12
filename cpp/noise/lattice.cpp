#include "noise/lattice.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "noise/piecewise.hpp"
#include "tape/product.hpp"

namespace driftwell {
namespace {

struct Filter {
  Index stride, taps;
  Product halves[2];

  Index terms() const { return halves[0].matrix().rows(); }
  Index inputs() const { return halves[0].matrix().cols(); }
};

/// The draws that one level's present cell depends on, as (component, input, lane).
class Window {
 public:
  Window(const Filter& filter, Index components, Index width)
      : filter_(filter),
        components_(components),
        width_(width),
        normals_(width),
        inputs_(components * filter.inputs() * width),
        skipped_(16 * width) {}

  void restart(StreamKey key, std::span<const std::uint64_t> paths) {
    key_ = key;
    paths_ = paths;
    placed_ = false;
  }
  bool is_at(std::int64_t cell) const { return placed_ && cell == cell_; }
  double* inputs(Index component) { return &inputs_[component * filter_.inputs() * width_]; }

  void move_to(std::int64_t cell) {
    const Index groups = filter_.taps / filter_.stride, group = filter_.stride * width_;
    const Index kept = placed_ ? std::max<Index>(groups - (cell - cell_), 0) : 0;
    if (kept == 0) seek(cell * filter_.stride * components_);
    for (Index c = 0; c < components_; ++c) std::copy_n(inputs(c) + (groups - kept) * group, kept * group, inputs(c));
    for (Index g = kept; g < groups; ++g) {
      for (Index c = 0; c < components_; ++c) normals_.fill(inputs(c) + g * group, filter_.stride);
    }
    cell_ = cell;
    placed_ = true;
  }

 private:
  /// Time zero lies in the middle of the stream.
  void seek(std::int64_t draw) {
    const std::uint64_t position = std::uint64_t(draw) + (std::uint64_t(1) << 62);
    normals_.restart(key_, paths_, position / Normals::kChunk);
    for (Index left = position % Normals::kChunk; left > 0; left -= 16) {
      normals_.fill(skipped_.data(), std::min<Index>(left, 16));
    }
  }

  const Filter& filter_;
  Index components_, width_;
  StreamKey key_{};
  std::span<const std::uint64_t> paths_;
  Normals normals_;
  Buffer inputs_, skipped_;
  std::int64_t cell_ = 0;
  bool placed_ = false;
};

class LatticeProcess : public Piecewise {
 public:
  LatticeProcess(double cell, const std::vector<Filter>& filters, Index components, Index width)
      : Piecewise(0, cell, filters[0].terms(), components, width), filters_(filters) {
    Index most = 0;
    for (const Filter& filter : filters) {
      windows_.emplace_back(filter, components, width);
      most = std::max(most, filter.terms());
    }
    coarse_.resize(most * width + kLanes);
  }

 private:
  void begin(StreamKey key, std::span<const std::uint64_t> paths) override {
    for (std::size_t level = 0; level < windows_.size(); ++level) {
      windows_[level].restart(key.shifted(level * 0xd1b54a32d192ed03), paths);
    }
  }

  void fill(std::int64_t number, double* coefficients) override {
    Index stale = 1;
    while (stale < std::ssize(windows_) && !windows_[stale].is_at(number >> stale)) ++stale;
    for (Index level = stale - 1; level >= 0; --level) {
      const Filter& filter = filters_[level];
      windows_[level].move_to(number >> level);
      for (Index c = 0; c < components_; ++c) {
        double* const out = level ? coarse_.data() : coefficients + c * terms_ * width_;
        filter.halves[(number >> level) & 1].run(windows_[level].inputs(c), out, width_, width_);
        if (level == 0) continue;
        std::copy_n(out, filter.terms() * width_, windows_[level - 1].inputs(c) + filters_[level - 1].taps * width_);
      }
    }
  }

  const std::vector<Filter>& filters_;
  std::vector<Window> windows_;
  Buffer coarse_;
};

class LatticeSource : public Source {
 public:
  LatticeSource(double cell, const std::vector<Level>& levels) : cell_(cell) {
    for (const auto& [stride, taps, halves] : levels) {
      filters_.push_back({stride, taps, {Product(halves[0]), Product(halves[1])}});
      memory_ += halves[0].cols();
    }
  }

  std::unique_ptr<Process> make(Index components, Index width) const override {
    return std::make_unique<LatticeProcess>(cell_, filters_, components, width);
  }
  double cell() const override { return cell_; }
  double cost() const override { return filters_[0].halves[0].cost() / 3; }
  Index memory() const override { return memory_ + filters_[0].terms(); }

 private:
  double cell_;
  std::vector<Filter> filters_;
  Index memory_ = 0;
};

}  // namespace

std::shared_ptr<Source> lattice_source(double cell, const std::vector<Level>& levels) {
  expect(cell > 0 && !levels.empty(), "a lattice with a level");
  Index coarser = 0;
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    const auto& [stride, taps, halves] = *level;
    expect(stride > 0 && taps > 0 && taps % stride == 0, "taps in whole strides");
    for (const RowMatrix& half : halves)
      expect(half.rows() > 0 && half.rows() == halves[0].rows() && half.cols() == taps + coarser, "filters that fit");
    coarser = halves[0].rows();
  }
  return std::make_shared<LatticeSource>(cell, levels);
}

}  // namespace driftwell
