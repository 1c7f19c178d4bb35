// Fulmar for C++17: a header-only wrapper of fulmar.h, whose rules about threads hold here too.
//
// A Context owns the connections and the thread. A Client is one part of an app, whose requests end
// with it. A ResponseDelegate hears of one request. Bad arguments throw fulmar::Error.

#ifndef FULMAR_HPP
#define FULMAR_HPP

#include "fulmar.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fulmar {

class Error : public std::runtime_error {
public:
    Error(fulmar_error code, const std::string &message) : runtime_error(message), code_(code) {}
    fulmar_error code() const noexcept { return code_; }

private:
    fulmar_error code_;
};

using Headers = std::vector<std::pair<std::string, std::string>>;

namespace detail {

inline void check(fulmar_error code) {
    if (code != FULMAR_OK) throw Error(code, fulmar_last_error());
}

// C would read only the part before a NUL.
inline const char *text(const std::string &value) {
    if (value.find('\0') != std::string::npos) throw Error(FULMAR_ERROR_INVALID, "text has a NUL");
    return value.c_str();
}

inline uint32_t millis(std::chrono::milliseconds span) {
    if (span.count() < 0) throw Error(FULMAR_ERROR_INVALID, "a time limit is negative");
    return static_cast<uint32_t>(std::min<int64_t>(span.count(), UINT32_MAX));
}

inline Headers copy(const fulmar_header *lines, size_t count) {
    Headers headers;
    for (size_t i = 0; i < count; i++) headers.emplace_back(lines[i].name, lines[i].value);
    return headers;
}

template <auto Free> struct Deleter {
    template <class T> void operator()(T *handle) const noexcept { Free(handle); }
};

template <class T> void destroy(void *object) noexcept { delete static_cast<T *>(object); }

inline void abandon(fulmar_handover *handover) {
    fulmar_handover_end(handover, FULMAR_ERROR_CANCELLED);
}

} // namespace detail

// A request that the app's own HTTP stack is to send: see fulmar_handover. Dropping it cancels it.
class Handover {
public:
    explicit Handover(fulmar_handover *handle) noexcept : handle_(handle) {}

    const fulmar_resend &resend() const {
        if (!handle_) throw Error(FULMAR_ERROR_STATE, "the handover has ended");
        return *fulmar_handover_resend(handle_.get());
    }

    // Returns how many bytes to drop from the start of the body.
    uint64_t response(fulmar_protocol protocol, uint16_t status, const Headers &headers) {
        std::vector<fulmar_header> lines;
        for (auto &[name, value] : headers)
            lines.push_back({detail::text(name), detail::text(value)});
        uint64_t skip = 0;
        detail::check(fulmar_handover_response(handle_.get(), protocol, status, lines.data(),
                                               lines.size(), &skip));
        return skip;
    }

    void waiting() { detail::check(fulmar_handover_waiting(handle_.get())); }
    void received(uint64_t size) { detail::check(fulmar_handover_received(handle_.get(), size)); }
    void end(fulmar_error error = FULMAR_OK) {
        detail::check(fulmar_handover_end(handle_.release(), error));
    }

private:
    std::unique_ptr<fulmar_handover, detail::Deleter<detail::abandon>> handle_;
};

// A Context's settings. Each is described at its fulmar_options function.
struct Params {
    struct Origin {
        std::string host;
        uint16_t port = 443;
        fulmar_mode mode = FULMAR_MODE_HTTP3;
    };
    struct Address {
        std::string host;
        uint16_t port;
        std::string ip;
    };
    struct Cache {
        uint64_t capacity;
        std::string dir = {}; // Empty for memory.
    };
    struct Idle {
        std::chrono::milliseconds timeout;
        size_t count = 16;
    };
    struct Relay {
        std::string url;
        std::vector<std::string> hosts;
        std::optional<std::string> token = {};
    };
    struct Metered {
        std::string interface_name;
        fulmar_multipath mode;
        uint64_t budget;
    };
    // Accepts a chain (DER, the server's own first) by returning, and refuses it by throwing.
    using Verifier =
        std::function<void(std::string_view host, const std::vector<std::string_view> &)>;
    using Listener = std::function<void(std::string_view line)>;

    fulmar_mode mode = FULMAR_MODE_DISCOVER;
    std::vector<Origin> origins;
    std::vector<Address> addresses;
    std::string state_dir;
    std::optional<std::string> roots; // PEM or DER.
    Verifier verifier;
    std::string controller = "goodput";
    std::optional<std::string> policy;
    fulmar_network network = FULMAR_NETWORK_UNKNOWN;
    std::string network_identity;
    std::optional<std::chrono::milliseconds> connect_timeout;
    std::optional<Cache> cache;
    bool use_host_stack = false;
    std::function<void(Handover)> on_measure; // Implies use_host_stack.
    Listener on_record;
    Listener on_warning;
    bool edges_only = false;
    std::optional<Idle> idle;
    std::string qlog_dir;
    std::string key_log;
    std::optional<Relay> relay = {};
    std::optional<Metered> metered = {};
};

struct Request {
    Request(std::string url_) : url(std::move(url_)) {}
    Request(std::string method_, std::string url_)
        : method(std::move(method_)), url(std::move(url_)) {}

    std::string method = "GET";
    std::string url;
    Headers headers;
    std::optional<std::string> body;
    // Streams the body through on_writable instead. A negative length is an unknown one.
    std::optional<int64_t> stream_length;
    std::optional<std::chrono::milliseconds> timeout;
    std::optional<std::chrono::milliseconds> stall_timeout;
    std::optional<uint32_t> max_redirects;
    std::optional<uint8_t> urgency;
    bool incremental = false;
    Headers tags;
    fulmar_retry retry = FULMAR_RETRY_IF_IDEMPOTENT;
    bool tcp_only = false;
};

struct Response {
    uint16_t status = 0;
    fulmar_protocol protocol = FULMAR_PROTOCOL_NONE;
    bool from_cache = false;
    std::string url;
    Headers headers;

    // The first value for `name`, in any letter case.
    std::optional<std::string> header(std::string name) const {
        for (char &c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
        for (auto &line : headers)
            if (line.first == name) return line.second;
        return std::nullopt;
    }
};

// The main fields of a request's record: see fulmar_record.
struct Record {
    using Span = std::optional<std::chrono::microseconds>;

    std::string arm;
    std::string why;
    std::optional<uint16_t> status;
    uint32_t attempts = 0;
    uint64_t bytes_sent = 0;
    uint64_t bytes_received = 0;
    Span dns, handshake, first_byte, last_byte, rtt;
    bool relayed = false;
};

struct Outcome {
    fulmar_error error = FULMAR_OK;
    std::string message;
    fulmar_protocol protocol = FULMAR_PROTOCOL_NONE;
    bool zero_rtt = false;
    std::string record; // JSON, or empty if the request never went to the network.
    Headers trailers;
    std::optional<Record> fields = {}; // Set when `record` is.
};

struct Fetched {
    Response response;
    std::string body;
    Outcome outcome;
};

// Steers a request. Copies may be kept, and used from any thread, even after it has ended.
class Call {
public:
    void pause() const noexcept { fulmar_request_pause(handle_.get()); }
    void resume() const noexcept { fulmar_request_resume(handle_.get()); }
    void cancel() const noexcept { fulmar_request_cancel(handle_.get()); }

    // Answers on_writable.
    void write(std::string_view bytes, bool last) const {
        detail::check(fulmar_request_write(handle_.get(), bytes.data(), bytes.size(), last));
    }

    // It needs a Request that had an urgency.
    void set_priority(uint8_t urgency, bool incremental) const {
        detail::check(fulmar_request_set_priority(handle_.get(), urgency, incremental));
    }

    // For on_failed with FULMAR_ERROR_NEEDS_TCP.
    std::optional<Handover> take_handover() const {
        if (auto *handover = fulmar_request_take_handover(handle_.get())) return Handover(handover);
        return std::nullopt;
    }

private:
    friend class Client;
    friend class Transfer;
    std::shared_ptr<fulmar_request> handle_;
};

// Owns a request: destroying it cancels the request, without waiting.
class [[nodiscard]] Transfer {
public:
    Transfer() = default;
    Transfer(Transfer &&) noexcept = default;
    Transfer &operator=(Transfer other) noexcept { return std::swap(call_, other.call_), *this; }
    ~Transfer() {
        if (call_.handle_) call_.cancel();
    }

    const Call *operator->() const noexcept { return &call_; }
    // Lets the request run on for as long as its Client lives.
    Call detach() noexcept { return std::move(call_); }

private:
    friend class Client;
    explicit Transfer(Call call) noexcept : call_(std::move(call)) {}
    Call call_;
};

// Hears of a request, on the context's thread. It is kept alive until exactly one of on_done,
// on_failed and on_cancelled has been called. An exception from an earlier method leads to
// on_failed, with its code if it is a fulmar::Error. One from those three is dropped.
class ResponseDelegate {
public:
    virtual ~ResponseDelegate() = default;
    virtual void on_response(const Call &, const Response &) {}
    virtual void on_data(const Call &, std::string_view) {}
    virtual void on_writable(const Call &) {
        throw Error(FULMAR_ERROR_BODY, "a streamed body needs on_writable");
    }
    virtual void on_done(const Call &, const Outcome &) {}
    virtual void on_failed(const Call &, const Outcome &) {}
    virtual void on_cancelled(const Call &, const Outcome &) {}
};

// Copies are one context. When the last copy and the last Client go, it closes as
// fulmar_client_free does.
class Context {
public:
    explicit Context(const Params &params) {
        using detail::check, detail::text;
        std::unique_ptr<fulmar_options, detail::Deleter<fulmar_options_free>> owner(
            fulmar_options_new());
        auto *options = owner.get();
        check(fulmar_options_set_mode(options, params.mode));
        check(fulmar_options_set_controller(options, text(params.controller)));
        check(fulmar_options_set_network(options, params.network, text(params.network_identity)));
        for (auto &[host, port, mode] : params.origins)
            check(fulmar_options_set_origin_mode(options, text(host), port, mode));
        for (auto &[host, port, ip] : params.addresses)
            check(fulmar_options_add_address(options, text(host), port, text(ip)));
        if (!params.state_dir.empty())
            check(fulmar_options_set_state_dir(options, text(params.state_dir)));
        if (auto &roots = params.roots)
            check(fulmar_options_add_roots(options, roots->data(), roots->size()));
        if (params.policy) check(fulmar_options_set_policy(options, text(*params.policy)));
        if (auto &limit = params.connect_timeout)
            check(fulmar_options_set_connect_timeout(options, detail::millis(*limit)));
        check(fulmar_options_set_edges_only(options, params.edges_only));
        if (auto &idle = params.idle)
            check(fulmar_options_set_idle_connections(options, detail::millis(idle->timeout),
                                                      idle->count));
        if (!params.qlog_dir.empty())
            check(fulmar_options_set_qlog_dir(options, text(params.qlog_dir)));
        if (!params.key_log.empty())
            check(fulmar_options_set_key_log(options, text(params.key_log)));
        if (auto &relay = params.relay) {
            std::vector<const char *> hosts;
            for (auto &host : relay->hosts) hosts.push_back(text(host));
            check(fulmar_options_set_relay(options, text(relay->url), hosts.data(), hosts.size(),
                                           relay->token ? text(*relay->token) : nullptr));
        }
        if (auto &link = params.metered)
            check(fulmar_options_set_multipath(options, link->mode, text(link->interface_name),
                                               link->budget));
        if (auto &cache = params.cache)
            check(fulmar_options_set_cache(options, cache->dir.empty() ? nullptr : text(cache->dir),
                                           cache->capacity));
        if (params.verifier) hook(fulmar_options_set_verifier, options, verify, params.verifier);
        if (params.on_record) hook(fulmar_options_on_record, options, listen, params.on_record);
        if (params.on_warning) hook(fulmar_options_on_warning, options, listen, params.on_warning);
        if (params.on_measure)
            hook(fulmar_options_use_host_stack, options, measure, params.on_measure);
        else if (params.use_host_stack)
            check(fulmar_options_use_host_stack(options, nullptr, nullptr, nullptr));

        fulmar_client *client = nullptr;
        check(fulmar_client_new(options, &client));
        handle_.reset(client, fulmar_client_free);
    }

    void cancel_all() const { detail::check(fulmar_client_cancel_all(get())); }
    void clear_cache() const { detail::check(fulmar_client_clear_cache(get())); }
    void warm_start() const { detail::check(fulmar_client_warm_start(get())); }
    void evict_connections() const { detail::check(fulmar_client_evict_connections(get())); }
    void set_enabled(bool on) const { detail::check(fulmar_client_set_enabled(get(), on)); }
    void set_data_saver(bool on) const { detail::check(fulmar_client_set_data_saver(get(), on)); }
    void set_policy(const std::string &json) const {
        detail::check(fulmar_client_set_policy(get(), detail::text(json)));
    }
    void preconnect(const std::string &url) const {
        detail::check(fulmar_client_preconnect(get(), detail::text(url)));
    }
    void network_changed(fulmar_network kind, const std::string &identity = {}) const {
        detail::check(fulmar_client_network_changed(get(), kind, detail::text(identity)));
    }
    uint64_t metered_bytes() const {
        uint64_t bytes = 0;
        detail::check(fulmar_client_metered_bytes(get(), &bytes));
        return bytes;
    }
    fulmar_local_proxy local_proxy() const {
        fulmar_local_proxy proxy{};
        detail::check(fulmar_client_local_proxy(get(), &proxy));
        return proxy;
    }
    fulmar_off why_off(const std::string &host) const {
        fulmar_off why = FULMAR_OFF_NONE;
        detail::check(fulmar_client_why_off(get(), detail::text(host), &why));
        return why;
    }

    fulmar_client *get() const noexcept { return handle_.get(); }

private:
    template <class Set, class Thunk, class Function>
    static void hook(Set set, fulmar_options *options, Thunk thunk, const Function &function) {
        detail::check(set(options, thunk, new Function(function), detail::destroy<Function>));
    }

    static const char *verify(void *user, const char *host, const fulmar_span *chain,
                              size_t count) noexcept {
        thread_local std::string reason;
        try {
            std::vector<std::string_view> views;
            for (size_t i = 0; i < count; i++)
                views.emplace_back(reinterpret_cast<const char *>(chain[i].data), chain[i].size);
            (*static_cast<Params::Verifier *>(user))(host, views);
            return nullptr;
        } catch (const std::exception &error) {
            return (reason = error.what()).c_str();
        } catch (...) {
            return "the verifier refused it";
        }
    }

    // A listener's exception has no one to go to.
    static void listen(void *user, const char *line) noexcept try {
        (*static_cast<Params::Listener *>(user))(line);
    } catch (...) {
    }

    static void measure(void *user, fulmar_handover *handover) noexcept try {
        (*static_cast<std::function<void(Handover)> *>(user))(Handover(handover));
    } catch (...) {
    }

    std::shared_ptr<fulmar_client> handle_;
};

namespace detail {

inline std::optional<Record> copy(const fulmar_record *r) {
    if (!r) return std::nullopt;
    auto span = [](int64_t us) { return us < 0 ? Record::Span() : std::chrono::microseconds(us); };
    return Record{r->arm,
                  r->why,
                  r->status < 0 ? std::optional<uint16_t>() : static_cast<uint16_t>(r->status),
                  r->attempts,
                  r->bytes_sent,
                  r->bytes_received,
                  span(r->dns_us),
                  span(r->handshake_us),
                  span(r->first_byte_us),
                  span(r->last_byte_us),
                  span(r->rtt_us),
                  r->relayed};
}

// A started request's user_data, which its last callback deletes.
struct State {
    Call call;
    std::shared_ptr<ResponseDelegate> delegate;
    std::optional<Error> thrown;

    template <class Body> static void event(void *user, Body body) noexcept {
        auto &state = *static_cast<State *>(user);
        try {
            return body(*state.delegate, state.call);
        } catch (const Error &error) {
            state.thrown = error;
        } catch (const std::exception &error) {
            state.thrown = Error(FULMAR_ERROR_INTERNAL, error.what());
        } catch (...) {
            state.thrown = Error(FULMAR_ERROR_INTERNAL, "the delegate threw");
        }
        state.call.cancel();
    }

    static void on_response(void *user, fulmar_request *, const fulmar_response *r) noexcept {
        event(user, [r](auto &delegate, auto &call) {
            delegate.on_response(call, {r->status, r->protocol, r->from_cache, r->url,
                                        copy(r->headers, r->header_count)});
        });
    }

    static void on_data(void *user, fulmar_request *, const uint8_t *data, size_t size) noexcept {
        std::string_view bytes(reinterpret_cast<const char *>(data), size);
        event(user, [bytes](auto &delegate, auto &call) { delegate.on_data(call, bytes); });
    }

    static void on_writable(void *user, fulmar_request *) noexcept {
        event(user, [](auto &delegate, auto &call) { delegate.on_writable(call); });
    }

    static void on_end(void *user, fulmar_request *, const fulmar_outcome *o) noexcept {
        std::unique_ptr<State> state(static_cast<State *>(user));
        event(user, [o, &thrown = state->thrown](auto &delegate, auto &call) {
            Outcome outcome{thrown ? thrown->code() : o->error,
                            thrown ? thrown->what() : o->message,
                            o->protocol,
                            o->zero_rtt,
                            o->record ? o->record : "",
                            copy(o->trailers, o->trailer_count),
                            copy(o->fields)};
            if (thrown) return delegate.on_failed(call, outcome);
            if (o->error == FULMAR_OK) return delegate.on_done(call, outcome);
            if (o->error == FULMAR_ERROR_CANCELLED) return delegate.on_cancelled(call, outcome);
            delegate.on_failed(call, outcome);
        });
    }
};

struct Collector : ResponseDelegate {
    size_t limit = 0;
    Fetched fetched;
    std::promise<Fetched> promise;

    void on_response(const Call &, const Response &response) override {
        fetched.response = response;
    }
    void on_data(const Call &, std::string_view bytes) override {
        if (bytes.size() > limit - fetched.body.size())
            throw Error(FULMAR_ERROR_INVALID,
                        "the body is longer than " + std::to_string(limit) + " bytes");
        fetched.body += bytes;
    }
    void on_done(const Call &, const Outcome &outcome) override {
        fetched.outcome = outcome;
        promise.set_value(std::move(fetched));
    }
    void on_failed(const Call &, const Outcome &outcome) override {
        promise.set_exception(std::make_exception_ptr(Error(outcome.error, outcome.message)));
    }
    void on_cancelled(const Call &call, const Outcome &outcome) override {
        on_failed(call, outcome);
    }
};

} // namespace detail

// Sends requests through a Context. Destroying it cancels its own requests, and no others.
class Client {
public:
    explicit Client(Context context) : context_(std::move(context)) {}
    Client(const Client &) = delete;
    Client &operator=(const Client &) = delete;
    ~Client() { cancel_all(); }

    Transfer send(const Request &request, std::shared_ptr<ResponseDelegate> delegate) {
        using detail::State;
        static constexpr fulmar_callbacks callbacks = {
            sizeof(fulmar_callbacks),
            State::on_response,
            State::on_data,
            State::on_writable,
            State::on_end,
            State::on_end,
            State::on_end,
        };
        if (!delegate) throw Error(FULMAR_ERROR_INVALID, "the delegate is null");
        Call call = prepare(request);
        remember(call);
        std::unique_ptr<State> state(new State{call, std::move(delegate), {}});
        detail::check(fulmar_request_start(call.handle_.get(), &callbacks, state.get()));
        state.release();
        return Transfer(std::move(call));
    }

    // The whole response, of at most `limit` bytes, or a fulmar::Error. Don't wait for it in a
    // delegate, whose thread has to produce it.
    std::future<Fetched> fetch(const Request &request, size_t limit = 64 << 20) {
        auto collector = std::make_shared<detail::Collector>();
        collector->limit = limit;
        auto future = collector->promise.get_future();
        send(request, std::move(collector)).detach();
        return future;
    }

    void cancel_all() noexcept {
        std::lock_guard lock(mutex_);
        for (auto &request : requests_)
            if (auto handle = request.lock()) fulmar_request_cancel(handle.get());
    }

    const Context &context() const noexcept { return context_; }

private:
    Call prepare(const Request &from) const {
        using detail::check, detail::millis, detail::text;
        fulmar_request *request = nullptr;
        check(fulmar_request_new(context_.get(), text(from.method), text(from.url), &request));
        Call call;
        call.handle_.reset(request, fulmar_request_free);
        if (from.body && from.stream_length)
            throw Error(FULMAR_ERROR_INVALID, "the request has two bodies");
        for (auto &[name, value] : from.headers)
            check(fulmar_request_add_header(request, text(name), text(value)));
        for (auto &[name, value] : from.tags)
            check(fulmar_request_add_tag(request, text(name), text(value)));
        if (from.body)
            check(fulmar_request_set_body(request, from.body->data(), from.body->size()));
        if (from.stream_length) check(fulmar_request_set_body_stream(request, *from.stream_length));
        if (from.timeout) check(fulmar_request_set_timeout(request, millis(*from.timeout)));
        if (from.stall_timeout)
            check(fulmar_request_set_stall_timeout(request, millis(*from.stall_timeout)));
        if (from.max_redirects)
            check(fulmar_request_set_max_redirects(request, *from.max_redirects));
        check(fulmar_request_set_retry(request, from.retry));
        check(fulmar_request_set_tcp_only(request, from.tcp_only));
        if (from.urgency)
            check(fulmar_request_set_priority(request, *from.urgency, from.incremental));
        return call;
    }

    // Sweeping only when full, and then leaving as much room again, keeps the cost constant.
    void remember(const Call &call) {
        std::lock_guard lock(mutex_);
        if (requests_.size() == requests_.capacity()) {
            auto over = [](auto &request) { return request.expired(); };
            requests_.erase(std::remove_if(requests_.begin(), requests_.end(), over),
                            requests_.end());
            requests_.reserve(2 * requests_.size());
        }
        requests_.push_back(call.handle_);
    }

    Context context_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<fulmar_request>> requests_;
};

} // namespace fulmar

#endif
