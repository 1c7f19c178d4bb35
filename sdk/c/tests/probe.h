// A request that notes what its callbacks were told, and checks their order.

#ifndef PROBE_H
#define PROBE_H

#include "check.h"

#include <fulmar.h>
#include <pthread.h>
#include <string.h>

#define OK(call) CHECK_THAT((call) == FULMAR_OK, fulmar_last_error())
#define HAS(text, part) CHECK_THAT(strstr(text, part), text)

typedef struct probe probe;
struct probe {
    fulmar_client *client;
    fulmar_request *request;
    // What the test does inside the callbacks.
    void (*in_response)(probe *), (*in_data)(probe *), (*in_writable)(probe *), (*in_end)(probe *);

    int responses, pieces, writables, ends;
    int status;
    bool from_cache, zero_rtt;
    fulmar_protocol protocol;
    fulmar_error error;
    char url[256], headers[2048], message[512], record[1024], why[32];
    fulmar_record fields; // Its text is not kept.
    char *body;
    size_t size, room;
    fulmar_handover *handover;
};

static pthread_mutex_t probes = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static void count(int *counter) {
    pthread_mutex_lock(&probes);
    ++*counter;
    pthread_cond_broadcast(&progress);
    pthread_mutex_unlock(&probes);
}

static int reach(const int *counter, int least) {
    pthread_mutex_lock(&probes);
    while (*counter < least) pthread_cond_wait(&progress, &probes);
    int reached = *counter;
    pthread_mutex_unlock(&probes);
    return reached;
}

static void list_headers(char *out, size_t room, const fulmar_header *lines, size_t count) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        used +=
            (size_t)snprintf(out + used, room - used, "%s: %s\n", lines[i].name, lines[i].value);
        CHECK(used < room);
    }
}

static void on_response(void *user, fulmar_request *request, const fulmar_response *response) {
    probe *p = user;
    CHECK(request && !p->responses && !p->ends);
    p->status = response->status;
    p->from_cache = response->from_cache;
    snprintf(p->url, sizeof p->url, "%s", response->url);
    list_headers(p->headers, sizeof p->headers, response->headers, response->header_count);
    if (p->in_response) p->in_response(p);
    count(&p->responses);
}

static void on_data(void *user, fulmar_request *request, const uint8_t *data, size_t size) {
    probe *p = user;
    CHECK(request && size && p->responses && !p->ends);
    if (p->size + size >= p->room) p->body = realloc(p->body, p->room = 2 * (p->size + size));
    memcpy(p->body + p->size, data, size);
    p->body[p->size += size] = 0;
    if (p->in_data) p->in_data(p);
    count(&p->pieces);
}

static void on_writable(void *user, fulmar_request *request) {
    probe *p = user;
    CHECK(request && !p->ends);
    if (p->in_writable) p->in_writable(p);
    count(&p->writables);
}

static void on_end(probe *p, fulmar_request *request, const fulmar_outcome *outcome) {
    CHECK(!p->ends);
    p->error = outcome->error;
    p->protocol = outcome->protocol;
    p->zero_rtt = outcome->zero_rtt;
    p->handover = fulmar_request_take_handover(request);
    CHECK(!p->handover == (p->error != FULMAR_ERROR_NEEDS_TCP));
    snprintf(p->message, sizeof p->message, "%s", outcome->message);
    snprintf(p->record, sizeof p->record, "%s", outcome->record ? outcome->record : "");
    CHECK(!outcome->fields == !outcome->record);
    if (outcome->fields) p->fields = *outcome->fields;
    snprintf(p->why, sizeof p->why, "%s", outcome->fields ? outcome->fields->why : "");
    if (p->in_end) p->in_end(p);
    count(&p->ends);
}

static void on_done(void *user, fulmar_request *request, const fulmar_outcome *outcome) {
    CHECK(outcome->error == FULMAR_OK && !*outcome->message);
    on_end(user, request, outcome);
}

static void on_failed(void *user, fulmar_request *request, const fulmar_outcome *outcome) {
    CHECK(outcome->error && outcome->error != FULMAR_ERROR_CANCELLED && *outcome->message);
    on_end(user, request, outcome);
}

static void on_cancelled(void *user, fulmar_request *request, const fulmar_outcome *outcome) {
    CHECK(outcome->error == FULMAR_ERROR_CANCELLED);
    on_end(user, request, outcome);
}

static const fulmar_callbacks callbacks = {
    sizeof callbacks, on_response, on_data, on_writable, on_done, on_failed, on_cancelled,
};

// Options that trust the test servers.
static fulmar_options *trusting(fulmar_mode mode) {
    char roots[4096];
    FILE *file = fopen(setting("TEST_CA"), "rb");
    CHECK(file);
    fulmar_options *options = fulmar_options_new();
    OK(fulmar_options_add_roots(options, roots, fread(roots, 1, sizeof roots, file)));
    OK(fulmar_options_set_mode(options, mode));
    fclose(file);
    return options;
}

// Frees the options.
static fulmar_client *client_with(fulmar_options *options) {
    fulmar_client *client;
    OK(fulmar_client_new(options, &client));
    fulmar_options_free(options);
    return client;
}

// `server` is the name of a setting.
static probe *prepare(fulmar_client *client, const char *method, const char *server,
                      const char *path) {
    char url[256];
    snprintf(url, sizeof url, "%s%s", setting(server), path);
    probe *p = calloc(1, sizeof *p);
    p->client = client;
    OK(fulmar_request_new(client, method, url, &p->request));
    return p;
}

static probe *start(probe *p) {
    OK(fulmar_request_start(p->request, &callbacks, p));
    return p;
}

static probe *expect(probe *p, fulmar_error error) {
    reach(&p->ends, 1);
    CHECK_THAT(p->error == error, p->message);
    return p;
}

static probe *get(fulmar_client *client, const char *server, const char *path) {
    return expect(start(prepare(client, "GET", server, path)), FULMAR_OK);
}

static void discard(probe *p) {
    if (p->handover) OK(fulmar_handover_end(p->handover, FULMAR_ERROR_CANCELLED));
    fulmar_request_free(p->request);
    free(p->body);
    free(p);
}

#endif
