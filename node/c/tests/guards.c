/* Checks that the library refuses bad calls, and is unharmed by them. This needs no gateway. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lora_icn.h"

#define ERROR(name) LORA_ICN_ERROR_##name
#define EXPECT(call, wanted) expect(__LINE__, #call, (int64_t)(call), (wanted))
#define SKEW(pointer) ((void *)((uintptr_t)(pointer) + 1))
/* Starts a node from valid arguments with one change, and expects a result. */
#define START(change, wanted) (reset(), (change), expect(__LINE__, #change, start(), (wanted)))

/* P-256's base point, which is the public key of the secret key 1. */
#define BASE_POINT "036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"

static int failures;
static lora_icn_node *node;
static lora_icn_config config;
static lora_icn_port port;
static lora_icn_stream streams[4];
static uint8_t key[LORA_ICN_KEY_SIZE], flash[3 * LORA_ICN_PAGE_SIZE];

static void expect(int line, const char *what, int64_t found, int64_t wanted)
{
    if (found != wanted) {
        printf("line %d: %s gave %ld, not %ld\n", line, what, (long)found, (long)wanted);
        failures++;
    }
}

static void flash_read(void *context, uint32_t offset, uint8_t *bytes, size_t length)
{
    memcpy(bytes, (uint8_t *)context + offset, length);
}

static void draw(void *context, uint8_t *bytes, size_t length)
{
    (void)context;
    while (length--)
        bytes[length] = (uint8_t)rand();
}

static int32_t sample(void *context, uint32_t stream, uint8_t *value, size_t capacity)
{
    (void)context, (void)stream, (void)value, (void)capacity;
    return -1;
}

static void nothing(void *context)
{
    (void)context;
}

static void reset(void)
{
    static const char *const names[] = {"a", "b", "c", "d"};
    memset(flash, 0xFF, sizeof flash);
    memset(key, 0, sizeof key);
    key[sizeof key - 1] = 1;
    for (int at = 0; at < 4; at++)
        streams[at] = (lora_icn_stream){
            .size = sizeof *streams, .name = names[at], .interval_ms = 60000, .value_size = 9};
    config = (lora_icn_config){.size = sizeof config, .site = "lora", .name = "c1", .stream_count = 3,
                               .streams = streams, .anchor = BASE_POINT, .secret_key = key};
    port = (lora_icn_port){.size = sizeof port, .context = flash, .flash_pages = 3,
                           .flash_read = flash_read, .random = draw, .sample = sample};
}

static int32_t start(void)
{
    return lora_icn_start(node, sizeof *node, &config, &port, 0, 1000);
}

/* Checks that every function that takes a node returns `error` for this node. */
static void all_refuse(lora_icn_node *it, int32_t error)
{
    uint64_t deadline;
    uint32_t number;
    char text[LORA_ICN_TEXT_SIZE];
    EXPECT(lora_icn_poll(it, 5000, &deadline), error);
    EXPECT(lora_icn_fetch(it, 5000, "/a", 1), error);
    EXPECT(lora_icn_leave(it), error);
    EXPECT(lora_icn_flash_next(it, &(lora_icn_flash_op){.size = sizeof(lora_icn_flash_op)}), error);
    EXPECT(lora_icn_flash_done(it), error);
    EXPECT(lora_icn_get_status(it, 5000, &(lora_icn_status){.size = sizeof(lora_icn_status)}), error);
    EXPECT(lora_icn_get_counter(it, 0, text, sizeof text, &number), error);
    if (error == ERROR(BUSY) && port.lock)
        error = 0;
    EXPECT(lora_icn_pending(it, &number), error);
    lora_icn_radio_op op = {.size = sizeof op};
    lora_icn_radio_result result = {.size = sizeof result, .outcome = LORA_ICN_OUTCOME_FAULT};
    EXPECT(lora_icn_radio_next(it, 5000, &op), error);
    EXPECT(lora_icn_radio_done(it, 5000, &result), error);
}

static void memory(void)
{
    reset();
    EXPECT(lora_icn_start(NULL, sizeof *node, &config, &port, 0, 0), ERROR(NULL));
    EXPECT(lora_icn_start(SKEW(node), sizeof *node, &config, &port, 0, 0), ERROR(MISALIGNED));
    EXPECT(lora_icn_start(node, sizeof *node - 1, &config, &port, 0, 0), ERROR(TOO_SMALL));
    EXPECT(lora_icn_start(node, 0, &config, &port, 0, 0), ERROR(TOO_SMALL));
    EXPECT(lora_icn_start(node, sizeof *node, NULL, &port, 0, 0), ERROR(NULL));
    EXPECT(lora_icn_start(node, sizeof *node, &config, NULL, 0, 0), ERROR(NULL));
    EXPECT(lora_icn_start(node, sizeof *node, SKEW(&config), &port, 0, 0), ERROR(MISALIGNED));
    EXPECT(lora_icn_start(node, sizeof *node, &config, SKEW(&port), 0, 0), ERROR(MISALIGNED));
    EXPECT(lora_icn_start(node, sizeof *node, &config, &port, 7, 0), ERROR(ARGUMENT));
    EXPECT(lora_icn_start(node, sizeof *node, &config, &port, 0, 1ull << 56), ERROR(TIME));
    all_refuse(NULL, ERROR(NULL));
    all_refuse(SKEW(node), ERROR(MISALIGNED));
    all_refuse(node, ERROR(NOT_STARTED));
    EXPECT(start(), 0);
    START(config.site = "", ERROR(NAME));
    all_refuse(node, ERROR(NOT_STARTED));
}

static void settings(void)
{
    static char endless[2000];
    memset(endless, 'a', sizeof endless);
    START(config.size = 0, ERROR(STRUCT_SIZE));
    START(config.size--, ERROR(STRUCT_SIZE));
    START(port.size = 0xCCCCCCCC, ERROR(STRUCT_SIZE));
    START(config.site = NULL, ERROR(NULL));
    START(config.name = "a b", ERROR(NAME));
    START(config.name = "\xFF", ERROR(NAME));
    START(config.name = endless, ERROR(NAME));
    START(config.anchor = NULL, ERROR(NULL));
    START(config.anchor = "03", ERROR(ANCHOR));
    /* No point has x = 1. */
    START(config.anchor = "020000000000000000000000000000000000000000000000000000000000000001",
          ERROR(ANCHOR));
    START(config.secret_key = NULL, ERROR(NULL));
    START(memset(key, 0, sizeof key), ERROR(KEY));
    START(memset(key, 0xFF, sizeof key), ERROR(KEY));
    START(config.spreading_factor = 6, ERROR(ARGUMENT));
    START(config.spreading_factor = 256 + 7, ERROR(ARGUMENT));
    START(config.spreading_factor = 12, 0);
    START(config.stream_count = 4, ERROR(ARGUMENT));
    START(config.streams = NULL, ERROR(NULL));
    START(config.streams = SKEW(streams), ERROR(MISALIGNED));
    START((config.streams = NULL, config.stream_count = 0, port.sample = NULL), 0);
    START(streams[1].size = 0, ERROR(STRUCT_SIZE));
    START(streams[2].name = NULL, ERROR(NULL));
    START(streams[2].name = "a", ERROR(STREAM));
    START(streams[2].name = "health", ERROR(STREAM));
    START(streams[0].mode = 2, ERROR(STREAM));
    START(streams[0].format = 4, ERROR(STREAM));
    START(streams[0].format = LORA_ICN_FORMAT_SIGNED, ERROR(STREAM));
    START(streams[0].value_size = 0, ERROR(STREAM));
    START(streams[0].value_size = 1024, 0);
    START(streams[0].value_size = 65536 + 1, ERROR(STREAM));
    START(streams[0].interval_ms = 0, ERROR(STREAM));
    START(streams[0].jitter_ms = 60001, ERROR(STREAM));
    START(streams[0].scale = 128, ERROR(STREAM));
    START(streams[0].unit = "thirteen byte", ERROR(STREAM));
    START(port.flash_read = NULL, ERROR(NULL));
    START(port.random = NULL, ERROR(NULL));
    START(port.sample = NULL, ERROR(NULL));
    START(port.lock = nothing, ERROR(NULL));
    START(port.flash_pages = 2, ERROR(ARGUMENT));
    START(port.flash_pages = 1025, ERROR(ARGUMENT));
    START(memcpy(flash, "LJ\2\0\0\0\0\0", 8), ERROR(FLASH));
}

/* Behaves like a program that was compiled with a later header. */
static void later_release(void)
{
    struct { lora_icn_stream known; uint64_t added; } later[2] = {0};
    struct { lora_icn_status known; uint64_t added; } status = {{.size = sizeof status}, 1};
    reset();
    for (int at = 0; at < 2; at++)
        later[at].known = streams[at], later[at].known.size = sizeof *later;
    config.streams = &later->known, config.stream_count = 2;
    EXPECT(start(), 0);
    EXPECT(lora_icn_get_status(node, 1000, &status.known), 0);
    EXPECT(status.known.size, sizeof status);
    EXPECT(status.known.state, LORA_ICN_STATE_SEARCHING);
    EXPECT(status.added, 0);
    later[1].added = 1;
    EXPECT(start(), ERROR(NEWER));
}

static void core(void)
{
    uint64_t deadline;
    lora_icn_flash_op op = {.size = sizeof op}, again = op;
    START((void)0, 0);
    EXPECT(lora_icn_poll(node, 1000, NULL), ERROR(NULL));
    EXPECT(lora_icn_poll(node, 1000, SKEW(&deadline)), ERROR(MISALIGNED));
    EXPECT(lora_icn_poll(node, 999, &deadline), ERROR(TIME));
    EXPECT(lora_icn_poll(node, UINT64_MAX, &deadline), ERROR(TIME));
    EXPECT(lora_icn_poll(node, 1000, &deadline), 0);
    EXPECT(lora_icn_flash_done(node), ERROR(ORDER));
    EXPECT(lora_icn_flash_next(node, NULL), ERROR(NULL));
    EXPECT(lora_icn_flash_next(node, &(lora_icn_flash_op){0}), ERROR(STRUCT_SIZE));
    EXPECT(lora_icn_flash_next(node, &op), 0);
    EXPECT(lora_icn_flash_next(node, &again), 0);
    EXPECT(op.kind == LORA_ICN_FLASH_ERASE && again.kind == op.kind && again.offset == op.offset, 1);
    EXPECT(lora_icn_flash_done(node), 0);
    EXPECT(lora_icn_flash_done(node), ERROR(ORDER));
    EXPECT(lora_icn_fetch(node, 1000, NULL, 1), ERROR(NULL));
    EXPECT(lora_icn_fetch(node, 1000, "/", 1), ERROR(NAME));
    EXPECT(lora_icn_fetch(node, 1000, "/%zz", 1), ERROR(NAME));
    EXPECT(lora_icn_fetch(node, 1000, "/a", 0), ERROR(ARGUMENT));
    EXPECT(lora_icn_fetch(node, 1000, "/a", 1), 0);
    EXPECT(lora_icn_fetch(node, 1000, "/b", 1), ERROR(FETCHING));
    EXPECT(lora_icn_poll(node, 2000, &deadline), 0);
    EXPECT(lora_icn_fetch(node, 2000, "/b", 1), 0);
}

static int64_t counter(const char *wanted)
{
    char name[LORA_ICN_TEXT_SIZE];
    uint32_t value;
    for (uint32_t at = 0; lora_icn_get_counter(node, at, name, sizeof name, &value) == 0; at++)
        if (strcmp(name, wanted) == 0)
            return value;
    return -1;
}

static void radio(void)
{
    uint8_t frame[LORA_ICN_MAX_FRAME];
    lora_icn_radio_op op = {.size = sizeof op};
    lora_icn_radio_result result = {.size = sizeof result, .outcome = LORA_ICN_OUTCOME_SENT};
    START((void)0, 0);
    EXPECT(lora_icn_radio_done(node, 1000, &result), ERROR(ORDER));
    EXPECT(lora_icn_radio_next(node, 1000, NULL), ERROR(NULL));
    EXPECT(lora_icn_radio_next(node, 999, &op), ERROR(TIME));
    EXPECT(lora_icn_pending(node, NULL), ERROR(NULL));
    EXPECT(lora_icn_radio_next(node, 1000, &op), 0);
    EXPECT(op.kind == LORA_ICN_RADIO_RECEIVE && op.frequency_hz == 869525000, 1);
    EXPECT(lora_icn_radio_next(node, 1000, &op), ERROR(ORDER));
    EXPECT(lora_icn_radio_done(node, 9000, NULL), ERROR(NULL));
    EXPECT(lora_icn_radio_done(node, 9000, &result), ERROR(ARGUMENT));
    result.outcome = LORA_ICN_OUTCOME_RECEIVED;
    EXPECT(lora_icn_radio_done(node, 9000, &result), ERROR(NULL));
    result.frame = frame, result.end_us = 9001;
    EXPECT(lora_icn_radio_done(node, 9000, &result), ERROR(TIME));
    /* Noise of every length that a LoRa radio can hand over. */
    for (result.length = 0; result.length < 256; result.length++) {
        draw(NULL, frame, sizeof frame);
        result.end_us += 10000;
        EXPECT(lora_icn_radio_done(node, result.end_us, &result), 0);
        EXPECT(lora_icn_radio_next(node, result.end_us, &op), 0);
    }
    EXPECT(counter("mac.malformed"), 128);
    EXPECT(counter("mac.damaged"), 128);
    EXPECT(counter("node.sampled"), 0);
    EXPECT(counter("none"), -1);
}

static int intrusions;

static void intrude(void *context, const lora_icn_event *event)
{
    (void)context;
    EXPECT(event->kind, LORA_ICN_ON_UNANSWERED);
    intrusions++;
    all_refuse(node, ERROR(BUSY));
}

/* Calls the library from within a core call, as a callback or an interrupt could. */
static void overlap(void (*lock)(void *))
{
    uint64_t deadline;
    START((port.event = intrude, port.lock = port.unlock = lock), 0);
    intrusions = 0;
    EXPECT(lora_icn_fetch(node, 1000, "/a", 1), 0);
    EXPECT(lora_icn_poll(node, 2000, &deadline), 0);
    EXPECT(intrusions, 1);
    EXPECT(lora_icn_poll(node, 2000, &deadline), 0);
}

static void texts(void)
{
    char text[LORA_ICN_TEXT_SIZE], other[LORA_ICN_TEXT_SIZE], small[4];
    reset();
    EXPECT(lora_icn_api_version(), LORA_ICN_API_VERSION);
    EXPECT(lora_icn_identity(key, text, other, sizeof text), 0);
    EXPECT(strcmp(other, BASE_POINT), 0);
    EXPECT(lora_icn_identity(key, text, other, 66), ERROR(TOO_SMALL));
    EXPECT(lora_icn_identity(key, NULL, other, sizeof text), ERROR(NULL));
    EXPECT(lora_icn_identity(key, text, NULL, sizeof text), ERROR(NULL));
    EXPECT(lora_icn_describe(0, NULL, 1), ERROR(NULL));
    EXPECT(lora_icn_describe(0, small, 0), ERROR(TOO_SMALL));
    EXPECT(lora_icn_describe(0, small, sizeof small), ERROR(TOO_SMALL));
    EXPECT(strcmp(small, "no "), 0);
    EXPECT(lora_icn_describe(INT32_MIN, text, sizeof text), 0);
    for (int32_t code = -600; code < 10; code++) {
        EXPECT(lora_icn_describe(code, text, sizeof text), 0);
        if (code >= ERROR(METHOD) && code < 0)
            EXPECT(strstr(text, ": ") != NULL, 1);
    }
}

int main(void)
{
    /* On the heap, so that AddressSanitizer detects accesses past its end. */
    node = malloc(sizeof *node);
    memset(node, 0xA5, sizeof *node);
    memory();
    settings();
    later_release();
    core();
    radio();
    overlap(NULL);
    overlap(nothing);
    texts();
    free(node);
    printf("%d failures\n", failures);
    return failures > 0;
}
