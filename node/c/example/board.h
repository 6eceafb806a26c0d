/* What the example needs of a board. board.c is a simulated one; yours has drivers. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>

#include "lora_icn.h"

#define BOARD_FLASH_PAGES 72

/* Microseconds. */
uint64_t board_now(void);
/* Sleeps until then, or until the radio's operation has ended: true, with its result. */
bool board_wait(uint64_t until_us, lora_icn_radio_result *result);
bool board_has_power(void);

void board_radio_start(const lora_icn_radio_op *op);
/* Ends a receive window in which no frame is arriving, and says whether it did. */
bool board_radio_interrupt(void);

void board_flash_read(void *context, uint32_t offset, uint8_t *bytes, size_t length);
/* Returns when the change is complete. */
void board_flash_change(const lora_icn_flash_op *op);

void board_aes(const uint8_t *key, uint8_t *block);
void board_random(void *context, uint8_t *bytes, size_t length);
/* Gives the key that the board drew at its first start. */
const uint8_t *board_secret_key(void);
/* Stands for the operator, who lists the node and hands it the site's anchor. */
const char *board_provision(const char *name, const char *public_key);

#endif
