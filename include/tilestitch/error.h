#pragma once

#include <stdexcept>

namespace tilestitch {
/// @addtogroup errors
/// @{

/// The base of every exception that Tilestitch throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller's mistake: shapes that do not fit, a bad option, a division by zero.
class UserError : public Error {
 public:
  using Error::Error;
};

/// An index in a tensor's data lies outside the dimension that it selects from.
class IndexError : public UserError {
 public:
  using UserError::UserError;
};

/// Another rank has failed, or has not arrived in time.
class CollectiveError : public Error {
 public:
  using Error::Error;
};

/// A fault in Tilestitch itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

/// @}
}  // namespace tilestitch
