// Runs a gather: with or without the GIL, and on one thread or two.
#include <sys/resource.h>

#include "python/session.hpp"

namespace stepwell {
namespace {

// Waking a thread costs the waker about 10 µs, and the thread starts some 30 µs later.
constexpr double WORTH_WAKING = 55'000;
// Two threads claim about this many nanoseconds of work at a time.
constexpr double CLAIM = 2'000;

long major_faults() {
    rusage usage{};
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &usage);
#endif
    return usage.ru_majflt;
}

// Borrows the session's helper if the work is long and nobody else has it. Under the GIL.
struct BorrowedHelper {
    BorrowedHelper(Session& session, bool long_work) : session(session) {
        if (!long_work || !session.may_use_helper || session.helper_is_busy || !HelperThread::has_a_core()) return;
        try {
            helper = session.helper ? std::move(session.helper) : std::make_unique<Helper>();
            session.helper_is_busy = true;
        } catch (const std::system_error&) {
            session.may_use_helper = false;
        }
    }
    ~BorrowedHelper() {
        if (!helper) return;
        session.helper = std::move(helper);
        session.helper_is_busy = false;
    }

    Session& session;
    std::unique_ptr<Helper> helper;
};

// It needs no GIL to go back, so that the next thread needn't wait for that.
struct BorrowedGatherer {
    ~BorrowedGatherer() { pool.give(std::move(gatherer)); }

    GathererPool& pool;
    std::unique_ptr<Gatherer> gatherer;
};

}  // namespace

void run_gatherers(const std::vector<Session*>& sessions, const std::vector<Source>& sources, Request& request,
                   std::atomic<double>& nanoseconds) {
    const double steps = double(request.before + request.length), each = nanoseconds * steps;
    BorrowedHelper borrowed(*sessions[0], request.count > 1 && each * double(request.count) > WORTH_WAKING);
    std::list<Call> calls;
    for (Session* session : sessions) calls.emplace_back(*session);
    GathererPool& pool = *sessions[0]->gatherers;
    auto idle = pool.take(/*wait=*/false);
    // Even a small batch may have to wait for the disk.
    ReleaseIf released(!idle || request.bytes > (64 << 10) || request.count > 16);
    const BorrowedGatherer own{pool, idle ? std::move(idle) : pool.take(/*wait=*/true)};
    const long faults = request.count > 16 ? major_faults() : -1;

    Claims claims;
    claims.at_a_time = borrowed.helper ? size_t(CLAIM / each) + 1 : request.count;
    const auto ours = [&] {
        const auto start = std::chrono::steady_clock::now();
        const size_t done = own.gatherer->gather(sources, request, claims, /*backwards=*/false);
        const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
        if (done) nanoseconds = spent.count() / double(done) / steps;
    };
    if (borrowed.helper)
        borrowed.helper->thread.run(
            ours, [&] { borrowed.helper->gatherer.gather(sources, request, claims, /*backwards=*/true); });
    else
        ours();
    // The kernel has taken pages back, so treat them all as cold until they are read again.
    if (faults >= 0 && major_faults() > faults + 4)
        for (Session* session : sessions) session->store->data.forget_resident_pages();
}

}  // namespace stepwell
