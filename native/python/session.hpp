// A store and a table as Python holds them: with the GIL, calls back into Python, and closing.
#pragma once

#include "base/helper_thread.hpp"
#include "python/array_pool.hpp"
#include "python/gil.hpp"
#include "python/inputs.hpp"
#include "read/gatherer_pool.hpp"

namespace stepwell {

struct Helper {
    Gatherer gatherer;
    HelperThread thread;
    std::function<void()> job;
};

using Helpers = std::vector<std::unique_ptr<Helper>>;

// The lock's holder may take it again, as in a signal handler, but not while it makes a change.
enum class Access { READ, CHANGE };

struct Session {
    std::shared_ptr<StoreState> store;
    nb::object engine;  // a weak proxy of the Python engine
    std::shared_ptr<ArrayPool> pool = std::make_shared<ArrayPool>();

    // Guarded by the lock.
    std::unique_ptr<Appender> appender = std::make_unique<Appender>();
    std::unique_ptr<Reader> reader = std::make_unique<Reader>();
    bool changing = false;
    bool scratch_is_too_large = false;
    // A writer's hold on the store against other hosts: which host it is, and when to renew that. 0 if it has none.
    u64 host = 0, lease_ends = 0;

    std::unique_ptr<GathererPool> gatherers = std::make_unique<GathererPool>();

    // Guarded by the GIL.
    Helpers helpers;                  // a read takes them away while it uses them
    size_t helper_limit = 0;          // by `ram`
    std::optional<size_t> own_cores;  // this process's share of them, once Python has been asked
    bool helpers_are_busy = false;
    int calls = 0;  // that use the files with the GIL released
    bool closed = false, taken_over = false;
    std::thread::id closer;  // once there is one, no other thread gets the lock

    StoreState& open() const {
        if (closed) throw Failure{"closed", -1, "", store->path};
        return *store;
    }
    // Takes the lock, and catches up with the catalog. Returns false if it would have to wait, and may not.
    bool enter(Access access, bool wait = true);
    void leave(Access access);
    void catch_up() {
        if (open().stale() && !store->lock.held()) {
            enter(Access::READ);
            leave(Access::READ);
        }
    }
    void close();

private:
    void wait_for_lock();
    void check_standing();
};

// Keeps `close` waiting.
struct Call {
    explicit Call(Session& session) : session(session) { ++session.calls; }
    Call(const Call&) = delete;
    ~Call() { --session.calls; }
    Session& session;
};

struct Locked {
    Locked(Session& session, Access access) : session(session), access(access) { session.enter(access); }
    Locked(const Locked&) = delete;
    ~Locked() { session.leave(access); }
    Session& session;
    Access access;
};

struct NativeTable {
    NativeTable(std::shared_ptr<Session> session, size_t table_id, std::shared_ptr<NativeLayout> schema);

    const TableState& current() const {
        session->open();
        if (state.retired) throw Failure{"dropped", -1, "", state.store->path, state.map->name};
        return state;
    }

    // Runs `job(view)`, and adds to a failure where it happened.
    template <class Job>
    auto with_view(Job job) {
        try {
            return job(TableView(current()));
        } catch (Failure& failure) {
            failure.path = state.store->path;
            failure.table = state.map->name;
            throw;
        }
    }
    // The same, for a job that Python must have taken the lock for.
    template <class Job>
    auto under_lock(Job job) {
        if (!session->open().lock.held()) throw std::logic_error("the store's lock isn't held");
        return with_view(job);
    }

    std::shared_ptr<Session> session;
    std::shared_ptr<NativeLayout> schema;
    TableState state;
    Streams streams;
};

// Carries out a request. `nanoseconds` is what a step has lately taken, and is updated.
void run_gatherers(const std::vector<Session*>& sessions, const std::vector<Source>& sources, Request& request,
                   std::atomic<double>& nanoseconds);

void bind_session(nb::module_& module);
void bind_sections(nb::module_& module, nb::class_<Session>& session);
void bind_messages(nb::module_& module);
void bind_layout(nb::module_& module);
void bind_table(nb::module_& module);
void bind_selecting(nb::module_& module);
void bind_writing(nb::module_& module, nb::class_<NativeTable>& binding);
void bind_reading(nb::module_& module, nb::class_<NativeTable>& binding);

}  // namespace stepwell
