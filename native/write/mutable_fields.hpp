// Writes mutable fields, under the lock.
//
// A step has two versions. An update never touches the one that the last flush made durable, so a power
// loss leaves that. It goes to the table's redo record first, so that the next holder of the lock can
// finish it after a kill.
#pragma once

#include "write/appender.hpp"

namespace stepwell {

// `columns[i]` holds the values of field `fields[i]`. Returns how many ids weren't live.
size_t update_state(const TableView& view, Reader& reader, const i64* ids, size_t count, const std::vector<int>& fields,
                    const std::vector<Column>& columns);

// Finishes an update that was cut short, if there was one.
void redo_update(const TableView& view);

}  // namespace stepwell
