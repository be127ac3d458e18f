#include "bindings.h"
#include "stoker/base/error.h"

namespace stoker {
namespace {

template <class T>
void bind_error(nb::module_& module, const char* name, PyObject* base, const char* doc) {
  const nb::exception<T> type(module, name, base);
  type.attr("__module__") = "stoker";
  type.attr("__doc__") = doc;
}

void translate_io_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IoError& error) {
    // OSError's constructor picks the subclass for the number.
    const nb::object instance = nb::handle(PyExc_OSError)(error.error_number(), error.what());
    PyErr_SetObject(instance.type().ptr(), instance.ptr());
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  bind_error<UsageError>(module, "UsageError", PyExc_ValueError,
                         "A wrong argument, or a wrong combination of them.");
  bind_error<DataError>(module, "DataError", PyExc_OSError,
                        "A damaged image, shard or index. Reading it again will not help.");
  nb::register_exception_translator(translate_io_error);
}

}  // namespace stoker
