/* What the example needs of a board. board.c simulates one; replace it with your drivers. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>

#include "lora_icn.h"

#define BOARD_FLASH_PAGES 72

/* Returns the time in microseconds. */
uint64_t board_now(void);
/* Sleeps until `until_us`. If the radio's operation ends first, fills `result` and returns true. */
bool board_wait(uint64_t until_us, lora_icn_radio_result *result);
/* Returns false once the simulation is over. */
bool board_has_power(void);

void board_radio_start(const lora_icn_radio_op *op);
/* Ends a receive window in which no frame is arriving, and returns whether it did. */
bool board_radio_interrupt(void);

void board_flash_read(void *context, uint32_t offset, uint8_t *bytes, size_t length);
/* Returns when the change is complete. */
void board_flash_change(const lora_icn_flash_op *op);

void board_aes(const uint8_t *key, uint8_t *block);
void board_random(void *context, uint8_t *bytes, size_t length);
/* Returns the key that the board generated at its first start. */
const uint8_t *board_secret_key(void);
/* Stands in for the operator: adds the node to the site's list, and returns the site's anchor. */
const char *board_provision(const char *name, const char *public_key);

#endif
