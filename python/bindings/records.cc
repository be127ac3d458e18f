#include "records.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <memory>

#include "arrays.h"
#include "pictures.h"
#include "progress.h"
#include "stoker/os/parallel.h"
#include "stoker/storage/read_allowance.h"
#include "waiting.h"

namespace stoker {
namespace {

using namespace nb::literals;

const RecordStore& records_of(const Catalog& catalog) {
  return dynamic_cast<const RecordStore&>(*catalog.store);
}

nb::list fields_of(const Catalog& catalog) {
  const RecordStore& store = records_of(catalog);
  const Fields& fields = store.table().fields();
  nb::list list;
  for (uint32_t number = 0; number < fields.size(); ++number) {
    const FieldInfo& field = fields[number];
    list.append(nb::make_tuple(decode_name(field.name()), std::string(name_of(field.type)),
                               field.is_column, decode_name(field.mode), store.selects(number)));
  }
  return list;
}

std::string member_name(const Catalog& catalog, uint64_t index, uint32_t field) {
  const RecordStore& store = records_of(catalog);
  catalog.with({}).check_index(index);
  const Members members = store.members(index);
  const auto member = std::ranges::find(members, field, &Member::field);
  return store.table().name(store.row_of(index), member != members.end() ? &*member : nullptr);
}

void check_record(const Catalog& catalog, uint64_t index) {
  catalog.with({}).check_index(index);
  run_interruptibly([store = catalog.store, index] {
    Bytes bytes;
    store->read(index, bytes);
    check_content(store->content(index, bytes.view()));
    return true;
  });
}

nb::list read_labels(const Catalog& catalog, nb::handle show) {
  constexpr int kReaders = 32;
  static constexpr uint64_t kAtOnce = 1024;
  const std::shared_ptr<const RecordStore> store = records_of(catalog).labels_alone();
  const auto records = std::make_shared<std::vector<Record>>(store->size());
  run_with_progress(
      [store, records](const ReportProgress& progress) {
        for (uint64_t first = 0; first < store->size(); first += kAtOnce) {
          const auto read = [&](size_t step) {
            progress(first, store->size());
            Bytes bytes;
            store->read(first + step, bytes);
            (*records)[first + step].fields =
                OpenRecord(store->content(first + step, bytes.view())).values({}).fields;
          };
          for_each_in_parallel(std::min(kAtOnce, store->size() - first),
                               affordable_threads(kReaders), read);
        }
      },
      show);
  return wrap_records(*records);
}

}  // namespace

nb::object wrap_record(const Record& record) {
  if (record.key.empty() && record.fields.empty()) return nb::none();
  nb::list fields;
  for (const FieldValue& value : record.fields) {
    const nb::object content = value.picture
                                   ? wrap_picture([picture = value.picture] { return picture; })
                                   : python_bytes(as_text(value.bytes.view()));
    fields.append(nb::make_tuple(value.field, content, value.orientation));
  }
  return nb::make_tuple(decode_name(record.key), fields);
}

nb::list wrap_records(const std::vector<Record>& records) {
  nb::list list;
  for (const Record& record : records) list.append(wrap_record(record));
  return list;
}

void bind_records(nb::class_<Catalog>& catalog) {
  catalog.def_ro("has_label_table", &Catalog::has_label_table)
      .def("choice",
           [](const Catalog& self) {
             return nb::make_tuple(python_bytes(self.choice.image),
                                   python_bytes(self.choice.label));
           })
      .def("fields", fields_of)
      .def("member_name", member_name, "index"_a, "field"_a)
      .def("check_record", check_record, "index"_a)
      .def("read_labels", read_labels, "show"_a.none());
}

}  // namespace stoker
