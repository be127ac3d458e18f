// The kinds of failure. A message names the file or argument, the cause and the next step.
#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace stoker {

// Anything that the user can mend.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A wrong argument or a wrong combination of them.
class UsageError : public Error {
 public:
  using Error::Error;
};

// Bytes that were read but are not what they should be. Reading again will not help.
class DataError : public Error {
 public:
  using Error::Error;
};

// The operating system refused a request. The content may be fine.
class IoError : public Error {
 public:
  IoError(int error_number, const std::string& message)
      : Error(message), error_number_(error_number) {}

  // "Cannot <what>: <the system's reason>. <next_step>"
  static IoError cannot(int error_number, const std::string& what,
                        const std::string& next_step = "") {
    return {error_number, "Cannot " + what + ": " + std::generic_category().message(error_number) +
                              (next_step.empty() ? "." : ". " + next_step)};
  }

  // The value of errno.
  int error_number() const { return error_number_; }

 private:
  int error_number_;
};

// A bug in Stoker.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& what)
      : std::logic_error("Stoker has a bug, please report it: " + what) {}
};

inline void ensure(bool invariant, const char* what_broke) {
  if (!invariant) throw InternalError(what_broke);
}

}  // namespace stoker
