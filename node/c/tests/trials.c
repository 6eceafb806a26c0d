/* Runs the example with a fault or a variation, which argv[1] chooses. The linker's --wrap puts
 * these functions between the example and what it calls. It prints every event, and the final status. */
#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

#define WRAP(name) extern __typeof__(name) __real_##name, __wrap_##name
WRAP(lora_icn_start);
WRAP(board_now);
WRAP(board_wait);
WRAP(board_radio_start);
WRAP(board_flash_change);
int __real_main(void);

#define MINUTE 60000000ull
/* The greatest lateness that docs/reference/c-library.md allows. */
#define LATE_US 1500
/* The port's clock starts a day before the last time that the library accepts. */
#define EPOCH ((1ull << 56) - 24 * 60 * MINUTE)

static const char *trial;
static lora_icn_node *node;
static lora_icn_port example;
static jmp_buf power_on;
static unsigned last_value, locks;
static bool is_locked, has_left;

static bool is(const char *name)
{
    return strcmp(trial, name) == 0;
}

static uint64_t delay(void)
{
    return is("late") && rand() % 2 ? LATE_US : 0;
}

static void lock(void *context)
{
    assert(context == &example && !is_locked);
    is_locked = true;
    locks++;
}

static void unlock(void *context)
{
    assert(context == &example && is_locked);
    is_locked = false;
}

static uint16_t supply_mv(void *context)
{
    assert(context == &example && !is_locked);
    return 2987;
}

static int32_t sample(void *context, uint32_t stream, uint8_t *value, size_t capacity)
{
    static unsigned calls;
    const int32_t failures[] = {-1, 0, (int32_t)capacity + 1};
    assert(!is_locked && capacity == 2);
    const int32_t length = example.sample(context, stream, value, capacity);
    last_value = (unsigned)value[0] << 8 | value[1];
    return is("sensor") && calls < 3 ? failures[calls++] : length;
}

static void on_event(void *context, const lora_icn_event *it)
{
    assert(!is_locked && it->size == sizeof *it);
    example.event(context, it);
    if (it->kind == LORA_ICN_ON_LOGGED)
        fprintf(stderr, "logged %u %u %u\n", it->stream, it->number, last_value);
    else if (it->kind == LORA_ICN_ON_SENSOR_FAILED)
        fprintf(stderr, "failed %u\n", it->stream);
    else if (it->kind == LORA_ICN_ON_CONFIGURED)
        fprintf(stderr, "configured %u\n", it->interval_ms);
    else if (it->kind == LORA_ICN_ON_UNANSWERED)
        fputs("unanswered\n", stderr);
    else if (it->kind == LORA_ICN_ON_LOST)
        fputs("lost\n", stderr);
    else if (it->kind == LORA_ICN_ON_FETCHED)
        fprintf(stderr, "fetched %.*s\n", (int)it->length, (const char *)it->content);
    else if (it->kind == LORA_ICN_ON_FILE) {
        uint8_t content[64];
        assert(it->length <= sizeof content);
        board_flash_read(NULL, it->offset, content, it->length);
        fprintf(stderr, "file %s %.*s\n", it->name, (int)it->length, (const char *)content);
    }
}

int32_t __wrap_lora_icn_start(lora_icn_node *memory, size_t size, const lora_icn_config *config,
                              const lora_icn_port *given, uint32_t reset_cause, uint64_t now_us)
{
    lora_icn_config changed = *config;
    lora_icn_port port = example = *given;
    port.context = &example, port.aes = NULL, port.supply_mv = supply_mv;
    port.lock = lock, port.unlock = unlock, port.sample = sample, port.event = on_event;
    if (is("misnamed"))
        changed.name = "c2";
    node = memory;
    return __real_lora_icn_start(memory, size, &changed, &port, reset_cause, now_us);
}

uint64_t __wrap_board_now(void)
{
    return EPOCH + __real_board_now();
}

bool __wrap_board_wait(uint64_t until_us, lora_icn_radio_result *result)
{
    if (is("leave") && !has_left && __real_board_now() > 10 * MINUTE) {
        assert(lora_icn_leave(node) == 0);
        has_left = true;
        return false;
    }
    if (!__real_board_wait(until_us - EPOCH + delay(), result))
        return false;
    __real_board_wait(__real_board_now() + delay(), result);
    result->end_us = __wrap_board_now();
    return true;
}

void __wrap_board_radio_start(const lora_icn_radio_op *op)
{
    lora_icn_radio_op late = *op;
    const uint64_t lead = op->at_us - __wrap_board_now(), by = delay();
    assert(lead >= 1000 && lead <= 3000);
    late.at_us += by - EPOCH;
    late.window_us -= by;
    __real_board_radio_start(&late);
}

/* For the first three hours the power fails in one change of twenty, after any of its words. */
void __wrap_board_flash_change(const lora_icn_flash_op *op)
{
    if (!is("cuts") || __real_board_now() > 180 * MINUTE || rand() % 20 != 0) {
        __real_board_flash_change(op);
        return;
    }
    lora_icn_flash_op torn = *op;
    torn.length = (uint32_t)rand() % (op->length / 4 + 1) * 4;
    __real_board_flash_change(&torn);
    fputs("cut\n", stderr);
    memset(node, 0xA5, sizeof *node);
    longjmp(power_on, 1);
}

int __wrap_main(int count, char **words)
{
    assert(count == 2);
    trial = words[1];
    setjmp(power_on);
    __real_main();
    lora_icn_status status = {.size = sizeof status};
    assert(lora_icn_get_status(node, __wrap_board_now(), &status) == 0 && locks > 0);
    fprintf(stderr, "state %u refusal %d backlog %u utc %llu\n", status.state, status.refusal,
            status.backlog, (unsigned long long)status.utc_us);
    return 0;
}
