// The C interface, against real servers. It tests whichever features the library has.

#include "probe.h"

#include <glob.h>
#include <sys/stat.h>

#define REFUSED(call, code, words) (CHECK((call) == (code)), HAS(fulmar_last_error(), words))
#define INVALID(call, words) REFUSED(call, FULMAR_ERROR_INVALID, words)

static uint16_t port_of(const char *server) {
    return (uint16_t)atoi(strrchr(setting(server), ':') + 1);
}

static const char *scratch(const char *name) {
    static char path[512];
    snprintf(path, sizeof path, "%s/%s-%d", setting("TEST_SCRATCH"), name, (int)getpid());
    return path;
}

static void a_body_comes_whole_with_its_record(fulmar_client *client, const char *server) {
    probe *p = prepare(client, "GET", server, "/bytes/300000");
    OK(fulmar_request_add_tag(p->request, "screen", "a \"feed\""));
    OK(fulmar_request_set_priority(p->request, 1, false));
    start(p);
    OK(fulmar_request_set_priority(p->request, 5, true));
    expect(p, FULMAR_OK);
    CHECK(p->status == 200 && p->size == 300000 && is_pattern(p->body, p->size));
    CHECK(!strcmp(fulmar_protocol_name(p->protocol), "h3"));
    HAS(p->headers, "content-type: image/jpeg\n");
    HAS(p->record, "\"bytes_received\":300000");
    CHECK(p->fields.status == 200 && p->fields.bytes_received == 300000 && p->fields.rtt_us > 0);
    CHECK(0 < p->fields.first_byte_us && p->fields.first_byte_us <= p->fields.last_byte_us);
    HAS(p->record, "\"screen\":\"a \\\"feed\\\"\"");
    discard(p);
}

static void any_method_headers_and_body_are_sent(fulmar_client *client, const char *server) {
    probe *p = prepare(client, "REPORT", server, "/echo");
    OK(fulmar_request_add_header(p->request, "X-Test", " one "));
    OK(fulmar_request_add_header(p->request, "x-test", "two"));
    OK(fulmar_request_set_body(p->request, "a\0b", 3));
    expect(start(p), FULMAR_OK);
    CHECK(p->size == 3 && !memcmp(p->body, "a\0b", 3));
    HAS(p->headers, "seen-method: REPORT\n");
    HAS(p->headers, "seen-x-test: one, two\n");
    discard(p);
}

enum { PIECE = 251 * 100, PIECES = 12 };

static void write_piece(probe *p, int number) {
    unsigned char piece[PIECE];
    for (size_t i = 0; i < PIECE; i++) piece[i] = i % 251;
    OK(fulmar_request_write(p->request, piece, number < PIECES ? PIECE : 0, number == PIECES));
}

static void write_at_once(probe *p) {
    write_piece(p, p->writables);
    REFUSED(fulmar_request_write(p->request, "x", 1, false), FULMAR_ERROR_STATE, "on_writable");
}

static void an_upload_is_streamed(fulmar_client *client, const char *server) {
    probe *inside = prepare(client, "PUT", server, "/echo");
    probe *outside = prepare(client, "PUT", server, "/echo");
    probe *short_one = prepare(client, "PUT", server, "/echo");
    inside->in_writable = short_one->in_writable = write_at_once;
    OK(fulmar_request_set_body_stream(inside->request, PIECE * PIECES));
    OK(fulmar_request_set_body_stream(outside->request, -1));
    OK(fulmar_request_set_body_stream(short_one->request, PIECE * PIECES + 1));
    start(inside), start(outside), start(short_one);
    for (int number = 0; number <= PIECES; number++) {
        CHECK(reach(&outside->writables, number + 1) == number + 1);
        write_piece(outside, number);
    }
    expect(inside, FULMAR_OK), expect(outside, FULMAR_OK), expect(short_one, FULMAR_ERROR_BODY);
    CHECK(inside->size == PIECE * PIECES && is_pattern(inside->body, inside->size));
    CHECK(outside->size == PIECE * PIECES && is_pattern(outside->body, outside->size));
    discard(inside), discard(outside), discard(short_one);
}

static void redirects_are_followed_or_not(fulmar_client *client, const char *server) {
    probe *p = get(client, server, "/redirect/302?to=/bytes/10");
    CHECK(p->status == 200 && p->size == 10 && !strstr(p->url, "redirect"));
    discard(p);
    p = prepare(client, "GET", server, "/redirect/302?to=/bytes/10");
    OK(fulmar_request_set_max_redirects(p->request, 0));
    CHECK(expect(start(p), FULMAR_OK)->status == 302 && !strcmp(p->body, "moved"));
    discard(p);
}

static void time_limits_end_a_request(fulmar_client *client, const char *server) {
    probe *slow = prepare(client, "GET", server, "/delay/60000");
    probe *stalled = prepare(client, "GET", server, "/stall");
    OK(fulmar_request_set_timeout(slow->request, 200));
    OK(fulmar_request_set_stall_timeout(stalled->request, 300));
    start(slow), start(stalled);
    HAS(expect(slow, FULMAR_ERROR_TIMEOUT)->record, "\"error\":\"timeout\"");
    HAS(expect(stalled, FULMAR_ERROR_TIMEOUT)->message, "sent nothing");
    discard(slow), discard(stalled);
}

static void pause_once(probe *p) {
    if (!p->pieces) OK(fulmar_request_pause(p->request));
}

static void a_pause_holds_back_one_body(fulmar_client *client, const char *server) {
    probe *p = prepare(client, "GET", server, "/bytes/1000000");
    p->in_data = pause_once;
    reach(&start(p)->pieces, 1);
    discard(get(client, server, "/delay/100"));
    CHECK(reach(&p->pieces, 1) == 1 && reach(&p->ends, 0) == 0);
    OK(fulmar_client_network_changed(client, FULMAR_NETWORK_WIFI, server));
    OK(fulmar_request_resume(p->request));
    CHECK(expect(p, FULMAR_OK)->size == 1000000 && is_pattern(p->body, p->size));
    discard(p);
}

static void cancel_request(probe *p) { OK(fulmar_request_cancel(p->request)); }
static void cancel_all(probe *p) { OK(fulmar_client_cancel_all(p->client)); }
static void free_request(probe *p) { fulmar_request_free(p->request), p->request = NULL; }
static void free_client(probe *p) { fulmar_client_free(p->client), p->client = NULL; }
static void free_both(probe *p) { free_client(p), free_request(p); }
static void (*const stoppers[])(probe *) = {cancel_request, cancel_all, free_request, free_client,
                                            free_both};
enum { STOPPERS = sizeof stoppers / sizeof *stoppers };

static void released(void *counter) { count(counter); }
static void ignore(void *user, const char *line) { (void)user, (void)line; }

static void a_callback_may_cancel_and_free(const char *server) {
    enum { RESPONSE, DATA, WRITABLE, END };
    for (int i = 0; i < STOPPERS; i++) {
        for (int place = RESPONSE; place <= END; place++) {
            int gone = 0;
            fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
            OK(fulmar_options_on_record(options, ignore, &gone, released));
            probe *p = prepare(client_with(options), "POST", server, "/bytes/50000");
            void (**hooks[])(probe *) = {&p->in_response, &p->in_data, &p->in_writable, &p->in_end};
            *hooks[place] = stoppers[i];
            if (place == WRITABLE) OK(fulmar_request_set_body_stream(p->request, -1));
            expect(start(p), place == END ? FULMAR_OK : FULMAR_ERROR_CANCELLED);
            CHECK(place == END || p->pieces == (place == DATA));
            fulmar_client_free(p->client);
            CHECK(reach(&gone, 1) == 1);
            discard(p);
        }
    }
}

static void another_thread_may_cancel_and_free(const char *server) {
    for (int i = 0; i < STOPPERS; i++) {
        probe *p = prepare(client_with(trusting(FULMAR_MODE_HTTP3_ONLY)), "GET", server, "/stall");
        p->in_data = i % 2 ? pause_once : NULL;
        reach(&start(p)->pieces, 1);
        stoppers[i](p);
        CHECK(p->client || p->ends == 1);
        HAS(expect(p, FULMAR_ERROR_CANCELLED)->record, "\"error\":\"cancelled\"");
        fulmar_client_free(p->client);
        discard(p);
    }
}

static void *churn(void *client) {
    for (int i = 0; i < 25; i++) {
        probe *p = start(prepare(client, "GET", "TEST_EDGE", "/bytes/20000"));
        usleep((useconds_t)(i * i * 20));
        (i % 2 ? cancel_request : free_request)(p);
        reach(&p->ends, 1);
        CHECK_THAT(p->error == FULMAR_ERROR_CANCELLED || (!p->error && p->size == 20000),
                   p->message);
        discard(p);
    }
    return NULL;
}

static void a_cancel_that_races_the_end_gives_one_ending(void) {
    fulmar_client *client = client_with(trusting(FULMAR_MODE_HTTP3_ONLY));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, churn, client));
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    fulmar_client_free(client);
}

static const char *judge(void *verdict, const char *host, const fulmar_span *chain, size_t count) {
    CHECK(!strcmp(host, "127.0.0.1") && count == 1 && chain[0].size > 100 &&
          chain[0].data[0] == 0x30);
    return verdict;
}

static void trust_is_the_roots_or_the_verifiers(void) {
    char *verdicts[] = {NULL, "not our pin"};
    for (int round = 0; round < 4; round++) {
        int i = round % 2;
        fulmar_options *options = fulmar_options_new();
        OK(fulmar_options_set_origin_mode(options, "127.0.0.1", port_of("TEST_EDGE"),
                                          FULMAR_MODE_HTTP3_ONLY));
        if (round < 2) OK(fulmar_options_set_verifier(options, judge, verdicts[i], NULL));
        else OK(fulmar_options_set_blocking_verifier(options, judge, verdicts[i], NULL));
        probe *p = start(prepare(client_with(options), "GET", "TEST_EDGE", "/bytes/1"));
        HAS(expect(p, i ? FULMAR_ERROR_CERTIFICATE : FULMAR_OK)->message, i ? "not our pin" : "");
        free_client(p), discard(p);
    }
    char url[64];
    snprintf(url, sizeof url, "https://other.test:%d", port_of("TEST_EDGE"));
    setenv("TEST_OTHER", url, 1);
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    OK(fulmar_options_add_address(options, "other.test", port_of("TEST_EDGE"), "127.0.0.1"));
    probe *p = start(prepare(client_with(options), "GET", "TEST_OTHER", "/bytes/1"));
    HAS(expect(p, FULMAR_ERROR_CERTIFICATE)->message, "other.test");
    free_client(p), discard(p);
}

static const char *count_handshake(void *counter, const char *host, const fulmar_span *chain,
                                   size_t length) {
    count(counter);
    return judge(NULL, host, chain, length);
}

static void a_request_uses_the_preconnection(void) {
    int handshakes = 0;
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    OK(fulmar_options_set_verifier(options, count_handshake, &handshakes, NULL));
    fulmar_client *client = client_with(options);
    OK(fulmar_client_preconnect(client, setting("TEST_EDGE")));
    reach(&handshakes, 1);
    discard(get(client, "TEST_EDGE", "/bytes/1"));
    fulmar_client_free(client);
    CHECK(handshakes == 1);
}

static fulmar_options *with_host_stack(fulmar_mode mode) {
    fulmar_options *options = trusting(mode);
    if (fulmar_has_feature(FULMAR_FEATURE_TCP))
        OK(fulmar_options_use_host_stack(options, NULL, NULL, NULL));
    return options;
}

static probe *handed_over(probe *p, const char *why) {
    const char *given =
        fulmar_handover_resend(expect(start(p), FULMAR_ERROR_NEEDS_TCP)->handover)->why;
    CHECK_THAT(!strcmp(given, why), given);
    return p;
}

static void the_host_is_told_when_udp_is_blocked(void) {
    probe *p =
        prepare(client_with(with_host_stack(FULMAR_MODE_HTTP3)), "POST", "TEST_BLOCKED", "/echo");
    OK(fulmar_request_set_body_stream(p->request, -1));
    const fulmar_resend *resend = fulmar_handover_resend(handed_over(p, "tcp-won-race")->handover);
    free_client(p);
    CHECK(!strcmp(resend->method, "POST") && strstr(resend->url, "/echo") && !resend->resuming);
    CHECK(!p->writables && !p->responses);
    discard(p);
}

static void what_the_host_reports_is_learnt_and_kept(void) {
    fulmar_options *options = with_host_stack(FULMAR_MODE_DISCOVER);
    OK(fulmar_options_set_state_dir(options, scratch("state")));
    fulmar_client *client;
    OK(fulmar_client_new(options, &client));
    probe *p = handed_over(prepare(client, "GET", "TEST_EDGE", "/bytes/5"), "undiscovered");
    char value[32];
    snprintf(value, sizeof value, "h3=\":%d\"", port_of("TEST_EDGE"));
    fulmar_header headers[] = {{"Alt-Svc", value}, {"Content-Length", "5"}};
    OK(fulmar_handover_response(p->handover, FULMAR_PROTOCOL_HTTP2, 200, headers, 2, NULL));
    OK(fulmar_handover_waiting(p->handover));
    OK(fulmar_handover_received(p->handover, 5));
    OK(fulmar_handover_end(p->handover, FULMAR_OK));
    p->handover = NULL;
    free_client(p), discard(p);

    // On a busy machine TCP may win a race, but without the Alt-Svc there would be none.
    client = client_with(options);
    p = start(prepare(client, "GET", "TEST_EDGE", "/bytes/5"));
    reach(&p->ends, 1);
    HAS(p->record, p->error ? "tcp-won-race" : "alt-svc");
    discard(p);

    OK(fulmar_client_set_enabled(client, false));
    discard(handed_over(prepare(client, "GET", "TEST_EDGE", "/bytes/5"), "policy"));
    OK(fulmar_client_set_enabled(client, true));
    OK(fulmar_client_set_policy(client, "{\"version\": 1, \"kill\": true}"));
    discard(handed_over(prepare(client, "GET", "TEST_EDGE", "/bytes/5"), "policy"));
    fulmar_client_free(client);
}

// HTTP/3 must carry the start, so it is asked for again if TCP wins the race.
static probe *through_a_dying_path(fulmar_options *(*options)(fulmar_mode)) {
    for (;;) {
        probe *p = start(
            prepare(client_with(options(FULMAR_MODE_HTTP3)), "GET", "TEST_DYING", "/bytes/600000"));
        reach(&p->ends, 1);
        free_client(p);
        if (!strstr(p->record, "tcp-won-race")) return p;
        discard(p);
    }
}

static void the_host_is_asked_for_the_rest_of_a_body(void) {
    probe *p = through_a_dying_path(with_host_stack);
    const fulmar_resend *resend =
        fulmar_handover_resend(expect(p, FULMAR_ERROR_NEEDS_TCP)->handover);
    char headers[512], range[64];
    list_headers(headers, sizeof headers, resend->headers, resend->header_count);
    snprintf(range, sizeof range, "range: bytes=%zu-", p->size);
    CHECK(resend->resuming && p->size && is_pattern(p->body, p->size));
    HAS(headers, range);
    discard(p);
}

static void it_falls_back_by_itself(void) {
    probe *p = get(client_with(trusting(FULMAR_MODE_HTTP3)), "TEST_BLOCKED", "/gzip/50000");
    CHECK(p->protocol == FULMAR_PROTOCOL_HTTP2 && p->size == 50000 && is_pattern(p->body, p->size));
    free_client(p), discard(p);
    p = expect(through_a_dying_path(trusting), FULMAR_OK);
    CHECK(p->protocol == FULMAR_PROTOCOL_HTTP2 && p->size == 600000 &&
          is_pattern(p->body, p->size));
    discard(p);
}

static void expect_cached(fulmar_client *client, const char *path, const char *body, bool hit,
                          bool asked) {
    probe *p = get(client, "TEST_CADDY", path);
    CHECK_THAT(p->status == 200 && !strcmp(p->body, body), p->body);
    CHECK(p->from_cache == hit && (p->protocol == FULMAR_PROTOCOL_HTTP3) == asked &&
          !*p->record == !asked);
    discard(p);
}

static void the_cache_serves_and_revalidates(const char *folder) {
    char fresh[96], stale[96];
    snprintf(fresh, sizeof fresh, "/cached/fresh-%d-%d?control=max-age=600", (int)getpid(),
             !folder);
    snprintf(stale, sizeof stale, "/cached/stale-%d-%d?control=no-cache", (int)getpid(), !folder);
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    OK(fulmar_options_set_cache(options, folder, 4 << 20));
    fulmar_client *client, *second;
    OK(fulmar_client_new(options, &client));
    expect_cached(client, fresh, "1", false, true);
    expect_cached(client, stale, "1", false, true);
    discard(get(client, "TEST_CADDY", "/bytes/300000"));
    if (folder) {
        REFUSED(fulmar_client_new(options, &second), FULMAR_ERROR_SYSTEM, "another cache");
        fulmar_client_free(client);
        OK(fulmar_client_new(options, &client));
    }
    expect_cached(client, fresh, "1", true, false);
    expect_cached(client, stale, "1", true, true);

    probe *p = prepare(client, "GET", "TEST_CADDY", "/bytes/300000");
    OK(fulmar_request_add_header(p->request, "cache-control", "max-stale"));
    CHECK(expect(start(p), FULMAR_OK)->from_cache && p->size == 300000 &&
          is_pattern(p->body, p->size));
    discard(p);

    discard(expect(start(prepare(client, "DELETE", "TEST_CADDY", fresh)), FULMAR_OK));
    expect_cached(client, fresh, "3", false, true);
    OK(fulmar_client_clear_cache(client));
    expect_cached(client, fresh, "4", false, true);
    fulmar_client_free(client);
    fulmar_options_free(options);
}

// Without a TCP leg of its own, the library hands such a request over.
static void expect_tcp(probe *p, const char *why) {
    expect(start(p), fulmar_has_feature(FULMAR_FEATURE_TCP) ? FULMAR_OK : FULMAR_ERROR_NEEDS_TCP);
    CHECK_THAT(p->protocol != FULMAR_PROTOCOL_HTTP3 && !strcmp(p->why, why), p->record);
    discard(p);
}

static void one_request_is_kept_on_tcp_and_the_client_says_why_all_are(void) {
    fulmar_client *client = client_with(trusting(FULMAR_MODE_HTTP3_ONLY));
    probe *p = prepare(client, "GET", "TEST_EDGE", "/bytes/1");
    OK(fulmar_request_set_tcp_only(p->request, true));
    expect_tcp(p, "forced");

    fulmar_off off[3];
    OK(fulmar_client_why_off(client, "a.test", &off[0]));
    OK(fulmar_client_set_policy(client, "{\"version\": 1, \"kill\": true}"));
    OK(fulmar_client_why_off(client, "a.test", &off[1]));
    OK(fulmar_client_set_enabled(client, false));
    OK(fulmar_client_why_off(client, "a.test", &off[2]));
    CHECK(off[0] == FULMAR_OFF_NONE && off[1] == FULMAR_OFF_KILLED &&
          off[2] == FULMAR_OFF_DISABLED);
    INVALID(fulmar_client_why_off(client, "a.test", NULL), "out is NULL");
    fulmar_client_free(client);
}

// TCP may win the first races.
static void with_edges_only(const char *server, const char *why) {
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3);
    OK(fulmar_options_set_edges_only(options, true));
    fulmar_client *client = client_with(options);
    for (bool raced = true; raced;) {
        probe *p = start(prepare(client, "GET", server, "/bytes/1"));
        reach(&p->ends, 1);
        raced = !strcmp(p->why, "tcp-won-race");
        CHECK_THAT(raced || !strcmp(p->why, why), p->record);
        discard(p);
    }
    fulmar_client_free(client);
}

static bool needs_a_handshake(fulmar_client *client) {
    probe *p = get(client, "TEST_EDGE", "/bytes/1");
    bool fresh = p->fields.handshake_us >= 0;
    discard(p);
    return fresh;
}

static void a_connection_ends_when_idle_or_evicted(void) {
    fulmar_client *client = client_with(trusting(FULMAR_MODE_HTTP3_ONLY));
    CHECK(needs_a_handshake(client) && !needs_a_handshake(client));
    OK(fulmar_client_evict_connections(client));
    probe *p = get(client, "TEST_EDGE", "/bytes/1");
    CHECK(p->fields.handshake_us > 0 && !p->zero_rtt);
    discard(p);
    fulmar_client_free(client);

    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    INVALID(fulmar_options_set_idle_connections(options, 0, 1), "can't be 0");
    OK(fulmar_options_set_idle_connections(options, 1, 1));
    client = client_with(options);
    CHECK(needs_a_handshake(client));
    do usleep(20000);
    while (!needs_a_handshake(client));
    fulmar_client_free(client);
}

static size_t count_files(const char *folder, const char *names) {
    char pattern[600];
    snprintf(pattern, sizeof pattern, "%s/%s", scratch(folder), names);
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
    globfree(&found);
    return count;
}

static void a_warm_start_connects_unasked_as_the_logs_show(void) {
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    OK(fulmar_options_set_state_dir(options, scratch("warm")));
    fulmar_client *client;
    OK(fulmar_client_new(options, &client));
    OK(fulmar_client_warm_start(client));
    CHECK(needs_a_handshake(client));
    fulmar_client_free(client);

    OK(fulmar_options_set_qlog_dir(options, scratch("qlogs")));
    OK(fulmar_options_set_key_log(options, scratch("keys")));
    client = client_with(options);
    OK(fulmar_client_warm_start(client));
    for (struct stat keys; !stat(scratch("keys"), &keys) && !keys.st_size;) usleep(5000);
    discard(get(client, "TEST_EDGE", "/bytes/1"));
    CHECK(count_files("qlogs", "*.sqlog") == 1 && !access(scratch("keys"), R_OK));
    fulmar_client_free(client);
}

static void bad_options_get_a_code_and_a_message(void) {
    int gone = 0;
    fulmar_client *client;
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3);
    INVALID(fulmar_options_set_mode(NULL, FULMAR_MODE_HTTP3), "options is NULL");
    INVALID(fulmar_options_set_mode(options, (fulmar_mode)99), "99 is not a known mode");
    INVALID(fulmar_options_set_controller(options, "vegas"), "vegas");
    INVALID(fulmar_options_set_state_dir(options, ""), "empty");
    INVALID(fulmar_options_add_address(options, "a", 1, "b"), "not an IP address");
    INVALID(fulmar_options_add_roots(options, NULL, 1), "data is NULL");
    INVALID(fulmar_options_add_roots(options, "", (size_t)-1), "length");
    INVALID(fulmar_options_set_verifier(options, NULL, &gone, released), "verify is NULL");
    CHECK(gone == 1);
    if (!fulmar_has_feature(FULMAR_FEATURE_CACHE))
        REFUSED(fulmar_options_set_cache(options, NULL, 1), FULMAR_ERROR_UNSUPPORTED, "cache");
    INVALID(fulmar_client_new(options, NULL), "out is NULL");
    OK(fulmar_options_set_policy(options, "{\"version\": 2}"));
    INVALID(fulmar_client_new(options, &client), "version 2");
    CHECK(!client);
    INVALID(fulmar_client_cancel_all(NULL), "client is NULL");
    INVALID(fulmar_handover_end(NULL, FULMAR_OK), "handover is NULL");
    fulmar_options_free(options);
    fulmar_options_free(NULL), fulmar_client_free(NULL), fulmar_request_free(NULL);
}

static void bad_requests_get_a_code_and_a_message(void) {
    fulmar_client *client = client_with(trusting(FULMAR_MODE_HTTP3_ONLY));
    fulmar_request *request;
    const char *urls[] = {"",         "example.com",      "ftp://a/",
                          "https://", "https://a:99999/", "https://a/\r\nb"};
    for (size_t i = 0; i < sizeof urls / sizeof *urls; i++)
        INVALID(fulmar_request_new(client, "GET", urls[i], &request), "bad URL");
    INVALID(fulmar_request_new(client, "GET", "https://a/\xff", &request),
            "url is not UTF-8 at byte 10");
    INVALID(fulmar_request_new(client, "GET", NULL, &request), "url is NULL");
    INVALID(fulmar_request_new(client, "G T", "https://a/", &request), "not a method");
    CHECK(!request);

    probe *p = prepare(client, "GET", "TEST_EDGE", "/echo"),
          *late = prepare(client, "GET", "TEST_EDGE", "/echo");
    INVALID(fulmar_request_add_header(p->request, "x-test", "a\r\nb: c"), "line break");
    INVALID(fulmar_request_add_header(p->request, "x-test", "a\n"), "line break");
    INVALID(fulmar_request_set_retry(p->request, (fulmar_retry)3), "3 is not a known retry");
    OK(fulmar_request_set_retry(p->request, FULMAR_RETRY_IF_UNACKNOWLEDGED));
    INVALID(fulmar_request_add_header(p->request, "x\ntest", "a"), "not a header's name");
    INVALID(fulmar_request_add_header(p->request, ":path", "/"), "not a header's name");
    INVALID(fulmar_request_add_header(p->request, "x-test", "\xc3"), "not UTF-8");
    INVALID(fulmar_request_set_priority(p->request, 8, false), "urgency");
    INVALID(fulmar_request_start(p->request, NULL, NULL), "callbacks is NULL");
    INVALID(fulmar_request_start(p->request, &(fulmar_callbacks){0}, NULL), "size");
    CHECK(!strstr(expect(start(p), FULMAR_OK)->headers, "x-test"));
    REFUSED(fulmar_request_start(p->request, &callbacks, p), FULMAR_ERROR_STATE, "started");
    REFUSED(fulmar_request_add_header(p->request, "a", "b"), FULMAR_ERROR_STATE, "started");

    for (int i = 0; i < 1024; i++) OK(fulmar_request_add_header(late->request, "a", "b"));
    INVALID(fulmar_request_add_header(late->request, "a", "b"), "1024");
    fulmar_client_free(client);
    REFUSED(fulmar_request_start(late->request, &callbacks, late), FULMAR_ERROR_CLOSED, "freed");
    discard(p), discard(late);
}

static fulmar_options *relaying(const char *url, const char *host) {
    fulmar_options *options = trusting(FULMAR_MODE_DISCOVER);
    OK(fulmar_options_set_relay(options, url, &host, 1, "unasked"));
    return options;
}

// On a busy machine the direct way may win the first race.
static void a_listed_host_is_reached_through_the_relay(void) {
    fulmar_client *client = client_with(relaying(setting("TEST_EDGE"), "127.0.0.1"));
    bool relayed = false;
    for (int tries = 0; !relayed; tries++) {
        probe *p = get(client, "TEST_BLOCKED", "/bytes/300000");
        CHECK(tries < 200 && p->size == 300000 && is_pattern(p->body, p->size));
        relayed = p->fields.relayed && !strcmp(p->why, "relay");
        discard(p);
    }
    fulmar_client_free(client);
}

// The preferred address is of the wrong family, so only the metered one can reach the server.
static void a_second_link_is_used_and_counted(void) {
    fulmar_options *options = trusting(FULMAR_MODE_HTTP3_ONLY);
    INVALID(fulmar_options_set_multipath(options, (fulmar_multipath)9, "lo", 0), "mode");
    OK(fulmar_options_set_interface(options, "::1"));
    OK(fulmar_options_set_multipath(options, FULMAR_MULTIPATH_HANDOVER, "127.0.0.2", 1 << 20));
    fulmar_client *client = client_with(options);
    discard(expect(start(prepare(client, "GET", "TEST_EDGE", "/bytes/33000")), FULMAR_OK));
    uint64_t spent;
    OK(fulmar_client_metered_bytes(client, &spent));
    CHECK(spent > 33000);
    fulmar_client_free(client);
}

static void a_hosts_stack_is_told_to_use_the_local_proxy(void) {
    fulmar_options *options = relaying(setting("TEST_EDGE"), "127.0.0.1");
    OK(fulmar_options_use_host_stack(options, NULL, NULL, NULL));
    fulmar_client *client = client_with(options);
    probe *p = expect(start(prepare(client, "GET", "TEST_BLOCKED", "/")), FULMAR_ERROR_NEEDS_TCP);
    CHECK(!strcmp(fulmar_handover_resend(p->handover)->why, "relay"));
    fulmar_local_proxy proxy, again;
    OK(fulmar_client_local_proxy(client, &proxy));
    OK(fulmar_client_local_proxy(client, &again));
    CHECK(proxy.port == again.port && !strcmp(proxy.secret, again.secret));
    char curl[1024];
    snprintf(curl, sizeof curl,
             "curl -fsS -o /dev/null --noproxy '' --cacert '%s' -x http://app:%s@127.0.0.1:%d %s/bytes/9",
             setting("TEST_CA"), proxy.secret, proxy.port, setting("TEST_BLOCKED"));
    CHECK(system(curl) == 0);
    discard(p);
    fulmar_client_free(client);

    client = client_with(trusting(FULMAR_MODE_DISCOVER));
    INVALID(fulmar_client_local_proxy(client, &proxy), "no relay");
    fulmar_client_free(client);
    options = relaying(setting("TEST_EDGE"), "a b");
    INVALID(fulmar_client_new(options, &client), "a b");
    fulmar_options_free(options);
}

int main(void) {
    const char *servers[] = {"TEST_EDGE", "TEST_CADDY"};
    for (int i = 0; i < 2; i++) {
        const char *server = servers[i];
        fulmar_client *client = client_with(trusting(FULMAR_MODE_HTTP3_ONLY));
        printf("with %s:\n", server);
        RUN(a_body_comes_whole_with_its_record(client, server));
        RUN(any_method_headers_and_body_are_sent(client, server));
        RUN(an_upload_is_streamed(client, server));
        RUN(redirects_are_followed_or_not(client, server));
        RUN(time_limits_end_a_request(client, server));
        RUN(a_pause_holds_back_one_body(client, server));
        fulmar_client_free(client);
        RUN(a_callback_may_cancel_and_free(server));
        RUN(another_thread_may_cancel_and_free(server));
    }
    RUN(a_cancel_that_races_the_end_gives_one_ending());
    RUN(trust_is_the_roots_or_the_verifiers());
    RUN(a_request_uses_the_preconnection());
    RUN(the_host_is_told_when_udp_is_blocked());
    RUN(what_the_host_reports_is_learnt_and_kept());
    RUN(the_host_is_asked_for_the_rest_of_a_body());
    RUN(one_request_is_kept_on_tcp_and_the_client_says_why_all_are());
    RUN(with_edges_only("TEST_EDGE", "hint"));
    RUN(with_edges_only("TEST_CADDY", "not-an-edge"));
    RUN(a_connection_ends_when_idle_or_evicted());
    RUN(a_warm_start_connects_unasked_as_the_logs_show());
    RUN(bad_options_get_a_code_and_a_message());
    RUN(bad_requests_get_a_code_and_a_message());
    RUN(a_hosts_stack_is_told_to_use_the_local_proxy());
    RUN(a_second_link_is_used_and_counted());
    if (fulmar_has_feature(FULMAR_FEATURE_TCP)) {
        RUN(it_falls_back_by_itself());
        RUN(a_listed_host_is_reached_through_the_relay());
    }
    if (fulmar_has_feature(FULMAR_FEATURE_CACHE)) {
        RUN(the_cache_serves_and_revalidates(NULL));
        RUN(the_cache_serves_and_revalidates(scratch("cache")));
    }
    return 0;
}
