/* A simulated board. Its flash is an array, with assertions for the rules of real
 * flash. Its clock, radio, AES engine and entropy come from the simulator, over standard input
 * and output: see emulation/sim/examples/guest. */
#include "board.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORD 4
#define AES_SIZE 16

static uint64_t now;
static bool is_over;
/* Stored inverted, so that the zero-initialised array reads as erased. */
static uint8_t flash[BOARD_FLASH_PAGES * LORA_ICN_PAGE_SIZE];

/* Finishes a request line to the simulator, and returns the reply. */
static char *ask(const char *format, ...)
{
    static char reply[512];
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
    if (!fgets(reply, sizeof reply, stdin)) {
        fputs("no simulator answers: run this with `make c-example`\n", stderr);
        exit(1);
    }
    reply[strcspn(reply, "\n")] = '\0';
    return reply;
}

static void print_hex(const uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at < length; at++)
        printf(at ? "%02x" : " %02x", bytes[at]);
}

static size_t from_hex(const char *text, uint8_t *bytes, size_t capacity)
{
    size_t length = 0;
    for (; length < capacity && text[0] && text[1]; text += 2) {
        const char digits[] = {text[0], text[1], '\0'};
        bytes[length++] = (uint8_t)strtoul(digits, NULL, 16);
    }
    return length;
}

uint64_t board_now(void)
{
    return now;
}

bool board_has_power(void)
{
    return !is_over;
}

bool board_wait(uint64_t until_us, lora_icn_radio_result *result)
{
    static const char *const endings[] = {
        [LORA_ICN_OUTCOME_SENT] = " sent",       [LORA_ICN_OUTCOME_RECEIVED] = " received",
        [LORA_ICN_OUTCOME_DAMAGED] = " damaged", [LORA_ICN_OUTCOME_SILENCE] = " silence",
        [LORA_ICN_OUTCOME_CLEAR] = " clear",     [LORA_ICN_OUTCOME_BUSY] = " busy",
    };
    static uint8_t frame[LORA_ICN_MAX_FRAME];
    char *rest;
    now = strtoull(ask("wait %llu", (unsigned long long)until_us), &rest, 10);
    is_over = strcmp(rest, " over") == 0;
    for (uint32_t outcome = LORA_ICN_OUTCOME_SENT; outcome <= LORA_ICN_OUTCOME_BUSY; outcome++) {
        if (strncmp(rest, endings[outcome], strlen(endings[outcome])) != 0)
            continue;
        result->outcome = outcome;
        if (outcome == LORA_ICN_OUTCOME_RECEIVED) {
            result->end_us = now;
            result->rssi_dbm = (int32_t)strtol(rest + strlen(endings[outcome]), &rest, 10);
            result->snr_db = (int32_t)strtol(rest, &rest, 10);
            result->length = from_hex(rest + 1, frame, sizeof frame);
            result->frame = frame;
        }
        return true;
    }
    return false;
}

void board_radio_start(const lora_icn_radio_op *op)
{
    static const char *const verbs[] = {
        [LORA_ICN_RADIO_TRANSMIT] = "transmit",
        [LORA_ICN_RADIO_RECEIVE] = "receive",
        [LORA_ICN_RADIO_DETECT] = "detect",
    };
    printf("%s %llu %lu %lu", verbs[op->kind], (unsigned long long)op->at_us,
           (unsigned long)op->frequency_hz, (unsigned long)op->spreading_factor);
    print_hex(op->frame, op->length);
    ask(op->kind == LORA_ICN_RADIO_RECEIVE ? " %llu" : "", (unsigned long long)op->window_us);
}

bool board_radio_interrupt(void)
{
    return strcmp(ask("interrupt"), "ok") == 0;
}

static uint8_t *in_one_page(uint32_t offset, size_t length)
{
    assert(offset < sizeof flash && offset % LORA_ICN_PAGE_SIZE + length <= LORA_ICN_PAGE_SIZE);
    return flash + offset;
}

void board_flash_read(void *context, uint32_t offset, uint8_t *bytes, size_t length)
{
    (void)context;
    const uint8_t *cells = in_one_page(offset, length);
    for (size_t at = 0; at < length; at++)
        bytes[at] = (uint8_t)~cells[at];
}

void board_flash_change(const lora_icn_flash_op *op)
{
    uint8_t *cells = in_one_page(op->offset, op->length);
    assert(op->offset % WORD == 0 && op->length % WORD == 0);
    for (size_t at = 0; at < op->length; at++) {
        assert(op->kind == LORA_ICN_FLASH_ERASE || cells[at] == 0);
        cells[at] = op->kind == LORA_ICN_FLASH_ERASE ? 0 : (uint8_t)~op->bytes[at];
    }
}

void board_aes(const uint8_t *key, uint8_t *block)
{
    fputs("aes", stdout);
    print_hex(key, AES_SIZE);
    print_hex(block, AES_SIZE);
    from_hex(ask(""), block, AES_SIZE);
}

void board_random(void *context, uint8_t *bytes, size_t length)
{
    (void)context;
    from_hex(ask("random %u", (unsigned)length), bytes, length);
}

const uint8_t *board_secret_key(void)
{
    static uint8_t key[LORA_ICN_KEY_SIZE];
    static bool is_drawn;
    if (!is_drawn)
        board_random(NULL, key, sizeof key);
    is_drawn = true;
    return key;
}

const char *board_provision(const char *name, const char *public_key)
{
    static char anchor[LORA_ICN_TEXT_SIZE];
    strncpy(anchor, ask("list %s %s", name, public_key), sizeof anchor - 1);
    return anchor;
}
