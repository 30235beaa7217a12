#include "noise/series.hpp"

#include <algorithm>
#include <functional>

#include "core/errors.hpp"
#include "noise/piecewise.hpp"
#include "tape/product.hpp"

namespace driftwell {
namespace {

struct Series {
  double origin, cell;
  Index terms, functions;
  bool random;
  /// A cell's coefficients, with a column a function.
  std::function<RowMatrix(std::int64_t)> basis;
};

class SeriesProcess : public Piecewise {
 public:
  SeriesProcess(const Series& series, Index components, Index width)
      : Piecewise(series.origin, series.cell, series.terms, components, width),
        series_(series),
        normals_(width),
        draws_(series.random ? components * series.functions * width : 0) {}

 private:
  void begin(StreamKey key, std::span<const std::uint64_t> paths) override {
    normals_.restart(key, paths);
    normals_.fill(draws_.data(), std::ssize(draws_) / width_);
  }

  void fill(std::int64_t number, double* coefficients) override {
    const Product basis(series_.basis(number));
    for (Index c = 0; c < components_; ++c, coefficients += terms_ * width_) {
      if (series_.random) {
        basis.run(&draws_[c * series_.functions * width_], coefficients, width_, width_);
      } else {
        for (Index k = 0; k < terms_; ++k) fill_row(coefficients + k * width_, width_, basis.matrix()(k, c));
      }
    }
  }

  const Series& series_;
  Normals normals_;
  Buffer draws_;
};

class SeriesSource : public Source {
 public:
  explicit SeriesSource(Series series) : series_(std::move(series)) {}

  std::unique_ptr<Process> make(Index components, Index width) const override {
    expect(series_.random || components == series_.functions, "a column of the table a component");
    return std::make_unique<SeriesProcess>(series_, components, width);
  }
  double cell() const override { return series_.cell; }
  double cost() const override { return 0.1 * double(series_.terms * (series_.random ? series_.functions : 1)); }
  Index memory() const override { return series_.terms + series_.random * series_.functions; }

 private:
  Series series_;
};

}  // namespace

std::shared_ptr<Source> cosine_source(double cell, Vector frequencies, Vector amplitudes) {
  constexpr Index kTerms = 18;
  expect(cell > 0 && frequencies.size() > 0 && amplitudes.size() == frequencies.size(), "an amplitude a frequency");
  const auto basis = [=](std::int64_t number) {
    RowMatrix terms(kTerms, frequencies.size());
    for (Index i = 0; i < frequencies.size(); ++i) {
      const double angle = frequencies[i] * (double(number) + 0.5) * cell, turn = frequencies[i] * cell / 2;
      terms(0, i) = amplitudes[i] * std::cos(angle);
      terms(1, i) = -amplitudes[i] * turn * std::sin(angle);
      for (Index k = 2; k < kTerms; ++k) terms(k, i) = -terms(k - 2, i) * turn * turn / double(k * (k - 1));
    }
    return terms;
  };
  return std::make_shared<SeriesSource>(Series{0, cell, kTerms, frequencies.size(), true, basis});
}

std::shared_ptr<Source> table_source(double origin, double cell, Index terms, RowMatrix table, bool random) {
  expect(cell > 0 && terms > 0 && table.size() > 0 && table.rows() % terms == 0, "a table of whole cells");
  const Index functions = table.cols();
  auto basis = [terms, table = std::move(table)](std::int64_t number) -> RowMatrix {
    return table.middleRows(std::clamp<Index>(number, 0, table.rows() / terms - 1) * terms, terms);
  };
  return std::make_shared<SeriesSource>(Series{origin, cell, terms, functions, random, std::move(basis)});
}

}  // namespace driftwell
