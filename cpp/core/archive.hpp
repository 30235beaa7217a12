/// The state of a computation as named matrices. One function of a class, `transfer`, both saves and restores it:
///
///   void transfer(Archive archive) {
///     archive("mean", mean_);
///     stepper_.transfer(archive.within("stepper"));
///   }
///
/// Checkpoints store these entries, so a change to a name or a meaning needs a migration. None may hang on the
/// instruction set.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "core/matrix.hpp"
#include "core/simd.hpp"

namespace driftwell {

class Archive {
 public:
  using Entries = std::map<std::string, Matrix>;

  Archive(Entries& entries, bool reads, std::string prefix = "")
      : entries_(entries), reads_(reads), prefix_(std::move(prefix)) {}

  bool reads() const { return reads_; }
  bool has(const std::string& name) const { return entries_.contains(prefix_ + name); }
  Archive within(const std::string& name) const { return {entries_, reads_, prefix_ + name + "."}; }
  Archive within(const std::string& name, Index number) const { return within(name + std::to_string(number)); }

  static void require(bool holds, const std::string& name) {
    if (!holds) throw std::invalid_argument("its entry " + name + " is missing, or does not fit the model");
  }

  /// These keep their shape.
  void operator()(const std::string& name, MatrixRef values) const {
    Matrix stored = values;
    any_shape(name, stored);
    require(stored.rows() == values.rows() && stored.cols() == values.cols(), prefix_ + name);
    values = stored;
  }
  template <class T>
    requires std::is_arithmetic_v<T>
  void operator()(const std::string& name, T& value) const {
    double stored = double(value);
    (*this)(name, Eigen::Map<Matrix>(&stored, 1, 1));
    require(std::is_floating_point_v<T> || std::abs(stored) < 0x1p53, prefix_ + name);
    value = T(stored);
  }
  template <class Numbers>
    requires(!std::is_base_of_v<Eigen::EigenBase<Numbers>, Numbers> &&
             std::is_same_v<typename Numbers::value_type, double> && !std::is_convertible_v<Numbers&, MatrixRef>)
  void operator()(const std::string& name, Numbers& values) const {
    (*this)(name, Eigen::Map<Matrix>(values.data(), std::ssize(values), 1));
  }

  /// This keeps its columns, and may have any number of rows.
  void rows(const std::string& name, Matrix& values) const {
    const Index columns = values.cols();
    any_shape(name, values);
    require(values.cols() == columns, prefix_ + name);
  }
  /// This is empty, or has that shape.
  void optional(const std::string& name, Matrix& values, Index rows, Index columns) const {
    any_shape(name, values);
    require(values.size() == 0 || (values.rows() == rows && values.cols() == columns), prefix_ + name);
  }
  /// Sizes a list whose items are then transferred.
  template <class List>
  void length(const std::string& name, List& list, Index most) const {
    Index count = std::ssize(list);
    (*this)(name, count);
    require(count >= 0 && count <= most, prefix_ + name);
    list.resize(count);
  }

 private:
  void any_shape(const std::string& name, Matrix& values) const {
    if (!reads_) return void(entries_[prefix_ + name] = values);
    const auto found = entries_.find(prefix_ + name);
    require(found != entries_.end(), prefix_ + name);
    values = found->second;
  }

  Entries& entries_;
  bool reads_;
  std::string prefix_;
};

}  // namespace driftwell
