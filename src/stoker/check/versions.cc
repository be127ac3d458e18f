#include "stoker/check/versions.h"

#include "stoker/base/environment.h"
#include "stoker/base/error.h"
#include "stoker/check/protocol.h"
#include "stoker/os/child.h"
#include "stoker/text/strings.h"

namespace stoker::check {
namespace {

constexpr const char* kPythonScript = R"python(
import sys
print("python", sys.version.split()[0])
import importlib.util, os, re
package = importlib.util.find_spec("stoker")
if package and package.origin:
    print("package present")
spec = importlib.util.find_spec("torch")
if spec and spec.origin:
    try:
        with open(os.path.join(os.path.dirname(spec.origin), "version.py")) as file:
            print("torch", re.search(r"__version__ *= *.([\w.+-]+)", file.read()).group(1))
    except (OSError, AttributeError):
        print("torch", importlib.import_module("torch").__version__)
)python";

std::string value_after(std::string_view key, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    const std::vector<std::string_view> words = split_at_any(line, " \t");
    if (words.size() == 2 && words[0] == key) return std::string(words[1]);
  }
  return "";
}

std::string mpi_version(const std::vector<std::string>& lines) {
  if (const std::string hydra = value_after("Version:", lines); !hydra.empty()) {
    return "MPICH " + hydra;
  }
  for (const std::string& line : lines) {
    const size_t name = line.find("(Open MPI) ");
    if (name != std::string::npos) return "Open MPI " + line.substr(name + 11);
    if (line.find_first_of("0123456789") != std::string::npos) return line.substr(0, 100);
  }
  return "";
}

}  // namespace

// A program's output, which is empty if it cannot be started.
class VersionFinder::Question {
 public:
  explicit Question(std::vector<std::string> command) : program(command.front()) {
    try {
      child_.emplace(ChildOptions{
          .command = std::move(command),
          .descriptors = {
              {0, ChildOptions::kNull}, {1, pipe_.writer.number()}, {2, ChildOptions::kNull}}});
    } catch (const IoError&) {
      child_.reset();
    }
    pipe_.writer = {};
  }

  bool is_answered() {
    for (std::string& line : reader.read()) {
      if (lines.size() < 100) lines.push_back(std::move(line));
    }
    return reader.at_end();
  }

 private:
  Pipe pipe_ = Pipe::open();
  std::optional<Child> child_;

 public:
  const std::string program;
  LineReader reader{pipe_.reader.number()};
  std::vector<std::string> lines;
};

std::string python_on_path() {
  const std::string folders = own_variable("PATH");
  for (const std::string_view folder : split_at_any(folders, ":")) {
    for (const char* name : {"/python", "/python3"}) {
      std::string path = std::string(folder) + name;
      if (path.starts_with('/') && access(path.c_str(), X_OK) == 0) return path;
    }
  }
  return "";
}

VersionFinder::VersionFinder(const std::string& python, bool may_fall_back)
    : mpi_(std::make_unique<Question>(std::vector<std::string>{"mpirun", "--version"})) {
  if (std::string other = python_on_path(); may_fall_back && other != python)
    fallback_ = std::move(other);
  ask_python(python);
}

VersionFinder::~VersionFinder() = default;

void VersionFinder::ask_python(const std::string& path) {
  python_ = std::make_unique<Question>(std::vector<std::string>{path, "-c", kPythonScript});
}

bool VersionFinder::advance(HostFacts& facts) {
  if (mpi_ && mpi_->is_answered()) {
    facts.versions["mpi"] = mpi_version(mpi_->lines);
    mpi_.reset();
  }
  if (python_ && python_->is_answered()) {
    const std::string torch = value_after("torch", python_->lines);
    if (torch.empty() && !fallback_.empty()) {
      ask_python(std::exchange(fallback_, {}));
      return false;
    }
    facts.versions["python"] = value_after("python", python_->lines);
    facts.versions["torch"] = torch;
    facts.lacks_package =
        !facts.versions["python"].empty() && value_after("package", python_->lines).empty();
    facts.python_path = python_->program;
    python_.reset();
  }
  return !mpi_ && !python_;
}

void VersionFinder::add_interests(std::vector<pollfd>& interests) const {
  if (mpi_) interests.push_back(mpi_->reader.interest());
  if (python_) interests.push_back(python_->reader.interest());
}

}  // namespace stoker::check
