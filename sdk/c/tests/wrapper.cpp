// The C++ wrapper, against real servers.

#include "check.h"

#include <atomic>
#include <fstream>
#include <fulmar.hpp>
#include <sstream>

using namespace fulmar;
using namespace std::chrono_literals;

static Params trusting() {
    std::ostringstream roots;
    roots << std::ifstream(setting("TEST_CA")).rdbuf();
    Params params;
    params.mode = FULMAR_MODE_HTTP3_ONLY;
    params.roots = roots.str();
    return params;
}

static void throws(fulmar_error code, const char *words, const std::function<void()> &body) try {
    body();
    CHECK_THAT(false, words);
} catch (const Error &error) {
    CHECK_THAT(error.code() == code && std::string(error.what()).find(words) != std::string::npos,
               error.what());
}

// Runs the test's functions inside its methods. A second ending would throw from the promise.
struct Script : ResponseDelegate {
    std::function<void(const Call &)> in_data = [](auto &) {}, in_writable, in_failed = in_data;
    std::string body;
    std::promise<Outcome> promise;
    std::future<Outcome> outcome = promise.get_future();

    void on_data(const Call &call, std::string_view bytes) override {
        body += bytes, in_data(call);
    }
    void on_writable(const Call &call) override { in_writable(call); }
    void on_done(const Call &, const Outcome &o) override { end(o, o.error == FULMAR_OK); }
    void on_cancelled(const Call &, const Outcome &o) override {
        end(o, o.error == FULMAR_ERROR_CANCELLED);
    }
    void on_failed(const Call &call, const Outcome &o) override {
        in_failed(call);
        end(o, o.error && o.error != FULMAR_ERROR_CANCELLED);
    }

    void end(const Outcome &o, bool fits) noexcept {
        CHECK_THAT(fits, o.message.c_str());
        promise.set_value(o);
    }
};

static void fetch_gives_the_whole_response(const std::string &server) {
    std::atomic<int> records = 0;
    Params params = trusting();
    params.on_record = [&](std::string_view) { records++; };
    Client client{Context(params)};
    Request post("POST", server + "/redirect/307?to=/echo");
    post.headers = {{"X-Test", "yes"}};
    post.body = std::string("a\0b", 3);
    auto image = client.fetch({server + "/bytes/33000"});
    Fetched echo = client.fetch(post).get();
    CHECK(echo.body == post.body && echo.response.url == server + "/echo");
    CHECK(echo.response.header("Seen-X-Test") == "yes" && !echo.response.header("absent"));
    CHECK(echo.outcome.protocol == FULMAR_PROTOCOL_HTTP3);
    std::string body = image.get().body;
    CHECK(body.size() == 33000 && is_pattern(body.data(), body.size()) && records == 3);

    Request slow(server + "/delay/60000");
    slow.timeout = 100ms;
    throws(FULMAR_ERROR_TIMEOUT, "timed out", [&] { client.fetch(slow).get(); });
    throws(FULMAR_ERROR_INVALID, "longer than 10",
           [&] { client.fetch({server + "/bytes/11"}, 10).get(); });
}

static void a_delegate_streams_both_ways(const std::string &server) {
    Client client{Context(trusting())};
    auto script = std::make_shared<Script>();
    script->in_writable = [left = 3](const Call &call) mutable { call.write("abc", --left == 0); };
    Request put("PUT", server + "/echo");
    put.stream_length = -1;
    Transfer transfer = client.send(put, script);
    CHECK(script->outcome.get().error == FULMAR_OK && script->body == "abcabcabc");
}

static void each_owner_cancels_only_its_own(const std::string &server) {
    Context context(trusting());
    Client lasting(context);
    auto dropped = std::make_shared<Script>(), orphaned = std::make_shared<Script>();
    auto other = lasting.fetch({server + "/delay/300"});
    Transfer transfer = lasting.send({server + "/stall"}, dropped);
    transfer = Transfer();
    Call call = Client(context).send({server + "/stall"}, orphaned).detach();
    CHECK(dropped->outcome.get().error == FULMAR_ERROR_CANCELLED);
    CHECK(orphaned->outcome.get().error == FULMAR_ERROR_CANCELLED);
    call.cancel();
    CHECK(other.get().body == "late");
}

static void a_delegate_may_destroy_everything(const std::string &server) {
    std::promise<void> ready, gone;
    Params params = trusting();
    params.on_record =
        [token = std::shared_ptr<void>(nullptr, [&](void *) { gone.set_value(); })](auto) {};
    auto client = std::make_unique<Client>(Context(std::exchange(params, {})));
    auto script = std::make_shared<Script>();
    Transfer transfer;
    script->in_data = [&](const Call &) {
        ready.get_future().wait();
        transfer = Transfer();
        client.reset();
    };
    transfer = client->send({server + "/stall"}, script);
    ready.set_value();
    CHECK(script->outcome.get().error == FULMAR_ERROR_CANCELLED);
    gone.get_future().wait();
    CHECK(script.use_count() == 1);
}

static void an_exception_fails_its_request(const std::string &server) {
    Client client{Context(trusting())};
    auto script = std::make_shared<Script>();
    script->in_data = [](const Call &) { throw std::runtime_error("disk full"); };
    Transfer transfer = client.send({server + "/bytes/100000"}, script);
    CHECK(script->outcome.get().message == "disk full");

    Params params = trusting();
    params.verifier = [](auto, auto &) { throw std::runtime_error("not our pin"); };
    Client pinned{Context(params)};
    throws(FULMAR_ERROR_CERTIFICATE, "not our pin",
           [&] { pinned.fetch({server + "/bytes/1"}).get(); });
}

static void a_handover_is_reported_in_the_record() {
    std::promise<std::string> record;
    Params params = trusting();
    params.mode = FULMAR_MODE_TCP_ONLY;
    params.use_host_stack = true;
    params.on_record = [&](std::string_view line) { record.set_value(std::string(line)); };
    Client client{Context(params)};
    std::optional<Handover> handover;
    auto script = std::make_shared<Script>();
    script->in_failed = [&](const Call &call) { handover = call.take_handover(); };
    Transfer transfer = client.send({setting("TEST_EDGE") + std::string("/bytes/7")}, script);
    CHECK(script->outcome.get().error == FULMAR_ERROR_NEEDS_TCP && !handover->resend().resuming);
    CHECK(handover->response(FULMAR_PROTOCOL_HTTP1, 200, {{"Content-Length", "7"}}) == 0);
    handover->received(7);
    handover->end();
    CHECK(record.get_future().get().find("\"bytes_received\":7") != std::string::npos);
}

static void the_controls_reach_the_library() {
    Params params = trusting();
    params.key_log = std::string(setting("TEST_SCRATCH")) + "/wrapper-keys";
    Client client{Context(params)};
    Request request(std::string(setting("TEST_EDGE")) + "/bytes/7");
    for (bool evict : {false, true}) {
        if (evict) client.context().evict_connections();
        Record first = *client.fetch(request).get().outcome.fields;
        Record second = *client.fetch(request).get().outcome.fields;
        CHECK(first.handshake && !second.handshake && second.status == 200);
        CHECK(second.bytes_received == 7 && second.why == "forced" && second.arm == "http3");
    }
    CHECK(std::ifstream(params.key_log).peek() != EOF);
    request.tcp_only = true;
    CHECK(client.fetch(request).get().outcome.protocol == FULMAR_PROTOCOL_HTTP2);
    client.context().set_enabled(false);
    CHECK(client.context().why_off("a.test") == FULMAR_OFF_DISABLED);
    params.idle = {0ms};
    throws(FULMAR_ERROR_INVALID, "idle", [&] { Context{params}; });
}

static void bad_arguments_throw() {
    Params params = trusting();
    Client client{Context(params)};
    params.roots = "";
    throws(FULMAR_ERROR_INVALID, "certificate", [&] { Context{params}; });
    throws(FULMAR_ERROR_INVALID, "bad URL", [&] { client.fetch({"nowhere"}); });
    Request request(setting("TEST_EDGE"));
    throws(FULMAR_ERROR_INVALID, "null", [&] { client.send(request, nullptr).detach(); });
    request.headers = {{"a", std::string("b\0c", 3)}};
    throws(FULMAR_ERROR_INVALID, "NUL", [&] { client.fetch(request); });
}

int main() {
    for (const char *name : {"TEST_EDGE", "TEST_CADDY"}) {
        std::string server = setting(name);
        printf("with %s:\n", name);
        RUN(fetch_gives_the_whole_response(server));
        RUN(a_delegate_streams_both_ways(server));
        RUN(each_owner_cancels_only_its_own(server));
        RUN(a_delegate_may_destroy_everything(server));
        RUN(an_exception_fails_its_request(server));
    }
    RUN(a_handover_is_reported_in_the_record());
    RUN(the_controls_reach_the_library());
    RUN(bad_arguments_throw());
}
