/* boards/nrf52840/src/flash.rs has the map of the rest of the flash. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 256K
}

STACK_BYTES = 17408;
INCLUDE stack.x
