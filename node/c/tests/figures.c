/* Measures the stack and the instructions that the example's calls take on a Cortex-M4, in QEMU
 * with `-icount shift=0`. The linker's --wrap puts these functions in between. Callbacks that
 * print are replaced, and the time in the board's AES is left out. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

/* SysTick's control, reload and current value. It counts down at 25 MHz: once in 40 instructions. */
#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define TICKS 0xFFFFFFu
#define INSTRUCTIONS_PER_TICK 40
#define PAINT 0x5EEDF00Du
#define PAINTED_WORDS 8192

enum { START, POLL, RADIO_NEXT, RADIO_DONE, CALLS };

static struct { uint32_t stack, instructions, blocks; } most[CALLS];
static uint32_t blocks, aes_ticks;

static void keep(uint32_t *largest, uint32_t value)
{
    *largest = value > *largest ? value : *largest;
}

#define MEASURE(which, call)                                                                      \
    volatile uint32_t *top, *word;                                                                \
    __asm__ volatile("mov %0, sp" : "=r"(top));                                                   \
    for (word = top; word > top - PAINTED_WORDS;)                                                 \
        *--word = PAINT;                                                                          \
    blocks = aes_ticks = 0;                                                                       \
    const uint32_t before = SYSTICK[2];                                                           \
    const int32_t code = call;                                                                    \
    const uint32_t ticks = (before - SYSTICK[2] - aes_ticks) & TICKS;                             \
    while (*word == PAINT)                                                                        \
        word++;                                                                                   \
    keep(&most[which].stack, (uint32_t)(top - word) * sizeof *word);                              \
    keep(&most[which].instructions, ticks * INSTRUCTIONS_PER_TICK);                               \
    keep(&most[which].blocks, blocks);                                                            \
    return code

static void aes(const uint8_t *key, uint8_t *block)
{
    const uint32_t before = SYSTICK[2];
    board_aes(key, block);
    aes_ticks += before - SYSTICK[2];
    blocks++;
}

static void draw(void *context, uint8_t *bytes, size_t length)
{
    (void)context;
    while (length--)
        bytes[length] = (uint8_t)(rand() >> 8);
}

extern __typeof__(lora_icn_start) __real_lora_icn_start;
extern __typeof__(lora_icn_poll) __real_lora_icn_poll;
extern __typeof__(lora_icn_radio_next) __real_lora_icn_radio_next;
extern __typeof__(lora_icn_radio_done) __real_lora_icn_radio_done;
int __real_main(void);

int32_t __wrap_lora_icn_start(lora_icn_node *node, size_t size, const lora_icn_config *config,
                              const lora_icn_port *given, uint32_t cause, uint64_t now_us)
{
    lora_icn_port port = *given;
    port.random = draw, port.event = NULL, port.call = NULL, port.aes = HAS_AES ? aes : NULL;
    MEASURE(START, __real_lora_icn_start(node, size, config, &port, cause, now_us));
}

int32_t __wrap_lora_icn_poll(lora_icn_node *node, uint64_t now_us, uint64_t *deadline_us)
{
    MEASURE(POLL, __real_lora_icn_poll(node, now_us, deadline_us));
}

int32_t __wrap_lora_icn_radio_next(lora_icn_node *node, uint64_t now_us, lora_icn_radio_op *op)
{
    MEASURE(RADIO_NEXT, __real_lora_icn_radio_next(node, now_us, op));
}

int32_t __wrap_lora_icn_radio_done(lora_icn_node *node, uint64_t now_us,
                                   const lora_icn_radio_result *result)
{
    MEASURE(RADIO_DONE, __real_lora_icn_radio_done(node, now_us, result));
}

int __wrap_main(void)
{
    static const char *const names[CALLS] = {"start", "poll", "radio_next", "radio_done"};
    SYSTICK[1] = TICKS;
    SYSTICK[0] = 5;
    __real_main();
    for (int at = 0; at < CALLS; at++) {
        fprintf(stderr, "lora_icn_%-10s %8lu instructions, %5lu %s\n", names[at],
                most[at].instructions, HAS_AES ? most[at].blocks : most[at].stack,
                HAS_AES ? "blocks of the port's AES" : "bytes of stack");
    }
    return 0;
}
