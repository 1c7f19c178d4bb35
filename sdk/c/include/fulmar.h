// Fulmar's C interface. docs/c.md is its manual.
//
// Text is UTF-8 and ends with a NUL. The library copies what it is given before it returns, and
// what it passes to a callback lasts until that callback returns. A pointer may be NULL only where
// that is said, and a NULL elsewhere gives FULMAR_ERROR_INVALID.
//
// Any thread may call any function, from inside a request's callback too. Each client has one
// thread, which does its networking and calls its requests' callbacks, so they must not block.

#ifndef FULMAR_H
#define FULMAR_H

// Generated from crates/ffi by `FULMAR_UPDATE=1 cargo test -p fulmar-ffi`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FULMAR_OK FULMAR_ERROR_NONE

// A part of the library that a build may lack.
typedef enum {
    // HTTP/2 and HTTP/1.1 of its own, gzip, and the system's trust roots.
    FULMAR_FEATURE_TCP,
    // The HTTP cache.
    FULMAR_FEATURE_CACHE,
} fulmar_feature;

// What went wrong. Later versions may add codes at the end.
typedef enum {
    // Success, also named FULMAR_OK.
    FULMAR_ERROR_NONE,
    // An argument is wrong: a null pointer, bad UTF-8, a URL, a header or a document.
    FULMAR_ERROR_INVALID,
    // The call came at the wrong time, such as a header for a request that has started.
    FULMAR_ERROR_STATE,
    // This build lacks the feature.
    FULMAR_ERROR_UNSUPPORTED,
    // The system refused a thread, a file or a folder.
    FULMAR_ERROR_SYSTEM,
    // A fault in the library, which was contained.
    FULMAR_ERROR_INTERNAL,
    // The client has been freed.
    FULMAR_ERROR_CLOSED,
    // The request was cancelled.
    FULMAR_ERROR_CANCELLED,
    // The host's own stack is to send it: see fulmar_request_take_handover.
    FULMAR_ERROR_NEEDS_TCP,
    // The host name gave no address.
    FULMAR_ERROR_DNS,
    // The server refused the connection, or can't be reached.
    FULMAR_ERROR_CONNECT,
    // The server did not answer a handshake in time.
    FULMAR_ERROR_CONNECT_TIMEOUT,
    // The server's certificate was not accepted.
    FULMAR_ERROR_CERTIFICATE,
    // Any other failure of TLS.
    FULMAR_ERROR_TLS,
    // One of the request's time limits ran out.
    FULMAR_ERROR_TIMEOUT,
    // The server kept saying that it had not processed the request.
    FULMAR_ERROR_REFUSED,
    // The connection ended or went silent. The server may have processed the request.
    FULMAR_ERROR_CONNECTION_LOST,
    // The server abandoned the response.
    FULMAR_ERROR_RESET,
    // The server broke the protocol.
    FULMAR_ERROR_PROTOCOL,
    // The transfer broke, and the server no longer has the same version of the body.
    FULMAR_ERROR_CHANGED,
    // Too many redirects, or one that leads nowhere.
    FULMAR_ERROR_REDIRECT,
    // The response's content coding is damaged.
    FULMAR_ERROR_DECODE,
    // The upload does not have the length that was stated.
    FULMAR_ERROR_BODY,
} fulmar_error;

// How the device is attached.
typedef enum {
    FULMAR_NETWORK_UNKNOWN,
    FULMAR_NETWORK_WIFI,
    FULMAR_NETWORK_CELLULAR,
    FULMAR_NETWORK_ETHERNET,
    FULMAR_NETWORK_VPN,
} fulmar_network;

// Why no request to a host may use HTTP/3, whatever its mode. Later versions may add reasons.
typedef enum {
    // It is not off.
    FULMAR_OFF_NONE,
    // fulmar_client_set_enabled switched it off.
    FULMAR_OFF_DISABLED,
    // The policy says "kill".
    FULMAR_OFF_KILLED,
    // The policy puts this install in the "tcp" arm, for this host and network.
    FULMAR_OFF_TCP_ARM,
} fulmar_off;

// What carried a response.
typedef enum {
    // Nothing did: there is no response, or it came from the cache.
    FULMAR_PROTOCOL_NONE,
    // HTTP/1.1 or 1.0.
    FULMAR_PROTOCOL_HTTP1,
    // HTTP/2.
    FULMAR_PROTOCOL_HTTP2,
    // HTTP/3.
    FULMAR_PROTOCOL_HTTP3,
} fulmar_protocol;

// Which protocols an origin is reached by.
typedef enum {
    // TCP until Alt-Svc or stored state says that HTTP/3 is there. The default.
    FULMAR_MODE_DISCOVER,
    // HTTP/3 at once, raced against TCP, with fallback.
    FULMAR_MODE_HTTP3,
    // HTTP/3, with HTTP/2 and HTTP/1.1 off.
    FULMAR_MODE_HTTP3_ONLY,
    // HTTP/2 or HTTP/1.1, with HTTP/3 off.
    FULMAR_MODE_TCP_ONLY,
} fulmar_mode;

// How a metered link, such as cellular, is used beside the preferred one.
typedef enum {
    // Only while the preferred one has failed.
    FULMAR_MULTIPATH_HANDOVER,
    // Also for whatever is overdue on it.
    FULMAR_MULTIPATH_INTERACTIVE,
    // Both at once, wherever that is quicker.
    FULMAR_MULTIPATH_AGGREGATE,
} fulmar_multipath;

// When a request is sent again after its connection was lost, though the server may have
// processed it. A streamed body never is.
typedef enum {
    // If its method is idempotent. The default.
    FULMAR_RETRY_IF_IDEMPOTENT,
    // Also if nothing came from the server after it left over HTTP/3, as after a restart.
    FULMAR_RETRY_IF_UNACKNOWLEDGED,
    // Whatever its method.
    FULMAR_RETRY_ALWAYS,
} fulmar_retry;

// Connections, what has been learnt about origins, and one thread. Make one for the whole app.
typedef struct fulmar_client fulmar_client;

// A request that the host's own stack is to send. The host says how it goes, so that discovery,
// switching and records cover TCP too. Redirects and timeouts are the host's from here on.
//
// Use it from one thread at a time. It may outlive its request and its client. While it is
// resuming, an error from any call must fail the transfer; otherwise errors can be ignored.
typedef struct fulmar_handover fulmar_handover;

// Settings from which any number of clients can be made.
typedef struct fulmar_options fulmar_options;

// One request and its response. It can be started once.
typedef struct fulmar_request fulmar_request;

// An HTTP proxy on 127.0.0.1 that takes CONNECT.
typedef struct {
    uint16_t port;
    // What it asks for, since other apps can reach loopback: as the password of Basic, with any
    // user name, or as a Bearer token. It lasts as long as the client.
    const char *secret;
} fulmar_local_proxy;

// One header line. Names from the library are in lower case. A server's value need not be UTF-8.
typedef struct {
    const char *name;
    const char *value;
} fulmar_header;

// What the host is to send. Later versions may add fields at the end.
typedef struct {
    // After a redirect, method, URL and headers are not the original ones. The body is the
    // original's if the method is, and a streamed one has not been asked for.
    const char *method;
    const char *url;
    const fulmar_header *headers;
    size_t header_count;
    // Whether it asks for the rest of a body whose start on_data delivered. If so, its response
    // must not be decoded, cached or shown: its bytes continue that body.
    bool resuming;
    // Why TCP, as in the record's "why".
    const char *why;
} fulmar_resend;

// Some bytes.
typedef struct {
    const uint8_t *data;
    size_t size;
} fulmar_span;

// Judges a server's certificates (DER, its own first). It must check the name as well as the
// trust. It returns NULL to accept them, or a reason, which is copied as soon as it has
// returned. It must not call the library.
typedef const char *(*fulmar_verify_fn)(void *user_data,
                                        const char *host,
                                        const fulmar_span *chain,
                                        size_t count);

// Called once with a hook's `user_data`, on any thread, when the hook will never be called again:
// after its options, and the clients and handovers made from them, are gone. It is also called if
// setting the hook fails. It may be NULL.
typedef void (*fulmar_release_fn)(void *user_data);

// Takes a request whose only purpose is to measure TCP beside a slow HTTP/3. Send it past all
// caches, report as for any handover, and throw the bytes away. It runs on the client's thread.
typedef void (*fulmar_measure_fn)(void *user_data, fulmar_handover *handover);

// Takes one line of text, on any thread. It must not call the library.
typedef void (*fulmar_text_fn)(void *user_data, const char *line);

// A response's head. Later versions may add fields at the end.
typedef struct {
    uint16_t status;
    fulmar_protocol protocol;
    // Whether the body comes from the cache. `protocol` then tells whether the server was asked.
    bool from_cache;
    // The URL, after any redirects.
    const char *url;
    const fulmar_header *headers;
    size_t header_count;
} fulmar_response;

// The main fields of a request's record. A figure is -1 where it is unknown. Later versions may
// add fields at the end.
typedef struct {
    // "tcp", "http3", "http3-no-repair" or "http3-no-relay".
    const char *arm;
    // Why it went by its protocol, such as "alt-svc" or "h3-broken". Empty if it was never sent.
    const char *why;
    int32_t status;
    // How many times it, or a request for the rest of its body, was sent.
    uint32_t attempts;
    // Body bytes, before decoding.
    uint64_t bytes_sent;
    uint64_t bytes_received;
    // The lookup and the handshake, if it waited for a new connection.
    int64_t dns_us;
    int64_t handshake_us;
    // From the start to the response's head, and to the end.
    int64_t first_byte_us;
    int64_t last_byte_us;
    // The round trip at the end. Only for HTTP/3 and the relay.
    int64_t rtt_us;
    // Whether it went through the relay.
    bool relayed;
    // What its connection moved on the metered link since that connection's last record.
    uint64_t metered_bytes;
} fulmar_record;

// How a request ended. Later versions may add fields at the end.
typedef struct {
    // FULMAR_OK in on_done, and only there.
    fulmar_error error;
    // One line that names the cause. Empty in on_done.
    const char *message;
    // What carried the last byte.
    fulmar_protocol protocol;
    // Whether the request went in 0-RTT.
    bool zero_rtt;
    // The request's record, as one line of JSON. NULL if it never went to the network.
    const char *record;
    const fulmar_header *trailers;
    size_t trailer_count;
    // The record's main fields. NULL when `record` is.
    const fulmar_record *fields;
} fulmar_outcome;

// A request's callbacks. Each may be NULL, but a streamed upload needs on_writable.
//
// They come one at a time, on the client's thread: on_response at most once, then on_data any
// number of times, then exactly one of on_done, on_failed and on_cancelled. Nothing follows that
// one, so it is the place to let go of `user_data`. They must not throw or longjmp.
typedef struct {
    // Set it to sizeof(fulmar_callbacks), so that later versions can add callbacks.
    size_t size;
    // The head has come. Any status is success.
    void (*on_response)(void *user_data, fulmar_request *request, const fulmar_response *response);
    // The body's next bytes, never none.
    void (*on_data)(void *user_data, fulmar_request *request, const uint8_t *data, size_t size);
    // The upload has room. Answer with one fulmar_request_write, now or later.
    void (*on_writable)(void *user_data, fulmar_request *request);
    // The body was whole.
    void (*on_done)(void *user_data, fulmar_request *request, const fulmar_outcome *outcome);
    // It failed, perhaps after a part of the body.
    void (*on_failed)(void *user_data, fulmar_request *request, const fulmar_outcome *outcome);
    // It was cancelled or freed, or its client was freed.
    void (*on_cancelled)(void *user_data, fulmar_request *request, const fulmar_outcome *outcome);
} fulmar_callbacks;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". The text is static.
const char *fulmar_version(void);

// Whether this build has `feature`. Every build exports every function.
bool fulmar_has_feature(fulmar_feature feature);

// Makes a client and starts its thread. It reads the state and cache folders.
fulmar_error fulmar_client_new(fulmar_options *options, fulmar_client **out);

// Cancels the client's requests, closes its connections, writes its state and frees it. NULL is
// ignored. The requests' handles stay valid, and must still be freed.
//
// It waits until the last callback has returned, so hold no lock that a callback takes. From one
// of the client's own callbacks it returns at once, and the rest happens afterwards.
void fulmar_client_free(fulmar_client *client);

// Cancels every request that has started.
fulmar_error fulmar_client_cancel_all(fulmar_client *client);

// Says that the device is on another network, or has a new address. Transfers move over to it.
// `identity` is any text that tells this network from others of its kind, and may be empty. Only
// a hash of it is kept.
fulmar_error fulmar_client_network_changed(fulmar_client *client,
                                           fulmar_network kind,
                                           const char *identity);

// While off, every later request goes over TCP, whatever the mode and the policy say.
fulmar_error fulmar_client_set_enabled(fulmar_client *client, bool enabled);

// While on, later requests spend no bytes on copies and repair.
fulmar_error fulmar_client_set_data_saver(fulmar_client *client, bool on);

// Says that the system saves data on the metered link alone, which allows only handover.
fulmar_error fulmar_client_set_metered_data_saver(fulmar_client *client, bool on);

// Changes the most that fulmar_client_metered_bytes may come to.
fulmar_error fulmar_client_set_metered_budget(fulmar_client *client, uint64_t bytes);

// Gives the bytes that have crossed the metered link, both ways and with headers.
fulmar_error fulmar_client_metered_bytes(fulmar_client *client, uint64_t *out);

// Replaces the policy from the next request on. A bad document is refused, and the old one stays.
// With a state folder it blocks while the document is written.
fulmar_error fulmar_client_set_policy(fulmar_client *client, const char *json);

// Says why HTTP/3 is off for `host`, if it is. A record's `why` has the reason for one request.
fulmar_error fulmar_client_why_off(fulmar_client *client, const char *host, fulmar_off *out);

// Connects over HTTP/3 to the first four origins that the last launch used, and notes this
// launch's for the next. Call it once, early, and after any switch has been set. It needs a state
// folder, and blocks while it reads one small file.
fulmar_error fulmar_client_warm_start(fulmar_client *client);

// For a logout: closes each connection once its requests are over, and forgets session tickets,
// address tokens and the warm start. The cache stays. It blocks while a file is deleted.
fulmar_error fulmar_client_evict_connections(fulmar_client *client);

// Starts to open the connection that a request to `url` would use.
fulmar_error fulmar_client_preconnect(fulmar_client *client, const char *url);

// Listens on loopback as an HTTP proxy, for stacks that take a proxy and nothing else. It leads
// through the relay where that serves, and directly elsewhere. Each call gives the same proxy, which
// ends with the client. It needs fulmar_options_set_relay.
fulmar_error fulmar_client_local_proxy(fulmar_client *client,
                                       fulmar_local_proxy *out);

// Empties the cache, if there is one. It blocks while the files are deleted.
fulmar_error fulmar_client_clear_cache(fulmar_client *client);

// One line on why this thread's latest call failed. It lasts until the thread's next failure.
const char *fulmar_last_error(void);

// What to send. It lasts as long as the handover. NULL gives NULL.
const fulmar_resend *fulmar_handover_resend(const fulmar_handover *handover);

// Reports the response's head as it came off the wire. `skip`, which may be NULL unless resuming,
// gets the number of bytes to drop, unreported, from the start of the body.
// FULMAR_PROTOCOL_NONE, from a stack that does not tell, is recorded as HTTP/2.
fulmar_error fulmar_handover_response(fulmar_handover *handover,
                                      fulmar_protocol protocol,
                                      uint16_t status,
                                      const fulmar_header *headers,
                                      size_t header_count,
                                      uint64_t *skip);

// Says that the host is about to wait for body bytes. Only time spent so counts towards TCP's rate.
fulmar_error fulmar_handover_waiting(fulmar_handover *handover);

// Reports that many more bytes of the body, counted before decoding.
fulmar_error fulmar_handover_received(fulmar_handover *handover, uint64_t size);

// Reports the end, with FULMAR_OK or the nearest code for what went wrong, and frees the handover.
// It returns an error if a body that was said to be whole is not.
fulmar_error fulmar_handover_end(fulmar_handover *handover, fulmar_error error);

// A protocol's name in records: "h3", "h2", "http/1.1", or "" for any other. The text is static.
const char *fulmar_protocol_name(fulmar_protocol protocol);

// Makes the default options. Roots, hosts and the policy are checked by fulmar_client_new.
fulmar_options *fulmar_options_new(void);

// Frees options, which their clients don't need. NULL is ignored.
void fulmar_options_free(fulmar_options *options);

// Sets the mode of origins that have none of their own.
fulmar_error fulmar_options_set_mode(fulmar_options *options, fulmar_mode mode);

// Sets the mode of https://host:port. FULMAR_MODE_HTTP3 is a hint that it speaks HTTP/3.
fulmar_error fulmar_options_set_origin_mode(fulmar_options *options,
                                            const char *host,
                                            uint16_t port,
                                            fulmar_mode mode);

// Keeps HTTP/3 for Fulmar edges, and leaves every other server to TCP unless its mode is
// FULMAR_MODE_HTTP3_ONLY. Finding one out takes a handshake, which carries no request.
fulmar_error fulmar_options_set_edges_only(fulmar_options *options, bool on);

// Reaches `count` hosts through the edge at `url`, which is https://HOST or https://HOST:PORT,
// unless they are hinted or known to be Fulmar edges. Each is a name, "*." and a name for all below
// that, or "*" for all. They are reached directly whenever the relay fails or proves slower.
// `token` may be NULL. A host's own stack must send each handover whose `why` is "relay" through
// fulmar_client_local_proxy.
fulmar_error fulmar_options_set_relay(fulmar_options *options,
                                      const char *url,
                                      const char *const *hosts,
                                      size_t count,
                                      const char *token);

// Binds the library's own sockets to an interface's name, or to one of the device's addresses.
fulmar_error fulmar_options_set_interface(fulmar_options *options,
                                          const char *interface_name);

// Gives each client a second link, by its interface's name or address, on which it may move `budget`
// bytes. It is never used while the network is cellular or a VPN.
fulmar_error fulmar_options_set_multipath(fulmar_options *options,
                                          fulmar_multipath mode,
                                          const char *interface_name,
                                          uint64_t budget);

// Uses the IP `address` for `host` at `port`, with no lookup. Repeat it for more addresses.
fulmar_error fulmar_options_add_address(fulmar_options *options,
                                        const char *host,
                                        uint16_t port,
                                        const char *address);

// Keeps what the client learns, its install ID and its policy in this folder. Without it nothing
// is stored.
fulmar_error fulmar_options_set_state_dir(fulmar_options *options, const char *path);

// For debugging: writes a qlog of each HTTP/3 connection into this folder, up to 256 MiB for each
// client. fulmar_client_new makes the folder.
fulmar_error fulmar_options_set_qlog_dir(fulmar_options *options, const char *path);

// For debugging: appends each connection's TLS secrets to this file, until it has 16 MiB. Whoever
// has them can read the traffic. fulmar_client_new opens it, and makes it private to its owner.
fulmar_error fulmar_options_set_key_log(fulmar_options *options, const char *path);

// Trusts these roots, and no longer the system's: any number in PEM, or one in DER. A build
// without FULMAR_FEATURE_TCP has no roots of its own, and needs this or a verifier.
fulmar_error fulmar_options_add_roots(fulmar_options *options, const void *data, size_t size);

// Lets the host judge certificates, in each handshake and before each resumption. Roots are then
// not used. `verify` runs on the client's thread, so every transfer waits for it.
fulmar_error fulmar_options_set_verifier(fulmar_options *options,
                                         fulmar_verify_fn verify,
                                         void *user_data,
                                         fulmar_release_fn release);

// The same for a `verify` that may be slow. It runs on other threads, several at once, and only
// its own connection waits. One that is running may outlast fulmar_client_free.
fulmar_error fulmar_options_set_blocking_verifier(fulmar_options *options,
                                                  fulmar_verify_fn verify,
                                                  void *user_data,
                                                  fulmar_release_fn release);

// Picks the congestion controller for uploads: "goodput" (the default), "cubic", "newreno" or
// "bbr".
fulmar_error fulmar_options_set_controller(fulmar_options *options, const char *name);

// Sets the policy that holds until fulmar_client_set_policy sets one, now or in an earlier run.
fulmar_error fulmar_options_set_policy(fulmar_options *options, const char *json);

// Names the network at the start, as fulmar_client_network_changed does later.
fulmar_error fulmar_options_set_network(fulmar_options *options,
                                        fulmar_network kind,
                                        const char *identity);

// Sets the time for a name lookup and a handshake together, which is 20 s by default.
fulmar_error fulmar_options_set_connect_timeout(fulmar_options *options,
                                                uint32_t milliseconds);

// Sets how long an unused connection is kept, and how many of them. The defaults are 35 s and 16.
// HTTP/3 ends after 30 s at most.
fulmar_error fulmar_options_set_idle_connections(fulmar_options *options,
                                                 uint32_t milliseconds,
                                                 size_t count);

// Turns on an HTTP cache of at most `capacity` bytes, in the folder `path`, or in memory if that
// is NULL. One client at a time can use a folder. It needs FULMAR_FEATURE_CACHE.
fulmar_error fulmar_options_set_cache(fulmar_options *options,
                                      const char *path,
                                      uint64_t capacity);

// Makes the host's own HTTP stack the TCP leg, as it always is without FULMAR_FEATURE_TCP.
// `measure` may be NULL, and then a slow HTTP/3 is never given up for being slow.
fulmar_error fulmar_options_use_host_stack(fulmar_options *options,
                                           fulmar_measure_fn measure,
                                           void *user_data,
                                           fulmar_release_fn release);

// Adds a listener for every record, as JSON: each redirect's and each handover's too.
fulmar_error fulmar_options_on_record(fulmar_options *options,
                                      fulmar_text_fn listener,
                                      void *user_data,
                                      fulmar_release_fn release);

// Sets the listener for trouble with the state folder or the relay, which never fails a request.
fulmar_error fulmar_options_on_warning(fulmar_options *options,
                                       fulmar_text_fn listener,
                                       void *user_data,
                                       fulmar_release_fn release);

// Makes a request for an absolute https or http `url`. Nothing is sent until it is started.
fulmar_error fulmar_request_new(fulmar_client *client,
                                const char *method,
                                const char *url,
                                fulmar_request **out);

// Cancels the request if it is running, and gives up the handle. NULL is ignored. It never waits:
// a started request still gets its last callback, whose `request` is valid for that call.
void fulmar_request_free(fulmar_request *request);

// Adds a header line, up to 1,024 of them. A name may repeat.
fulmar_error fulmar_request_add_header(fulmar_request *request,
                                       const char *name,
                                       const char *value);

// Sets the whole body, which can be sent again after a redirect or a refusal.
fulmar_error fulmar_request_set_body(fulmar_request *request, const void *data, size_t size);

// Streams a body of `length` bytes, or of unknown length if that is negative. Its pieces are
// asked for by on_writable, and not before a connection is ready. It is sent at most once.
fulmar_error fulmar_request_set_body_stream(fulmar_request *request, int64_t length);

// Limits the time from the start to the last byte. The default, 0, is no limit.
fulmar_error fulmar_request_set_timeout(fulmar_request *request, uint32_t milliseconds);

// Limits a wait with nothing sent or received. The default is 60 s, and 0 is no limit.
fulmar_error fulmar_request_set_stall_timeout(fulmar_request *request, uint32_t milliseconds);

// Sets how many redirects to follow. The default is 20. With 0 a redirect is a response.
fulmar_error fulmar_request_set_max_redirects(fulmar_request *request, uint32_t limit);

// Sets when it may be sent again after a lost connection.
fulmar_error fulmar_request_set_retry(fulmar_request *request, fulmar_retry when);

// Keeps the request and its redirects off HTTP/3, whatever the mode.
fulmar_error fulmar_request_set_tcp_only(fulmar_request *request, bool on);

// Adds a label of the app's own to the request's record.
fulmar_error fulmar_request_add_tag(fulmar_request *request,
                                    const char *name,
                                    const char *value);

// Sets the priority (RFC 9218). `urgency` runs from 0, the most urgent, to 7; the default is 3.
// If it was set before the start, it can be changed in flight.
fulmar_error fulmar_request_set_priority(fulmar_request *request,
                                         uint8_t urgency,
                                         bool incremental);

// Starts the request. On FULMAR_OK exactly one of on_done, on_failed and on_cancelled follows,
// perhaps before this returns. On an error no callback does. `user_data` may be NULL.
fulmar_error fulmar_request_start(fulmar_request *request,
                                  const fulmar_callbacks *callbacks,
                                  void *user_data);

// Answers on_writable with the upload's next bytes; 16 to 256 KB at a time is a good size. `last`
// ends the body, and may come with no bytes. To abandon an upload, cancel the request.
fulmar_error fulmar_request_write(fulmar_request *request,
                                  const void *data,
                                  size_t size,
                                  bool last);

// Holds back on_response, on_data and on_done until fulmar_request_resume. The server is slowed by
// flow control. A pause is no stall. A failure may be reported only after it.
fulmar_error fulmar_request_pause(fulmar_request *request);

// Ends a pause. Pauses are not counted.
fulmar_error fulmar_request_resume(fulmar_request *request);

// Cancels the request, unless it has ended. It never waits. Called from a callback, the request's
// next one is on_cancelled. From another thread, one other may be under way.
fulmar_error fulmar_request_cancel(fulmar_request *request);

// In on_failed with FULMAR_ERROR_NEEDS_TCP, gives what the host is to send. Otherwise, and the
// second time, it gives NULL. End it with fulmar_handover_end.
//
// A host may instead just send the request itself, but then the client learns nothing from it:
// it never sees an Alt-Svc header, and a body that broke off has to start again.
fulmar_handover *fulmar_request_take_handover(fulmar_request *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FULMAR_H */
