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

// Borrows what a read needs from the session, under the GIL.
struct Loan {
    Loan(Session& session, bool long_work) : session(session), gatherer(std::move(session.gatherer)) {
        if (!gatherer) gatherer = std::make_unique<Gatherer>();
        if (!long_work || !session.may_assist || session.assisting || !Companion::has_a_core()) return;
        try {
            assistant = session.assistant ? std::move(session.assistant) : std::make_unique<Assistant>();
            session.assisting = true;
        } catch (const std::system_error&) {
            session.may_assist = false;
        }
    }
    ~Loan() {
        session.gatherer = std::move(gatherer);
        if (assistant) session.assistant = std::move(assistant), session.assisting = false;
    }

    Session& session;
    std::unique_ptr<Gatherer> gatherer;
    std::unique_ptr<Assistant> assistant;
};

}  // namespace

void run_gatherers(const std::vector<Session*>& sessions, const std::vector<Source>& sources, Request& request,
                   std::atomic<double>& nanoseconds) {
    const double steps = double(request.before + request.length), each = nanoseconds * steps;
    Loan loan(*sessions[0], request.count > 1 && each * double(request.count) > WORTH_WAKING);
    std::list<Call> calls;
    for (Session* session : sessions) calls.emplace_back(*session);
    // Even a small batch may have to wait for the disk.
    ReleaseIf released(request.bytes > (64 << 10) || request.count > 16);
    const long faults = request.count > 16 ? major_faults() : -1;

    Claims claims;
    claims.at_a_time = loan.assistant ? size_t(CLAIM / each) + 1 : request.count;
    const auto ours = [&] {
        const auto start = std::chrono::steady_clock::now();
        const size_t done = loan.gatherer->gather(sources, request, claims, false);
        const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
        if (done) nanoseconds = spent.count() / double(done) / steps;
    };
    if (loan.assistant)
        loan.assistant->thread.run(ours, [&] { loan.assistant->gatherer.gather(sources, request, claims, true); });
    else
        ours();
    // The kernel has taken pages back, so treat them all as cold until they are read again.
    if (faults >= 0 && major_faults() > faults + 4)
        for (Session* session : sessions) session->volume->data.forget_resident_pages();
}

}  // namespace stepwell
