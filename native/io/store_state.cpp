#include "io/store_state.hpp"

#include <sys/mman.h>

namespace stepwell {

StoreState::StoreState(std::string path, StoreFiles files, u64 mapped, bool mapped_writes, bool readonly)
    : path(std::move(path)),
      readonly(readonly),
      data(files.data, mapped, mapped_writes, readonly),
      read_cache(std::make_unique<ReadCache>(mapped)),
      heads_(files.heads, (files.heads < 0 ? 1 : MAX_TABLES + 1) * sizeof(Head),
             PROT_READ | (readonly ? 0 : PROT_WRITE), files.heads < 0 ? MAP_PRIVATE | MAP_ANON : MAP_SHARED),
      own_heads_(-1, readonly ? MAX_TABLES * sizeof(Head) : 0, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON),
      visible_heads_(readonly ? own_heads() : shared_heads()),
      lock(files.locks, word(LOCK), readonly) {}

void StoreState::follow_heads(bool follow) {
    visible_heads_ = follow ? shared_heads() : own_heads();
    forget_changes();
}

void StoreState::forget_changes() {
    data.clear_overlay();
    ++round_;
    changes_expire = false;
}

Head& StoreState::own_head(size_t table_id) {
    Head& own = own_heads()[table_id];
    if (!follows_heads()) return own;
    const Head& shared = shared_heads()[table_id];
    if (originals_.size() <= table_id) originals_.resize(table_id + 1);
    Original& original = originals_[table_id];
    // Sums of new steps stay true until a writer changes a priority.
    if (original.copied_in == round_ &&
        (original.updates != shared.updates || original.prioritizing != shared.prioritizing))
        forget_changes();
    if (original.copied_in != round_) {
        original = {round_, shared.updates, shared.prioritizing};
        own.updates = original.updates;
        own.prioritizing = original.prioritizing;
        own.summed = 0;
    }
    own.summed = std::max<u64>(own.summed, shared.summed);
    own.updating = u8(shared.updating);
    own.publish(shared.next(), shared.current(), shared.labels_end());
    return own;
}

void StoreState::close() {
    data.close();
    data.clear_overlay();
    heads_.close();
    own_heads_.close();
    histories = {};
    bases = {};
}

}  // namespace stepwell
