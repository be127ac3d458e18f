#pragma once

#include <vector>

#include "catalog.h"

namespace stoker {

// None for a record that holds nothing. Otherwise its key, and for each field a tuple of its
// number, its bytes or a PictureMaker, and its orientation.
nb::object wrap_record(const Record& record);
nb::list wrap_records(const std::vector<Record>& records);

// The methods of a catalog whose samples have fields.
void bind_records(nb::class_<Catalog>& catalog);

}  // namespace stoker
