#include "stoker/storage/out_of_resources.h"

#include <cerrno>

namespace stoker {

bool is_out_of_resources(const IoError& error) {
  const int number = error.error_number();
  return number == EMFILE || number == ENFILE || number == ENOMEM;
}

OutOfMemory OutOfMemory::for_image(const std::string& name) {
  return OutOfMemory("There is not enough memory for " + name +
                     ". If it is a huge image, shrink it or leave it out; else use fewer "
                     "threads, or give the process more memory.");
}

}  // namespace stoker
