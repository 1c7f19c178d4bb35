// fetch URL CA_FILE: fetches over HTTP/3, and writes the body to standard output.

#include <fulmar.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct job {
    pthread_mutex_t mutex;
    pthread_cond_t ended;
    int status; // Negative while it runs.
};

// An app with other requests would hand the bytes to another thread, and pause while that is busy.
static void on_data(void *user_data, fulmar_request *request, const uint8_t *data, size_t size) {
    (void)user_data;
    if (fwrite(data, 1, size, stdout) != size) fulmar_request_cancel(request);
}

static void on_end(void *user_data, fulmar_request *request, const fulmar_outcome *outcome) {
    (void)request;
    struct job *job = user_data;
    bool unwritten = fflush(stdout) != 0 || ferror(stdout);
    if (unwritten) fprintf(stderr, "fetch: cannot write to standard output\n");
    else if (outcome->error) fprintf(stderr, "fetch: %s\n", outcome->message);

    pthread_mutex_lock(&job->mutex);
    job->status = unwritten || outcome->error;
    pthread_cond_signal(&job->ended);
    pthread_mutex_unlock(&job->mutex);
}

// Returns the file's bytes, which the caller frees, or NULL.
static char *read_file(const char *path, size_t *size) {
    enum { LIMIT = 4 << 20 };
    FILE *file = fopen(path, "rb");
    char *bytes = file ? malloc(LIMIT) : NULL;
    if (bytes) *size = fread(bytes, 1, LIMIT, file);
    if (bytes && !feof(file)) {
        free(bytes);
        bytes = NULL;
    }
    if (file) fclose(file);
    return bytes;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: fetch URL CA_FILE\n");
        return 2;
    }
    size_t size = 0;
    char *roots = read_file(argv[2], &size);
    if (!roots) {
        fprintf(stderr, "fetch: cannot read %s, or it is over 4 MB\n", argv[2]);
        return 2;
    }

    struct job job = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, -1};
    fulmar_callbacks callbacks = {
        .size = sizeof callbacks,
        .on_data = on_data,
        .on_done = on_end,
        .on_failed = on_end,
        .on_cancelled = on_end,
    };
    fulmar_options *options = fulmar_options_new();
    fulmar_client *client = NULL;
    fulmar_request *request = NULL;
    if (fulmar_options_set_mode(options, FULMAR_MODE_HTTP3_ONLY) ||
        fulmar_options_add_roots(options, roots, size) || fulmar_client_new(options, &client) ||
        fulmar_request_new(client, "GET", argv[1], &request) ||
        fulmar_request_start(request, &callbacks, &job)) {
        fprintf(stderr, "fetch: %s: %s\n", client ? "request" : argv[2], fulmar_last_error());
        job.status = 2;
    }

    pthread_mutex_lock(&job.mutex);
    while (job.status < 0) pthread_cond_wait(&job.ended, &job.mutex);
    pthread_mutex_unlock(&job.mutex);

    fulmar_request_free(request);
    fulmar_client_free(client);
    fulmar_options_free(options);
    free(roots);
    return job.status;
}
