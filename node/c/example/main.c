/* A node that pushes a temperature, gives a water level on request, and has two methods.
 * `make c-example` runs it. One loop makes all the calls, because nothing takes time on the
 * simulated board. On a real board, give run_radio() its own task, as docs/reference/c-library.md describes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "lora_icn.h"

enum { TEMPERATURE, LEVEL, STREAMS };

static lora_icn_node node;
static char name_to_fetch[LORA_ICN_TEXT_SIZE];

static void print_error(int32_t code)
{
    char text[LORA_ICN_TEXT_SIZE];
    lora_icn_describe(code, text, sizeof text);
    fprintf(stderr, "node: %s\n", text);
}

static void check(int32_t code)
{
    if (code != 0) {
        print_error(code);
        exit(1);
    }
}

/* A sensor that fails returns -1. */
static int32_t sample(void *context, uint32_t stream, uint8_t *value, size_t capacity)
{
    static uint16_t next[STREAMS] = {[TEMPERATURE] = 2150, [LEVEL] = 730};
    (void)context, (void)capacity;
    const uint16_t reading = next[stream]++;
    value[0] = (uint8_t)(reading >> 8);
    value[1] = (uint8_t)reading;
    return 2;
}

static void on_event(void *context, const lora_icn_event *event)
{
    (void)context;
    if (event->kind == LORA_ICN_ON_REGISTERED)
        fputs("node: registered\n", stderr);
    else if (event->kind == LORA_ICN_ON_REFUSED)
        print_error(event->refusal);
    else if (event->kind == LORA_ICN_ON_FETCHED)
        fprintf(stderr, "node: fetched %s, %u bytes, %s\n", event->name, (unsigned)event->length,
                event->verified ? "verified" : "unverified");
}

static int32_t on_call(void *context, const char *method, const uint8_t *argument, size_t length,
                       uint8_t *result, size_t capacity)
{
    (void)context;
    if (strcmp(method, "led") == 0) {
        const bool is_on = length == 2 && memcmp(argument, "on", 2) == 0;
        if (!is_on && (length != 3 || memcmp(argument, "off", 3) != 0))
            return LORA_ICN_ERROR_ARGUMENT;
        return snprintf((char *)result, capacity, is_on ? "lit" : "dark");
    }
    if (strcmp(method, "fetch") == 0) {
        if (length >= sizeof name_to_fetch)
            return LORA_ICN_ERROR_ARGUMENT;
        /* A callback cannot call the library, so the loop starts the fetch. */
        memcpy(name_to_fetch, argument, length);
        name_to_fetch[length] = '\0';
        return 0;
    }
    return LORA_ICN_ERROR_METHOD;
}

static void start(void)
{
    char identity[LORA_ICN_TEXT_SIZE], public_key[LORA_ICN_TEXT_SIZE];
    check(lora_icn_identity(board_secret_key(), identity, public_key, sizeof identity));
    fprintf(stderr, "node: identity %s\n", identity);

    const lora_icn_stream streams[STREAMS] = {
        {.size = sizeof *streams, .name = "temp", .mode = LORA_ICN_MODE_PUSH, .interval_ms = 60000,
         .value_size = 2, .format = LORA_ICN_FORMAT_SIGNED, .scale = -2, .unit = "°C"},
        {.size = sizeof *streams, .name = "level", .mode = LORA_ICN_MODE_PULL, .interval_ms = 300000,
         .value_size = 2, .format = LORA_ICN_FORMAT_UNSIGNED, .unit = "mm"},
    };
    const lora_icn_config config = {
        .size = sizeof config, .site = "lora", .name = "c1", .secret_key = board_secret_key(),
        .anchor = board_provision("c1", public_key), .streams = streams, .stream_count = STREAMS,
    };
    const lora_icn_port port = {
        .size = sizeof port, .flash_pages = BOARD_FLASH_PAGES, .flash_read = board_flash_read,
        .random = board_random, .aes = board_aes,
        .sample = sample, .event = on_event, .call = on_call,
    };
    check(lora_icn_start(&node, sizeof node, &config, &port, LORA_ICN_RESET_POWER_ON, board_now()));
}

/* Runs the core until it has nothing to do, and returns its deadline. */
static uint64_t run_core(void)
{
    for (;;) {
        uint64_t deadline;
        lora_icn_flash_op op = {.size = sizeof op};
        check(lora_icn_poll(&node, board_now(), &deadline));
        check(lora_icn_flash_next(&node, &op));
        if (op.kind != LORA_ICN_FLASH_NONE) {
            board_flash_change(&op);
            check(lora_icn_flash_done(&node));
        } else if (name_to_fetch[0]) {
            const int32_t code = lora_icn_fetch(&node, board_now(), name_to_fetch, 600000);
            if (code != 0)
                print_error(code);
            name_to_fetch[0] = '\0';
        } else {
            return deadline;
        }
    }
}

/* Runs the radio until the core is due. `op` is what the radio is doing. */
static void run_radio(lora_icn_radio_op *op, uint64_t deadline)
{
    uint32_t wants;
    do {
        if (op->kind == LORA_ICN_RADIO_SLEEP) {
            check(lora_icn_radio_next(&node, board_now(), op));
            if (op->kind != LORA_ICN_RADIO_SLEEP)
                board_radio_start(op);
        }
        check(lora_icn_pending(&node, &wants));
        if (wants & LORA_ICN_WANTS_POLL)
            return;
        lora_icn_radio_result result = {.size = sizeof result, .outcome = LORA_ICN_OUTCOME_SILENCE};
        const bool wakes_first = op->kind == LORA_ICN_RADIO_SLEEP && op->at_us < deadline;
        if ((wants & LORA_ICN_WANTS_RADIO && board_radio_interrupt()) ||
            board_wait(wakes_first ? op->at_us : deadline, &result)) {
            check(lora_icn_radio_done(&node, board_now(), &result));
            op->kind = LORA_ICN_RADIO_SLEEP;
            check(lora_icn_pending(&node, &wants));
        }
    } while (!(wants & LORA_ICN_WANTS_POLL) && board_now() < deadline && board_has_power());
}

int main(void)
{
    lora_icn_radio_op radio = {.size = sizeof radio, .kind = LORA_ICN_RADIO_SLEEP};
    start();
    while (board_has_power())
        run_radio(&radio, run_core());
    return 0;
}
